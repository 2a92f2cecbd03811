"""What can happen in a run. A journal is a list of these events, one to a row.

An event's tag is its row's `type`, and its fields are the row's, in order. A field that has its
default is left out of the row, so a new optional field changes no old one.
"""

import time
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct, field

from pyflow._base.protocol import Access, Failure, Json, Program

Spent = tuple[float, int, int]
"""The run's dollars, tokens and agent calls so far."""
Outcome = Literal["ok", "failed", "cancelled"]
State = str | None
"""What a path holds, as `_workspace.states` spells it."""
Reach = Literal["alone", "named", "droppings", "anything", "unseen", "commit"]
"""What a running call may change:

alone      the paths that it names, while no other call can touch them
named      the paths that it names
droppings  new files that are no part of its work, such as a test run's caches
anything   any file
unseen     any file, with no snapshot to tell which
commit     the files of the commit that a merge makes
"""
Move = Literal["undo", "rewind", "abandon", "restore"]
"""All but "restore" take steps out of the files. An abandoned step is never restored."""
PROJECT = ""
"""Stands for the project's own checkout, wherever a worktree's id can stand."""
Retirement = Literal["outdated", "redo", "left behind"]
"""How a record stopped counting. One that is left behind cannot even be matched with a request."""
REDO = "--redo "
"""How the format spells a "redo" among an attempt's reasons: this, then the pattern."""
EndStatus = Literal["ok", "partial", "failed", "braked", "paused", "interrupted"]


def now() -> float:
    return time.time_ns() // 1000 / 1e6


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    at: float = field(default_factory=now)


class Header(Event, tag="run", frozen=True, kw_only=True):
    """The first row."""

    format: int
    run_id: str
    flow: str
    seed: str
    project: str | None = None
    dry_run: bool = False
    parent: str | None = None
    parent_call: str | None = None
    depth: int | None = None
    exported: bool = False
    redacted: bool = False


class AttemptBegan(Event, tag="attempt", frozen=True, kw_only=True):
    """A start or a resume, with the records that it retires."""

    revision: int
    fingerprint: str = ""
    path: str | None = None
    args: dict[str, Json]
    options: dict[str, Any]
    limits: dict[str, Any]
    key_inputs: dict[str, Any] = field(name="pins")
    run_again: dict[str, str] = field(name="void", default_factory=dict)
    left_behind: list[str] = field(name="retired", default_factory=list)
    rewinds: bool = False
    caches: bool = False
    program: Program | None = None

    def retirements(self) -> dict[str, tuple[Retirement, str]]:
        """For each record that it retires: how, as data, and why, in words."""
        found: dict[str, tuple[Retirement, str]] = {}
        for id, why in self.run_again.items():
            found[id] = "redo" if why.startswith(REDO) else "outdated", why
        for id in self.left_behind:
            found[id] = "left behind", "the tree has moved on since"
        return found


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
    previous: str
    follows: tuple[str, ...] = ()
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
    previous: str
    follows: tuple[str, ...] = ()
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
    """What a call puts to a person. `path` names a checkpoint's file."""

    question: str
    schema: dict[str, Any] | None
    path: str | None
    waits: bool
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


class Miss(Struct, frozen=True, omit_defaults=True):
    """Why the cache had no answer."""

    why: Literal[
        "new", "changed", "opaque", "expired", "damaged", "invalid", "elsewhere", "redo", "unsure"
    ]
    paths: tuple[str, ...] = ()
    detail: str = ""


class Noted(CallEvent, tag="note", frozen=True, kw_only=True):
    """Progress of a running call. Each row sets only some of the fields."""

    session: str | None = None
    doing: str | None = None
    denied: str | None = None
    lacks: str | None = None
    """In a dry run, the grant for want of which a real one would be `denied`."""
    cancels: tuple[str, ...] | None = None
    question: Question | None = None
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


class Search(Struct, frozen=True, omit_defaults=True):
    """The files at or below `path` that fit `glob`.

    With no `pattern` only their names count. With one, the content of those that match it does.
    """

    path: str
    glob: str = "**"
    pattern: str | None = None
    skips_ignored: bool = False
    """It stays out of the folders below `path` that git ignores."""


class Inputs(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a call's answer depends on besides its request."""

    tree: str = PROJECT
    since: int = 0
    """The file log's clock when the call began."""
    files: dict[str, State] = {}
    searches: tuple[Search, ...] = ()
    opaque: str | None = None
    """What it did that may have depended on any file of the tree."""
    beyond: str | None = None
    """What it used that no snapshot covers, such as the web or git's history."""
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


class FilesSeen(Event, tag="files", frozen=True, kw_only=True):
    """In format 1: digests of the files that the run had read, as they were when it stopped."""

    seen: dict[str, str]
    stopped: float | None = None


class TreeEvent(Event, frozen=True, kw_only=True):
    """An event about the files of the project, or of the worktree with this id."""

    tree: str = PROJECT


class Claimed(TreeEvent, tag="claim", frozen=True, kw_only=True):
    """A running call may change `paths`, and as much more as `reach` says."""

    call: str
    paths: tuple[str, ...] = ()
    reach: Reach | None = None
    steps: tuple[int, ...] = ()
    """Steps of superseded calls that it builds on, and owns from now on."""


class Looked(TreeEvent, tag="look", frozen=True, kw_only=True):
    """The tree was compared with what is known. `seen` has the differences that are no edit."""

    snapshot: str | None = None
    seen: dict[str, State] = {}
    droppings: tuple[str, ...] = ()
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
    merge: dict[str, Json] | None = None
    unknown: bool = False
    """Snapshots were off, so nobody knows what it changed."""


class Edited(TreeEvent, tag="edit", frozen=True, kw_only=True):
    """Someone else changed the files. `held` and `due` give the new state of affected steps."""

    change: dict[str, tuple[State, State]]
    seen: dict[str, State] = {}
    held: dict[int, tuple[str, ...]] = {}
    due: dict[int, tuple[str, ...]] = {}


class Moving(TreeEvent, tag="moving", frozen=True, kw_only=True):
    """The intent to take steps out or to put them back. The next command finishes it."""

    steps: tuple[int, ...]
    why: Move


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


class Left(TreeEvent, tag="left", frozen=True, kw_only=True):
    """The run goes on with these steps in the files, although it has not asked for their calls."""

    steps: tuple[int, ...]


class Affected(Event, tag="affected", frozen=True, kw_only=True):
    """Settles the edits so far: for each call, its changed inputs, with what they were before."""

    calls: dict[str, dict[str, State]] = {}


class Stale(Struct, frozen=True):
    """A call whose result may not be true of the files as they are."""

    id: str
    label: str
    why: str
    paths: list[str]


class Raised(Struct, frozen=True):
    type: str
    message: str
    traceback: str


class Braked(Struct, frozen=True, omit_defaults=True):
    kind: str
    message: str
    reason: str = ""
    """The message without its advice on how to go on."""


class AttemptEnded(Event, tag="end", frozen=True, kw_only=True):
    """`finished` says whether the flow itself came to an end, by returning or raising."""

    status: EndStatus
    result: Json = None
    error: Raised | None = None
    blames: tuple[str, ...] = ()
    """The commands whose failure the `error` is."""
    finished: bool
    brake: Braked | None = None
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
    | FilesSeen
    | AttemptEnded
    | Joined
    | Claimed
    | Looked
    | Changed
    | Edited
    | Moving
    | Planned
    | Moved
    | Left
    | Affected
)
