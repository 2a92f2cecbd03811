"""A say over a run's live calls from outside it: limits that several runs share, or a test's."""

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING

import anyio

if TYPE_CHECKING:
    from pyflow._engine.context import Job


class Gate:
    """This one stands open."""

    def __init__(self) -> None:
        self.hook_turn = anyio.Lock()

    def hold(self, job: "Job") -> AbstractAsyncContextManager[None]:
        """Held around each live call. It may wait, or raise `FlowError` or `BrakeError`."""
        return nullcontext()

    def aside(self, job: "Job") -> AbstractAsyncContextManager[None]:
        """Gives up what `hold` took, while a call waits out a rate limit."""
        return nullcontext()

    def admit(self, job: "Job") -> None:
        """The last word before a call starts. It may raise as `hold` may."""

    def counts(self) -> dict[str, float]:
        """What the policy hook is to see in place of the run's own counts."""
        return {}
