"""The folder of answers that runs share. Everything here blocks.

    answers-1/<the first two of the key>/<key>/<digest of the entry>.json

A key names a request, and has an entry for each state of the files in which it was answered. An
entry is JSON, is written once, and is named after its own bytes, so damage shows and writers need
no lock. Its file's time is when it was last used.
"""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from pyflow._base import atomic
from pyflow._base.config import CacheSettings
from pyflow._base.git import attempt, names, top_around
from pyflow._base.protocol import Json, check_nesting, encode, unpack
from pyflow._journal.events import Hit, Tool
from pyflow._reuse.fingerprints import Fingerprint
from pyflow._store.places import CACHE_ANSWERS
from pyflow.errors import UsageError

_OWN_FILE = re.compile(r"[0-9a-f]{32}\.json|\.[0-9a-f]{32}\.json\.\w+\.tmp")
_MOST_STATES = 16
"""The most entries for one request, which bounds the work of a look-up."""
_TRIES = 4
_LARGEST = 64 << 20
_HOUR = 3600
_MB = 1 << 20


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An answer, and what has to be true for it to be given again. It has no part of the prompt."""

    key: str
    origin: Hit
    value: Json
    inputs: Fingerprint
    root: str | None = None
    """A digest of the tree's own path, if the answer spells that out."""
    denials: tuple[str, ...] = ()
    tools: tuple[Tool, ...] = ()
    """The transcript, without what the tools gave back."""


class Stored(NamedTuple):
    file: Path
    entry: Entry


@dataclass(frozen=True)
class CacheSize:
    entries: int = 0
    bytes: int = 0

    def plus(self, size: int) -> "CacheSize":
        return CacheSize(self.entries + 1, self.bytes + size)


class Cache:
    """Making one touches no disk. What cannot be read is absent; a failed write is an `OSError`."""

    def __init__(self, folder: Path, settings: CacheSettings) -> None:
        self.folder, self.settings = folder, settings
        self._answers = folder / CACHE_ANSWERS

    def refuse_if_tracked(self) -> None:
        """Whoever can commit to a repository could otherwise choose the answers."""
        if not (os.path.lexists(self._answers) and (top := top_around(self.folder.parent))):
            return
        place = f":(icase,literal){self.folder.relative_to(top)}"
        listed = attempt(top, "-c", "core.fsmonitor=false", "ls-files", "-z", "--", place).stdout
        if any(
            not path.endswith((".gitignore", ".gitkeep")) for path in names(os.fsdecode(listed))
        ):
            raise UsageError(
                f"git tracks the cache in {self.folder}, so anyone who can commit could choose its "
                "answers. Remove it with `git rm -r`, or name another folder with --cache-dir"
            )

    def entries(self, key: str) -> tuple[list[Stored], int]:
        """A request's entries, the last one used first, and how many more are damaged."""
        files = self._listed(key)
        whole = [Stored(file, entry) for file in files if (entry := _read(file))]
        return whole, len(files) - len(whole)

    def has_expired(self, entry: Entry) -> bool:
        """Whether it is too old, or is dated further ahead than clocks differ."""
        return not -_HOUR < time.time() - entry.origin.answered < self.settings.max_age

    def note_use(self, stored: Stored) -> None:
        with suppress(OSError):
            os.utime(stored.file)

    def put(self, entry: Entry) -> None:
        """Store an entry, in place of any older one for the same request and inputs."""
        data = encode(msgspec.to_builtins(entry))
        file = self._folder_of(entry.key) / _name(data)
        atomic.make_ignored(self._answers)
        for tries_left in reversed(range(_TRIES)):
            try:
                # Not synced: what a power cut leaves of an entry does not fit its name.
                atomic.replace(file, data, mode=0o600, durable=False)
                break
            except (FileNotFoundError, FileExistsError):  # Another run is pruning this folder.
                if not tries_left:
                    raise
        others = []
        for other in self._listed(entry.key):
            if other == file:
                continue
            if (old := _read(other)) is None or _replaces(entry, old):
                other.unlink(missing_ok=True)
            else:
                others.append(other)
        for other in others[_MOST_STATES - 1 :]:
            other.unlink(missing_ok=True)

    def forget(self, key: str) -> None:
        for file in self._listed(key):
            file.unlink(missing_ok=True)

    def usage(self) -> CacheSize:
        sizes = [info.st_size for file, info in self._files() if file.name[0] != "."]
        return CacheSize(len(sizes), sum(sizes))

    def prune(self, *, thoroughly: bool = False) -> CacheSize:
        """Remove what is too old, then the least recently used until the rest fits `max_mb`.

        Without `thoroughly` no entry is read, so only one that has lain unused is seen to be old.
        """
        removed, room, now = CacheSize(), self.settings.max_mb * _MB, time.time()
        for file, info in sorted(self._files(), key=lambda each: -each[1].st_mtime_ns):
            idle = now - info.st_mtime
            if file.name.startswith("."):  # A draft, which another run may be writing.
                keep = idle <= _HOUR
            elif idle > self.settings.max_age or (thoroughly and not self._is_usable(file)):
                keep = False
            else:
                room -= info.st_size
                keep = room >= 0
            if not keep:
                _remove(file)
                removed = removed.plus(info.st_size)
        return removed

    def clear(self) -> CacheSize:
        """Remove every entry, and nothing that pyflow did not write."""
        removed = CacheSize()
        for file, info in list(self._files()):
            _remove(file)
            removed = removed.plus(info.st_size)
        return removed

    def _is_usable(self, file: Path) -> bool:
        return (entry := _read(file)) is not None and not self.has_expired(entry)

    def _folder_of(self, key: str) -> Path:
        return self._answers / key[:2] / key

    def _listed(self, key: str) -> list[Path]:
        folder = self._folder_of(key)
        try:
            own = [name for name in os.listdir(folder) if _OWN_FILE.fullmatch(name)]
        except OSError:
            return []
        files = [folder / name for name in own if not name.startswith(".")]
        return sorted(files, key=_last_used, reverse=True)

    def _files(self) -> Iterator[tuple[Path, os.stat_result]]:
        for above, _, files in os.walk(self._answers):
            for name in filter(_OWN_FILE.fullmatch, files):
                with suppress(FileNotFoundError):
                    yield Path(above, name), os.lstat(f"{above}/{name}")


def _name(data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()[:32]}.json"


def _replaces(new: Entry, old: Entry) -> bool:
    """Only a later entry replaces another, or two runs could remove each other's."""
    is_alike = (new.inputs, new.root) == (old.inputs, old.root)
    return is_alike and old.origin.answered < new.origin.answered


def _last_used(file: Path) -> int:
    with suppress(OSError):
        return file.lstat().st_mtime_ns
    return 0


def _read(file: Path) -> Entry | None:
    """`None` if it is damaged, or is not where it belongs."""
    with suppress(OSError, ValueError, RecursionError):
        info = file.lstat()
        if stat.S_ISREG(info.st_mode) and info.st_size <= _LARGEST:
            data = file.read_bytes()
            if _name(data) == file.name:
                entry = msgspec.convert(unpack(data), Entry)
                check_nesting(entry.value, "the answer")
                return entry if entry.key == file.parent.name else None
    return None


def _remove(file: Path) -> None:
    file.unlink(missing_ok=True)
    with suppress(OSError):  # It is not empty.
        file.parent.rmdir()
