"""What a run knows of one call. The fold fills it in from the call's events."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pyflow._base.protocol import Access, Failure, Json
from pyflow._journal.events import PROJECT, Hit, Inputs, Miss, Question, Retirement, Spent, Tool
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
    previous: str = ""
    number: int = 0
    """Its place among the requests of the last attempt that made it."""
    follows: tuple[str, ...] = ()
    """For a write: the failed calls that precede it."""
    cancels: tuple[str, ...] = ()
    """For a timeout that fired: the calls that it cut short."""
    why: str | None = None
    """Why it ran although an earlier attempt had made calls."""
    ran_in: int = 0
    used_in: int = 0
    status: Status = "waiting"
    asked: float = 0.0
    started: float | None = None
    ended: float | None = None
    vendor: str | None = None
    session: str | None = None
    doing: str = ""
    denials: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    question: Question | None = None
    cost: Cost = field(default_factory=Cost)
    cached_tokens: tuple[int, int] = (0, 0)
    model: str | None = None
    """The one that answered, if its vendor said."""
    tools: tuple[Tool, ...] = ()
    value: Json = None
    error: Failure | None = None
    order: int = 0
    """Its place among the run's results."""
    wall: float = 0.0
    elapsed: float = 0.0
    spent: Spent = (0.0, 0, 0)
    retired: str | None = None
    """Why it no longer counts, in words. It runs again when it is next requested."""
    retired_as: Retirement | None = None
    replaced: bool = False
    earlier: str | None = None
    """The call of an earlier attempt that this one is shown as replacing."""
    after: "Point" = field(default=(), repr=False)
    inputs: Inputs | None = None
    steps: tuple[Step, ...] = ()
    restored_in: int = 0
    hit: Hit | None = None
    miss: Miss | None = None
    stored: bool = False
    unstored: str | None = None
    ran_as: str | None = None
    """The key that it ran under, if it has since answered another."""

    @property
    def finished(self) -> bool:
        return self.order > 0

    def is_reused_in(self, attempt: int) -> bool:
        """Whether that attempt had its answer from an earlier one, or from the cache."""
        return self.ran_in != attempt or self.hit is not None

    @property
    def current(self) -> bool:
        """Whether a request can still be matched with it."""
        return self.retired_as != "left behind" and not self.replaced

    @property
    def tree(self) -> str:
        """The id of the worktree that it names, or `PROJECT`."""
        return self.request.get("tree") or PROJECT

    @property
    def prompt(self) -> str | None:
        """What it put to an agent. Reports count the calls that have one."""
        return self.request.get("prompt")

    @property
    def once(self) -> str | None:
        """The name under which it succeeds only once in a run."""
        return self.request.get("once")

    @property
    def wrote(self) -> bool:
        return (self.access == "write" and self.started is not None) or bool(self.steps)

    @property
    def write_stands(self) -> bool:
        """Whether it wrote, and is not known to have been taken out of the files since."""
        return any(step.held for step in self.steps) if self.steps else self.wrote

    @property
    def goes_on_in_place(self) -> bool:
        """Whether, if it was cut short, it continues from its changes and does not start anew."""
        return bool(self.session or self.once) or any(step.merge for step in self.steps)

    @property
    def braked(self) -> bool:
        return self.error is not None and self.error["type"] == "BrakeError"


Point = Record | tuple["Point", ...]
"""What a call follows from: another call, or all of several points."""
