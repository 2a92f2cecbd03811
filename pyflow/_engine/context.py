"""What an effect has to work with: the attempt's shared parts, and its own call as a job."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import anyio

from pyflow._base.clock import Clock
from pyflow._base.protocol import Json
from pyflow._engine.gate import Gate
from pyflow._engine.plan import ResolvedConfig, RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._journal.events import Noted, Started
from pyflow._journal.file import NAME as JOURNAL
from pyflow._journal.fold import Record
from pyflow._sandbox.channel import ChildLost
from pyflow._scheduler import hook
from pyflow._scheduler.admission import Admission, Ticket
from pyflow._scheduler.brakes import Brakes, loosened
from pyflow._scheduler.pool import VendorPool
from pyflow._store import lineage, places
from pyflow._store.conversations import Conversations
from pyflow._store.inbox import Inbox
from pyflow._store.spend_log import SpendLog
from pyflow._workspace.files import Workspace
from pyflow.vendors import Site

if TYPE_CHECKING:
    from pyflow._engine.flow import Flow, PendingCall

_T = TypeVar("_T")

State = Literal["queued", "working", "timer", "prompt", "person"]
"""What a job is at: waiting for admission, real work, a timer, or a question that is being
asked at the terminal or that only `pyflow answer` can settle."""


class Abandoned(Exception):
    """The run is ending, so this call is left, not begun, for a resume."""


class Context:
    """One attempt's shared parts."""

    def __init__(
        self,
        order: RunOptions,
        plan: ResolvedConfig,
        flow: "Flow",
        recorder: Recorder,
        run_dir: Path,
    ) -> None:
        self.order, self.plan, self.flow, self.recorder = order, plan, flow, recorder
        self.run, self.run_dir = recorder.run, run_dir
        self.wake: Callable[[], None] = lambda: None
        self.states: Counter[State] = Counter()
        fake = order.fake
        self.virtual = bool(fake and fake.capabilities.virtual_time)
        steady = self.virtual and order.seed is not None
        self.clock = Clock(self.run.elapsed, wake=lambda: self.wake(), steady=steady)
        limits = loosened(plan.limits) if order.dry_run else plan.limits
        self.brakes = Brakes(limits, self.run, self.clock)
        self.admission = Admission(plan.limits.parallel, plan.limits.spawn_rate)
        self.gate = order.gate or Gate()
        self.inbox = Inbox(run_dir)
        apart = order.isolated or order.dry_run
        shared = run_dir if apart else places.runs_folder(plan.project)
        self.ledger = SpendLog(None if apart else shared / ".spend")
        self.conversations = Conversations(shared / ".sessions")
        self.hook_places = hook.places(plan.project, user=not order.isolated)
        self.site = Site(
            project=plan.project,
            protected=[*places.protected(plan.project), run_dir / JOURNAL, run_dir / "inbox"],
            env={} if order.isolated else {lineage.VARIABLE: self.run.id},
            keep=run_dir / "kept",
        )
        self.roster = VendorPool(plan, self.site, fake, self.ledger, self.clock)
        self.project = Workspace(plan.project, self.site.protected)
        self.agents_running = 0
        self.on_tick: list[Callable[[], None]] = []
        self.on_exit: list[Callable[[], None]] = []
        self._parts: dict[Callable[..., Any], Any] = {}

    def part(self, make: Callable[["Context"], _T]) -> _T:
        """What the calls of one effect share, made the first time that it is asked for."""
        if make not in self._parts:
            self._parts[make] = make(self)
        part: _T = self._parts[make]
        return part

    def has_acted(self) -> bool:
        """Whether this attempt has hired an agent, changed a file or troubled a person."""
        attempt = self.run.last
        return any(
            record.ran_in == attempt.number and (record.wrote or record.vendor or record.question)
            for record in attempt.records
        )

    @property
    def ending(self) -> bool:
        return self.order.controls.draining or self.recorder.writer.fault is not None


class Job:
    """One live call, from its dispatch to its result."""

    __slots__ = ("_state", "call", "context", "record", "scope", "ticket")

    def __init__(self, context: Context, call: "PendingCall", record: Record) -> None:
        self.context, self.call, self.record = context, call, record
        self.scope: anyio.CancelScope | None = None
        self.ticket: Ticket | None = None
        self._state: State | None = None

    @property
    def parent(self) -> str | None:
        """What a run that this call starts has to be told, to hang under it."""
        return None if self.context.order.isolated else f"{self.context.run.id}/{self.record.id}"

    def set_state(self, state: State | None) -> None:
        if self._state is not None:
            self.context.states[self._state] -= 1
        if state is not None:
            self.context.states[state] += 1
        self._state = state
        self.context.wake()

    @contextmanager
    def waiting(self, state: State) -> Iterator[None]:
        self.set_state(state)
        try:
            yield
        finally:
            self.set_state("working")

    async def begin(self, vendor: str | None = None) -> None:
        """Journal that the work starts. A write is on disk before it can have changed anything."""
        recorder = self.context.recorder
        if not self.context.ending:
            self.context.gate.admit(self)
            recorder.write(Started(id=self.record.id, vendor=vendor))
            if self.call.access == "write":
                await recorder.commit(recorder.writer.written)
            if recorder.writer.fault is None:
                return
        raise Abandoned

    def note(self, **news: Json) -> None:
        self.context.recorder.write(Noted(id=self.record.id, **news))

    async def problem(self, value: Json) -> str | None:
        """Why the flow would not accept `value`."""
        if not self.call.checked:
            return None
        try:
            with anyio.CancelScope(shield=True):
                return await self.context.flow.problem(self.call, value)
        except ChildLost:
            pass  # It is paid for, so keep it. A resume will check it.
        return None
