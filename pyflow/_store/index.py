"""An index of the project's runs, so that a page of them costs the same however many there are.

The journals are the truth and the index is a cache. A run keeps its own line up to date, and a
listing checks those that say `running` and those it is about to show. When the
runs folder has changed, it also compares the names there with the names here. An index that is
damaged is made again, and one that cannot be written is made in memory.
"""

import json
import os
import re
import sqlite3
import sys
import time
from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from pyflow._base.os_errors import explained
from pyflow._store.index_lines import IndexLine, Summary, read_line
from pyflow._store.places import runs_folder
from pyflow.errors import UsageError

# In a folder of its own, or sqlite's side files would make the runs folder look changed.
_FILE = Path(".index", "runs-3.sqlite")
_SCHEMA = """
    PRAGMA synchronous = OFF;
    BEGIN;
    CREATE TABLE IF NOT EXISTS runs (id PRIMARY KEY, place, flow, parent, status, size, summary);
    CREATE INDEX IF NOT EXISTS by_place ON runs (place);
    CREATE INDEX IF NOT EXISTS by_flow ON runs (flow, place);
    CREATE INDEX IF NOT EXISTS by_parent ON runs (parent, place);
    CREATE TABLE IF NOT EXISTS folder (stamp);
    COMMIT;
"""
_CURSOR = re.compile(r"[fr]\d{17}-[ -~]+")
# A folder's time stamp is coarse, so one this fresh may not move at the next change.
_FRESH_SECONDS = 2
# A folder this young with no run in it may be one that is beginning, or being copied in.
_FILLING_SECONDS = 120
_T = TypeVar("_T")


@dataclass(frozen=True)
class Page:
    """Running runs first, then the rest by when they finished. `cursor` gets the next page."""

    runs: list[Summary]
    has_more: bool
    cursor: str | None


def list_runs(
    project: Path,
    *,
    limit: int = 20,
    before: str | None = None,
    flows: Collection[str] | None = None,
    parent: str | None = None,
    statuses: Collection[str] | None = None,
    only: Callable[[str], object] | None = None,
) -> Page:
    """A page of runs: of these `flows`, `statuses` and `parent`, and whose ids `only` accepts."""
    folder = runs_folder(project)
    if limit < 1:
        raise UsageError(f"the limit must be at least 1, not {limit}")
    if before is not None and not _CURSOR.fullmatch(before):
        raise UsageError(f"{before!r:.80} is not a cursor. Take one from the page before")
    if not os.path.lexists(folder):
        return Page([], False, None)
    where, values = "place < ?", [before or "z"]
    for column, wanted in {
        "flow": flows,
        "parent": parent and [parent],
        "status": statuses,
    }.items():
        if wanted is not None:
            where += f" AND {column} IN ({', '.join('?' * len(wanted))})"
            values += map(ascii, wanted)
    return _query(folder, lambda index: index.page(where, values, limit, only))


def flows_run(project: Path) -> list[str]:
    """The names of the flows that have a run, in order."""
    folder = runs_folder(project)
    return _query(folder, _Index.flows) if os.path.lexists(folder) else []


def _query(folder: Path, ask: "Callable[[_Index], _T]") -> _T:
    for _ in range(2):
        try:
            with closing(_Index(folder)) as index:
                return ask(index)
        except (sqlite3.Error, OSError, ValueError, TypeError) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                break
            with suppress(OSError):
                (folder / _FILE).unlink()
    with closing(_Index(folder, in_memory=True)) as index:
        return ask(index)


def note(folder: Path, line: IndexLine) -> None:
    """Put a run's line in the index if that can be done. If not, a listing will."""
    with suppress(sqlite3.Error, OSError, ValueError), closing(_Index(folder)) as index:
        index.change([line], [])


def _sort_key(summary: Summary) -> str:
    """Text that sorts as the listing does, backwards. It is also the cursor."""
    group, when = ("r", summary.started) if summary.finished is None else ("f", summary.finished)
    return f"{group}{int(min(max(when, 0), 1e10) * 1e6):017}-{ascii(summary.id)[1:-1]}"


class _Index:
    def __init__(self, folder: Path, *, in_memory: bool = False) -> None:
        self._folder = folder
        if not in_memory:
            (folder / _FILE).parent.mkdir(mode=0o700, exist_ok=True)
        self._db = sqlite3.connect(":memory:" if in_memory else folder / _FILE, timeout=2)
        try:
            self._db.executescript(_SCHEMA)
        except sqlite3.Error:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def flows(self) -> list[str]:
        self._follow_folder()
        found = self._select("rowid IN (SELECT min(rowid) FROM runs GROUP BY flow)")
        return sorted(each.summary.flow for each in found if each.summary.flow)

    def page(
        self, where: str, values: list[str], limit: int, only: Callable[[str], object] | None
    ) -> Page:
        self._follow_folder()
        self._check([*self._select("place >= 'r'")])
        while True:
            with closing(self._select(f"{where} ORDER BY place DESC", *values)) as lines:
                wanted = (each for each in lines if only is None or only(each.summary.id))
                found = [*islice(wanted, min(limit + 1, sys.maxsize))]
            if self._check([each for each in found if each.summary.finished is not None]):
                break
        runs = [
            replace(x.summary, folder=os.path.realpath(x.summary.folder)) for x in found[:limit]
        ]
        has_more = len(found) > limit
        return Page(runs, has_more, _sort_key(runs[-1]) if has_more else None)

    def change(self, found: Iterable[IndexLine], gone: Iterable[str]) -> None:
        lines = list(map(_columns, found))
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", lines)
            self._db.executemany("DELETE FROM runs WHERE id = ?", [[os.fsencode(x)] for x in gone])

    def _select(self, where: str, *values: object) -> Generator[IndexLine, None, None]:
        for text, size in self._db.execute(f"SELECT summary, size FROM runs WHERE {where}", values):
            summary = Summary(**json.loads(text))
            # The project may have moved since the line was written.
            yield IndexLine(replace(summary, folder=str(self._folder / summary.id)), size)

    def _check(self, lines: list[IndexLine]) -> bool:
        """Bring these lines up to date. True if the order of the runs is as it was."""
        pairs = [(old, read_line(self._folder / old.summary.id, old)) for old in lines]
        if stale := [(old, new) for old, new in pairs if new != old]:
            gone = [old.summary.id for old, new in stale if new is None]
            self.change([new for _, new in stale if new], gone)
        return all(new is not None and new.summary == old.summary for old, new in stale)

    def _follow_folder(self) -> None:
        """Take in the runs that were put in the folder, or taken out, by hand."""
        with explained(f"list the runs in {self._folder}", UsageError):
            status = self._folder.stat()
            stamp = f"{status.st_ino} {status.st_ctime_ns}"
            if self._db.execute("SELECT stamp FROM folder").fetchone() == (stamp,):
                return
            settled = time.time() - status.st_ctime > _FRESH_SECONDS
            names = {name for name in os.listdir(os.fsencode(self._folder)) if name[:1] != b"."}
        known = {name for (name,) in self._db.execute("SELECT id FROM runs")}
        places = [self._folder / os.fsdecode(name) for name in names - known]
        new = {place: read_line(place) for place in places}
        self.change(filter(None, new.values()), map(os.fsdecode, known - names))
        if settled and not any(seen is None and _is_filling(place) for place, seen in new.items()):
            with self._db:
                self._db.execute(
                    "INSERT OR REPLACE INTO folder (rowid, stamp) VALUES (1, ?)", [stamp]
                )


def _columns(line: IndexLine) -> tuple[object, ...]:
    """Names go in as bytes or escapes, since a file's name need not be valid Unicode."""
    run = line.summary
    id, summary = os.fsencode(run.id), json.dumps(vars(run))
    return id, _sort_key(run), *map(ascii, (run.flow, run.parent, run.status)), line.size, summary


def _is_filling(place: Path) -> bool:
    with suppress(OSError):
        return time.time() - place.stat().st_ctime < _FILLING_SECONDS
    return False
