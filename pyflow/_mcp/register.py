"""A table of the runs that clients have asked for, with the key and the earlier turn of each.

All else about them is in their journals. Several processes may share the register: SQLite settles
who claimed a key first, and a lock on one byte of a file, which dies with its process, says who is
running what.
"""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pyflow._api import history
from pyflow._base.atomic import make_ignored
from pyflow.errors import UsageError

Kind = Literal["hire", "flow"]
"""An agent call or a flow run, as the register and the `status` tool spell them."""

_VERSION = 1
_SCHEMA = """CREATE TABLE IF NOT EXISTS entries (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    key TEXT UNIQUE,
    digest TEXT NOT NULL,
    continues TEXT UNIQUE,
    begun INTEGER NOT NULL DEFAULT 0,
    stopped INTEGER NOT NULL DEFAULT 0
)"""


@dataclass(frozen=True)
class Entry:
    """A run that a client asked for."""

    number: int
    id: str
    """The run's."""
    kind: Kind
    key: str | None
    digest: str
    """Of the request, to tell a repeat from another use of the key."""
    continues: str | None
    begun: bool
    """It has had a journal, so if there is none now, it was removed and must not run again."""
    stopped: bool

    def status(self, of_run: str) -> str:
        """Its run's status. But an agent call with a stale answer is `ok`, and stays stopped."""
        if self.kind == "hire" and of_run == "partial":
            return "ok"
        for_good = self.stopped and self.kind == "hire" and of_run == "interrupted"
        return "stopped" if for_good else of_run


class Register:
    """The SQLite file and its locks. They are the process's, so it may have only one."""

    def __init__(self, project: Path) -> None:
        self._runs = history.runs_folder(project)
        self._path = self._runs / ".hires" / "register.sqlite"
        self._held: set[int] = set()
        self._opened = ExitStack()

    def close(self) -> None:
        self._opened.close()
        for name in ("_db", "_locks"):
            vars(self).pop(name, None)

    @cached_property
    def _db(self) -> sqlite3.Connection:
        """Made on first use: a client may start its servers in every folder that it visits."""
        make_ignored(self._runs)
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        db = self._opened.enter_context(closing(sqlite3.connect(self._path, timeout=30)))
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > _VERSION:
            raise UsageError(f"{self._path} was written by a newer pyflow. Upgrade pyflow-agents")
        if version < _VERSION:
            db.executescript(f"{_SCHEMA}; PRAGMA user_version = {_VERSION}")
        return db

    @cached_property
    def _locks(self) -> int:
        locks = os.open(self._path.with_name("locks"), os.O_RDWR | os.O_CREAT, 0o600)
        self._opened.callback(os.close, locks)
        return locks

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if not os.path.lexists(self._path):
            self.close()  # It may have been removed while it was open, as by `git clean`.
        try:
            with self._db as db:
                yield db
        except (OSError, sqlite3.Error) as error:
            raise UsageError(
                f"cannot use the register of MCP runs, {self._path}: {error}"
            ) from None

    def run_dir(self, entry: Entry) -> Path:
        return self._runs / entry.id

    def has_journal(self, entry: Entry) -> bool:
        return history.has_journal(self.run_dir(entry))

    def find(self, column: Literal["id", "key", "continues"], value: str | None) -> Entry | None:
        found = self._select(f"WHERE {column} = ?", value)
        if not found:
            return None
        entry = found[0]
        if entry.begun or self.is_held(entry) or self.has_journal(entry):
            return entry
        self.forget(entry)  # Its process died before anything was spent.
        return None

    def latest(self, most: int) -> list[Entry]:
        return self._select("WHERE begun ORDER BY number DESC LIMIT ?", most)

    def _select(self, clause: str, value: object) -> list[Entry]:
        if not os.path.lexists(self._path):
            return []
        with self._transaction() as db:
            return [Entry(*row) for row in db.execute(f"SELECT * FROM entries {clause}", [value])]

    def claim(
        self, kind: Kind, key: str | None, digest: str, continues: str | None
    ) -> Entry | None:
        """A new entry, already held. `None` if another has this key, or continues this turn."""
        row = history.new_run_id(), kind, key, digest, continues
        with self._transaction() as db:
            added = db.execute(
                "INSERT OR IGNORE INTO entries (id, kind, key, digest, continues) "
                "VALUES (?, ?, ?, ?, ?)",
                row,
            )
            if not added.rowcount:
                return None
            entry = Entry(added.lastrowid or 0, *row, begun=False, stopped=False)
            self.hold(entry)  # Before the commit, or another process could take it for abandoned.
            return entry

    def mark(self, entry: Entry, column: Literal["begun", "stopped"]) -> None:
        with self._transaction() as db:
            db.execute(f"UPDATE entries SET {column} = 1 WHERE id = ?", [entry.id])

    def forget(self, entry: Entry) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM entries WHERE id = ?", [entry.id])

    def hold(self, entry: Entry) -> bool:
        """Lock `entry` for this process to run, unless someone is running it."""
        if entry.number in self._held or not self._lock(entry, fcntl.LOCK_EX):
            return False
        self._held.add(entry.number)
        return True

    def release(self, entry: Entry) -> None:
        self._held.discard(entry.number)
        self._lock(entry, fcntl.LOCK_UN)

    def is_held(self, entry: Entry) -> bool:
        if entry.number in self._held or not self._lock(entry, fcntl.LOCK_SH):
            return True
        self._lock(entry, fcntl.LOCK_UN)
        return False

    def _lock(self, entry: Entry, how: int) -> bool:
        without_waiting = how if how == fcntl.LOCK_UN else how | fcntl.LOCK_NB
        try:
            fcntl.lockf(self._locks, without_waiting, 1, entry.number)
        except (BlockingIOError, PermissionError):
            return False
        return True
