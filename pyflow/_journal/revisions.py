"""Which of a run's records still count when another attempt begins. Pure.

A *revision* is a series of attempts with the same source, arguments and key inputs.
"""

from collections.abc import Callable, Iterable

from pyflow._base.text import fits, suggest
from pyflow._journal.events import REDO
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow.errors import UsageError

BRAKED = "refused by a brake last time"
# These say nothing about the call itself, so whatever was done instead does not make them final.
_TRANSIENT = ("auth", "quota", "rate_limit")

_Test = Callable[[Record], bool]


def left_behind(run: Run) -> list[Record]:
    """The records that the last revision left behind when it changed the tree."""
    attempts = [each for each in run.attempts if each.revision == run.last.revision]
    # An attempt that returned has asked for all that the revision needs.
    returned = [each for each in attempts if each.ending.returned]
    first = (returned[-1] if returned else attempts[0]).number
    last_write = max((record.ran_in for record in run.records.values() if record.wrote), default=0)
    last_write = max([last_write, *(each.number for each in attempts if each.moves)])
    if last_write < attempts[0].number:
        return []
    return [
        record
        for record in run.records.values()
        if record.current and record.used_in < min(first, last_write) and record.access != "none"
    ]


def failures_to_retry(run: Run, stands: _Test, is_pause: _Test) -> dict[str, str]:
    """Failed calls, but for those that an unfinished run has already acted on."""
    acted_on: set[str] = set()
    if not run.last.finished:
        for record in run.records.values():
            if record.wrote and record.status == "ok":
                acted_on.update(record.follows)
    retry, retried = {}, _retried_by_the_flow(run, is_pause)
    for record in counting(run):
        if record.error is None or stands(record):
            continue
        if record.braked:
            retry[record.id] = BRAKED
        elif record.id in retried:
            continue
        elif record.id not in acted_on or record.error.get("kind") in _TRANSIENT:
            retry[record.id] = "failed last time"
    return retry


def _retried_by_the_flow(run: Run, is_pause: _Test) -> set[str]:
    """Failed writes and session turns that their task asked for again, and then got.

    The retry's key follows from the failure, so to run that again would pay for both.
    """
    retried: set[str] = set()
    streaks: dict[str, list[Record]] = {}
    for record in sorted(counting(run), key=lambda record: record.order):
        if record.finished and not is_pause(record):
            streak = [each for each in streaks.pop(record.task, ()) if _repeats(record, each)]
            if record.status == "failed":
                streaks[record.task] = [*streak, record]
            elif record.status == "ok":
                retried.update(each.id for each in streak if each.key != record.key)
    return retried


def _repeats(record: Record, earlier: Record) -> bool:
    ours, theirs = ({**each.request, "after": None} for each in (record, earlier))
    return (record.kind, record.access, ours) == (earlier.kind, earlier.access, theirs)


def redone(run: Run, patterns: Iterable[str]) -> dict[str, str]:
    """The records that `--redo` names by label, command line, path or `once` name."""
    chosen = {}
    for pattern in patterns:
        matches = [
            record.id
            for record in run.records.values()
            if record.current and any(fits(name, pattern) for name in _names(record))
        ]
        if not matches:
            labels = [record.label for record in run.last.records[:2000]]
            raise UsageError(f"--redo {pattern!r} matches no call{suggest(pattern, labels)}")
        chosen.update(dict.fromkeys(matches, REDO + pattern))
    return chosen


def is_redone(run: Run, record: Record) -> bool:
    """Whether `--redo` retired the last answer to this call, in this attempt or an earlier."""
    while earlier := run.records.get(record.earlier or ""):
        if earlier.retired_as == "redo":
            return True
        if earlier.status == "ok":
            break
        record = earlier
    return False


def counting(run: Run) -> list[Record]:
    """The records that would be reused as things stand."""
    return [record for record in run.records.values() if record.current and not record.retired]


def _names(record: Record) -> list[str]:
    request = record.request
    names = [record.id, record.label, request.get("path"), " ".join(request.get("argv", ()))]
    return [name for name in (*names, record.once) if name]
