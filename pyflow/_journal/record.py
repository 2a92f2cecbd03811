"""What a run knows of one call. The fold fills it in from the call's events."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pyflow._base.protocol import Access, Failure, Json
from pyflow._journal.events import PROJECT, Act, Hit, Inputs, Miss, Patch, Question, Spent, Tool
from pyflow._journal.file_log import Step

Status = Literal["waiting", "running", "ok", "failed", "cancelled"]


@dataclass(slots=True)
class Cost:
    """Tokens, and the dollars that are known. `unpriced` counts calls whose price is not."""

    usd: float = 0.0
    input: int = 0
    output: int = 0
    unpriced: int = 0

    @property
    def tokens(self) -> int:
        return self.input + self.output

    def add(self, other: "Cost", sign: int = 1) -> None:
        self.usd += sign * other.usd
        self.input += sign * other.input
        self.output += sign * other.output
        self.unpriced += sign * other.unpriced


@dataclass(slots=True, eq=False)
class Record:
    """One execution of one call."""

    id: str
    kind: str
    key: str
    request: dict[str, Any]
    access: Access
    rank: int
    """Its place among the run's requests. A call that runs again keeps the old one's."""
    details: dict[str, str] | None = None
    label: str = ""
    phase: str | None = None
    task: str = ""
    place: str = ""
    """The statements of the flow that led to it."""
    previous: str = ""
    checksum: int = 0
    """Of the message in which the flow last asked for it."""
    number: int = 0
    """Its place among the requests of the last attempt that made it."""
    cancels: tuple[str, ...] = ()
    """For a timeout that fired: the calls that it cut short."""
    why: str | None = None
    """Why it ran although an earlier attempt had made calls."""
    ran_in: int = 0
    used_in: int = 0
    status: Status = "waiting"
    asked: float = 0.0
    started: float | None = None
    began_at: int = 0
    """The file log's moment when its agent last began with no session to go on in."""
    ended: float | None = None
    vendor: str | None = None
    session: str | None = None
    doing: str = ""
    denials: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    question: Question | None = None
    is_in_inbox: bool = False
    """Whether a person has answered it since the last attempt. No event says so."""
    cost: Cost = field(default_factory=Cost)
    cached_tokens: tuple[int, int] = (0, 0)
    model: str | None = None
    """The one that answered, if its vendor said."""
    tools: tuple[Tool, ...] = ()
    steered: tuple[Act, ...] = ()
    value: Json = None
    error: Failure | None = None
    dismissed: bool = False
    """Whether the flow dismissed its failure, when it was last given it."""
    order: int = 0
    """Its place among the run's results."""
    wall: float = 0.0
    elapsed: float = 0.0
    spent: Spent = (0.0, 0, 0)
    again: str | None = None
    """Why it runs again when the flow next asks for it."""
    replaces: str | None = None
    replaced: bool = False
    dropped: bool = False
    superseded: bool = False
    """Whether it is a merge whose commits a later one of its tree has taken over. If the flow comes
    back to it, it runs again under the same id, so that what followed from it still matches."""
    kept_at: int = 0
    """The file log's moment when the person last said that it counts as current."""
    kept_with: str | None = None
    earlier: str | None = None
    """The call of an earlier attempt that this one is shown as replacing."""
    after: "Point" = field(default=(), repr=False)
    inputs: Inputs | None = None
    steps: tuple[Step, ...] = ()
    patch: Patch | None = None
    """In an export, which has no steps: what it did to the files."""
    restored_in: int = 0
    hit: Hit | None = None
    miss: Miss | None = None
    stored: bool = False
    unstored: str | None = None

    @property
    def finished(self) -> bool:
        return self.order > 0

    def is_reused_in(self, attempt: int) -> bool:
        """Whether that attempt had its answer from an earlier one, or from the cache."""
        return self.ran_in != attempt or self.hit is not None

    @property
    def current(self) -> bool:
        """Whether a request can still be matched with it."""
        return not (self.replaced or self.dropped)

    @property
    def counts(self) -> bool:
        """Whether it is not yet known to run again."""
        return self.current and not self.again

    @property
    def tree(self) -> str:
        """The id of the worktree that it names, or `PROJECT`."""
        return self.request.get("tree") or PROJECT

    @property
    def prompt(self) -> str | None:
        """What it put to an agent. Reports count the calls that have one."""
        return self.request.get("prompt")

    @property
    def told(self) -> list[Act]:
        """The acts whose text its agent has been given since the call last started afresh."""
        retries = [at for at, each in enumerate(self.steered) if each.act == "retry"]
        return [each for each in self.steered[max(retries, default=0) :] if each.text]

    @property
    def once(self) -> str | None:
        """The name under which it succeeds only once in a run."""
        return self.request.get("once")

    @property
    def wrote(self) -> bool:
        return (self.access == "write" and self.started is not None) or bool(self.steps)

    @property
    def has_written(self) -> bool:
        """Whether it is a write that succeeded, or that changed files all the same."""
        return bool(self.steps) or (self.wrote and self.status == "ok")

    @property
    def ran_for_good(self) -> bool:
        """Whether it is a `once` command that succeeded. Only `--redo` runs that again."""
        return self.once is not None and self.status == "ok" and not self.value["exit_code"]

    @property
    def is_final(self) -> bool:
        """Whether it stands, whatever becomes of the files: it ran for good, or was skipped."""
        return self.ran_for_good or self.cause == "skipped"

    @property
    def is_merge(self) -> bool:
        return self.kind == "worktree.merge" and self.status == "ok"

    @property
    def is_discard(self) -> bool:
        return self.kind == "worktree.close" and self.status == "ok" and "discard" in self.request

    @property
    def is_an_answer(self) -> bool:
        """Whether it is a question that has been answered."""
        is_answered = self.status == "ok" or self.is_in_inbox
        return is_answered and self.question is not None and self.question["waits"]

    @property
    def cause(self) -> str | None:
        """Its error in one word: an `AgentError`'s kind, or else the error's type."""
        return (self.error.get("kind") or self.error["type"]) if self.error else None

    @property
    def goes_on_in_place(self) -> bool:
        """Whether, if it was cut short, it continues from its changes and does not start anew."""
        return bool(self.session or self.once) or any(step.merge for step in self.steps)

    @property
    def braked(self) -> bool:
        return self.error is not None and self.error["type"] == "BrakeError"


Point = Record | tuple["Point", ...]
"""What a call follows from: another call, or all of several points."""
