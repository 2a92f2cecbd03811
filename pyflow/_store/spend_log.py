"""What the project's runs have spent lately: a file a day, which each run appends its own to."""

import json
import os
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from pathlib import Path

from pyflow._base.protocol import encode
from pyflow._journal.record import Cost

_DAY = 86_400


@dataclass
class Recent:
    """One vendor's last 24 hours."""

    calls: int = 0
    cost: Cost = field(default_factory=Cost)

    def add(self, calls: int, cost: Cost, sign: int = 1) -> None:
        self.calls += sign * calls
        self.cost.add(cost, sign)


class SpendLog:
    """Adds this run's spending to the files, and sums all runs'. With no `folder`, only its own."""

    FOLDER = ".spend"

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._unsaved: dict[str, Recent] = defaultdict(Recent)
        self._offsets: dict[Path, int] = {}
        self._entries: deque[tuple[float, str, int, Cost]] = deque()
        self._totals: dict[str, Recent] = defaultdict(Recent)

    def add(self, vendor: str, calls: int, cost: Cost) -> None:
        self._unsaved[vendor].add(calls, cost)

    def save(self) -> None:
        """Share what was added. If that fails it is kept, and tried again the next time."""
        if self._folder is None or not self._unsaved:
            return
        now = time.time()
        lines = [
            encode([now, vendor, each.calls, *astuple(each.cost)]) + b"\n"
            for vendor, each in self._unsaved.items()
        ]
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            fd = os.open(self._file(now), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            try:
                os.write(fd, b"".join(lines))
            finally:
                os.close(fd)
            self._unsaved.clear()

    def recent(self) -> dict[str, Recent]:
        now = time.time()
        if self._folder is not None:
            self._read(self._file(now - _DAY))
            self._read(self._file(now))
        while self._entries and self._entries[0][0] < now - _DAY:
            _, vendor, calls, cost = self._entries.popleft()
            self._totals[vendor].add(calls, cost, -1)
        merged: dict[str, Recent] = defaultdict(Recent)
        for vendor, each in (*self._totals.items(), *self._unsaved.items()):
            merged[vendor].add(each.calls, each.cost)
        return dict(merged)

    def _file(self, when: float) -> Path:
        assert self._folder is not None
        return self._folder / time.strftime("%Y-%m-%d.jsonl", time.gmtime(when))

    def _read(self, path: Path) -> None:
        with suppress(OSError), path.open("rb") as file:
            file.seek(self._offsets.get(path, 0))
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offsets[path] = self._offsets.get(path, 0) + len(line)
                with suppress(ValueError, TypeError):
                    at, vendor, calls, usd, *counts = json.loads(line)
                    vendor, calls = str(vendor), int(calls)
                    cost = Cost(float(usd), *map(int, counts))
                    self._entries.append((float(at), vendor, calls, cost))
                    self._totals[vendor].add(calls, cost)


def prune(runs_folder: Path) -> None:
    """Remove the days that are too long ago to be read again."""
    folder = runs_folder / SpendLog.FOLDER
    if not folder.is_symlink():
        for day in folder.glob("*.jsonl"):
            with suppress(OSError):
                if time.time() - day.lstat().st_mtime > 2 * _DAY:
                    day.unlink()
