"""One turn, as the coordinator follows it: a chain of activities, of which most turns need one.

Their ids are `ID`, `ID+1`, `ID+2` and so on, with `.N` after the ID for a call's later turns. How
one link ends decides the next, and the server remembers every link. So a resume walks the same
chain, hears again all that was spent, and starts only what has never been started.

    answered, failed    the end
    stopped, cancelled  by an earlier attempt: go on, in the worker's session if there is one
    behind              the worker lacks the commit: send it what it lacks
    declined, unclaimed the session's worker is leaving or gone: any other, from the transcript
    lost                ask that worker for the turn again, since the server may be what failed;
                        if it does not take that up, it is dead, and the turn has `crashed`
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio

from pyflow._git import GitError
from pyflow.errors import AgentError
from pyflow.vendors._base import (
    Activity,
    Denied,
    Emit,
    Notice,
    Request,
    SessionOpened,
    Spend,
    Text,
)
from pyflow.vendors._temporal import wire
from pyflow.vendors._temporal.server import Sighting, Unreachable
from pyflow.vendors._temporal.wire import Job, Report, Seat

if TYPE_CHECKING:
    from pyflow.vendors._temporal.vendor import FleetVendor

_T = TypeVar("_T")

_MOST_DETOURS = 10
_STOP_SECONDS = 10
_QUEUED_LOOK = 2


def activity_id(call: str, turn: int, link: int = 0) -> str:
    return call + (f".{turn}" if turn else "") + (f"+{link}" if link else "")


class Turn:
    def __init__(self, fleet: "FleetVendor", request: Request, emit: Emit) -> None:
        self._fleet, self._server, self._settings = fleet, fleet.server, fleet.settings
        self._request, self._emit = request, emit
        self._id = activity_id(request.id, request.turn)
        self._heard = Report()
        # Where the next link goes, and what it carries.
        self._worker = seat.worker if (seat := Seat.of(request.session)) else None
        self._base: str | None = None
        self._lost: str | None = None
        self._detours = 0
        self._excuse: str | None = "sending it to the fleet"
        """Why the agent cannot be heard from, when that is no fault of its own."""

    async def take(self) -> str:
        excusing = asyncio.create_task(self._make_excuses())
        try:
            return await self._walk()
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await self._stop()
            raise
        finally:
            excusing.cancel()

    async def _make_excuses(self) -> None:
        """The engine's idle timeout is for an agent that is silent, not for one yet to start."""
        while True:
            await anyio.sleep(min((self._request.idle_timeout or 4) / 4, 1))
            if self._excuse:
                self._emit(Activity(self._excuse))

    async def _walk(self) -> str:
        for link in itertools.count():
            self._id = activity_id(self._request.id, self._request.turn, link)
            self._excuse = "sending it to the fleet"
            found = await self._look()
            last = await self._follow(found or await self._start())
            if last.stage == "done" and self._heard.ending == "answered":
                return await self._accept()
            await self._keep_patch()
            await self._choose_next(last, is_ours=found is None)
        raise AssertionError

    async def _choose_next(self, last: Sighting, *, is_ours: bool) -> None:
        """Prepare the link that follows `last`, or raise the error that ends the turn."""
        heard = self._heard
        match (heard.ending or "lost") if last.stage == "done" else last.stage:
            case "failed":
                raise _error_of(heard, last)
            case "broken":
                message = f"Temporal gave up on the activity {self._id}: {last.problem}"
                raise AgentError(message, kind="crashed", raw=heard.text)
            case "lost":
                self._worker, self._lost = last.worker, self._lost or self._id
                return
            case "unclaimed" if self._lost:
                raise self._crashed()
            case "stopped" | "cancelled" as how:
                await self._check_cancellation(is_ours=is_ours)
                if how == "cancelled" and self._lost:
                    return
                session = heard.session or self._request.session
                self._request = replace(self._request, session=session, interrupted=True)
                self._worker = seat.worker if (seat := Seat.of(session)) else None
            case "behind":
                self._detour(last.worker, heard.base)
            case "declined" | "unclaimed":
                self._detour(None, None)
        self._heard, self._lost = Report(), None

    async def _check_cancellation(self, *, is_ours: bool) -> None:
        if is_ours:
            message = f"someone cancelled the activity {self._id} at the Temporal server"
            raise AgentError(message, kind="unavailable", raw=self._heard.text)
        # If the engine went on to another turn, it had given this one up, and has to again.
        sequel = activity_id(self._request.id, self._request.turn + 1)
        if await self._patiently(partial(self._server.look, sequel)):
            raise AgentError("it gave no sign of life", kind="stalled", raw=self._heard.text)

    def _detour(self, worker: str | None, base: str | None) -> None:
        self._worker, self._base = worker, base
        self._detours += 1
        if self._detours > _MOST_DETOURS:
            message = f"{self._detours} tries found no worker that could start it"
            raise AgentError(message, kind="unavailable")

    def _crashed(self) -> AgentError:
        self._emit(Spend())  # What it used after its last heartbeat is unknown, not nothing.
        message = f"the worker {self._worker} died, or was cut off, during the call"
        if self._request.access == "write":
            message += (
                ". None of this turn's changes were applied. They are on that machine, in a "
                f"worktree that `git worktree list -v` shows as locked by {self._request.id}"
            )
        return AgentError(message, kind="crashed", raw=self._heard.text)

    # One link

    async def _start(self) -> Sighting:
        settings = self._settings
        name, arg = (wire.COLLECT, self._lost) if self._lost else (wire.TURN, await self._job())
        queue, within = settings.queue, self._request.timeout
        if self._worker:
            # A living worker takes from its own queue at once, however busy it is.
            queue, within = wire.own_queue(queue, self._worker), settings.heartbeat_timeout

        async def start() -> None:
            # Were this cut short, it might reach the server after the cancellation does.
            with anyio.CancelScope(shield=True):
                await self._server.start(name, arg, id=self._id, queue=queue, within=within)

        await self._patiently(start)
        return await self._look() or self._forgotten()

    async def _job(self) -> wire.Envelope:
        request, snapshots = self._request, self._fleet.snapshots
        root = cwd = Path()
        snapshot = None
        if request.access != "none":
            try:
                top = await snapshots.top(request)
                snapshot = await snapshots.take(top, self._base)
            except GitError as error:
                raise AgentError(
                    f"{self._settings.name} cannot send the code to a worker: {error}. "
                    'Only a call with access="none" needs none',
                    kind="unavailable",
                ) from None
            root, cwd = (path.resolve().relative_to(top) for path in (request.root, request.cwd))
        job = Job(
            vendor=self._settings.vendor,
            request=replace(request, root=root, cwd=cwd, parent=None),
            snapshot=snapshot,
            unfinished=wire.as_text(self._fleet.patches.kept(request)),
        )
        what = "the prompt and its conversation"
        if snapshot and len(snapshot.pack) > wire.LIMIT / 4:
            what += ", with the changes that the worker lacks (commit and push them),"
        return await anyio.to_thread.run_sync(wire.seal, job, what)

    async def _follow(self, seen: Sighting) -> Sighting:
        while True:
            self._hear(seen)
            if seen.over:
                return seen
            if seen.stage == "running":
                self._excuse, self._fleet.has_had_workers = None, True
                seen = await self._look(seen) or self._forgotten()
                continue
            self._excuse = f"waiting for {self._worker or 'a worker'}"
            news = await self._look(seen, _QUEUED_LOOK) or self._forgotten()
            seen = await self._check_staff() if news is seen and not self._worker else news

    async def _check_staff(self) -> Sighting:
        staffed = await self._patiently(self._fleet.is_staffed)
        seen = await self._look() or self._forgotten()
        if staffed or seen.stage != "queued":
            return seen
        await self._stop()
        settings = self._settings
        raise AgentError(
            f"no worker serves the queue {settings.queue!r} at {settings.address}. "
            f"Start one in a clone of this project: pyflow worker {settings.name}",
            kind="unavailable",
        )

    def _hear(self, seen: Sighting) -> None:
        """Pass on what is new in the activity's report."""
        if seen.payload is None:
            return
        old, new = self._heard, wire.unseal(Report, seen.payload)
        self._heard = new
        if new.session and new.session != old.session:
            self._emit(SessionOpened(new.session))
        if new.pulses != old.pulses:
            self._emit(Activity(new.doing))
        for event in (
            *new.spends[len(old.spends) :],
            *map(Denied, new.denials[len(old.denials) :]),
            *map(Notice, new.notices[len(old.notices) :]),
            *(each for name, each in new.windows.items() if each != old.windows.get(name)),
        ):
            self._emit(event)

    async def _look(self, since: Sighting | None = None, seconds: float = 20) -> Sighting | None:
        return await self._patiently(partial(self._server.look, self._id, since, seconds))

    async def _patiently(self, ask: Callable[[], Awaitable[_T]]) -> _T:
        """Outlast a server that is down. To fail would be to leave paid work on a worker."""
        excuse, pause = self._excuse, 0.25
        while True:
            try:
                answer = await ask()
            except Unreachable as error:
                if not (self._server.has_answered or self._request.interrupted):
                    raise AgentError(str(error), kind=error.kind) from None
                if time.monotonic() > self._fleet.outage_told_at + 60:
                    self._fleet.outage_told_at = time.monotonic()
                    self._emit(Notice(f"{error}. Calls wait for it meanwhile"))
                self._excuse = "waiting for the Temporal server"
                await anyio.sleep(pause := min(pause * 2, 4))
            else:
                self._excuse = excuse
                return answer

    def _forgotten(self) -> Sighting:
        raise AgentError(
            f"the Temporal server no longer knows the activity {self._id}. "
            "Run it with a database that outlives a restart",
            kind="crashed",
            raw=self._heard.text,
        )

    # Endings

    async def _accept(self) -> str:
        request, heard, fleet = self._request, self._heard, self._fleet
        if request.access == "write" and heard.patch is not None:
            self._excuse = "applying its changes"
            try:
                top = await fleet.snapshots.top(request)
                patch = wire.as_bytes(heard.patch)
                await anyio.to_thread.run_sync(fleet.patches.apply, request, top, patch)
            except AgentError as error:
                error.raw = heard.text
                raise
        return heard.text

    async def _keep_patch(self) -> None:
        if self._heard.patch is not None:
            patch = wire.as_bytes(self._heard.patch)
            await anyio.to_thread.run_sync(self._fleet.patches.keep, self._request, patch)

    async def _stop(self) -> None:
        """Cancel the link in hand, and stay to hear what it spent and what it had changed."""
        seen = None
        # A cancellation rides on the answer to a heartbeat.
        patience = _STOP_SECONDS + 2 * self._settings.heartbeat_timeout / wire.BEATS
        with anyio.move_on_after(patience), suppress(AgentError):
            await self._server.cancel(self._id)
            while not (seen and seen.over):
                if (seen := await self._server.look(self._id, seen)) is None:
                    return
                self._hear(seen)
        self._emit(Text(self._heard.text))
        await self._keep_patch()
        name = f"`{self._request.label or self._request.id}`"
        if not (seen and seen.over):
            self._emit(Notice(f"{name} may still be running: no worker said that it had stopped"))
        elif (kept := self._fleet.patches.file(self._request)).exists():
            self._emit(Notice(f"{name} was stopped. The agent's changes are kept in {kept}"))


def _error_of(report: Report, seen: Sighting) -> AgentError:
    fault = report.fault or wire.Fault("it failed", "vendor")
    wait = fault.retry_after
    if wait is not None and seen.ended_at:  # A resume may hear of it much later.
        wait = max(0.0, wait - max(0.0, time.time() - seen.ended_at - 1))
    message = f"on the worker {seen.worker}: {fault.message}"
    return AgentError(message, kind=fault.kind, raw=report.text, retry_after=wait)
