"""The ACP vendor: it finds a process and a session for each call, and runs the turn.

A turn runs in a task of its own, which cancellation does not reach. The caller's cancellation
becomes a request to stop, so that the agent is always stopped, and its spending counted, in order.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import anyio

from pyflow._base.text import headline
from pyflow._sources import skills
from pyflow.errors import AgentError
from pyflow.vendors._acp import options
from pyflow.vendors._acp.access import Guard
from pyflow.vendors._acp.failures import explain, kind_of
from pyflow.vendors._acp.launch import Launch, Launcher, compose
from pyflow.vendors._acp.link import NOT_FOUND, Link, Refusal
from pyflow.vendors._acp.session import Session, Unlisted
from pyflow.vendors._acp.settings import AgentSettings
from pyflow.vendors._acp.turn import Turn
from pyflow.vendors._acp.unasked import Unasked
from pyflow.vendors._base import (
    OPTIONS,
    Activity,
    Capabilities,
    Emit,
    Event,
    Notice,
    Request,
    SessionLost,
    SessionOpened,
    Site,
)

_T = TypeVar("_T")
# A process that cannot close sessions only grows, so it is replaced after this many.
SESSIONS_A_PROCESS = 64
# Of the processes that serve one worktree each, this many may wait for another turn.
_IDLE_FOR_TREES = 4


class AcpVendor:
    def __init__(self, settings: AgentSettings, site: Site) -> None:
        self._name, self._site = settings.name, site
        self._launcher = Launcher(settings, site)
        self._profile = self._launcher.profile
        self._links: dict[Link, Launch] = {}
        self._sessions: dict[str, Session] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._unlisted: set[str | None] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._noticed: set[Notice] = set()
        self._empty: TemporaryDirectory[str] | None = None
        self._can_hide = bool(self._profile.hides_by)
        self._closed = False

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            tools=True,
            structured=self._profile.native_schema,
            slots=self._profile.slots,
            reports_reads=self._profile.reports_reads,
            enforces=OPTIONS,
        )

    async def turn(self, request: Request, emit: Emit) -> str:
        options.check(request, self._launcher.settings)
        skill_folder = None
        if request.skill and request.system and request.access != "none":
            system, skill_folder = skills.locate(request.system, request.skill, self._site.project)
            request = replace(request, system=system)
        servers = options.servers(request, self._launcher.settings)
        guard = Guard(request, self._site, self._profile, servers, skill_folder)
        unasked = Unasked(self._launcher.settings, request)
        relay, responses = partial(self._relay, emit, unasked), self._launcher.responses
        for used in await anyio.to_thread.run_sync(unasked.loaded):
            emit(used)
        turn = Turn(self._name, request, relay, self._profile, guard, responses)
        work = self._detach(self._take(turn, skill_folder))
        try:
            await asyncio.wait([work])
        finally:
            turn.stopped.set()
            try:
                if turn.prompted and not work.done():
                    with anyio.CancelScope(shield=True):
                        await asyncio.wait([work])
            finally:
                turn.close()
        answer = work.result()
        with anyio.CancelScope(shield=True):  # It also loads the rules of where it has read.
            for used in await anyio.to_thread.run_sync(unasked.loaded, turn.hooks_spoke):
                emit(used)
        return answer

    async def release(self, session: str) -> None:
        await asyncio.wait([self._detach(self._release(session))])

    async def aclose(self) -> None:
        self._closed = True
        await Link.stop_all(self._links)
        if self._tasks:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(self._tasks)
        if self._empty:
            self._empty.cleanup()
        if self._launcher.responses:
            self._launcher.responses.close()

    def _empty_folder(self) -> str:
        self._empty = self._empty or TemporaryDirectory(prefix="pyflow-")
        return self._empty.name

    def _relay(self, emit: Emit, unasked: Unasked, event: Event) -> None:
        """An agent repeats its notices in every session, and once is enough."""
        if isinstance(event, Notice):
            if event in self._noticed:
                return
            self._noticed.add(event)
        unasked.hear(event)
        emit(event)

    def _detach(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        def done(task: asyncio.Task[_T]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                task.exception()  # its caller may be gone, and asyncio would complain

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    async def _take(self, turn: Turn, skill_folder: Path | None) -> str:
        request = turn.request
        try:
            async with self._lock(request.session or f"new {id(turn)}"):
                if request.model not in self._unlisted:
                    try:
                        return await self._take_in_process(turn, skill_folder, started_with=None)
                    except Unlisted:
                        if not self._profile.model_env:
                            raise
                        self._unlisted.add(request.model)
                return await self._take_in_process(turn, skill_folder, started_with=request.model)
        except Refusal as refusal:
            raise turn.complete(explain(refusal, self._name, self._profile)) from None
        except Unlisted as error:
            raise AgentError(str(error), kind=error.kind) from None
        except AgentError as error:
            raise turn.complete(error) from None

    async def _take_in_process(
        self, turn: Turn, skill_folder: Path | None, *, started_with: str | None
    ) -> str:
        request = turn.request
        launch, root = self._launcher.launch(request, started_with, skill_folder), request.root
        if request.access != "none" and root != self._site.project.resolve():
            launch = await anyio.to_thread.run_sync(self._launcher.in_worktree, launch, root)
        # A command in `allow` is the run's to grant, and may need what a sandbox would hide.
        if self._can_hide and request.access == "read" and not request.allow:
            readable = turn.guard.readable
            confined = await anyio.to_thread.run_sync(self._launcher.confined, launch, readable)
            try:
                return await self._take_in(confined, turn, started_with)
            except Refusal as refusal:
                if turn.prompted or "sandbox" not in str(refusal):
                    raise
                self._can_hide = False
                readable.unhide()
                why = headline(str(refusal), 200)
                turn.emit(Notice(f"{self._name}'s sandbox cannot hide secret files here: {why}"))
        return await self._take_in(launch, turn, started_with)

    async def _take_in(self, launch: Launch, turn: Turn, started_with: str | None) -> str:
        request = turn.request
        async with self._link(launch) as link:
            await link.ready()
            turn.emit(Activity("starting"))
            session = await self._session(link, turn)
            try:
                await session.configure(request, started_with_model=bool(started_with))
                return await self._converse(session, turn)
            except Refusal as refusal:
                if refusal.code != NOT_FOUND:
                    raise
                link.served.discard(session.id)  # so that the next turn may open it again
                await self._close(session)
                raise turn.error(f"has lost its session: {refusal}", "crashed") from None
            finally:
                # Only closing a session ends the commands that some agents leave running.
                if session.blank or (turn.leaves_work_running and link.closes_sessions):
                    await self._close(session)

    async def _converse(self, session: Session, turn: Turn) -> str:
        request = turn.request
        if turn.stopped.is_set():
            raise turn.error("was stopped")
        turn.emit(SessionOpened(session.id))
        hint, system = options.hint(request, self._profile), request.system or ""
        is_after_a_cut = request.interrupted and request.turn > 0
        remembers = session.remembers and not (is_after_a_cut and self._profile.forgets_cancelled)
        text = compose(request, hint, system=session.system, remembers=remembers)
        text += self._launcher.asking(request)
        # An agent drops a prompt that it refuses, and may drop one that fails.
        if session.system != system:
            session.system = None
        try:
            reply = await session.prompt(turn, text)
        finally:
            session.remembers |= turn.stopped.is_set() and not self._profile.forgets_cancelled
        if reply.stop_reason != "refusal":
            session.system, session.remembers = system, True
        if nudge := turn.nudge(reply):
            reply = await session.prompt(turn, nudge)
        return turn.answer(reply)

    async def _session(self, link: Link, turn: Turn) -> Session:
        request = turn.request
        params = self._launcher.session(link, request)
        before = self._sessions.get(request.session or "")
        # A conversation that began in the project stays there, with all that it has seen.
        isolated = request.access == "none" and self._profile.describes_folder
        if isolated and before and before.cwd == self._empty_folder():
            params["cwd"] = before.cwd
        wanted = self._launcher.options(request)
        if before and (before.link, before.cwd, before.options) == (link, params["cwd"], wanted):
            return before
        if before:
            await self._close(before)
        if session := await self._reopen(link, turn, params, before):
            unknown = None if request.system else ""
            session.system = before.system if before else unknown
        else:
            if isolated:
                params["cwd"] = self._empty_folder()
            session = await Session.new(link, self._profile, params)
            session.system = request.system if "systemPrompt" in params else ""
        session.options = wanted
        self._sessions[session.id] = session
        if len(link.served) >= SESSIONS_A_PROCESS and not link.closes_sessions:
            link.retired = True
        return session

    async def _reopen(
        self, link: Link, turn: Turn, params: dict[str, Any], before: Session | None
    ) -> Session | None:
        id = turn.request.session
        if not id:
            return None
        try:
            if before and before.cwd != params["cwd"] and not self._profile.moves:
                if self._empty and before.cwd == self._empty.name and turn.request.history:
                    return None  # It has used no tool, so its transcript holds all of it.
                raise Refusal(None, "it began in another folder")
            if id in link.served and not link.closes_sessions:
                raise Refusal(None, "its process holds an older state of it")
            return await Session.reopen(link, self._profile, params, id)
        except Refusal as refusal:
            if kind_of(refusal) in ("auth", "quota", "rate_limit"):
                raise
            start = "from its transcript" if turn.request.history else "afresh"
            why = headline(str(refusal), 200)
            turn.emit(
                Notice(f"{self._name} cannot go on with session {id} ({why}); starting {start}")
            )
            if turn.request.needs_session:
                raise SessionLost from None
            return None

    async def _release(self, id: str) -> None:
        async with self._lock(id):
            session = self._sessions.get(id)
            # One that cannot be closed is kept, since it cannot be opened a second time either.
            if session and session.link.closes_sessions:
                await self._close(session)
                await self._sweep(session.link)

    async def _close(self, session: Session) -> None:
        if self._sessions.get(session.id) is session:
            del self._sessions[session.id]
        await session.close()

    def _lock(self, session: str) -> asyncio.Lock:
        return self._locks.setdefault(session, asyncio.Lock())

    @asynccontextmanager
    async def _link(self, launch: Launch) -> AsyncIterator[Link]:
        if self._closed:
            raise AgentError(f"{self._name} has been closed", kind="unavailable")
        others = ((link, its) for link, its in self._links.items() if its != launch)
        waiting = [link for link, its in others if its.is_for_one_tree and not link.users]
        for oldest in waiting[:-_IDLE_FOR_TREES]:
            oldest.retired = True
        for idle in [link for link in self._links if not (link.usable or link.users)]:
            self._detach(self._sweep(idle))
        running = (link for link, its in self._links.items() if link.usable and its == launch)
        link = next(running, None) or self._launcher.start(launch)
        self._links[link] = launch
        link.users += 1
        try:
            yield link
        finally:
            link.users -= 1
            await self._sweep(link)

    async def _sweep(self, link: Link) -> None:
        if not (link.usable or link.users):
            await link.stop()
            self._links.pop(link, None)
            self._sessions = {id: s for id, s in self._sessions.items() if s.link is not link}
