"""What an attempt's live calls are at, and the main loop's wait for news of them."""

from collections import Counter
from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct

from pyflow._journal.file import Writer
from pyflow._scheduler.account import State


class Controls:
    """Lets a front stop a run. Call it from the run's own thread."""

    def __init__(self) -> None:
        self.draining = self.cancelled = False
        self.on_change: Callable[[], None] = lambda: None

    def drain(self) -> None:
        """Start nothing more, and end the run when its running calls have finished."""
        self.draining = True
        self.on_change()

    def cancel(self) -> None:
        """End the run now. Its running calls go on when it is resumed."""
        self.cancelled = True
        self.drain()


class Chores(Struct):
    """Work that the parts of an attempt want done regularly, or at its start or end."""

    each_tick: list[Callable[[], None]] = []
    at_resume: list[Callable[[], list[str]]] = []
    """Run in a thread. They give warnings."""
    at_exit: list[Callable[[bool], None]] = []
    """Run in a thread, and told whether the attempt ended `ok`."""


class Workload:
    def __init__(self, controls: Controls, writer: Writer) -> None:
        self.controls, self._writer = controls, writer
        self.group: TaskGroup
        """Its tasks are cancelled when the attempt ends."""
        self.states: Counter[State] = Counter()
        self.calls_done = 0
        """How many have ended during which files may have changed, by their hand or another."""
        self._woken = True
        self._sleeper: anyio.CancelScope | None = None

    @property
    def is_ending(self) -> bool:
        return self.controls.draining or self._writer.fault is not None

    def wake(self) -> None:
        self._woken = True
        if self._sleeper is not None:
            self._sleeper.cancel()

    async def has_news(self) -> bool:
        """Let the calls take a step, and say whether one of them woke the loop."""
        self._woken = False
        await anyio.lowlevel.checkpoint()
        return self._woken

    async def sleep(self, seconds: float) -> bool:
        """Whether the time passed with no news."""
        with anyio.CancelScope() as scope:
            self._sleeper = scope
            await anyio.sleep(seconds)
        self._sleeper = None
        return not scope.cancelled_caught
