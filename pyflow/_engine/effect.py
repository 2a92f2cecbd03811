"""What the engine knows of a primitive.

An `Effect` carries out one kind of call. Its `Request` is the pure half: what the flow sent, and
what the outcome depends on. A replay needs that half alone. For a run, each effect is built once,
and its constructor gets the collaborators that its annotations name.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from msgspec import Struct
from pydantic import BaseModel, ConfigDict

from pyflow._base.config import Role
from pyflow._base.protocol import Access, Json
from pyflow._engine.recorder import Recorder
from pyflow._engine.workload import Workload
from pyflow._journal.events import Header, Hit, Inputs, Noted, Started
from pyflow._journal.matching import Call
from pyflow._journal.record import Record
from pyflow._scheduler.account import State
from pyflow._scheduler.admission import Refusal, Ticket
from pyflow._store import lineage
from pyflow.errors import FlowError
from pyflow.vendors import Site


class KeyInputs(BaseModel):
    """All that keys take from flags and config. The journal holds it, so replay needs neither."""

    model_config = ConfigDict(defer_build=True)

    vendor: str | None = None
    detected: str | None = None
    model: str | None = None
    roles: dict[str, Role] = {}
    models: dict[str, str] = {}
    envs: dict[str, str] = {}
    """A digest of each vendor's `env`, which may hold what a journal should not."""
    checkout: dict[str, Any] = {}
    """What the flow's `checkout()` gives."""

    @property
    def default_vendor(self) -> str | None:
        return self.vendor or self.detected


class Resolved(NamedTuple):
    """What a request comes to, once the config has been applied to it."""

    identity: dict[str, Any]
    """All that the outcome depends on, and nothing else: this is hashed into the key."""
    access: Access
    label: str
    is_timeout: bool = False
    details: dict[str, str] | None = None
    """Digests of what else it depends on, besides its key. A record that has them answers
    only if they are the same."""


class BaseRequest(BaseModel):
    """A call's arguments, as the flow's stub sends them."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    def resolve(self, inputs: KeyInputs) -> Resolved:
        """Pure, for replay relies on it. A `ValueError` goes to the flow."""
        raise NotImplementedError

    def for_a_test(self, recorded: Json, project: Path) -> Json:
        """The value that a replay against today's flow delivers."""
        return recorded


class PendingCall(Call, eq=False, kw_only=True):
    """A call that the flow is waiting on, with its validated arguments."""

    arguments: BaseRequest


class Recalled(NamedTuple):
    """An outcome from another run."""

    value: Json
    hit: Hit


class Abandoned(Exception):
    """The run is ending, so this call does not begin. A resume will make it."""


class LiveCall:
    """An effect's view of its own call, from its dispatch to its result."""

    __slots__ = (
        "_recorder",
        "_state",
        "_validate",
        "_workload",
        "inputs",
        "pending",
        "record",
        "ticket",
    )

    def __init__(
        self,
        pending: PendingCall,
        record: Record,
        recorder: Recorder,
        workload: Workload,
        validate: Callable[[Call, Json], Awaitable[str | None]],
    ) -> None:
        self.pending, self.record = pending, record
        self.ticket: Ticket | None = None
        self.inputs: Inputs | None = None
        """What its outcome turned out to depend on."""
        self._recorder, self._workload, self._validate = recorder, workload, validate
        self._state: State | None = None

    @property
    def run_is_ending(self) -> bool:
        return self._workload.is_ending

    def as_parent(self, site: Site) -> str | None:
        """What a run that this call starts has to be told, to hang under it."""
        run_id = site.env.get(lineage.VARIABLE)
        return run_id and f"{run_id}/{self.record.id}"

    def set_state(self, state: State | None) -> None:
        if self._state is not None:
            self._workload.states[self._state] -= 1
        if state is not None:
            self._workload.states[state] += 1
        self._state = state
        self._workload.wake()

    @contextmanager
    def waiting(self, state: State) -> Iterator[None]:
        self.set_state(state)
        try:
            yield
        finally:
            self.set_state("working")

    async def begin(self, vendor: str | None = None) -> None:
        """Journal that the work starts. A write is on disk before it can have changed anything."""
        recorder = self._recorder
        if not self._workload.is_ending:
            recorder.write(Started(id=self.record.id, vendor=vendor))
            if self.record.access == "write":
                await recorder.commit(recorder.writer.written)
            if recorder.writer.fault is None:
                return
        raise Abandoned

    def note(self, **news: Json) -> None:
        self._recorder.write(Noted(id=self.record.id, **news))

    def say(self, text: str, level: str = "notice") -> None:
        self._recorder.say(text, level)

    def hide(self, text: str) -> str:
        """`text` without the run's secrets."""
        return self._recorder.redactor.hide(text)

    async def problem(self, value: Json) -> str | None:
        """Why the flow would not accept `value`."""
        return await self._validate(self.pending, value) if self.pending.checked else None


class Effect(Struct, dict=True, eq=False):
    """One kind of call. The class attributes tell the rest of pyflow how to treat its records.

    A subclass's fields are the parts of the attempt that it needs.
    """

    Request: ClassVar[type[BaseRequest]]
    noun: ClassVar[str | None] = None
    """What a dry run counts it as."""
    is_agent: ClassVar[bool] = False
    is_work: ClassVar[bool] = False
    """It takes real time, so progress counts it."""
    is_minor: ClassVar[bool] = False
    """It is one of the many small calls that a person seldom looks for."""
    is_pause: ClassVar[bool] = False
    """It only lets time pass."""
    is_cleanup: ClassVar[bool] = False
    """It ends a block, so the flow makes it whatever else has happened."""
    lands_its_tree: ClassVar[bool] = False
    """It takes a worktree's work elsewhere, so the calls in that tree are judged first."""
    uses_files: ClassVar[bool] = False
    only_looks: ClassVar[bool] = False
    """It costs nothing and changes nothing, so that the preview of a resume may do it."""
    is_bound_by_access: ClassVar[bool] = True
    """Whether a limit on the run's access applies to it."""

    def trees_of(self, record: Record) -> Sequence[str]:
        """The trees that a call uses. They are rewound before it runs."""
        if self.uses_files and record.access != "none":
            return [record.tree]
        return ()

    def ticket(
        self, request: Any, call: LiveCall, decide: Callable[[Refusal | None], None]
    ) -> Ticket | None:
        """A ticket for admission, if the call needs one. `perform` then has to call `begin`."""
        return None

    def may_recall(self, request: Any, call: LiveCall) -> bool:
        """Whether to try `recall` before its ticket asks for admission."""
        return False

    async def recall(self, request: Any, call: LiveCall) -> Recalled | None:
        """Its outcome from the cache, if that has one. Its trees have been rewound by now."""
        return None

    async def perform(self, request: Any, call: LiveCall) -> Json:
        """Do it. A `FlowError` is journaled, and goes to the flow."""
        raise NotImplementedError

    async def dry_run(self, request: Any, call: LiveCall) -> Json:
        """`perform` for a dry run, which changes nothing."""
        return await self.perform(request, call)

    def outdated(self, record: Record) -> str | None:
        """Why a finished record no longer holds. Asked in a thread, before a resume begins."""
        return None

    @staticmethod
    def outcome(record: Record) -> dict[str, Json]:
        """The value of a call that returned, in named parts for a person to read."""
        return {"answer": record.value}

    @staticmethod
    def shortfall(record: Record) -> str | None:
        """What is amiss with a call that returned, in a word or two."""
        return None

    @staticmethod
    def exported(value: Json) -> Json:
        """A value as an export keeps it: with nothing that differs from machine to machine."""
        return value


class WorktreeFolders(Protocol):
    """What the engine needs to know of a run's worktrees, which belong to their effects."""

    def folder_of(self, tree: str) -> Path | None:
        """The top of a worktree, if it is on disk and whole. This blocks."""

    def needs_repair(self, tree: str) -> bool:
        """Whether someone removed it while open, or changed its branch once closed. This blocks."""

    async def open(self, tree: str) -> Path:
        """The top of a worktree, which is made again if need be."""

    async def open_root(self, header: Header) -> None:
        """Get the files of an isolated run ready."""


class Effects(dict[str, type[Effect]]):
    """Every kind of call, by the name under which the flow asks for it and the journal keeps it."""

    def __init__(self, kinds: Mapping[str, type[Effect]], worktrees: type[WorktreeFolders]) -> None:
        super().__init__(kinds)
        self.worktrees = worktrees

    def of(self, record: Record) -> type[Effect]:
        """A kind that this pyflow does not have gets the defaults."""
        return self.get(record.kind, Effect)


async def outcome_of(function: Callable[[Any], Any], argument: object) -> Any:
    """Call a function that may be sync or async."""
    given = function(argument)
    return await given if inspect.isawaitable(given) else given


async def ask_fake(function: Callable[[Any], Any], argument: object, call: LiveCall) -> Any:
    """Call the user's fake for a command or a person. Its errors are no fault of pyflow's."""
    try:
        return await outcome_of(function, argument)
    except FlowError:
        raise
    except Exception as error:
        raise FlowError(f"{call.record.label} failed: {error!r}") from error
