"""A run in one line, as a listing shows it, and how to get that line from a journal."""

import os
from dataclasses import dataclass, replace
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Literal

from pyflow._files.changed import Undoing, undone
from pyflow._journal import file
from pyflow._journal.events import AttemptEnded, Event, Header
from pyflow._journal.file_log import FILE_EVENTS
from pyflow._journal.fold import Attempt, Run
from pyflow._journal.report import RunStatus
from pyflow._journal.rows import FORMAT, Unusable, from_line
from pyflow._store.places import header_of
from pyflow.errors import UsageError

# A running run's journal up to this size is folded again. Of a larger one, its own line is trusted.
_SMALL = 1 << 20
# A listing reads no more of one journal than this, and would rather not know the run's totals.
_MOST = 32 << 20


@dataclass(frozen=True)
class Summary:
    """Calls and cost are over all attempts. Times are Unix times."""

    id: str
    folder: str
    flow: str
    status: RunStatus | Literal["unreadable"]
    started: float
    finished: float | None
    calls: int | None = None
    """Agent calls that were started. Like the cost, unknown if the journal was not read."""
    cost_usd: float | None = None
    unpriced_calls: int = 0
    parent: str | None = None
    parent_call: str | None = None
    depth: int = 0
    dry_run: bool = False
    cache_hits: int = 0
    saved_usd: float = 0.0
    undone: Undoing | None = None


@dataclass(frozen=True)
class IndexLine:
    """A summary, and how many bytes of the journal it accounts for."""

    summary: Summary
    size: int


def summarise(run: Run, place: Path, *, live: bool) -> Summary:
    """`place` is the run's entry in the runs folder. Its name is what commands take as the id."""
    header, end = run.header, run.last.end
    running = live and end is None
    return Summary(
        id=place.name,
        folder=str(place),
        flow=header.flow,
        status="running" if running else run.last.status,
        started=header.at,
        finished=None if running else run.last.last_heard,
        calls=run.agents,
        cost_usd=round(run.cost.usd, 9),
        unpriced_calls=run.cost.unpriced + len(run.cut_short(live=live)),
        parent=header.parent,
        parent_call=header.parent_call,
        depth=header.depth or 0,
        dry_run=header.dry_run,
        cache_hits=run.cache_hits,
        saved_usd=round(run.saved_usd, 9),
        undone=undone(run),
    )


def read_line(place: Path, before: IndexLine | None = None) -> IndexLine | None:
    """The run at `place` as it is now, reading as little as `before` allows. `None` if no run."""
    journal = place / file.NAME
    try:
        live = file.is_live(journal)  # First: a run that ends in between must not look dead.
        size = journal.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return _unreadable(place, -1)
    header = header_of(place)
    if header and place.is_symlink() and _is_listed_otherwise(place, header):
        return None
    if before and header and header.at == before.summary.started:
        was_running = before.summary.status == "running"
        if size == before.size and (live or not was_running):
            return before
        if live and was_running and size > _SMALL:
            return before
    reader = file.Reader(journal)
    try:
        if header and size > _MOST:
            return IndexLine(_from_first_and_last(header, place, live=live), size)
        run = reader.catch_up()
    except (UsageError, OSError):
        return _unreadable(place, size)
    if not run.attempts:
        return None
    return IndexLine(summarise(run, place, live=live), reader.offset if live else size)


def _is_listed_otherwise(link: Path, header: Header) -> bool:
    """Whether the link's folder holds another run by now, or lies in the runs folder itself."""
    return header.run_id != link.name or link.resolve().parent == link.parent.resolve()


def _from_first_and_last(header: Header, place: Path, *, live: bool) -> Summary:
    """What the first and the last row tell, which is all but the totals."""
    journal = place / file.NAME
    if header.format > FORMAT:
        raise UsageError(f"{journal} is not a journal that this pyflow reads")
    attempt, last = Attempt(1, header.at, last_heard=journal.stat().st_mtime), _last_row(journal)
    if isinstance(last, AttemptEnded):
        attempt.end, attempt.last_heard = last, last.at
    return replace(summarise(Run(header, [attempt]), place, live=live), calls=None, cost_usd=None)


def _last_row(journal: Path) -> Event | Unusable:
    """The last row that is not about files. `undo` adds such rows after an attempt's end."""
    with journal.open("rb") as stream, mmap(stream.fileno(), 0, access=ACCESS_READ) as data:
        end = len(data)
        while True:
            start = data.rfind(b"\n", 0, end - 1) + 1
            if not isinstance(row := from_line(data[start:end]), FILE_EVENTS):
                return row
            end = start


def _unreadable(place: Path, size: int) -> IndexLine:
    try:
        when = os.lstat(place).st_mtime
    except OSError:
        when = 0.0
    return IndexLine(Summary(place.name, str(place), "", "unreadable", when, when), size)
