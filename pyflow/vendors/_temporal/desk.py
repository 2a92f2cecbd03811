"""A worker's turns: each gets a slot, a tree and the worker's own vendor, and keeps a report.

A turn is a task of its own, which the activity that brought it merely watches. So it outlives a
server that restarts, and another activity can collect it. Nothing here knows of Temporal.
"""

import asyncio
import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
from anyio.to_thread import run_sync

from pyflow._base import atomic
from pyflow._base.process import run_bounded
from pyflow._workspace import git
from pyflow._workspace.git import GitError
from pyflow.errors import AgentError
from pyflow.vendors._base import (
    Activity,
    Denied,
    Event,
    Notice,
    QuotaWindow,
    Request,
    SessionOpened,
    Spend,
    Text,
    Vendor,
)
from pyflow.vendors._schemas import instructions
from pyflow.vendors._settings import VendorSettings
from pyflow.vendors._temporal import wire
from pyflow.vendors._temporal.trees import Trees
from pyflow.vendors._temporal.wire import Envelope, Fault, Job, Report, Seat, Snapshot

_FETCH_SECONDS = 120
_SESSION_IDLE_SECONDS = 3600
_MOST_REMARKS = 100
_REMARK_CHARS = 1000
_HEARTBEAT_CHARS = 4000
_UNFINISHED_CHARS = 200_000


@dataclass(frozen=True)
class Staff:
    """The vendor that a worker runs."""

    settings: VendorSettings
    vendor: Vendor
    priced: Callable[[Spend], Spend]
    """Puts the price in this worker's config on what was used."""


@dataclass(eq=False)
class Work:
    """One turn, and the story of it so far."""

    job: Job
    seat: Seat
    priced: Callable[[Spend], Spend]
    report: Report = field(default_factory=Report)
    stop: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    silence: anyio.CancelScope | None = None
    """Set once the agent has the turn."""

    def progress(self) -> Envelope:
        report = self.report
        so_far = replace(report, text=report.text[:_HEARTBEAT_CHARS], ending=None, patch=None)
        return wire.seal(so_far, "the agent's reports")

    def emit(self, event: Event) -> None:
        report = self.report
        if self.silence is not None:
            patience = self.job.request.idle_timeout or math.inf
            self.silence.deadline = anyio.current_time() + patience
        match event:
            case Activity(doing) if doing:
                report.doing = doing[:_REMARK_CHARS]
            case Text(text) if len(report.text) < _UNFINISHED_CHARS:
                report.text += text[:_UNFINISHED_CHARS]
            case SessionOpened(session):
                report.session = str(self.seat._replace(session=session))
            case Spend():
                report.spends.append(self.priced(event))
            case Denied(action) if len(report.denials) < _MOST_REMARKS:
                report.denials.append(action[:_REMARK_CHARS])
            case Notice(text) if len(report.notices) < _MOST_REMARKS:
                report.notices.append(text[:_REMARK_CHARS])
            case QuotaWindow(name):
                report.windows[name] = event

    def fail(self, error: AgentError) -> None:
        report = self.report
        report.ending, report.text = "failed", error.raw or report.text
        report.fault = Fault(str(error), error.kind, error.retry_after)


class Desk:
    def __init__(self, name: str, staff: Staff, trees: Trees, slots: int) -> None:
        self.name, self.trees = name, trees
        self._staff, self._vendor = staff, staff.vendor
        self._slots = anyio.Semaphore(slots)
        self._fetching = anyio.Lock()
        self._fetched_for: set[str] = set()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._idle: dict[str, tuple[float, str]] = {}
        """By tree: when its conversation was last heard of, and that conversation's session."""

    def accept(self, job: Job) -> Work:
        seat = Seat.of(job.request.session)
        if seat is None or seat.worker != self.name:
            seat = Seat(self.name, secrets.token_hex(4), "")
        return Work(job, seat, self._staff.priced)

    async def do(self, work: Work) -> Envelope:
        """See `work` to its end, whatever that is, and give its last report."""
        name = work.seat.tree
        async with self._lock(name):
            try:
                with work.stop:
                    work.emit(Activity(f"waiting for a slot on {self.name}"))
                    async with self._slots:
                        await self._do(work)
            except AgentError as error:
                work.fail(error)
            except GitError as error:
                work.fail(AgentError(f"cannot set up the code: {error}", kind="unavailable"))
            except Exception as error:
                message = f"{self._staff.settings.name} failed: {type(error).__name__}: {error}"
                work.fail(AgentError(message, kind="vendor"))
            work.report.ending = work.report.ending or "stopped"
            sealed = await run_sync(self._conclude, work)
            if seat := Seat.of(work.report.session) or (work.seat.session and work.seat):
                self._idle[name] = anyio.current_time(), str(seat)
            else:
                await self._vacate(name)
            return sealed

    async def _do(self, work: Work) -> None:
        job, can = work.job, self._vendor.capabilities
        request, settings = job.request, self._staff.settings
        if job.vendor != settings.name:
            message = f"it runs {settings.name}, and the coordinator's config says {job.vendor}"
            raise AgentError(f"{message}. Give each vendor a queue of its own", kind="unavailable")
        if request.access == "write" and not can.tools:
            message = f'{settings.name} has no tools, so it cannot take access="write"'
            raise AgentError(message, kind="tool_denied")
        root = cwd = self.trees.nowhere
        if request.access != "none" and can.tools:
            if (tree := await self._check_out(work)) is None:
                return
            root, cwd = _inside(tree, request.root), _inside(tree, request.cwd)
        asking = "" if request.schema is None or can.structured else instructions(request.schema)
        ours = replace(
            request,
            # The engine's request for a repair already ends that way.
            prompt=request.prompt.removesuffix(asking) + asking,
            vendor=settings.name,
            model=request.model or settings.model,
            root=root,
            cwd=cwd,
            session=work.seat.session or None,
        )
        work.report.text = await self._ask(work, ours)
        work.report.ending = "answered"

    async def _check_out(self, work: Work) -> Path | None:
        """The turn's tree; or `None`, with the report saying how far behind this worker is."""
        job, trees, snapshot = work.job, self.trees, work.job.snapshot
        if snapshot is None:
            raise GitError("none came with the call")
        work.emit(Activity("checking out"))
        if not (await run_sync(trees.receive, snapshot) or await self._fetch(snapshot)):
            work.report.base = await run_sync(trees.nearest, snapshot)
            if work.report.base is None:
                raise GitError(
                    f"{trees.repository} has neither the commit {snapshot.head:.12} nor its "
                    "history, even after a fetch. Run the worker in a clone of the same repository"
                )
            work.report.ending = "behind"
            return None
        unfinished = wire.as_bytes(job.unfinished)
        tree = await run_sync(trees.check_out, work.seat.tree, snapshot, unfinished)
        if job.request.access == "write":
            await run_sync(trees.lock, work.seat.tree, job.request.id)
        return tree

    async def _fetch(self, snapshot: Snapshot) -> bool:
        """Try the clone's remotes, once for each commit. The coordinator is the last resort."""
        async with self._fetching:
            if snapshot.head not in self._fetched_for:
                self._fetched_for.add(snapshot.head)
                await run_bounded(
                    ["git", "fetch", "--all", "--quiet", "--no-auto-gc"],
                    cwd=self.trees.repository,
                    env={**git.environment(), "GIT_TERMINAL_PROMPT": "0"},
                    timeout=_FETCH_SECONDS,
                    keep=0,
                )
        return await run_sync(self.trees.receive, snapshot)

    async def _ask(self, work: Work, request: Request) -> str:
        """The coordinator keeps the call's timeout too, but it may be dead."""
        with anyio.move_on_after(request.timeout), anyio.CancelScope() as work.silence:
            work.emit(Activity("starting"))
            answer = await self._vendor.turn(request, work.emit)
            if not work.report.spends:
                work.emit(Spend())  # Unknown, unless this worker's config says that it is free.
            return answer
        if work.silence.cancelled_caught:
            message = f"no sign of life for idle_timeout={request.idle_timeout:g}"
            raise AgentError(message, kind="stalled")
        raise AgentError(f"no answer within timeout={request.timeout:g}", kind="timeout")

    def _conclude(self, work: Work) -> Envelope:
        """Add a write's patch to the report, and seal it. What cannot be sent stays here."""
        job, report, name = work.job, work.report, work.seat.tree
        try:
            if job.request.access == "write" and job.snapshot and work.silence is not None:
                report.patch = wire.as_text(self.trees.patch(name, job.snapshot))
            sealed = wire.seal(report, "the agent's answer and changes")
        except GitError as error:
            why, place = f"its changes cannot be sent: {error}", self.trees.folder / name
            work.seat, report.session = work.seat._replace(session=""), None
        except AgentError as error:
            why, place = str(error), self.save(work)
        else:
            if job.request.access == "write":
                self.trees.unlock(name)
            return sealed
        report.patch, report.text = None, report.text[:_UNFINISHED_CHARS]
        work.fail(AgentError(f"{why}. They are kept there in {place}", kind="unavailable"))
        return wire.seal(report, "the agent's reports")

    def save(self, work: Work) -> Path:
        """Keep a result that the coordinator will not get."""
        place = self.trees.folder / f"kept-{work.job.request.id:.40}-{secrets.token_hex(2)}"
        atomic.replace(place / "answer.txt", work.report.text.encode(errors="replace"))
        if work.report.patch:
            atomic.replace(place / "changes.patch", wire.as_bytes(work.report.patch))
        return place

    async def release(self, session: str) -> None:
        if seat := Seat.of(session):
            async with self._lock(seat.tree):
                self._idle.pop(seat.tree, None)
                with suppress(Exception):  # The tree is to be freed all the same.
                    await self._vendor.release(seat.session)
                await self._vacate(seat.tree)

    async def release_the_forgotten(self) -> None:
        """A coordinator that was killed releases nothing."""
        for name, (since, session) in list(self._idle.items()):
            if since + _SESSION_IDLE_SECONDS < anyio.current_time() and name not in self._locks:
                await self.release(session)

    async def _vacate(self, name: str) -> None:
        with suppress(GitError):  # It is swept up when the worker ends.
            await run_sync(self.trees.vacate, name)

    def _lock(self, tree: str) -> asyncio.Lock:
        return self._locks.setdefault(tree, asyncio.Lock())


def _inside(tree: Path, path: Path) -> Path:
    place = (tree / path).resolve()
    if not place.is_relative_to(tree):
        raise GitError(f"{path} is outside the repository")
    place.mkdir(parents=True, exist_ok=True)  # git knows no empty folder.
    return place
