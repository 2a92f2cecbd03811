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
    FilesSeen,
    Finished,
    Header,
    Joined,
    Left,
    Logged,
    Moved,
    Noted,
    Reused,
    Spent,
    Started,
)
from pyflow._journal.file_log import FILE_EVENTS, FileLog
from pyflow._journal.record import Cost, Point, Record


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
    key_inputs: dict[str, Any] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)
    """What it requested: live calls as they were made, reused ones as they were delivered."""
    points: dict[int, Point] = field(default_factory=dict, repr=False)
    left_in: set[str] = field(default_factory=set)
    """The trees in which it went on over writes that it had not asked for."""
    moves: list[Moved] = field(default_factory=list)
    rewinds: bool = False
    """Whether it takes superseded writes out of the project."""
    caches: bool = False
    logs: list[Logged] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)
    last_heard: float = 0.0
    stopped: float | None = None
    """When its calls had all been stopped. `None` if it was killed, or is still going."""
    end: AttemptEnded | None = None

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
    results: int = 0
    elapsed: float = 0.0
    files: FileLog = field(default_factory=FileLog)
    launched: dict[str, Record] = field(default_factory=dict)
    """For each `once` name, the last call that may have taken effect."""
    digests: FilesSeen | None = None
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

    @property
    def knows_its_files(self) -> bool:
        """Format 1 has no changes and no inputs, and such a run goes on without them."""
        return self.header.format != 1

    @property
    def last(self) -> Attempt:
        return self.attempts[-1]

    @property
    def spent(self) -> Spent:
        return round(self.cost.usd, 9), self.cost.tokens, self.agents

    def uses(self, tree: str) -> bool:
        """Whether `tree` is the project, or a worktree that the last attempt has asked for."""
        opening = self.records.get(tree)
        return tree == PROJECT or (opening is not None and opening.used_in == self.last.number)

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
    settings = ("revision", "fingerprint", "program", "path", "args", "options", "limits")
    copied = {name: getattr(source, name) for name in (*settings, "key_inputs")}
    return Attempt(len(run.attempts) + 1, first.at, **copied)


def _header(run: Run, event: Header) -> None:
    if run.header is NO_HEADER:
        run.header = event


def _attempt_began(run: Run, event: AttemptBegan) -> None:
    run.attempts.append(_attempt_like(run, event, event))
    run.last.rewinds, run.last.caches = event.rewinds, event.caches
    for id, (how, why) in event.retirements().items():
        if record := run.records.get(id):
            record.retired_as, record.retired = how, why


def _called(run: Run, event: Called) -> None:
    record = run.records.get(event.id)  # Known already if a crash caught it in flight.
    if record is None:
        record = run.records[event.id] = Record(
            event.id, event.kind, event.key, event.request, event.access, len(run.records)
        )
        record.earlier = event.replaces or event.stands_for
        if before := run.records.get(event.replaces or ""):
            before.replaced, record.rank = True, before.rank
    record.status, record.asked, record.why = "waiting", event.at, event.why
    record.ran_in, record.details, record.miss = len(run.attempts), event.details, None
    _placed(run, event)


def _placed(run: Run, event: Called | Reused) -> None:
    record, attempt = run.records[event.id], run.attempts[-1]
    record.label, record.phase, record.number = event.label, event.phase, event.number
    record.task, record.previous, record.follows = event.task, event.previous, event.follows
    record.used_in, record.after = attempt.number, attempt.points.get(event.after, ())
    attempt.points[event.number] = record
    for step in record.steps:
        if all(run.records[id].used_in == attempt.number for id in step.by if id in run.records):
            step.left_at = None
    attempt.records.append(record)


def _reused(run: Run, event: Reused) -> None:
    if event.key:
        record = run.records[event.id]
        record.ran_as, record.key = record.ran_as or record.key, event.key
    _placed(run, event)


def _joined(run: Run, event: Joined) -> None:
    points = run.last.points
    points[event.number] = tuple(points[each] for each in event.after if each in points)


def _started(run: Run, event: Started) -> None:
    record = run.records[event.id]
    run.agents += event.vendor is not None and record.started is None
    record.status, record.started, record.vendor = "running", event.at, event.vendor


def _noted(run: Run, event: Noted) -> None:
    record = run.records[event.id]
    record.session = event.session or record.session
    record.doing = event.doing or record.doing
    record.question = event.question or record.question
    record.cancels = event.cancels or record.cancels
    record.cached_tokens = event.cached_tokens or record.cached_tokens
    record.model = event.model or record.model
    record.miss, record.unstored = event.miss or record.miss, event.unstored or record.unstored
    record.stored |= event.stored
    if event.tool is not None:
        record.tools += (event.tool,)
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
    record.status, record.order, record.ended = event.status, run.results, event.at
    record.value, record.error, record.doing = event.value, event.error, ""
    record.elapsed, record.spent = event.elapsed, event.spent
    record.wall = event.at + (event.skipped or 0)
    run.elapsed = max(run.elapsed, event.elapsed)
    if hit := event.hit:
        record.hit, record.started = hit, event.at
        record.vendor, record.model = hit.vendor, hit.model
    record.inputs = event.inputs
    if event.inputs and event.inputs.files:
        log = run.files.tree(event.inputs.tree)
        log.learn({p: state for p, state in event.inputs.files.items() if p not in log.known})


def _about_files(run: Run, event: Event) -> None:
    run.files.apply(event)


def _claimed(run: Run, event: Claimed) -> None:
    run.files.apply(event)
    if event.steps and (record := run.records.get(event.call)):
        record.steps = (*run.files.numbered(event.steps), *record.steps)


def _changed(run: Run, event: Changed) -> None:
    run.files.apply(event)
    for id in run.records.keys() & event.by:
        run.records[id].steps += (run.files.steps[event.step],)


def _moved(run: Run, event: Moved) -> None:
    run.files.apply(event)
    if event.why != "undo" and run.attempts and not run.last.end:
        run.last.moves.append(event)
    for step in run.files.numbered(event.steps) if event.why == "restore" else ():
        for id in run.records.keys() & step.by:
            run.records[id].restored_in = len(run.attempts)


def _left(run: Run, event: Left) -> None:
    run.files.apply(event)
    if run.attempts:
        run.last.left_in.add(event.tree)


def _logged(run: Run, event: Logged) -> None:
    run.last.logs.append(event)


def _files_seen(run: Run, event: FilesSeen) -> None:
    run.digests, run.last.stopped = event, event.stopped


def _attempt_ended(run: Run, event: AttemptEnded) -> None:
    run.last.end, run.last.stopped = event, run.last.stopped or event.at


_FOLD: dict[type[Event], Callable[[Run, Any], None]] = {
    **dict.fromkeys(FILE_EVENTS, _about_files),
    Claimed: _claimed,
    Changed: _changed,
    Moved: _moved,
    Left: _left,
    Joined: _joined,
    Header: _header,
    AttemptBegan: _attempt_began,
    Called: _called,
    Reused: _reused,
    Started: _started,
    Noted: _noted,
    Finished: _finished,
    Logged: _logged,
    FilesSeen: _files_seen,
    AttemptEnded: _attempt_ended,
}
_ABOUT_FILES = frozenset(FILE_EVENTS)
_BETWEEN_ATTEMPTS = {Header, AttemptBegan, *FILE_EVENTS}
