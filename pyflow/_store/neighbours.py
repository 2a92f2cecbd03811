"""What other runs do to the same checkout, as their journals tell it. Everything here blocks.

A write that runs commands owns whatever changes in its tree meanwhile. Without this, that would
take in the work of a run beside it, and undoing the one would undo the other.
"""

import threading
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from pyflow._journal import events
from pyflow._journal.events import PROJECT
from pyflow._journal.file import NAME, Reader
from pyflow._journal.fold import Run
from pyflow.errors import UsageError


class OthersWork(Struct):
    paths: set[str] = set()
    """The files that other runs are known to have written."""
    ran_commands: list[str] = []
    """The runs that may have written any other."""


class _Neighbour:
    def __init__(self, journal: Path) -> None:
        self.reader = Reader(journal)
        self.named: dict[str, float] = {}
        """When it last said that it writes each path."""
        self.unbounded: set[str] = set()
        """Its calls that may change any file."""

    def catch_up(self) -> None:
        for event in self.reader.events():
            match event:
                case events.Claimed() if event.tree == PROJECT:
                    self.named |= dict.fromkeys(event.paths, event.at)
                    if event.reach == "anything":
                        self.unbounded.add(event.call)
                case events.Planned() if event.tree == PROJECT:
                    self.named |= dict.fromkeys(event.change, event.at)
                case events.Changed() if event.tree == PROJECT and event.merge:
                    self.named |= dict.fromkeys(event.change, event.at)

    def ran_commands(self, since: float) -> bool:
        records = self.reader.run.records
        ends = (records[id].ended for id in self.unbounded & records.keys())
        return any(end is None or end >= since for end in ends)


class Neighbours:
    def __init__(self, runs: Path, own: Run) -> None:
        self._runs, self._own = runs, own
        self._known: dict[Path, _Neighbour] = {}
        self._lock = threading.Lock()

    def since(self, time: float) -> OthersWork:
        """What other runs have done since `time`. This run's children count as its own calls."""
        found = OthersWork()
        with self._lock:
            for other in self._active_since(time):
                run = other.reader.run
                if self._own.id not in (run.id, run.header.parent):
                    found.paths.update(path for path, at in other.named.items() if at >= time)
                    if other.ran_commands(time):
                        found.ran_commands.append(run.id)
        return found

    def _active_since(self, time: float) -> list[_Neighbour]:
        active = []
        for journal in sorted(self._runs.glob(f"*/{NAME}")):
            with suppress(OSError, UsageError):  # Someone else's run, or one that is being removed.
                if journal.parent.name != self._own.id and journal.stat().st_mtime >= time:
                    other = self._known.setdefault(journal, _Neighbour(journal))
                    other.catch_up()
                    active.append(other)
        return active
