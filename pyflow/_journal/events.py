"""What can happen in a run. A journal is a list of these events, one to a row.

An event's tag is its row's `type`, and its fields are the row's, in order. A field that has its
default is left out of the row, so a new optional field changes no old one.
"""

import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct, field

from pyflow._base.protocol import Access, Failure, Json, Program

Spent = tuple[float, int, int]
"""The run's dollars, tokens and agent calls so far."""
Outcome = Literal["ok", "failed", "cancelled"]
State = str | None
"""What a path holds, as `_files.states` spells it."""
Reach = Literal["named", "existing", "anything", "unseen", "commit"]
"""What a running call may change:

named     the paths that it names
existing  any file that is there. One that it creates is a by-product, such as a test run's cache
anything  any file
unseen    any file, with no snapshot to tell which
commit    the files of the commit that a merge makes
"""
Move = Literal["undo", "rewind", "abandon", "leave", "restore"]
"""What becomes of steps:

undo, rewind  they are taken back, until the flow asks for their write
abandon       they are taken back for good, since their call starts afresh
leave         they stay in the files, as the person's own edits
restore       they are put back
"""
PROJECT = ""
"""Stands for the project's own checkout, wherever a worktree's id can stand."""
SearchKind = Literal["git", "upward", "user"] | None
"""Which files a search meets, where that is not simply those below its folder:

git     only those that git does not ignore
upward  those that fit its glob from any folder of the tree, or above it, as an agent finds rules
user    those of the folder in which an agent keeps its user's settings
"""
EndStatus = Literal["ok", "partial", "failed", "braked", "paused", "interrupted"]


def now() -> float:
    return time.time_ns() // 1000 / 1e6


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    at: float = field(default_factory=now)


class OwnTree(Struct, frozen=True):
    """The worktree of an isolated run."""

    folder: str
    inside: str
    branch: str
    base: str


class Header(Event, tag="run", frozen=True, kw_only=True):
    """The first row."""

    format: int
    run_id: str
    flow: str
    seed: str
    project: str | None = None
    root: str | None = None
    """The folder that has its files, if it is isolated from the project's."""
    tree: OwnTree | None = None
    dry_run: bool = False
    parent: str | None = None
    parent_call: str | None = None
    depth: int | None = None
    exported: bool = False
    redacted: bool = False
    unrecorded: bool = False
    """Its first attempts did not record what their calls read and changed."""


class AttemptBegan(Event, tag="attempt", frozen=True, kw_only=True):
    """A start or a resume."""

    path: str | None = None
    args: dict[str, Json]
    options: dict[str, Any]
    limits: dict[str, Any]
    key_inputs: dict[str, Any] = field(name="chosen")
    again: dict[str, str] = {}
    """The records that run again when the flow next asks for them, and why."""
    caches: bool = False
    program: Program | None = None


class CallEvent(Event, frozen=True, kw_only=True):
    """An event about the call with this execution id."""

    id: str


class Called(CallEvent, tag="call", frozen=True, kw_only=True):
    """A request goes live."""

    kind: str
    key: str
    access: Access
    label: str
    phase: str | None = None
    number: int
    task: str
    place: str = ""
    checksum: int = 0
    previous: str
    after: int = 0
    replaces: str | None = None
    stands_for: str | None = None
    """The earlier call that `why` compares it with, if it does not replace that one."""
    why: str | None = None
    request: dict[str, Any]
    details: dict[str, str] | None = None


class Reused(CallEvent, tag="reuse", frozen=True, kw_only=True):
    """An earlier result is delivered again."""

    label: str
    phase: str | None = None
    number: int
    task: str
    place: str = ""
    checksum: int = 0
    previous: str
    after: int = 0
    key: str | None = None
    """The key that it answers from now on. A call that runs only once is matched by its name."""


class Joined(Event, tag="join", frozen=True, kw_only=True):
    """A point at which a task had waited for several calls.

    A call's `after` names the point that it was made at: another call by its number, a join by its
    negative one, or the start of the flow by 0.
    """

    number: int
    after: tuple[int, ...]


class Started(CallEvent, tag="start", frozen=True, kw_only=True):
    """The call's work begins. An agent call has passed admission."""

    vendor: str | None = None


class Question(TypedDict):
    """What a call puts to a person. `path` names a checkpoint's file, or a review's patch."""

    question: str
    schema: dict[str, Any] | None
    path: str | None
    waits: bool
    line: NotRequired[list[int]]
    """Its task's ancestors and the task itself, each by its place among the tasks started."""
    refused: NotRequired[str]
    """Why the flow did not accept the last answer."""


class Tool(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One of an agent's tool calls. A path inside the call's tree is relative to its top."""

    kind: str
    title: str = ""
    paths: tuple[str, ...] = ()
    status: str = "completed"
    seconds: float | None = None
    output: str = ""
    started: float | None = None


class Hit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where an answer from the cache came from, and what it took then."""

    answered: Annotated[float, Meta(ge=0, le=1e11)]
    vendor: str
    model: str | None = None
    usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    tokens: Annotated[int, Meta(ge=0, le=10**15)] = 0
    seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0
    run_id: str | None = None


class Miss(Struct, frozen=True, omit_defaults=True):
    """Why the cache had no answer."""

    why: Literal[
        "new", "changed", "opaque", "expired", "damaged", "invalid", "elsewhere", "redo", "unsure"
    ]
    paths: tuple[str, ...] = ()
    detail: str = ""


class Act(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a person did to a call that had not ended."""

    act: Literal["tell", "retry", "skip"]
    text: str = ""
    by: str
    at: float
    interrupts: bool = False
    """The agent had its prompt already, so the text is a turn of its own."""


class Patch(Struct, frozen=True):
    """What a call did to the files, as an export keeps it."""

    changes: dict[str, Literal["added", "modified", "deleted"]]
    text: str
    is_exact: bool
    """Whether `text` is all of it, with nothing redacted, so that it can be made again."""


class Noted(CallEvent, tag="note", frozen=True, kw_only=True):
    """Progress of a running call. Each row sets only some of the fields."""

    session: str | None = None
    doing: str | None = None
    denied: str | None = None
    lacks: str | None = None
    """In a dry run, the grant for want of which a real one would be `denied`."""
    cancels: tuple[str, ...] | None = None
    question: Question | None = None
    dismissed: bool = False
    """The flow has got past its failure."""
    kept: str | None = None
    """It was stale, and counts as current. This is a digest of its inputs that no snapshot sees."""
    again: str | None = None
    """Why it has to run again when the flow next asks for it."""
    dropped: bool = False
    """Its change has been left in the files as the person's own, so it answers no call."""
    launched: bool = False
    """From here on, a call that runs only once may have taken effect."""
    spend: tuple[float | None, int, int] | None = None
    cached_tokens: tuple[int, int] | None = None
    """Of the call's input tokens so far: those read from the provider's cache, and written."""
    model: str | None = None
    tool: Tool | None = None
    miss: Miss | None = None
    stored: bool = False
    unstored: str | None = None
    """Why the cache did not take its answer."""
    steered: Act | None = None
    patch: Patch | None = None


class Search(Struct, frozen=True, omit_defaults=True):
    """The files at or below `path` that fit `glob`.

    With no `pattern` only their names count. With one, the content of those that match it does.
    """

    path: str
    glob: str = "**"
    pattern: str | None = None
    skips_ignored: bool = False
    """It stays out of the folders below `path` that git ignores."""
    kind: SearchKind = None


class Found(Struct, frozen=True, omit_defaults=True):
    """What a search came to. `marks` is kept if it is small, to say later what has changed."""

    search: Search
    digest: str
    marks: dict[str, str] | None = None
    among: str | None = None
    """A digest of all the files that it went through. While that holds, none need be read."""


class Inputs(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a call's answer depends on besides its request."""

    tree: str = PROJECT
    moment: int = 0
    """The file log's, when the call began."""
    digest: str | None = None
    """For a `read_text` or a `glob` of which no more is known: of what it should give now."""
    files: dict[str, State] = {}
    searches: tuple[Search, ...] = ()
    found: tuple[Found, ...] = ()
    """What its searches came to where snapshots do not see."""
    revisions: dict[str, str | None] = {}
    moved: tuple[tuple[str, str], ...] = ()
    """From what to what it moved HEAD, the branch or the index, as a commit does."""
    opaque: str | None = None
    """What it did that may have depended on any file of the tree."""
    beyond: str | None = None
    """What it used that cannot be checked, such as the web."""
    history: str | None = None
    """For a git command, a digest of the refs and the index as it found them."""
    inherits: str | None = None
    """The turn before it, in a session."""


class Finished(CallEvent, tag="result", frozen=True, kw_only=True):
    """How a call ended. The order of these events is the order of delivery."""

    status: Outcome
    elapsed: float
    skipped: float | None = None
    spent: Spent
    error: Failure | None = None
    value: Json = None
    inputs: Inputs | None = None
    hit: Hit | None = None


class Logged(Event, tag="log", frozen=True, kw_only=True):
    """A line for a person."""

    text: str
    level: str
    phase: str | None = None


class TreeEvent(Event, frozen=True, kw_only=True):
    """An event about the files of the project, or of the worktree with this id."""

    tree: str = PROJECT


class Claimed(TreeEvent, tag="claim", frozen=True, kw_only=True):
    """A running call may change `paths`, and as much more as `reach` says."""

    call: str
    paths: tuple[str, ...] = ()
    done: tuple[str, ...] = ()
    """The paths that it has finished editing."""
    content: str | None = None
    """The content id of what it will write, if that is known."""
    reach: Reach | None = None
    steps: tuple[int, ...] = ()
    """Steps of superseded calls that it builds on, and owns from now on."""


class Looked(TreeEvent, tag="look", frozen=True, kw_only=True):
    """The tree was compared with what is known. `seen` has the differences that are no edit."""

    snapshot: str | None = None
    seen: dict[str, State] = {}
    by_products: tuple[str, ...] = ()
    closes: tuple[str, ...] = ()
    """The calls whose claims end here. A `final` look ends them all."""
    final: bool = False
    missing: bool = False
    """The worktree has no folder. If it is made again, what it then lacks is gone."""


class Changed(TreeEvent, tag="change", frozen=True, kw_only=True):
    """A step: what one call, or several that cannot be told apart, did between two looks."""

    step: int
    by: tuple[str, ...]
    change: dict[str, tuple[State, State]]
    unsure: tuple[str, ...] = ()
    """The paths at which the change may be someone else's."""
    stays: bool = False
    """Later calls have run on top of it, so only `undo` takes it back."""
    merge: dict[str, Json] | None = None
    unknown: bool = False
    """Snapshots were off, so nobody knows what it changed."""


class Edited(TreeEvent, tag="edit", frozen=True, kw_only=True):
    """Someone else changed the files."""

    change: dict[str, tuple[State, State]]
    absent: dict[int, tuple[str, ...]] = {}
    """For some steps, all the paths that now hold nothing of their change."""


class Moving(TreeEvent, tag="moving", frozen=True, kw_only=True):
    """The intent to take steps out or to put them back. The next command finishes it."""

    steps: tuple[int, ...]
    why: Move
    keep: tuple[str, ...] = ()
    """The paths to leave as they are."""


class Planned(TreeEvent, tag="plan", frozen=True, kw_only=True):
    """How the files will change for some of the steps that are moving."""

    steps: tuple[int, ...]
    change: dict[str, tuple[State, State]]


class Moved(TreeEvent, tag="moved", frozen=True, kw_only=True):
    """These steps have moved, but for the paths `left`. With no steps, the move is given up."""

    steps: tuple[int, ...]
    why: Move
    seen: dict[str, State] = {}
    left: tuple[str, ...] = ()


class Stale(Struct, frozen=True):
    """A call that may not be true of the files, or a write that cannot be taken back unasked."""

    id: str
    label: str
    why: str
    paths: list[str]
    flags: tuple[str, ...] = ()
    """Those that answer for it. With none, a resume deals with it unasked."""

    @property
    def is_about_rewinding(self) -> bool:
        return "--no-rewind" in self.flags


class Raised(Struct, frozen=True):
    type: str
    message: str
    traceback: str


class Braked(Struct, frozen=True, omit_defaults=True):
    kind: str
    message: str
    reason: str = ""
    """The message without its advice on how to go on."""
    limits: dict[str, float] = {}
    """The new limits with which the run is likely to finish."""


@dataclass(frozen=True)
class Estimate:
    """What some `calls` will cost, going by `based_on` earlier ones, but for the `unknown`."""

    cost_usd: float | None
    low_usd: float | None
    high_usd: float | None
    calls: int
    based_on: int
    unknown: int


class AttemptEnded(Event, tag="end", frozen=True, kw_only=True):
    """`finished` says whether the flow itself came to an end, by returning or raising."""

    status: EndStatus
    result: Json = None
    error: Raised | None = None
    blames: tuple[str, ...] = ()
    """The commands whose failure the `error` is."""
    finished: bool
    brake: Braked | None = None
    estimate: Estimate | None = None
    """For all of a dry run, or for what a brake has left undone."""
    seconds: float | None = None
    stale: tuple[Stale, ...] = ()

    @property
    def returned(self) -> bool:
        """Whether the flow returned, and so has asked for all that it needs."""
        return self.status in ("ok", "partial")


AnyEvent = (
    Header
    | AttemptBegan
    | Called
    | Reused
    | Started
    | Noted
    | Finished
    | Logged
    | AttemptEnded
    | Joined
    | Claimed
    | Looked
    | Changed
    | Edited
    | Moving
    | Planned
    | Moved
)
