"""The one way in which every primitive reaches the host."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pyflow._base.protocol import Json, error_of
from pyflow._sandbox.flow.causality import current
from pyflow._sandbox.flow.link import Link
from pyflow._sandbox.flow.loop import Loop
from pyflow.errors import FlowError, UsageError

current_tree: ContextVar[str | None] = ContextVar("worktree", default=None)


def running_loop(primitive: str) -> Loop:
    loop = asyncio._get_running_loop()
    if not isinstance(loop, Loop):
        raise UsageError(
            f"{primitive}() works only inside a running flow. Start the flow with "
            "`pyflow run FILE` or `await pyflow.run(FILE)`, rather than by calling its main()"
        )
    return loop


class Pending(asyncio.Future[None]):
    """A call's outcome to come.

    Cancelling it only asks the host to stop the work. It ends when the work has stopped, so a
    task that goes on after a timeout does not race the agent that it gave up on.
    """

    def __init__(
        self, kind: str, request: dict[str, Any], check: Callable[[Json], object] | None = None
    ) -> None:
        loop = running_loop(kind)
        super().__init__(loop=loop)
        self.outcome: dict[str, Any] = {}
        self._link: Link = loop.link
        self._call = loop.link.submit(kind, request, self._settle, check)

    def cancel(self, msg: Any | None = None) -> bool:
        if self.done():
            return False
        return super().cancel(msg) if self._link.cancel(self._call) else True

    def _settle(self, outcome: dict[str, Any]) -> None:
        self.outcome = outcome
        if self._call.cancelled:
            super().cancel()
        else:
            self.set_result(None)

    async def value(self) -> Json:
        """What the call gave, or its error. Either way, the task has now seen it."""
        strand = current()
        try:
            await self
        finally:
            if execution_id := self.outcome.get("id"):
                strand.saw(
                    execution_id,
                    self._link.deliveries,
                    write=self.outcome["write"],
                    number=self._call.number,
                    made_at=self._call.point,
                )
                strand.previous = self.outcome["what"]
        if failure := self.outcome.get("error"):
            error = error_of(failure)
            if execution_id and isinstance(error, FlowError):
                error._calls = (execution_id,)
            raise error
        return self.outcome["value"]


async def call(kind: str, /, **request: Json) -> Json:
    """Ask the host for one effect, and wait for its value."""
    return await Pending(kind, request).value()
