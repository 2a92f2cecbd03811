"""A worker's turns: each gets a slot, a tree and the worker's own vendor, and keeps a report.

A turn is a task of its own, which the activity that brought it merely watches. So it outlives a
server that restarts, and another activity can collect it. Nothing here knows of Temporal.
"""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
from anyio.to_thread import run_sync

from pyflow._base import atomic, git
from pyflow._base.clock import Clock
from pyflow._base.faults import internal_error
from pyflow._base.git import GitError
from pyflow._base.process import run_bounded
from pyflow._fleet.turns import UNFINISHED_CHARS, LiveTurn
from pyflow._git.packing import PackedTree
from pyflow._git.worker_trees import WorkerTrees
from pyflow._scheduler.turns import TurnRunner
from pyflow.errors import AgentError
from pyflow.vendors import Activity, Request, Spend, Used, Vendor, VendorSettings
from pyflow.vendors._base import SessionLost, check_fits, may_change_files
from pyflow.vendors._schemas import instructions
from pyflow.vendors._temporal import wire
from pyflow.vendors._temporal.wire import Address, Envelope, Job

_FETCH_SECONDS = 120
_TICK_SECONDS = 0.1
_SESSION_IDLE_SECONDS = 3600


class Dispatcher:
    def __init__(
        self, name: str, settings: VendorSettings, vendor: Vendor, trees: WorkerTrees, slots: int
    ) -> None:
        self.name, self.trees, self.slots = name, trees, slots
        self._settings, self._vendor = settings, vendor
        self._slots = anyio.Semaphore(slots)
        self._clock = Clock()
        self._fetching = anyio.Lock()
        self._fetched_for: set[str] = set()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._idle: dict[str, tuple[float, str]] = {}
        """By tree: when its conversation was last heard of, and that conversation's session."""

    async def keep_time(self) -> None:
        """Enforce the turns' timeouts, until cancelled."""
        while True:
            await anyio.sleep(_TICK_SECONDS)
            self._clock.ring_due()

    def accept(self, job: Job) -> LiveTurn:
        address = Address.of(job.request.session)
        if address is None or address.worker != self.name:
            address = Address(self.name, secrets.token_hex(4), "")
        return LiveTurn(job, address, self._settings.price)

    async def run(self, turn: LiveTurn) -> Envelope:
        """See `turn` to its end, whatever that is, and give its last report."""
        name = turn.address.tree
        async with self._lock(name):
            try:
                with turn.stop:
                    turn.emit(Activity(f"waiting for a slot on {self.name}"))
                    async with self._slots:
                        await self._do(turn)
            except AgentError as error:
                turn.fail(error)
            except (GitError, OSError) as error:
                turn.fail(AgentError(f"cannot set up the code: {error}", kind="unavailable"))
            except Exception as error:
                turn.fail(AgentError(str(internal_error(error)), kind="unavailable"))
            turn.report.ending = turn.report.ending or "stopped"
            sealed = await run_sync(self._conclude, turn)
            continued = turn.address if turn.address.session else None
            if address := Address.of(turn.report.session) or continued:
                self._idle[name] = anyio.current_time(), str(address)
            else:
                await self._vacate(name)
            return sealed

    async def _do(self, turn: LiveTurn) -> None:
        job, can = turn.job, self._vendor.capabilities
        request, settings = job.request, self._settings
        if job.vendor != settings.name:
            message = f"it runs {settings.name}, and the coordinator's config says {job.vendor}"
            raise AgentError(f"{message}. Give each vendor a queue of its own", kind="unavailable")
        check_fits(request, settings.name, can)
        root = cwd = self.trees.nowhere
        if request.access != "none" and can.tools:
            if (tree := await self._check_out(turn)) is None:
                return
            root, cwd = _inside(tree, request.root), _inside(tree, request.cwd)
            turn.report.tree = str(tree)
            if not can.reports_reads:
                turn.emit(Used("other", detail=f"{settings.name} does not report what it reads"))
        asking = "" if request.schema is None or can.structured else instructions(request.schema)
        ours = replace(
            request,
            # The engine's request for a repair already ends that way.
            prompt=request.prompt.removesuffix(asking) + asking,
            vendor=settings.name,
            model=request.model or settings.model,
            root=root,
            cwd=cwd,
            session=turn.address.session or None,
            needs_session=bool(job.unfinished),
        )
        try:
            turn.report.text = await self._ask(turn, ours)
            turn.report.ending = "answered"
        except SessionLost:
            turn.address = turn.address._replace(session="")
            await self._do(turn)

    async def _check_out(self, turn: LiveTurn) -> Path | None:
        """The turn's tree; or `None`, with the report saying how far behind this worker is."""
        job, trees, snapshot = turn.job, self.trees, turn.job.snapshot
        if snapshot is None:
            raise GitError("none came with the call")
        turn.emit(Activity("checking out"))
        if not (await run_sync(trees.receive, snapshot) or await self._fetch(snapshot)):
            turn.report.base = await run_sync(trees.nearest, snapshot)
            if turn.report.base is None:
                raise GitError(
                    f"{trees.repository} has neither the commit {snapshot.head:.12} nor its "
                    "history, even after a fetch. Run the worker in a clone of the same repository"
                )
            turn.report.ending = "behind"
            return None
        # A new conversation would not know of the half that was done, and would do it twice.
        unfinished = wire.as_bytes(job.unfinished) if turn.address.session else b""
        tree = await run_sync(trees.check_out, turn.address.tree, snapshot, unfinished)
        if may_change_files(job.request):
            await run_sync(trees.lock, turn.address.tree, job.request.id)
        return tree

    async def _fetch(self, snapshot: PackedTree) -> bool:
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

    async def _ask(self, turn: LiveTurn, request: Request) -> str:
        """The coordinator keeps the call's timeout too, but it may be dead."""
        turn.has_begun = True
        turn.emit(Activity("starting"))
        runner = TurnRunner(self._settings.name, self._vendor, self._clock)
        answer = await runner.take(request, turn.emit)
        if not turn.report.spends:
            turn.emit(Spend())  # Unknown, unless this worker's config says that it is free.
        return answer

    def _conclude(self, turn: LiveTurn) -> Envelope:
        """Add a write's patch to the report, and seal it. What cannot be sent stays here."""
        job, report, name = turn.job, turn.report, turn.address.tree
        try:
            if may_change_files(job.request) and job.snapshot and turn.has_begun:
                report.patch = wire.as_text(self.trees.patch(name, job.snapshot))
            sealed = wire.seal(report, "the agent's answer and changes")
        except GitError as error:
            why, place = f"its changes cannot be sent: {error}", self.trees.folder / name
            turn.address, report.session = turn.address._replace(session=""), None
        except AgentError as error:
            why, place = str(error), self.save(turn)
        else:
            if may_change_files(job.request):
                self.trees.unlock(name)
            return sealed
        report.patch, report.text = None, report.text[:UNFINISHED_CHARS]
        turn.fail(AgentError(f"{why}. They are kept there in {place}", kind="unavailable"))
        return wire.seal(report, "the agent's reports")

    def save(self, turn: LiveTurn) -> Path:
        """Keep a result that the coordinator will not get."""
        place = self.trees.folder / f"kept-{turn.job.request.id:.40}-{secrets.token_hex(2)}"
        atomic.replace(place / "answer.txt", turn.report.text.encode(errors="replace"))
        if turn.report.patch:
            atomic.replace(place / "changes.patch", wire.as_bytes(turn.report.patch))
        return place

    async def release(self, session: str) -> None:
        if address := Address.of(session):
            async with self._lock(address.tree):
                self._idle.pop(address.tree, None)
                with suppress(Exception):  # The tree is to be freed all the same.
                    await self._vendor.release(address.session)
                await self._vacate(address.tree)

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
