"""How an attempt went, as the command line prints it and `pyflow.run` returns it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import astuple

from pyflow._base.protocol import Json
from pyflow._journal.fold import Record, Run

RunStatus = Literal["ok", "partial", "failed", "braked", "paused", "interrupted", "running"]
_EXIT_CODES = {"failed": 1, "braked": 3, "paused": 4, "interrupted": 130}


@dataclass(frozen=True)
class Calls:
    """An attempt's agent calls. One that a brake refused, or that never began, is not counted."""

    total: int = 0
    live: int = 0
    reused: int = 0
    failed: int = 0


@dataclass(frozen=True)
class Tokens:
    input: int = 0
    output: int = 0


@dataclass(frozen=True)
class Error:
    type: str
    message: str
    traceback: str = ""


@dataclass(frozen=True)
class Brake:
    kind: str
    message: str


@dataclass(frozen=True)
class Pending:
    """A question that waits for `pyflow answer`. `path` is a checkpoint's file."""

    id: str
    question: str
    schema: dict[str, Any] | None
    path: str | None


@dataclass(frozen=True)
class CallRecord:
    """One call of any kind, as an attempt saw it. Times are Unix times."""

    id: str
    kind: str
    label: str
    phase: str | None
    access: str
    status: str
    reused: bool
    why: str | None
    vendor: str | None
    prompt: str | None
    request: dict[str, Any]
    value: Json
    error: dict[str, Any] | None
    denials: list[str]
    cost_usd: float | None
    tokens: Tokens
    started: float | None
    ended: float | None


@dataclass(frozen=True)
class Report:
    """The outcome of a run's latest attempt. Counts, cost and time are that attempt's alone."""

    run_id: str
    run_dir: str
    flow: str
    status: RunStatus
    result: Json = None
    error: Error | None = None
    brake: Brake | None = None
    pending: list[Pending] = field(default_factory=list)
    calls: Calls = Calls()
    cost_usd: float = 0.0
    unpriced_calls: int = 0
    tokens: Tokens = Tokens()
    seconds: float = 0.0
    _run: Run = field(default_factory=Run, repr=False, compare=False)

    @property
    def dry_run(self) -> bool:
        return self._run.header.dry_run

    @property
    def records(self) -> list[CallRecord]:
        """Each call of the attempt, in the order in which the flow made them."""
        attempt = self._run.last
        in_order = sorted(attempt.records, key=lambda record: record.number)
        return [describe(record, attempt.number) for record in in_order]

    def to_dict(self, *, records: bool = False) -> dict[str, Json]:
        """The report as JSON data."""
        names = [each.name for each in fields(self) if each.name != "_run"]
        if self.dry_run:
            names.append("dry_run")
        if records:
            names.append("records")
        return {name: _plain(getattr(self, name)) for name in names}

    def exit_code(self, *, strict: bool = False) -> int:
        return int(strict) if self.status == "partial" else _EXIT_CODES.get(self.status, 0)


def _plain(value: Any) -> Json:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return asdict(value) if hasattr(value, "__dataclass_fields__") else value


def describe(record: Record, attempt: int) -> CallRecord:
    reused = record.ran_in != attempt
    return CallRecord(
        id=record.id,
        kind=record.kind,
        label=record.label,
        phase=record.phase,
        access=record.access,
        status=record.status,
        reused=reused,
        why=None if reused else record.why,
        vendor=record.vendor,
        prompt=record.prompt,
        request=record.request,
        value=record.value,
        error=dict(record.error) if record.error else None,
        denials=list(record.denials),
        cost_usd=None if record.cost.unpriced else round(record.cost.usd, 9),
        tokens=Tokens(record.cost.input, record.cost.output),
        started=record.started,
        ended=record.ended,
    )


def count_calls(records: Iterable[Record], attempt: int) -> Calls:
    total = live = reused = failed = 0
    for record in records:
        if record.prompt is not None and not record.braked:
            began = record.started is not None and record.status != "waiting"
            if began or record.status == "failed":
                total += 1
                failed += record.status == "failed"
                reused += record.ran_in != attempt
                live += record.ran_in == attempt and began
    return Calls(total, live, reused, failed)


def pending_in(run: Run, run_dir: Path) -> list[Pending]:
    return [
        Pending(
            record.id,
            asked["question"],
            asked["schema"],
            asked["path"] and str(run_dir / asked["path"]),
        )
        for record in run.last.records
        if (asked := record.question) and asked["waits"] and not record.finished
    ]


def report_of(run: Run, run_dir: Path, *, live: bool = False) -> Report:
    """The report of the last attempt. `live` says whether its process is still there."""
    attempt = run.last
    end = attempt.ending
    seconds = attempt.last_heard - attempt.started if end.seconds is None else end.seconds
    return Report(
        run_id=run.id,
        run_dir=str(run_dir),
        flow=run.header.flow,
        status="running" if live and not attempt.end else end.status,
        result=end.result,
        error=Error(*astuple(end.error)) if end.error else None,
        brake=Brake(*astuple(end.brake)) if end.brake else None,
        pending=[] if attempt.finished else pending_in(run, run_dir),
        calls=count_calls(attempt.records, attempt.number),
        cost_usd=round(attempt.cost.usd, 9),
        unpriced_calls=attempt.cost.unpriced,
        tokens=Tokens(attempt.cost.input, attempt.cost.output),
        seconds=round(seconds, 3),
        _run=run,
    )
