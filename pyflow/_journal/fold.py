"""The state of a run, folded from its events. The engine and every front see a run through it.

Every change of state is one entry in the table at the end of this file.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyflow._base.protocol import Json, Program
from pyflow._journal.events import (
    PROJECT,
    AttemptBegan,
    AttemptEnded,
    Called,
    CallEvent,
    Changed,
    Claimed,
    EndStatus,
    Event,
    Finished,
    Header,
    Joined,
    Logged,
    Moved,
    Noted,
    Reused,
    Spent,
    Started,
)
from pyflow._journal.file_log import FILE_EVENTS, FileLog, Step
from pyflow._journal.record import Cost, Point, Record


@dataclass(eq=False)
class Attempt:
    """One start or resume."""

    number: int
    started: float
    program: Program | None = None
    path: str | None = None
    args: dict[str, Json] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, Any] = field(default_factory=dict)
    key_inputs: dict[str, Any] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)
    """What it requested: live calls as they were made, reused ones as they were delivered."""
    points: dict[int, Point] = field(default_factory=dict, repr=False)
    moves: list[Moved] = field(default_factory=list)
    caches: bool = False
    logs: list[Logged] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)
    in_flight: set[str] = field(default_factory=set)
    """The agent calls that it started and did not finish."""
    was_undone: bool = False
    last_heard: float = 0.0
    end: AttemptEnded | None = None
    """`None` if it was killed, or is still going."""

    @property
    def finished(self) -> bool:
        """Whether the flow itself came to an end, by returning or raising."""
        return self.end is not None and self.end.finished

    @property
    def ending(self) -> AttemptEnded:
        """How it ended, if its process is gone."""
        return self.end or AttemptEnded(status="interrupted", finished=False)

    @property
    def status(self) -> EndStatus:
        return self.ending.status


NO_HEADER = Header(at=0, format=0, run_id="", flow="", seed="")


@dataclass(eq=False)
class Run:
    """Everything that a journal holds."""

    header: Header = NO_HEADER
    attempts: list[Attempt] = field(default_factory=list)
    records: dict[str, Record] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)
    agents: int = 0
    """Agent calls started, over all attempts."""
    cache_hits: int = 0
    saved_usd: float = 0.0
    results: int = 0
    elapsed: float = 0.0
    files: FileLog = field(default_factory=FileLog)
    launched: dict[str, Record] = field(default_factory=dict)
    """For each `once` name, the last call that may have taken effect."""
    damaged: list[int] = field(default_factory=list)
    """The numbers of the lines that are broken."""
    unknown: list[int] = field(default_factory=list)
    """The numbers of the lines that only a later pyflow understands."""

    @property
    def id(self) -> str:
        return self.header.run_id

    @property
    def project(self) -> Path:
        """Where the run was started. An exported journal does not say."""
        return Path(self.header.project or "")

    def root_in(self, project: Path) -> Path:
        """The folder that has its files, when its project is at `project`."""
        return Path(self.header.root or project)

    @property
    def last(self) -> Attempt:
        return self.attempts[-1]

    @property
    def spent(self) -> Spent:
        return round(self.cost.usd, 9), self.cost.tokens, self.agents

    def dead_attempts(self, *, live: bool) -> list[Attempt]:
        """Those whose process went with no last word. `live` says that the last one's is there."""
        return [each for each in (self.attempts[:-1] if live else self.attempts) if not each.end]

    def cut_short(self, *, live: bool) -> set[str]:
        """The calls whose cost looks whole only because a death kept the rest from the journal."""
        caught = (id for attempt in self.dead_attempts(live=live) for id in attempt.in_flight)
        return {id for id in caught if not self.records[id].cost.unpriced}

    def uses(self, tree: str) -> bool:
        """Whether `tree` is the project, or a worktree that the last attempt has asked for."""
        opening = self.records.get(tree)
        return tree == PROJECT or (opening is not None and opening.used_in == self.last.number)

    def forget_unstarted(self) -> None:
        """A call that never got to start has not taken the place of the answer that there was."""
        for record in self.last.records if self.attempts else ():
            if record.replaces and not (record.started or record.finished or record.steered):
                record.replaced, self.records[record.replaces].replaced = True, False

    def apply(self, event: Event) -> None:
        _FOLD[type(event)](self, event)
        if self.attempts and type(event) not in _ABOUT_FILES:
            self.attempts[-1].last_heard = event.at

    def apply_stored(self, event: Event) -> None:
        """`apply` for a row from disk. One that refers to a lost row is passed over in silence."""
        if (not self.attempts or self.attempts[-1].end) and type(event) not in _BETWEEN_ATTEMPTS:
            # The row that began this attempt is lost. Its calls are as good as ever.
            self.attempts.append(_attempt_like(self, (self.attempts or [Attempt(0, 0)])[-1], event))
        if not isinstance(event, CallEvent) or event.id in self.records or type(event) is Called:
            self.apply(event)


def _attempt_like(run: Run, source: Attempt | AttemptBegan, first: Event) -> Attempt:
    settings = ("program", "path", "args", "options", "limits", "key_inputs")
    copied = {name: getattr(source, name) for name in settings}
    return Attempt(len(run.attempts) + 1, first.at, **copied)


def _header(run: Run, event: Header) -> None:
    if run.header is NO_HEADER:
        run.header = event


def _attempt_began(run: Run, event: AttemptBegan) -> None:
    run.forget_unstarted()
    run.attempts.append(_attempt_like(run, event, event))
    run.last.caches = event.caches
    for id in run.records.keys() & event.again:
        run.records[id].again = event.again[id]


def _called(run: Run, event: Called) -> None:
    record = run.records.get(event.id)  # Known already if a crash caught it in flight.
    if record is None:
        record = run.records[event.id] = Record(
            event.id, event.kind, event.key, event.request, event.access, len(run.records)
        )
        record.earlier = event.replaces or event.stands_for
        if before := run.records.get(event.replaces or ""):
            record.replaces, record.rank = before.id, before.rank
    if record.superseded:
        record.superseded, record.again, record.order = False, None, 0
        record.restored_in = len(run.attempts)
    if record.replaces:
        record.replaced, run.records[record.replaces].replaced = False, True
    record.status, record.asked, record.why = "waiting", event.at, event.why
    record.ran_in, record.details, record.miss = len(run.attempts), event.details, None
    _placed(run, event)


def _placed(run: Run, event: Called | Reused) -> None:
    record, attempt = run.records[event.id], run.attempts[-1]
    record.label, record.phase, record.number = event.label, event.phase, event.number
    record.task, record.previous = event.task, event.previous
    record.used_in, record.after = attempt.number, attempt.points.get(event.after, ())
    attempt.points[event.number], record.place = record, event.place
    record.dismissed, record.checksum = False, event.checksum
    attempt.records.append(record)


def _reused(run: Run, event: Reused) -> None:
    if event.key:
        run.records[event.id].key = event.key
    _placed(run, event)


def _joined(run: Run, event: Joined) -> None:
    points = run.last.points
    points[event.number] = tuple(points[each] for each in event.after if each in points)


def _started(run: Run, event: Started) -> None:
    record = run.records[event.id]
    run.agents += event.vendor is not None and record.started is None
    record.status, record.started, record.vendor = "running", event.at, event.vendor
    record.began_at = record.began_at if record.session else run.files.moment
    if event.vendor is not None:
        run.last.in_flight.add(event.id)


def _noted(run: Run, event: Noted) -> None:
    record = run.records[event.id]
    if event.session is not None:
        record.session = event.session or None
    record.doing = event.doing or record.doing
    record.question = event.question or record.question
    record.cancels = event.cancels or record.cancels
    record.cached_tokens = event.cached_tokens or record.cached_tokens
    record.model, record.patch = event.model or record.model, event.patch or record.patch
    record.miss, record.unstored = event.miss or record.miss, event.unstored or record.unstored
    record.stored |= event.stored
    record.dismissed |= event.dismissed
    if event.kept is not None:
        record.kept_at, record.kept_with = run.files.moment, event.kept
    record.again = event.again or record.again
    if event.dropped:
        record.dropped, record.again = True, "the files have moved on since"
    if event.tool is not None:
        record.tools += (event.tool,)
    if event.steered is not None:
        record.steered += (event.steered,)
        if event.steered.act != "tell":
            record.session = None  # Its agent remembers work that has been taken back.
    if event.launched and record.once:
        run.launched[record.once], record.question = record, None
    if event.denied is not None:
        record.denials += (event.denied,)
    if event.lacks is not None:
        record.lacks += (event.lacks,)
    if event.spend is not None:
        usd, input, output = event.spend
        cost = Cost(usd or 0.0, input, output, usd is None and not record.cost.unpriced)
        for total in (record.cost, run.last.cost, run.cost):
            total.add(cost)


def _finished(run: Run, event: Finished) -> None:
    record = run.records[event.id]
    run.results += 1
    run.last.in_flight.discard(event.id)
    record.status, record.order, record.ended = event.status, run.results, event.at
    record.value, record.error, record.doing = event.value, event.error, ""
    record.elapsed, record.spent = event.elapsed, event.spent
    record.wall = event.at + (event.skipped or 0)
    run.elapsed = max(run.elapsed, event.elapsed)
    if hit := event.hit:
        record.hit, record.started = hit, event.at
        record.vendor, record.model = hit.vendor, hit.model
        run.cache_hits += 1
        run.saved_usd += hit.usd or 0
    record.inputs = event.inputs
    if event.inputs and event.inputs.files:
        log = run.files.tree(event.inputs.tree)
        log.learn({p: state for p, state in event.inputs.files.items() if p not in log.known})


def _about_files(run: Run, event: Event) -> None:
    run.files.apply(event)


def _claimed(run: Run, event: Claimed) -> None:
    run.files.apply(event)
    if record := run.records.get(event.call):
        for step in reversed(run.files.numbered(event.steps)):
            for id in (run.records.keys() & step.by) - {record.id}:
                earlier = run.records[id]
                earlier.superseded, earlier.again = True, "a later merge has replaced its work"
            _disown(run, step)
            step.by, record.steps = (record.id,), (step, *record.steps)


def _disown(run: Run, step: Step) -> None:
    for id in run.records.keys() & step.by:
        record = run.records[id]
        record.steps = tuple(each for each in record.steps if each is not step)
    step.by = ()


def _changed(run: Run, event: Changed) -> None:
    run.files.apply(event)
    for id in run.records.keys() & event.by:
        run.records[id].steps += (run.files.steps[event.step],)


def _moved(run: Run, event: Moved) -> None:
    if event.why == "undo" and event.steps and run.attempts:
        run.last.was_undone = True
    run.files.apply(event)
    if event.why != "undo" and run.attempts and not run.last.end:
        run.last.moves.append(event)
    for step in run.files.numbered(event.steps):
        if event.why == "abandon":
            _disown(run, step)
        for id in run.records.keys() & step.by if event.why == "restore" else ():
            run.records[id].restored_in = len(run.attempts)


def _logged(run: Run, event: Logged) -> None:
    run.last.logs.append(event)


def _attempt_ended(run: Run, event: AttemptEnded) -> None:
    run.last.end = event


_FOLD: dict[type[Event], Callable[[Run, Any], None]] = {
    **dict.fromkeys(FILE_EVENTS, _about_files),
    Claimed: _claimed,
    Changed: _changed,
    Moved: _moved,
    Joined: _joined,
    Header: _header,
    AttemptBegan: _attempt_began,
    Called: _called,
    Reused: _reused,
    Started: _started,
    Noted: _noted,
    Finished: _finished,
    Logged: _logged,
    AttemptEnded: _attempt_ended,
}
_ABOUT_FILES = frozenset(FILE_EVENTS)
_BETWEEN_ATTEMPTS = {Header, AttemptBegan, *FILE_EVENTS}
