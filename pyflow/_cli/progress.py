"""The observer behind stderr: it turns rows into lines, and keeps the tallies for the live view.

It is called on the engine's thread, so each row costs it the same few steps. A log gets a line for
everything. A terminal has the view for what goes well, and a few lines of each kind of news.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyflow._base.protocol import Failure
from pyflow._base.text import headline
from pyflow._cli.screen import Screen
from pyflow._cli.styles import Piece, money, span
from pyflow._journal import events
from pyflow._journal.fold import Record, Run

if TYPE_CHECKING:
    from pyflow._engine.plan import RunOptions

WORK = ("agent", "command")
"""The kinds of call that count as progress."""
_FIRST_RUNS = ("new", "not reached last time", "refused by a brake last time")
_OF_A_KIND = 5
# Lines are of one kind if they differ only in labels, paths, ids and numbers.
_PARTICULARS = re.compile(r"`[^`]*`|[^\s(]*[\d/][^\s)]*")


@dataclass(slots=True)
class Tally:
    """One phase's calls. `done` includes those that were reused or failed, and not the braked."""

    asked: int = 0
    done: int = 0
    reused: int = 0
    failed: int = 0
    braked: int = 0

    @property
    def open(self) -> int:
        return self.asked - self.done - self.braked


def cause_of(error: Failure) -> str:
    return error.get("kind") or error["type"]


class Progress:
    def __init__(self, screen: Screen, order: "RunOptions") -> None:
        self.run: Run | None = None
        self.run_dir = order.run_dir
        self.total = Tally()
        self.phases: dict[str | None, Tally] = {}
        self.running: dict[str, Record] = {}
        self._screen, self._order = screen, order
        self._is_log = not (screen.is_live or order.dry_run)
        self._first_runs: Counter[str] = Counter()
        self._told: Counter[str] = Counter()
        self._untold: Counter[str] = Counter()

    def __call__(self, event: events.Event, run: Run) -> None:
        match event:
            case events.AttemptBegan():
                self._began(run)
            case events.Logged(text=text, level=level):
                self._logged(text, level)
            case events.Called(id=id):
                self._asked(run.records[id])
            case events.Reused(id=id):
                record = run.records[id]
                self._count(record, asked=1, done=1, reused=1, failed=record.status == "failed")
            case events.Started(id=id) if run.records[id].kind != "timer":
                self._started(run.records[id])
            # A dry run's summary has its denials.
            case events.Noted(id=id, denied=str(denied)) if not self._order.dry_run:
                text = f"{_name(run.records[id].label)}: {headline(denied, 300)}"
                self._news("denied", ("denied ", "yellow"), text)
            case events.Finished(id=id):
                self._ended(run.records[id])

    def sum_up(self) -> None:
        """Say what got no line of its own."""
        if first := ", ".join(f"{calls:,} {why}" for why, calls in self._first_runs.items()):
            self._screen.say((f"Calls that had not run before: {first}", "dim"))
        for kind, lines in self._untold.items():
            self._screen.say((f"… and {lines:,} more: {kind}", "dim"))
        if self.run and self._untold:
            self._screen.say((f"For every call: pyflow show {self.run.id}", "dim"))

    def _began(self, run: Run) -> None:
        self.run, say = run, self._screen.say
        if len(run.attempts) > 1 and self._order.flow:
            say(f"{self.run_dir} holds a journal, so this resumes it")
        verb = "Dry run" if run.header.dry_run else "Run"
        again = f", attempt {len(run.attempts)}" if len(run.attempts) > 1 else ""
        say(f"{'Resuming' if again else verb} {run.id} of ", (run.header.flow, "bold"), again)
        if detected := run.last.pins.get("detected"):
            say("No vendor is named, so this run uses ", (detected, "bold"))

    def _logged(self, text: str, level: str) -> None:
        if level == "info":
            self._screen.quote(text)
        else:
            self._news(text, (f"{level}: ", "yellow" if level == "warning" else "cyan"), text)

    def _asked(self, record: Record) -> None:
        self._count(record, asked=1)
        if record.why in _FIRST_RUNS:
            if record.kind in WORK:
                self._first_runs[record.why] += 1
        elif record.why and record.kind != "timer" and not _was_left_open(record):
            text = f"{_name(record.label)}: {record.why}"
            self._news(f"ran again ({record.why})", ("again  ", "cyan"), text)

    def _started(self, record: Record) -> None:
        if self._is_log and record.kind in WORK and record.id not in self.running:
            self._screen.say(f"start  {_name(record.label)}")
        self.running[record.id] = record

    def _ended(self, record: Record) -> None:
        self.running.pop(record.id, None)
        if record.braked:
            self._count(record, braked=1)
        elif record.status == "cancelled":
            self._count(record, asked=-1)
        elif record.error:
            self._count(record, done=1, failed=1)
            cause, message = cause_of(record.error), headline(record.error["message"], 300)
            text = f"{_name(record.label)}: {message}"
            self._news(f"failed ({cause})", ("failed ", "red"), text, (f" ({cause})", "dim"))
        else:
            self._count(record, done=1)
            if self._is_log and record.kind in WORK:
                said = ", ".join([*figures(record), f"{self.total.done:,}/{self.total.asked:,}"])
                self._screen.say(f"done   {_name(record.label)} ({said})")

    def _count(self, record: Record, **changes: int) -> None:
        if record.kind in WORK:
            phase = self.phases.get(record.phase) or self.phases.setdefault(record.phase, Tally())
            for tally in (self.total, phase):
                for name, change in changes.items():
                    setattr(tally, name, getattr(tally, name) + change)

    def _news(self, kind: str, *line: Piece) -> None:
        kind = _PARTICULARS.sub("…", headline(kind, 200))
        if self._screen.is_live and self._told[kind] >= _OF_A_KIND:
            self._untold[kind] += 1
        else:
            self._told[kind] += 1
            self._screen.say(*line)


def figures(record: Record) -> list[str]:
    """How a call came out: a command's exit code, the time taken, an agent's cost."""
    said = []
    if record.kind == "command" and isinstance(record.value, dict):
        said.append(f"exit {record.value.get('exit_code')}")
    if record.started is not None and record.ended is not None:
        said.append(span(record.ended - record.started))
    if record.vendor is not None and (record.finished or record.cost.usd):
        said.append(money(record.cost.usd, record.cost.unpriced))
    return said


def _was_left_open(record: Record) -> bool:
    """Whether this is a question at which the run paused, and so nothing that is done again."""
    return record.kind in ("ask", "checkpoint") and record.why == "in flight when the run stopped"


def _name(label: str) -> str:
    return headline(label, 200)
