"""`--redo`: calls that a person wants run again, whatever the rules say. Pure."""

from collections.abc import Iterable

from pyflow._base.text import fits, suggest
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow.errors import UsageError

_REDO = "--redo "
"""The reason that a journal gives is this, then the pattern."""


def redone(run: Run, patterns: Iterable[str]) -> dict[str, str]:
    """The records that `--redo` names by label, command line, path or `once` name, and why."""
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
        chosen.update(dict.fromkeys(matches, _REDO + pattern))
    return chosen


def is_redone(run: Run, record: Record) -> bool:
    """Whether `--redo` named the last answer to this call, in this attempt or an earlier."""
    while earlier := run.records.get(record.earlier or ""):
        if earlier.again and earlier.again.startswith(_REDO):
            return True
        if earlier.status == "ok":
            break
        record = earlier
    return False


def _names(record: Record) -> list[str]:
    request = record.request
    names = [record.id, record.label, request.get("path"), " ".join(request.get("argv", ()))]
    return [name for name in (*names, record.once) if name]
