"""Which of a run's records still count when another attempt begins. Pure."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from pyflow._journal.fold import Record, Run
from pyflow._text import suggest
from pyflow.errors import UsageError

# These say nothing about the call itself, so whatever was done instead does not make them final.
_PASSING = ("auth", "quota", "rate_limit")


def retired_by_new_revision(run: Run) -> list[str]:
    """The records that the last revision left behind when it changed the tree."""
    attempts = [each for each in run.attempts if each.revision == run.last.revision]
    first = attempts[0].number
    if not any(record.wrote and record.ran_in >= first for record in run.records.values()):
        return []
    return [
        record.id
        for record in run.records.values()
        if record.current and record.used_in < first and record.access != "none"
    ]


def failures_to_retry(run: Run) -> dict[str, str]:
    """Failed calls, but for those that an unfinished run has already acted on."""
    acted_on: set[str] = set()
    if not run.last.finished:
        for record in run.records.values():
            if record.wrote and record.status == "ok":
                acted_on.update(record.follows)
    retry = {}
    for record in counting(run):
        if record.error is None or _is_an_observation(record):
            continue
        if record.braked:
            retry[record.id] = "refused by a brake last time"
        elif record.id not in acted_on or record.error.get("kind") in _PASSING:
            retry[record.id] = "failed last time"
    return retry


def _is_an_observation(record: Record) -> bool:
    """That a file is missing or unreadable is as good as its text, until the file changes."""
    assert record.error is not None
    return record.access == "read" and record.error["type"] in ("FileError", "FileMissing")


def redone(run: Run, patterns: Iterable[str]) -> dict[str, str]:
    """The records that `--redo` names by label, command line or path."""
    chosen = {}
    for pattern in patterns:
        matches = [
            record.id
            for record in run.records.values()
            if record.current
            and any(name == pattern or fnmatchcase(name, pattern) for name in _names(record))
        ]
        if not matches:
            labels = [record.label for record in run.last.records[:2000]]
            raise UsageError(f"--redo {pattern!r} matches no call{suggest(pattern, labels)}")
        chosen.update(dict.fromkeys(matches, f"--redo {pattern}"))
    return chosen


def counting(run: Run) -> list[Record]:
    """The records that would be reused as things stand."""
    return [record for record in run.records.values() if record.current and not record.void]


def _names(record: Record) -> list[str]:
    request = record.request
    names = [record.id, record.label, request.get("path"), " ".join(request.get("argv", ()))]
    return [name for name in names if name]
