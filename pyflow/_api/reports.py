"""The one view of a run: the public `Report`, and what pyflow's own fronts show beside it."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import astuple

from pyflow._api.calls import CallRecord, Tokens
from pyflow._base.protocol import Json
from pyflow._base.text import suggest
from pyflow._files import changed
from pyflow._files.runs_folder import as_listed
from pyflow._journal import events, file
from pyflow._journal.causes import following
from pyflow._journal.events import PROJECT, Estimate, Logged
from pyflow._journal.fold import Run
from pyflow._journal.record import Cost
from pyflow._journal.redaction import Redactor
from pyflow._journal.report import (
    CacheUse,
    Calls,
    Pending,
    RunStatus,
    cache_use,
    count_calls,
    pending_in,
)
from pyflow._scheduler.brakes import flag_to_raise
from pyflow._store import flows, places
from pyflow.errors import UsageError

__all__ = ["Pending", "Redactor", "Report", "RunStatus", "RunView", "Stale", "report", "view_of"]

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
    """A call that may not be true of the files, or a write that cannot be taken back unasked."""

    id: str
    label: str
    why: str
    paths: list[str]
    cost_usd: float | None = None
    """What the call cost. None if that is not known."""
    flags: list[str] = field(default_factory=list)
    """Those of `resume` that answer for it. With none, a resume runs it again unasked."""

    @property
    def is_about_rewinding(self) -> bool:
        return "--no-rewind" in self.flags


@dataclass(frozen=True)
class Question:
    """One of the two that a resume may put, with the `flags` that answer it."""

    kind: Literal["stale", "rewind"]
    calls: list[Stale]
    flags: list[str]
    later_calls: int = 0
    """The agent calls that follow from these, and may run again with them."""
    later_cost: Cost = field(default_factory=Cost)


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
    def estimate(self) -> Estimate | None:
        """What all of a dry run would cost, or the rest of a run that was braked."""
        return self._run.last.ending.estimate

    @property
    def records(self) -> list[CallRecord]:
        """Each call of the attempt, in the order in which the flow made them."""
        attempt, live = self._run.last, self.status == "running"
        in_order = sorted(attempt.records, key=lambda record: record.number)
        return [
            CallRecord(record, self._run, attempt.number, live=live, run_dir=self.run_dir)
            for record in in_order
        ]

    def to_dict(self, *, records: bool = False) -> dict[str, Json]:
        """The report as JSON data."""
        names = [each.name for each in fields(Report) if each.name != "_run"]
        if self.dry_run:
            names.append("dry_run")
        if self.dry_run or self.estimate:
            names.append("estimate")
        if records:
            names.append("records")
        return {name: _plain(getattr(self, name)) for name in names}

    def exit_code(self, *, strict: bool = True) -> int:
        return _EXIT_CODES.get(self.status, int(strict and self.status == "partial"))


def _plain(value: Any) -> Json:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return asdict(value) if hasattr(value, "__dataclass_fields__") else value


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RunView(Report):
    """A report, with what is not public. While the run goes on, its properties follow it."""

    started: float
    project: Path
    parent: str | None
    args: dict[str, Json]
    options: dict[str, Any]
    """The flags that a resume remembers."""
    limits: dict[str, Any]
    limits_to_go_on: dict[str, float]
    """The new limits with which a braked run is likely to finish."""
    detected_vendor: str | None
    """The vendor that was picked because none was named."""
    logs: list[Logged]
    damaged_lines: list[int]

    @property
    def hide(self) -> Callable[[str], str]:
        """A function that takes the run's secrets out of a text."""
        return Redactor.of_run(self.project, Path(self.run_dir)).hide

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
    def questions(self) -> list[Question]:
        """What is stale, and then what cannot be taken back unasked."""
        run, questions = self._run, []
        if calls := [each for each in self.stale if not each.is_about_rewinding]:
            stale = {run.records[each.id] for each in self.stale if each.id in run.records}
            paid = (each for each in run.records.values() if each.current and each.prompt)
            later, cost = following(stale, paid) - stale, Cost()
            for record in later:
                cost.add(record.cost)
            flags = [*dict.fromkeys(flag for each in calls for flag in each.flags)]
            questions.append(Question("stale", calls, flags, len(later), cost))
        if writes := [each for each in self.stale if each.is_about_rewinding]:
            questions.append(Question("rewind", writes, min((x.flags for x in writes), key=len)))
        return questions

    @property
    def total_cost(self) -> Cost:
        """Over all attempts, like `total_agents`."""
        cost, cut_short = self._run.cost, self._run.cut_short(live=self.status == "running")
        return replace(cost, unpriced=cost.unpriced + len(cut_short))

    @property
    def ever_died(self) -> bool:
        return bool(self._run.dead_attempts(live=self.status == "running"))

    @property
    def cache_savings(self) -> tuple[int, float]:
        """The hits of all attempts, and what they cost when they were new."""
        return self._run.cache_hits, round(self._run.saved_usd, 9)

    @property
    def undone(self) -> changed.Undoing | None:
        return changed.undone(self._run)

    @property
    def total_agents(self) -> int:
        return self._run.agents

    @property
    def brake_advice(self) -> tuple[str, str]:
        """Why the run was braked, and the flag with which `resume` can get past that, if any."""
        brake = self._run.last.ending.brake
        assert brake is not None
        # A higher limit is no help against a cost that is unknown.
        limit = None if brake.kind == "max_cost" and self._run.cost.unpriced else brake.kind
        return brake.reason, flag_to_raise(limit, brake.limits)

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

    def flow_files(self, project: Path) -> list[str]:
        """The `identity` of each attempt's flow. A run can go on with another than it began."""
        function = f"<function>/{self.flow}.py"
        files = (each.path for each in self._run.attempts)
        return [flows.identity(file, project) if file else function for file in files]

    def of(self, run: Run) -> "RunView":
        """This view, of a later fold of the same attempt."""
        return replace(self, _run=run)

    def call(self, id: str) -> CallRecord:
        """The call with this id, as the last attempt that used it saw it. Raises `KeyError`."""
        record = self._run.records[id]
        return CallRecord(
            record, self._run, record.used_in, live=self.status == "running", run_dir=self.run_dir
        )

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
    attempt, end, run_dir = run.last, run.last.ending, as_listed(run_dir)
    seconds = attempt.last_heard - attempt.started if end.seconds is None else end.seconds
    artifacts = places.artifacts_folder(run_dir).glob("[!.]*")  # A draft begins with a dot.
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
        unpriced_calls=attempt.cost.unpriced + len(run.cut_short(live=live) & attempt.in_flight),
        tokens=Tokens(attempt.cost.input, attempt.cost.output),
        seconds=round(seconds, 3),
        artifacts={path.name: str(path) for path in sorted(artifacts)},
        stale=[_stale(run, each) for each in end.stale if not _is_cleared(run, each)],
        cache=cache_use(attempt),
        _run=run,
        started=run.header.at,
        project=run.project,
        parent=run.header.parent,
        args=attempt.args,
        options=attempt.options,
        limits=attempt.limits,
        limits_to_go_on=end.brake.limits if end.brake else {},
        detected_vendor=attempt.key_inputs.get("detected"),
        logs=attempt.logs,
        damaged_lines=run.damaged,
    )


def _stale(run: Run, entry: events.Stale) -> Stale:
    cost = run.records[entry.id].cost if entry.id in run.records else None
    usd = None if cost is None or cost.unpriced else round(cost.usd, 9)
    return Stale(entry.id, entry.label, entry.why, entry.paths, usd, list(entry.flags))


def _is_cleared(run: Run, entry: events.Stale) -> bool:
    """Whether it is a write that `undo` has taken back since the attempt asked about that."""
    record = run.records.get(entry.id)
    return entry.is_about_rewinding and not (record and any(s.is_in for s in record.steps))


def report(run_dir: Path) -> RunView:
    """A run as it stands, read from its journal."""
    journal = run_dir / file.NAME
    live = file.is_live(journal)  # First: a run that ends in between must not look dead.
    return view_of(file.read(journal), run_dir, live=live)
