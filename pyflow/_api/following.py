"""Journals as they grow. Each is folded once, and after that only its new rows are read.

A reader holds a cursor, `ATTEMPT.OFFSET`, and is sent the calls that rows past that byte have
touched. So nothing is kept for any one reader, and a cursor outlives a restart.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from pyflow._api.calls import CallRecord
from pyflow._api.reports import Pending, RunView, view_of
from pyflow._journal import file
from pyflow._journal.events import CallEvent, Changed, Edited, Event, Moved
from pyflow._journal.fold import Run
from pyflow._store.places import header_of
from pyflow.errors import UsageError

_KEPT = 16


@dataclass(frozen=True)
class Changes:
    records: list[CallRecord]
    cursor: str
    fresh: bool
    """Whether these begin a new list of calls, and do not add to the one that the reader has."""
    has_more: bool


@dataclass(frozen=True)
class Glimpse:
    """The little that a list of runs needs of each: its open questions, and which flow it is."""

    pending: list[Pending]
    refusals: dict[str, str | None]
    stale: int
    flow_files: list[str]


class Follower:
    """One run's journal, and where each of its calls last changed."""

    report: RunView
    """As of the last `catch_up`."""

    def __init__(self, run_dir: Path) -> None:
        self.run_dir = run_dir
        self.lock = threading.Lock()
        self._start_over()

    def _start_over(self) -> None:
        self._reader = file.Reader(self.run_dir / file.NAME)
        self._touched: dict[str, int] = {}
        """For each call, where its latest row ends. In that order."""
        self._reported: tuple[int, bool] | None = None
        self.files_changed_at = 0
        """Where the latest row ends that bears on the run's change to the files."""

    def catch_up(self) -> None:
        run = self._reader.run
        if run.id and header_of(self.run_dir) != run.header:
            self._start_over()  # The folder has been used for another run since.
        reader = self._reader
        live = file.is_live(reader.path)  # First: a run that ends in between must not look dead.
        for event in reader.events():
            for id in filter(reader.run.records.get, _calls_touched_by(event, reader.run)):
                self._touched.pop(id, None)
                self._touched[id] = reader.offset
            if isinstance(event, Changed | Edited | Moved):
                self.files_changed_at = reader.offset
        if not reader.run.attempts:
            raise UsageError("this run has not begun")
        if self._reported != (reader.offset, live):
            self.report = view_of(reader.run, self.run_dir, live=live)
            self._reported = reader.offset, live

    def changes(self, cursor: str | None, limit: int) -> Changes:
        """The last attempt's calls that have changed since `cursor`, or all if that is stale."""
        attempt, end = self._reader.run.last.number, self._reader.offset
        seen_in, seen = map(int, (cursor or "0.0").split("."))
        fresh = seen_in != attempt or seen > end
        newer = takewhile(lambda each: fresh or each[1] > seen, reversed(self._touched.items()))
        records = [self.report.call(id) for id, _ in newer]
        records = [record for record in reversed(records) if record.used_in == attempt]
        if len(records) > limit:
            # One row may touch many calls, and a cursor cannot stand between them.
            end = self._touched[records[limit - 1].id]
        sent = [record for record in records if self._touched[record.id] <= end]
        return Changes(sent, f"{attempt}.{end}", fresh, len(sent) < len(records))


def _calls_touched_by(event: Event, run: Run) -> Iterable[str]:
    match event:
        case CallEvent(id=id):
            return [id]
        case Changed(by=ids):
            return ids
        case Moved() | Edited():
            steps = run.files.numbered(event.steps if isinstance(event, Moved) else event.absent)
            return [id for step in steps for id in step.by]
    return []


class Followers:
    """The runs that were looked at last."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._recent: dict[Path, Follower] = {}
        self._lock = threading.Lock()
        self._glimpses: dict[Path, tuple[tuple[int, int], Glimpse]] = {}

    def glimpse(self, run_dir: Path) -> Glimpse:
        """Remembered apart, since more runs may be listed than are kept."""
        status = (run_dir / file.NAME).stat()
        stamp = status.st_size, status.st_mtime_ns
        known = self._glimpses.get(run_dir)
        if known is None or known[0] != stamp:
            with self.caught_up(run_dir) as follower:
                run = follower.report
                files = run.flow_files(self._project)
                seen = Glimpse(run.pending, run.refusals, len(run.stale), files)
                known = self._glimpses[run_dir] = stamp, seen
        return known[1]

    @contextmanager
    def caught_up(self, run_dir: Path) -> Iterator[Follower]:
        """The run as it stands. It stays so, for this thread alone, until the block is left."""
        with self._lock:
            follower = self._recent.pop(run_dir, None) or Follower(run_dir)
            self._recent[run_dir] = follower
            if len(self._recent) > _KEPT:
                del self._recent[next(iter(self._recent))]
        with follower.lock:
            follower.catch_up()
            yield follower
