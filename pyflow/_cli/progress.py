"""A run's progress on stderr: a line for each event, and the tallies for the live view.

It runs on the engine's thread, so each event costs it the same few steps. A log gets a line for
everything. A terminal has the view for what goes well, and a few lines of each kind of notice.
"""

import re
from collections import Counter
from dataclasses import dataclass

from pyflow._api.calls import CallRecord
from pyflow._api.reports import RunView
from pyflow._api.runs import RunOptions, events
from pyflow._base.text import headline
from pyflow._cli.screen import Screen
from pyflow._cli.styles import Piece, money, span

_OF_A_KIND = 5
# Lines are of one kind if they differ only in labels, paths, ids and numbers.
_DETAILS = re.compile(r"`[^`]*`|[^\s(]*[\d/][^\s)]*")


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


class Progress:
    def __init__(self, screen: Screen, options: RunOptions) -> None:
        self.run: RunView | None = None
        self.total = Tally()
        self.phases: dict[str | None, Tally] = {}
        self.running: dict[str, CallRecord] = {}
        self._screen, self._options = screen, options
        self._is_log = not (screen.is_live or options.dry_run)
        self._first_runs: Counter[str] = Counter()
        self._told: Counter[str] = Counter()
        self._untold: Counter[str] = Counter()

    def __call__(self, event: events.Event, run: RunView) -> None:
        match event:
            case events.AttemptBegan():
                self._began(run)
            case events.Logged(text=text, level=level):
                self._logged(text, level)
            case events.Called(id=id):
                self._asked(run.call(id))
            case events.Reused(id=id):
                call = run.call(id)
                self._count(call, asked=1, done=1, reused=1, failed=call.state == "failed")
            case events.Started(id=id) if not (call := run.call(id)).facts.is_pause:
                self._started(call)
            # A dry run's summary has its denials.
            case events.Noted(id=id, denied=str(denied)) if not self._options.dry_run:
                text = f"{_name(run.call(id).label)}: {headline(denied, 300)}"
                self._notice("denied", ("denied ", "yellow"), text)
            case events.Finished(id=id):
                self._ended(run.call(id))
            case events.Moved(steps=steps, why="restore"):
                self._moved("restored", run.calls_of(steps))
            case events.Moved(steps=steps, why="rewind"):
                self._moved("took back", run.calls_of(reversed(steps)))

    def sum_up(self) -> None:
        """Say what got no line of its own."""
        if first := ", ".join(f"{calls:,} {why}" for why, calls in self._first_runs.items()):
            self._screen.say((f"Calls that had not run before: {first}", "dim"))
        for kind, lines in self._untold.items():
            self._screen.say((f"… and {lines:,} more: {kind}", "dim"))
        if self.run and self._untold:
            self._screen.say((f"For every call: pyflow show {self.run.run_id}", "dim"))

    def _began(self, run: RunView) -> None:
        is_first, self.run, say = self.run is None, run, self._screen.say
        self.total, self.phases, self.running = Tally(), {}, {}
        self._screen.hide = run.hide
        if len(run.attempts) > 1 and self._options.flow and is_first:
            say(f"{run.run_dir} holds a journal, so this resumes it")
        verb = "Dry run" if run.dry_run else "Run"
        again = f", attempt {len(run.attempts)}" if len(run.attempts) > 1 else ""
        say(f"{'Resuming' if again else verb} {run.run_id} of ", (run.flow, "bold"), again)
        if detected := run.detected_vendor:
            say("No vendor is named, so this run uses ", (detected, "bold"))

    def _logged(self, text: str, level: str) -> None:
        if level == "info":
            self._screen.quote(text)
        else:
            self._notice(text, (f"{level}: ", "yellow" if level == "warning" else "cyan"), text)

    def _asked(self, call: CallRecord) -> None:
        self._count(call, asked=1)
        if call.is_first_run:
            if call.facts.is_work:
                self._first_runs[str(call.why)] += 1
        # A question that is already put is one at which the run paused, and nothing done again.
        elif call.why and not (call.facts.is_pause or call.facts.is_cleanup or call.asks_a_person):
            text = f"{_name(call.label)}: {call.why}"
            self._notice(f"ran again ({call.why})", ("again  ", "cyan"), text)

    def _started(self, call: CallRecord) -> None:
        if self._is_log and call.facts.is_work and call.id not in self.running:
            missed = f" (not cached: {headline(call.cache_miss, 120)})" if call.cache_miss else ""
            self._screen.say(f"start  {_name(call.label)}{missed}")
        self.running[call.id] = call

    def _ended(self, call: CallRecord) -> None:
        self.running.pop(call.id, None)
        if call.braked:
            self._count(call, braked=1)
        elif call.status == "cancelled":
            self._count(call, asked=-1)
        elif call.state == "skipped":
            self._count(call, done=1)
            self._notice("skipped", ("skipped ", "yellow"), _name(call.label))
        elif call.error:
            self._count(call, done=1, failed=1)
            cause, message = call.cause, headline(call.error["message"], 300)
            text = f"{_name(call.label)}: {message}"
            self._notice(f"failed ({cause})", ("failed ", "red"), text, (f" ({cause})", "dim"))
        elif call.cached:
            self._count(call, done=1, reused=1)
        else:
            self._count(call, done=1)
            if self._is_log and call.facts.is_work:
                said = ", ".join([*figures(call), f"{self.total.done:,}/{self.total.asked:,}"])
                self._screen.say(f"done   {_name(call.label)} ({said})")

    def _moved(self, verb: str, writes: list[CallRecord]) -> None:
        for call in writes:
            self._notice(verb, (f"{verb} ", "cyan"), _name(call.label))

    def _count(self, call: CallRecord, **changes: int) -> None:
        if call.facts.is_work:
            phase = self.phases.get(call.phase) or self.phases.setdefault(call.phase, Tally())
            for tally in (self.total, phase):
                for name, change in changes.items():
                    setattr(tally, name, getattr(tally, name) + change)

    def _notice(self, kind: str, *line: Piece) -> None:
        kind = _DETAILS.sub("…", headline(kind, 200))
        if self._screen.is_live and self._told[kind] >= _OF_A_KIND:
            self._untold[kind] += 1
        else:
            self._told[kind] += 1
            self._screen.say(*line)


def figures(call: CallRecord) -> list[str]:
    """How a call came out: a command's exit code, the time taken, an agent's cost."""
    said: list[str] = []
    if call.hit:
        return said
    if "exit code" in call.outcome:
        said.append(f"exit {call.outcome['exit code']}")
    if call.seconds is not None:
        said.append(span(call.seconds))
    if call.vendor is not None and (call.finished or call.cost.usd):
        said.append(money(call.cost.usd, call.cost.unpriced))
    return said


def _name(label: str) -> str:
    return headline(label, 200)
