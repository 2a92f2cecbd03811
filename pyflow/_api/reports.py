"""The one view of a run: the public `Report`, and what pyflow's own fronts show beside it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from msgspec.structs import astuple

from pyflow._api.calls import CallRecord, Tokens
from pyflow._base.protocol import Json
from pyflow._base.text import suggest
from pyflow._journal import file
from pyflow._journal.events import PROJECT, Logged
from pyflow._journal.fold import Run
from pyflow._journal.record import Cost
from pyflow._journal.report import (
    CacheUse,
    Calls,
    Pending,
    RunStatus,
    cache_use,
    count_calls,
    pending_in,
)
from pyflow._scheduler.brakes import flag_to_raise, way_on
from pyflow._store import artifacts
from pyflow._workspace import changed
from pyflow.errors import UsageError

__all__ = ["Pending", "Report", "RunStatus", "RunView", "Stale", "report", "view_of"]

_EXIT_CODES = {"failed": 1, "braked": 3, "paused": 4, "interrupted": 130}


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
class Stale:
    """A call whose result may not be true of the files as they are."""

    id: str
    label: str
    why: str
    paths: list[str]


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
    calls: Calls = field(default_factory=Calls)
    cost_usd: float = 0.0
    unpriced_calls: int = 0
    tokens: Tokens = field(default_factory=Tokens)
    seconds: float = 0.0
    artifacts: dict[str, str] = field(default_factory=dict)
    stale: list[Stale] = field(default_factory=list)
    cache: CacheUse | None = None
    _run: Run = field(default_factory=Run, repr=False, compare=False)

    @property
    def dry_run(self) -> bool:
        return self._run.header.dry_run

    @property
    def records(self) -> list[CallRecord]:
        """Each call of the attempt, in the order in which the flow made them."""
        attempt, live = self._run.last, self.status == "running"
        in_order = sorted(attempt.records, key=lambda record: record.number)
        return [CallRecord(record, self._run, attempt.number, live=live) for record in in_order]

    def to_dict(self, *, records: bool = False) -> dict[str, Json]:
        """The report as JSON data."""
        names = [each.name for each in fields(self) if each.name != "_run"]
        if self.dry_run:
            names.append("dry_run")
        if records:
            names.append("records")
        return {name: _plain(getattr(self, name)) for name in names}

    def exit_code(self, *, strict: bool = False) -> int:
        falls_short = self.status == "partial" or bool(self.stale)
        return _EXIT_CODES.get(self.status, int(strict and falls_short))


def _plain(value: Any) -> Json:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return asdict(value) if hasattr(value, "__dataclass_fields__") else value


class RunView(Report):
    """A report, with what is not public. While the run goes on, these properties follow it."""

    @property
    def started(self) -> float:
        return self._run.header.at

    @property
    def project(self) -> Path:
        return self._run.project

    @property
    def parent(self) -> str | None:
        return self._run.header.parent

    @property
    def attempts(self) -> list[tuple[float, float]]:
        """When each attempt began, and when it was last heard from."""
        return [(each.started, each.last_heard) for each in self._run.attempts]

    @property
    def died_at(self) -> float | None:
        """When the last attempt was last heard from, if its process is gone with no last word."""
        attempt = self._run.last
        return None if attempt.end or self.status == "running" else attempt.last_heard

    @property
    def refusals(self) -> dict[str, str | None]:
        """For each open question, why the flow did not accept its last answer, if it did not."""
        asked = {each.id: self._run.records[each.id].question for each in self.pending}
        return {id: question.get("refused") for id, question in asked.items() if question}

    @property
    def args(self) -> dict[str, Json]:
        return self._run.last.args

    @property
    def options(self) -> dict[str, Any]:
        """The flags that a resume remembers."""
        return self._run.last.options

    @property
    def rewinds(self) -> bool:
        return self._run.last.rewinds

    @property
    def limits(self) -> dict[str, Any]:
        return self._run.last.limits

    @property
    def detected_vendor(self) -> str | None:
        """The vendor that was picked because none was named."""
        return self._run.last.key_inputs.get("detected")

    @property
    def logs(self) -> list[Logged]:
        return self._run.last.logs

    @property
    def total_cost(self) -> Cost:
        """Over all attempts, like `total_agents`."""
        return self._run.cost

    @property
    def total_agents(self) -> int:
        return self._run.agents

    @property
    def damaged_lines(self) -> list[int]:
        return self._run.damaged

    @property
    def brake_advice(self) -> tuple[str, str]:
        """Why the run was braked, and the flag with which `resume` can get past that, if any."""
        brake = self._run.last.ending.brake
        assert brake is not None
        # A higher limit is no help against a cost that is unknown.
        limit = None if brake.kind == "max_cost" and self.total_cost.unpriced else brake.kind
        # 0.1.0 stored no reason apart from the advice.
        reason = brake.reason or brake.message.removesuffix(f". {way_on(limit, self.run_id)}")
        return reason, flag_to_raise(limit)

    @property
    def all_records(self) -> list[CallRecord]:
        """The calls of every attempt, the oldest first."""
        return [self.call(id) for id in self._run.records]

    @property
    def rewound(self) -> list[CallRecord]:
        """The writes of earlier attempts that the last one took back, and has not put back."""
        moves = (move for move in self._run.last.moves if move.why == "rewind")
        calls = self.calls_of([number for move in moves for number in reversed(move.steps)])
        return [call for call in calls if call.taken_back]

    @property
    def files_changed(self) -> tuple[int, int]:
        """How many the run's changes still stand in: in the project, and unmerged in worktrees."""
        counts = {t: len(changed.held_by(s)) for t, s in changed.standing(self._run).items()}
        return counts.pop(PROJECT, 0), sum(counts.values())

    def calls_of(self, steps: Iterable[int]) -> list[CallRecord]:
        """The writes that the steps in an event belong to."""
        writes = changed.owners(self._run, self._run.files.numbered(steps))
        return [self.call(record.id) for record in writes]

    def of(self, run: Run) -> "RunView":
        """This view, of a later fold of the same attempt."""
        return replace(self, _run=run)

    def call(self, id: str) -> CallRecord:
        """The call with this id, as the last attempt that used it saw it. Raises `KeyError`."""
        record = self._run.records[id]
        return CallRecord(record, self._run, record.used_in, live=self.status == "running")

    def replacement_of(self, id: str) -> str | None:
        """The id of the latest call that has taken this one's place, if one has."""
        replaced, latest = {id}, None
        for record in self._run.records.values():
            if record.earlier in replaced:
                replaced.add(latest := record.id)
        return latest

    def find_call(self, name: str) -> CallRecord:
        """The call with this label in the last attempt, or this id or start of one in any."""
        run = self._run
        ids = [record.id for record in run.last.records if record.label == name]
        ids = ids or [id for id in run.records if name and id.startswith(name)]
        if len(ids) > 1:
            some = ", ".join(ids[:5]) + (", …" if len(ids) > 5 else "")
            raise UsageError(f"{name!r:.80} could be any of {len(ids)} calls. Give an id: {some}")
        if not ids:
            close = suggest(name, [record.label for record in run.last.records[:1000]])
            raise UsageError(
                f"run {run.id} has no call {name!r:.80}{close}. `pyflow show` lists them"
            )
        return self.call(ids[0])


def view_of(run: Run, run_dir: Path, *, live: bool = False) -> RunView:
    """`live` says whether the last attempt's process is still there."""
    attempt, end = run.last, run.last.ending
    seconds = attempt.last_heard - attempt.started if end.seconds is None else end.seconds
    return RunView(
        run_id=run.id,
        run_dir=str(run_dir),
        flow=run.header.flow,
        status="running" if live and not attempt.end else end.status,
        result=end.result,
        error=Error(*astuple(end.error)) if end.error else None,
        brake=Brake(end.brake.kind, end.brake.message) if end.brake else None,
        pending=[] if attempt.finished else pending_in(run, run_dir),
        calls=count_calls(attempt.records, attempt.number),
        cost_usd=round(attempt.cost.usd, 9),
        unpriced_calls=attempt.cost.unpriced,
        tokens=Tokens(attempt.cost.input, attempt.cost.output),
        seconds=round(seconds, 3),
        artifacts=artifacts.paths(run_dir),
        stale=[Stale(*astuple(each)) for each in end.stale if not _is_cleared(run, each.id)],
        cache=cache_use(attempt),
        _run=run,
    )


def _is_cleared(run: Run, id: str) -> bool:
    """Whether it is a superseded write that `undo` has taken back since the attempt ended."""
    record = run.records.get(id)
    is_superseded = record is not None and record.used_in < run.last.number
    return bool(record and is_superseded and not any(step.held for step in record.steps))


def report(run_dir: Path) -> RunView:
    """A run as it stands, read from its journal."""
    journal = run_dir / file.NAME
    live = file.is_live(journal)  # First: a run that ends in between must not look dead.
    return view_of(file.read(journal), run_dir, live=live)
