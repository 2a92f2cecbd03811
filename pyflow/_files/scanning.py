"""The states of files on disk, found without following a link. Everything here blocks."""

import errno
import hashlib
import json
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from pyflow._base import atomic
from pyflow._files.spelling import Spelling
from pyflow._files.states import LINK, State, blob_header, content_id, state_of

Keep = Callable[[str, bytes], object]
"""Takes a content id and its bytes, to store them."""
Folders = dict[str, dict[str, str]]
"""For each folder, the states of its files by name. The top folder is ""."""

_UNREADABLE = state_of("000", "0" * 40, stored=False)
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_SECOND = 10**9
_MOST_TO_READ = 256 << 20
# With fewer new entries, reading their files again costs less than writing the whole index.
_WORTH_SAVING = 64


@contextmanager
def entered(root: Path, folder: str, *, make: bool = False) -> Iterator[int | None]:
    """A descriptor of `folder`. `None` if it is not there, or lies beyond a link or a file."""
    descriptor = None
    try:
        try:
            descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
            for name in folder.split("/") if folder else ():
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                outer, descriptor = descriptor, os.open(name, flags, dir_fd=descriptor)
                os.close(outer)
            found = descriptor
        except OSError as error:
            if error.errno not in _NOT_THERE:
                raise
            found = None
        yield found
    finally:
        if descriptor is not None:
            os.close(descriptor)


def is_plain(path: str) -> bool:
    """Whether `path` names something below a tree's top, in the one way that snapshots do."""
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def parents(path: str) -> Iterator[str]:
    """The folders above `path`, the nearest first, without the top."""
    while path := path.rpartition("/")[0]:
        yield path


class StatIndex:
    """The state that each file had when its inode last looked as it does now.

    The stamp includes the inode's change time, which no program can set back, so an edit that
    keeps size and mtime still shows. A file that changed a moment ago gets no entry, since a
    second edit within the same tick of the clock would leave the same stamp.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._unsaved = 0
        self.entries: dict[str, dict[str, tuple[int, str]]] = {}
        with suppress(OSError, ValueError):  # Without it, every file is read once more.
            self.entries = json.loads(file.read_bytes())

    def update(self, scan: "Scan") -> None:
        """Take over what `scan` found. Its content must be in the store by now."""
        self.entries = scan.entries
        self._unsaved += scan.new_entries
        if self._unsaved >= _WORTH_SAVING:
            with suppress(OSError):
                atomic.replace(self._file, json.dumps(self.entries).encode(), durable=False)
                self._unsaved = 0


class Scan:
    """One look at some files of a tree. Without an `index`, each of them is read."""

    def __init__(
        self, root: Path, largest: int, keep: Keep | None = None, index: StatIndex | None = None
    ) -> None:
        self._root, self._largest, self._keep = root, largest, keep
        self._known = index.entries if index else {}
        self._began = time.time_ns()
        self._nested = {"": False}
        self.folders: Folders = defaultdict(dict)
        self.entries: dict[str, dict[str, tuple[int, str]]] = defaultdict(dict)
        self.new_entries = 0

    def add(self, paths: Iterable[str]) -> list[str]:
        """Look at `paths`, as the disk spells them. Gives those that turn out to be folders."""
        by_folder, spelling = defaultdict(list), Spelling(self._root)
        for path in map(spelling.of, paths) if spelling.matters else paths:
            folder, _, name = path.rstrip("/").rpartition("/")
            by_folder[folder].append(name)
        found: list[str] = []
        for folder, names in by_folder.items():
            try:
                with entered(self._root, folder) as descriptor:
                    if descriptor is not None:
                        inner = self._add_from(folder, descriptor, names)
                        found += (f"{folder}/{name}" if folder else name for name in inner)
            except PermissionError:
                self.folders[folder].update(dict.fromkeys(names, _UNREADABLE))
        return found

    def state(self, path: str) -> State:
        folder, _, name = path.rpartition("/")
        return self.folders[folder].get(name)

    def _add_from(self, folder: str, descriptor: int, names: list[str]) -> list[str]:
        known, entries = self._known.get(folder, {}), self.entries[folder]
        states, nested, inner = self.folders[folder], self._is_nested(folder), []
        for name in names:
            try:
                info = os.lstat(name, dir_fd=descriptor)
                stamp = hash(
                    (info.st_ctime_ns, info.st_mtime_ns, info.st_size, info.st_ino, nested)
                )
                if (entry := known.get(name)) and entry[0] == stamp:
                    entries[name], states[name] = entry, entry[1]
                elif stat.S_ISDIR(info.st_mode):
                    inner.append(name)
                else:
                    states[name] = self._read(descriptor, name, info, stored=not nested)
                    if self._has_settled(info):
                        entries[name] = stamp, states[name]
                        self.new_entries += 1
            except OSError as error:
                if error.errno not in _NOT_THERE:
                    raise
        return inner

    def _read(self, folder: int, name: str, info: os.stat_result, *, stored: bool) -> str:
        if stat.S_ISLNK(info.st_mode):
            return self._state(LINK, os.fsencode(os.readlink(name, dir_fd=folder)), stored)
        mode = f"{stat.S_IMODE(info.st_mode):03o}"
        if not stat.S_ISREG(info.st_mode):
            return _UNREADABLE
        try:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        except PermissionError:
            return _state_from_stat(mode, info)
        with open(descriptor, "rb", buffering=0) as file:
            if info.st_size <= self._largest:
                return self._state(mode, file.readall(), stored)
            if info.st_size > _MOST_TO_READ:
                return _state_from_stat(mode, info)
            start = hashlib.sha1(blob_header(info.st_size), usedforsecurity=False)
            digest = hashlib.file_digest(file, lambda: start)
            return state_of(mode, digest.hexdigest(), stored=False)

    def _state(self, mode: str, data: bytes, stored: bool) -> str:
        content = content_id(data)
        if stored and self._keep:
            self._keep(content, data)
        return state_of(mode, content, stored=stored)

    def _has_settled(self, info: os.stat_result) -> bool:
        # Some file systems count in whole seconds, or in twos. The rest follow the kernel's tick.
        tick = _SECOND // 20 if info.st_ctime_ns % _SECOND else 2 * _SECOND
        return info.st_ctime_ns + tick < self._began

    def _is_nested(self, folder: str) -> bool:
        if folder not in self._nested:
            above = self._is_nested(folder.rpartition("/")[0])
            self._nested[folder] = above or os.path.lexists(f"{self._root}/{folder}/.git")
        return self._nested[folder]


def _state_from_stat(mode: str, info: os.stat_result) -> str:
    """A state for a file that is unreadable or too large to hash. Any write changes its ctime."""
    return state_of(mode, content_id(f"{info.st_ctime_ns} {info.st_size}".encode()), stored=False)


def may_be_let_in(place: Path) -> bool:
    """Whether a `!` line in ripgrep's ignore files, which overrule git's, may fit `place`."""
    files = (folder / name for folder in place.parents for name in (".ignore", ".rgignore"))
    texts = (file.read_text(errors="replace") for file in files if os.path.isfile(file))
    lines = (line.rstrip("/ ") for text in texts for line in text.splitlines() if line[:1] == "!")
    return any(fnmatch(place.name, line[1:].rpartition("/")[2]) for line in lines)
