"""One turn, as the coordinator sees it: a chain of activities, of which most turns need one.

Their ids are `ID`, `ID+1`, `ID+2` and so on, with `.N` after the ID for a call's later turns. How
one link ends decides the next, and the server remembers every link. So a resume walks the same
chain, hears again all that was spent, and starts only what has never been started.

    answered, failed    the end
    stopped, cancelled  by an earlier attempt: go on, in the worker's session if there is one
    behind              the worker lacks the commit: send it what it lacks
    declined, unclaimed that worker is leaving, is gone or never got it: any, from the transcript
    lost                ask that worker for the turn again, since the server may be what failed;
                        if it does not take that up, it is dead, and the turn has `crashed`
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from pyflow._base.git import GitError
from pyflow.errors import AgentError
from pyflow.vendors._base import (
    Activity,
    Emit,
    Notice,
    Request,
    Spend,
    Text,
    Used,
    may_change_files,
)
from pyflow.vendors._temporal import wire
from pyflow.vendors._temporal.coordinator import Coordinator
from pyflow.vendors._temporal.link import Link
from pyflow.vendors._temporal.server import ActivityState, Stage
from pyflow.vendors._temporal.wire import Address, Job, Report

_MOST_DETOURS = 10


class Turn:
    def __init__(self, fleet: Coordinator, request: Request, emit: Emit) -> None:
        self._fleet, self._settings = fleet, fleet.settings
        self._request, self._emit = request, emit
        self._links = self._detours = 0
        self._link = self._next_link(Report())
        # Where the next link goes, and what it carries.
        self._worker = _worker_of(request.session)
        self._base: str | None = None
        self._lost: str | None = None

    async def take(self) -> str:
        keeping_alive = asyncio.create_task(self._keep_alive())
        try:
            return await self._walk()
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await self._stop()
            raise
        finally:
            keeping_alive.cancel()

    async def _keep_alive(self) -> None:
        """Leave the idle timeout to the worker, who can tell a silent agent from a long queue."""
        while seconds := self._request.idle_timeout:
            await anyio.sleep(seconds / 4)
            self._emit(Activity())

    async def _walk(self) -> str:
        while True:
            link = self._link
            found = await link.find()
            last = await link.follow(found or await self._start(), self._worker)
            await self._tell_steps()
            if last.stage == "done" and link.heard.ending == "answered":
                return await self._accept()
            await self._keep_patch()
            self._choose_next(last, is_ours=found is None)
            self._link = self._next_link(link.heard if self._lost else Report())

    def _next_link(self, heard: Report) -> Link:
        request, number = self._request, self._links
        self._links += 1
        id = request.id + (f".{request.turn}" if request.turn else "")
        id += f"+{number}" if number else ""
        return Link(self._fleet, id, self._emit, heard, may_exist=request.interrupted)

    def _choose_next(self, last: ActivityState, *, is_ours: bool) -> None:
        """Prepare the link that follows `last`, or raise the error that ends the turn."""
        id, heard = self._link.id, self._link.heard
        match (heard.ending or "lost") if last.stage == "done" else last.stage:
            case "failed":
                raise _error_of(heard, last)
            case "broken":
                message = f"Temporal gave up on the activity {id}: {last.problem}"
                raise AgentError(message, kind="crashed", raw=heard.text)
            case "lost":
                self._worker, self._lost = last.worker, self._lost or id
            case "unclaimed" if self._lost:
                raise self._crashed()
            case "stopped" | "cancelled" if is_ours:
                message = f"someone cancelled the activity {id} at the Temporal server"
                raise AgentError(message, kind="unavailable", raw=heard.text)
            case "cancelled" if self._lost:
                pass  # That never reached the worker, which has the turn still.
            case "stopped" | "cancelled":
                session = heard.session or self._request.session
                self._request = replace(self._request, session=session, interrupted=True)
                self._worker, self._lost = _worker_of(session), None
            case "behind":
                self._detour(last.worker, heard.base)
            case "declined" | "unclaimed":
                self._detour(None, None)

    def _detour(self, worker: str | None, base: str | None) -> None:
        self._worker, self._base, self._lost = worker, base, None
        self._detours += 1
        if self._detours > _MOST_DETOURS:
            message = f"{self._detours} tries found no worker that could start it"
            raise AgentError(message, kind="unavailable")

    def _crashed(self) -> AgentError:
        self._emit(Spend())  # What it used after its last heartbeat is unknown, not nothing.
        message = f"the worker {self._worker} died, or was cut off, during the call"
        if may_change_files(self._request):
            message += (
                ". None of this turn's changes were applied. They are on that machine, in a "
                f"worktree that `git worktree list -v` shows as locked by {self._request.id}"
            )
        return AgentError(message, kind="crashed", raw=self._link.heard.text)

    async def _start(self) -> ActivityState:
        name, arg = (wire.COLLECT, self._lost) if self._lost else (wire.TURN, await self._job())
        queue, within = self._settings.queue, self._request.timeout
        if self._worker:
            # A living worker takes from its own queue at once, however busy it is.
            queue, within = wire.own_queue(queue, self._worker), self._fleet.patience
        return await self._link.start(name, arg, queue, within)

    async def _job(self) -> wire.Envelope:
        request, packer = self._request, self._fleet.packer
        root = cwd = Path()
        snapshot = None
        if request.access != "none":
            try:
                top = await packer.top(request)
                snapshot = await packer.pack(top, self._base)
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
        return await run_sync(wire.seal, job, what)

    async def _accept(self) -> str:
        request, heard, fleet = self._request, self._link.heard, self._fleet
        if may_change_files(request) and heard.patch is not None:
            try:
                top = await fleet.packer.top(request)
                patch = wire.as_bytes(heard.patch)
                for file in await run_sync(fleet.patches.apply, request, top, patch):
                    self._emit(Used("edit", file, is_done=True))
            except AgentError as error:
                error.raw = heard.text
                raise
        return heard.text

    async def _tell_steps(self) -> None:
        heard, top = self._link.heard, None
        if heard.ending != "answered" and not (heard.session or heard.used or heard.tools):
            return  # No agent began, so there is nothing that a later answer could depend on.
        if heard.tree:
            with suppress(GitError):  # Then its paths are unknown, and the call is opaque.
                top = await self._fleet.packer.top(self._request)
        for step in heard.steps(top):
            # A file here is edited only by the patch, if that is applied.
            if isinstance(step, Used) and step.how == "edit":
                step = replace(step, how="read")
            self._emit(step)

    async def _keep_patch(self) -> None:
        if (patch := self._link.heard.patch) is not None:
            await run_sync(self._fleet.patches.keep, self._request, wire.as_bytes(patch))

    async def _stop(self) -> None:
        """Stop this link, and any later one that an earlier attempt has started."""
        while True:
            stage = await self._link.stop()
            self._emit(Text(self._link.heard.text))
            await self._tell_steps()
            await self._keep_patch()
            if stage is None or not await self._move_to_a_later_link(stage):
                break
        name = f"`{self._request.label or self._request.id}`"
        if stage in (None, "lost"):
            self._emit(Notice(f"{name} may still be running: no worker said that it had stopped"))
        elif (kept := self._fleet.patches.file(self._request)).exists():
            self._emit(Notice(f"{name} was stopped. The agent's changes are kept in {kept}"))

    async def _move_to_a_later_link(self, stage: Stage) -> bool:
        """The next of this turn, or else the first of the call's next turn, if there is one."""
        link = self._next_link(self._link.heard if stage == "lost" else Report())
        with suppress(AgentError):
            if not await self._fleet.server.look(link.id):
                self._request = replace(self._request, turn=self._request.turn + 1)
                self._links = 0
                link = self._next_link(Report())
            if await self._fleet.server.look(link.id):
                self._link = link
        return self._link is link


def _worker_of(session: str | None) -> str | None:
    return address.worker if (address := Address.of(session)) else None


def _error_of(report: Report, seen: ActivityState) -> AgentError:
    fault = report.fault or wire.Fault("it failed", "vendor")
    wait = fault.retry_after
    if wait is not None and seen.ended_at:  # A resume may hear of it much later.
        wait = max(0.0, wait - max(0.0, time.time() - seen.ended_at - 1))
    message = f"on the worker {seen.worker}: {fault.message}"
    return AgentError(message, kind=fault.kind, raw=report.text, retry_after=wait)
