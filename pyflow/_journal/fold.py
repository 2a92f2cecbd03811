"""What a journal says, row by row. The engine and every front see a run through this one fold."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pyflow._base.protocol import Access, Failure, Json, Program
from pyflow._journal.rows import Row

Status = Literal["waiting", "running", "ok", "failed", "cancelled"]
Spent = tuple[float, int, int]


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
    question: dict[str, Any] | None = None
    """For a call that involves a person: `question`, `schema`, `path`, and whether it `waits`."""
    cost: Cost = field(default_factory=Cost)
    value: Json = None
    error: Failure | None = None
    order: int = 0
    """Its place among the run's results."""
    wall: float = 0.0
    elapsed: float = 0.0
    spent: Spent = (0.0, 0, 0)
    void: str | None = None
    """Why it has to run again when it is next requested."""
    retired: bool = False
    replaced: bool = False

    @property
    def finished(self) -> bool:
        return self.order > 0

    @property
    def current(self) -> bool:
        """Whether a request can still be matched with it."""
        return not (self.retired or self.replaced)

    @property
    def wrote(self) -> bool:
        return self.access == "write" and self.started is not None

    @property
    def braked(self) -> bool:
        return self.error is not None and self.error["type"] == "BrakeError"


@dataclass(slots=True)
class Log:
    at: float
    text: str
    level: str
    phase: str | None


@dataclass(eq=False)
class Attempt:
    """One start or resume."""

    number: int
    started: float
    revision: int = 0
    fingerprint: str = ""
    program: Program | None = None
    path: str | None = None
    args: dict[str, Json] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, Any] = field(default_factory=dict)
    pins: dict[str, Any] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)
    """What it requested: live calls as they were made, reused ones as they were delivered."""
    logs: list[Log] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)
    last_heard: float = 0.0
    stopped: float | None = None
    """When its calls had all been stopped. `None` if it was killed, or is still going."""
    end: Row | None = None

    @property
    def finished(self) -> bool:
        """Whether the flow itself came to an end, by returning or raising."""
        return self.end is not None and bool(self.end["finished"])


@dataclass(eq=False)
class Run:
    """Everything that a journal holds."""

    header: Row = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    records: dict[str, Record] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)
    agents: int = 0
    """Agent calls started, over all attempts."""
    elapsed: float = 0.0
    files: Row | None = None
    damaged: list[int] = field(default_factory=list)
    """The numbers of the lines that could not be used."""
    _results: int = 0

    @property
    def id(self) -> str:
        return str(self.header["run_id"])

    @property
    def last(self) -> Attempt:
        return self.attempts[-1]

    @property
    def spent(self) -> Spent:
        return round(self.cost.usd, 9), self.cost.tokens, self.agents

    def apply(self, row: Row) -> None:
        getattr(self, "_on_" + row["type"])(row)
        if self.attempts:
            self.attempts[-1].last_heard = row["at"]

    def apply_stored(self, row: Row) -> None:
        """`apply` for a row from disk. One that refers to a lost row is passed over in silence."""
        if row["type"] not in ("run", "attempt") and (not self.attempts or self.last.end):
            # The row that began this attempt is lost. Its calls are as good as ever.
            before = self.attempts[-1] if self.attempts else Attempt(0, 0)
            kept = {name: getattr(before, name) for name in _CARRIED_OVER}
            self.attempts.append(Attempt(before.number + 1, row["at"], **kept))
        if row["type"] not in _ABOUT_A_CALL or row["id"] in self.records:
            self.apply(row)

    def _on_run(self, row: Row) -> None:
        self.header = self.header or row

    def _on_attempt(self, row: Row) -> None:
        kept = {name: row[name] for name in _CARRIED_OVER if name in row}
        self.attempts.append(Attempt(len(self.attempts) + 1, row["at"], **kept))
        for id, why in row.get("void", {}).items():
            if id in self.records:
                self.records[id].void = why
        for id in row.get("retired", ()):
            if id in self.records:
                self.records[id].retired = True

    def _on_call(self, row: Row) -> None:
        record = self.records.get(row["id"])  # Known already if a crash caught it in flight.
        if record is None:
            record = self.records[row["id"]] = Record(
                row["id"], row["kind"], row["key"], row["request"], row["access"], len(self.records)
            )
            if before := self.records.get(row.get("replaces", "")):
                before.replaced, record.rank = True, before.rank
        record.status, record.asked, record.why = "waiting", row["at"], row.get("why")
        record.ran_in = self.last.number
        self._on_reuse(row)

    def _on_reuse(self, row: Row) -> None:
        record = self.records[row["id"]]
        record.label, record.phase = row["label"], row.get("phase")
        record.task, record.previous, record.number = row["task"], row["previous"], row["number"]
        record.follows = tuple(row.get("follows", ()))
        record.used_in = self.last.number
        self.last.records.append(record)

    def _on_start(self, row: Row) -> None:
        record = self.records[row["id"]]
        record.vendor = row.get("vendor")
        self.agents += record.vendor is not None and record.started is None
        record.status, record.started = "running", row["at"]

    def _on_note(self, row: Row) -> None:
        record = self.records[row["id"]]
        record.session = row.get("session", record.session)
        record.doing = row.get("doing", record.doing)
        record.question = row.get("question", record.question)
        record.cancels = tuple(row.get("cancels", record.cancels))
        if "denied" in row:
            record.denials += (row["denied"],)
        if "spend" in row:
            usd, input, output = row["spend"]
            cost = Cost(usd or 0.0, input, output, usd is None and not record.cost.unpriced)
            for total in (record.cost, self.last.cost, self.cost):
                total.add(cost)

    def _on_result(self, row: Row) -> None:
        record = self.records[row["id"]]
        self._results += 1
        record.status, record.order, record.ended = row["status"], self._results, row["at"]
        record.value, record.error, record.doing = row.get("value"), row.get("error"), ""
        record.elapsed, record.spent = row["elapsed"], tuple(row["spent"])
        record.wall = row["at"] + row.get("skipped", 0)
        self.elapsed = max(self.elapsed, record.elapsed)

    def _on_log(self, row: Row) -> None:
        self.last.logs.append(Log(row["at"], row["text"], row["level"], row.get("phase")))

    def _on_files(self, row: Row) -> None:
        self.files = row
        self.last.stopped = row.get("stopped")

    def _on_end(self, row: Row) -> None:
        self.last.end, self.last.stopped = row, self.last.stopped or row["at"]


_CARRIED_OVER = ("revision", "fingerprint", "program", "path", "args", "options", "limits", "pins")
_ABOUT_A_CALL = ("reuse", "start", "note", "result")
