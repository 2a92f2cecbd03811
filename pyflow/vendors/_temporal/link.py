"""One activity, as the coordinator follows it: started, heard out, or stopped."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio

from pyflow.errors import AgentError
from pyflow.vendors._base import Activity, Emit, Notice
from pyflow.vendors._temporal import wire
from pyflow.vendors._temporal.coordinator import Coordinator
from pyflow.vendors._temporal.server import ActivityState, Stage, Unreachable
from pyflow.vendors._temporal.wire import Report

_T = TypeVar("_T")

_STOP_SECONDS = 10
_FIRST_WAIT, _LATER_WAITS = 1, 20
_TELL_OF_AN_OUTAGE_EVERY = 60


class Link:
    """One activity of a turn. `heard` is the last report, perhaps from the one before it."""

    def __init__(
        self, fleet: Coordinator, id: str, emit: Emit, heard: Report, *, may_exist: bool
    ) -> None:
        self.id, self.heard = id, heard
        self._fleet, self._server, self._settings = fleet, fleet.server, fleet.settings
        self._emit, self._may_exist = emit, may_exist

    async def find(self) -> ActivityState | None:
        return await self._patiently(partial(self._server.look, self.id))

    async def start(self, name: str, arg: Any, queue: str, within: float | None) -> ActivityState:
        async def start() -> None:
            # Were this cut short, it might reach the server after the cancellation does.
            with anyio.CancelScope(shield=True):
                await self._server.start(name, arg, id=self.id, queue=queue, within=within)

        await self._patiently(start)
        return await self._look()

    async def follow(self, seen: ActivityState, worker: str | None) -> ActivityState:
        """How the activity ends. It was sent to `worker`, or to any."""
        patience = _FIRST_WAIT
        while seen.stage == "queued":
            if (news := await self._look(seen, patience)) is seen:
                self._emit(Activity(f"waiting for {worker or 'a worker'}"))
                news = seen if worker else await self._check_for_workers()
            seen, patience = news, _LATER_WAITS
        self._hear(seen)
        while not seen.over:
            if (news := await self._look(seen)) is not seen:
                self._hear(seen := news)
        return seen

    async def stop(self) -> Stage | None:
        """Cancel the activity, and hear what it did. Gives how it ended, if that is known."""
        # A cancellation rides on the answer to a heartbeat.
        patience = _STOP_SECONDS + 2 * self._settings.heartbeat_timeout / wire.BEATS
        with anyio.move_on_after(patience), suppress(AgentError):
            await self._server.cancel(self.id)
            seen = None
            while seen := await self._server.look(self.id, seen):
                self._hear(seen)
                if seen.over:
                    return seen.stage
            return "cancelled"
        return None

    async def _check_for_workers(self) -> ActivityState:
        served = await self._patiently(self._fleet.has_workers)
        seen = await self._look()
        if served or seen.stage != "queued":
            return seen
        await self.stop()
        settings = self._settings
        raise AgentError(
            f"no worker serves the queue {settings.queue!r} at {settings.address}. "
            f"Start one in a clone of this project: pyflow worker {settings.name}",
            kind="unavailable",
        )

    def _hear(self, seen: ActivityState) -> None:
        if seen.stage in ("running", "done"):
            self._fleet.worker_heard_at = time.monotonic()
        if seen.payload is not None:
            before, self.heard = self.heard, wire.unseal(Report, seen.payload)
            for event in self.heard.news(since=before):
                self._emit(event)

    async def _look(self, since: ActivityState | None = None, seconds: float = 20) -> ActivityState:
        if seen := await self._patiently(partial(self._server.look, self.id, since, seconds)):
            return seen
        raise AgentError(
            f"the Temporal server no longer knows the activity {self.id}. "
            "Run it with a database that outlives a restart",
            kind="crashed",
            raw=self.heard.text,
        )

    async def _patiently(self, ask: Callable[[], Awaitable[_T]]) -> _T:
        """Outlast a server that is down. To fail would be to leave paid work on a worker."""
        fleet, pause = self._fleet, 0.25
        while True:
            try:
                return await ask()
            except Unreachable as error:
                if not (self._server.has_answered or self._may_exist):
                    raise AgentError(str(error), kind=error.kind) from None
                fleet.last_outage = now = time.monotonic()
                if now > fleet.outage_told_at + _TELL_OF_AN_OUTAGE_EVERY:
                    fleet.outage_told_at = now
                    self._emit(Notice(f"{error}. Calls wait for it meanwhile"))
                self._emit(Activity("waiting for the Temporal server"))
                await anyio.sleep(pause := min(pause * 2, 4))
