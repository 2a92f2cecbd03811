"""What a call's inputs hold, in a form that is the same in every clone. Everything here blocks.

A file that was read is taken from the disk. A search goes through a snapshot's files, and also
through those that git ignores, since the agent's tool may have done. Content decides what is the
same. A time is only ever a reason to doubt.
"""

import hashlib
import os
import stat
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pyflow._base.protocol import Json, encode
from pyflow._journal.events import Inputs, Search
from pyflow._workspace import searches, states
from pyflow._workspace.paths import PRIVATE, real
from pyflow._workspace.scanning import Scan, is_plain, parents
from pyflow._workspace.states import LINK, content_id, mode_of

Marks = dict[str, str]
"""For each path, a short text that changes when its content does. Empty where only names count."""

_FOLDER = "folder"
_MOST_NAMED = 200
_MOST_IGNORED_NAMES = 100_000
_MOST_IGNORED_FILES = 2_000
_LARGEST_SEARCHED = 10 << 20


class Unsure(Exception):
    """Why it cannot be told what an input holds."""


class Found(Struct, frozen=True, omit_defaults=True):
    """What a search came to. `marks` is kept if it is small, to say later what has changed."""

    search: Search
    digest: str
    marks: Marks | None = None
    among: str | None = None
    """A digest of all the files that it went through. While that holds, none need be read."""

    def __post_init__(self) -> None:
        _check_plain(filter(None, [self.search.path]))


class Fingerprint(Struct, frozen=True, omit_defaults=True):
    """What a call's inputs held, as a cache entry keeps it."""

    files: dict[str, str | None] = {}
    searches: tuple[Found, ...] = ()
    tree: str | None = None
    """For an opaque call, a digest of all that the snapshot covers."""

    def __post_init__(self) -> None:
        _check_plain(self.files)


def _check_plain(paths: Iterable[str]) -> None:
    if not all(map(is_plain, paths)):
        raise ValueError("a path leads out of the tree")


def digest(data: Json) -> str:
    return hashlib.sha256(encode(data)).hexdigest()[:32]


def _digest_of(marks: Marks) -> str:
    return digest(sorted(marks.items()))


def mark_of(path: Path) -> str | None:
    """What is found by opening `path`, through any links. `None` if nothing is."""
    place = real(path)
    scan = Scan(place.parent, largest=0)
    if not place.name or scan.add([place.name]):
        return _FOLDER
    state = scan.state(place.name)
    return state and states.mark(state)


def changed_files(root: Path, then: Fingerprint) -> list[str]:
    return [path for path, mark in then.files.items() if mark_of(root / path) != mark]


def folder_digest(folder: Path) -> str:
    """A digest of all that is in a small folder, wherever it lies."""
    marks: dict[str, str | None] = {}
    for at, (above, folders, names) in enumerate(os.walk(folder, followlinks=True)):
        folders[:] = {*folders} - {".git", "__pycache__"}
        marks |= {os.path.relpath(f"{above}/{n}", folder): mark_of(Path(above, n)) for n in names}
        if at + len(marks) > _MOST_IGNORED_FILES:
            raise Unsure(f"{folder.name} has over {_MOST_IGNORED_FILES:,} files")
    return digest(sorted(marks.items()))


@dataclass(eq=False)
class SnapshotFiles:
    """A snapshot's files, and what has been worked out about them."""

    snapshot: str
    files: Mapping[str, str]
    _scopes: dict[Search, list[str]] = field(default_factory=dict)

    @cached_property
    def paths(self) -> list[str]:
        return sorted(self.files)

    @cached_property
    def folders(self) -> set[str]:
        innermost = {path.rpartition("/")[0] for path in self.files}
        return {"", *(folder for each in innermost for folder in parents(f"{each}/"))}

    @cached_property
    def digest(self) -> str:
        return digest([(path, states.mark(self.files[path])) for path in self.paths])

    def scope(self, search: Search) -> list[str]:
        """The files that a search goes through, or the names that a listing shows."""
        if search not in self._scopes:
            top, paths = search.path, self.paths
            if top:  # "0" is the character after "/".
                paths = paths[bisect_left(paths, top) : bisect_left(paths, f"{top}0")]
            self._scopes[search] = searches.scope(search, paths)
        return self._scopes[search]


class TreeView:
    """A tree at one moment. `matches` remembers, by pattern and content, what was found before."""

    def __init__(
        self,
        root: Path,
        covered: SnapshotFiles,
        leaves_out: Callable[[str], bool],
        matches: dict[tuple[str, str], bool],
    ) -> None:
        self.covered = covered
        self._root, self._leaves_out, self._matches = root, leaves_out, matches
        self._scopes: dict[Search, tuple[Marks, str]] = {}
        self._results: dict[Search, Marks] = {}
        self._found: dict[Search, Found] = {}
        self._ignored_scopes: dict[Search, list[str]] = {}

    def fingerprint(self, inputs: Inputs) -> Fingerprint:
        return Fingerprint(
            {path: mark_of(self._root / path) for path in sorted(inputs.files)},
            tuple(map(self._find, inputs.searches)),
            self.covered.digest if inputs.opaque else None,
        )

    def changed_by_searching(self, then: Fingerprint) -> list[str]:
        """Where searches come to something else now: in which files, or else in which folder."""
        for found in then.searches:
            if found.among == self._scope(found.search)[1]:
                continue
            if self._find(found.search).digest != found.digest:
                now, top = self._results[found.search], f"{found.search.path or '.'}/"
                differing = now.items() ^ found.marks.items() if found.marks is not None else ()
                return sorted({path for path, _ in differing}) or [top]
        return []

    def touched(self, inputs: Inputs, since: int, *, unasked: Search) -> list[str]:
        """What among the inputs was changed after a time, even if it was changed back.

        A name that came or went shows in its folder's time. For the `unasked` search, which every
        call makes everywhere, that would be too often.
        """
        there = {path for path in inputs.files if os.path.lexists(self._root / path)}
        files = {*there, *(self.covered.files if inputs.opaque else ())}
        folders = {path.rpartition("/")[0] for path in inputs.files.keys() - there}
        for asked in inputs.searches:
            search = self._followed(asked)
            if search.pattern is not None:
                files.update(self.covered.scope(search), self._ignored_scope(search))
            if asked != unasked:
                below = Search(search.path, "**", "")
                inner = () if search.glob == "*" else searches.scope(below, self.covered.folders)
                folders.update(inner, [search.path])
        return [
            *sorted(path for path in files if not 0 < self._changed_at(path) <= since),
            *sorted(f"{path or '.'}/" for path in folders if self._changed_at(path) > since),
        ]

    def _changed_at(self, path: str) -> int:
        """The later of a link's time and its target's. 0 if nothing is there."""
        place, latest = f"{self._root}/{path}", 0
        with suppress(OSError):
            info = os.lstat(place)
            latest = info.st_ctime_ns
            if stat.S_ISLNK(info.st_mode):
                latest = max(latest, os.stat(place).st_ctime_ns)
        return latest

    def _find(self, search: Search) -> Found:
        if search not in self._found:
            (marks, among), pattern = self._scope(search), search.pattern
            if pattern:
                marks = {path: it for path, it in marks.items() if self._holds(pattern, path, it)}
            self._results[search] = marks
            named = marks if len(marks) <= _MOST_NAMED else None
            self._found[search] = Found(
                search, _digest_of(marks), named, among if pattern else None
            )
        return self._found[search]

    def _scope(self, search: Search) -> tuple[Marks, str]:
        """All that a search goes through, and a digest of that."""
        if search not in self._scopes:
            marks = self._marks(self._followed(search))
            self._scopes[search] = marks, _digest_of(marks)
        return self._scopes[search]

    def _followed(self, search: Search) -> Search:
        place = real(self._root / search.path)
        if not place.is_relative_to(self._root):
            raise Unsure(f"{search.path} leads outside the tree")
        path = "/".join(place.relative_to(self._root).parts)
        return search if path == search.path else replace(search, path=path)

    def _marks(self, search: Search) -> Marks:
        paths = [*self.covered.scope(search), *self._ignored_scope(search)]
        if search.pattern is None:
            return dict.fromkeys(paths, "")
        marks = {}
        for path in paths:
            state = self.covered.files.get(path)
            is_known = state is not None and mode_of(state) != LINK
            mark = states.mark(state) if state and is_known else mark_of(self._root / path)
            if mark == _FOLDER and not search.skips_ignored:
                raise Unsure(f"it searched where {path} is a link to a folder")
            if mark and mark != _FOLDER:
                marks[path] = mark
        return marks

    def _holds(self, pattern: str, path: str, mark: str) -> bool:
        """Whether the pattern is found in the file. True when in doubt."""
        if (pattern, mark) not in self._matches:
            place = self._root / path
            try:
                if not place.is_file() or place.stat().st_size > _LARGEST_SEARCHED:
                    return True
                data = place.read_bytes()
            except OSError:
                return True
            if not mark.endswith(content_id(data)):
                return True
            # Or every build product would count, as a file that is no plain text does.
            text = data if path in self.covered.files else data.replace(b"\0", b"")
            self._matches[pattern, mark] = searches.is_found(pattern, text)
        return self._matches[pattern, mark]

    def _ignored_scope(self, search: Search) -> list[str]:
        if search not in self._ignored_scopes:
            top = search.path
            is_own = self._leaves_out(top) or not PRIVATE.isdisjoint(top.split("/"))
            if is_own and top not in self.covered.folders and not os.path.isfile(self._root / top):
                raise Unsure(f"it looked in {top}, which snapshots do not cover")
            files = list(islice(self._ignored(search, top), _MOST_IGNORED_NAMES + 1))
            scope = searches.scope(search, files)
            too_many = search.pattern is not None and len(scope) > _MOST_IGNORED_FILES
            if too_many or len(files) > _MOST_IGNORED_NAMES:
                raise Unsure(f"it went through thousands of ignored files in {top or '.'}/")
            self._ignored_scopes[search] = scope
        return self._ignored_scopes[search]

    def _ignored(self, search: Search, folder: str) -> Iterator[str]:
        """The files at or below `folder` that the snapshot lacks, as far as the search goes."""
        files, folders = self.covered.files, self.covered.folders
        try:
            with os.scandir(self._root / folder) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            if folder not in files and os.path.lexists(self._root / folder):
                yield folder
            return
        except PermissionError:
            return
        above = f"{folder}/" if folder else ""
        for entry in entries:
            path = above + entry.name
            if path in files or (entry.name in PRIVATE and path not in folders):
                continue
            if not entry.is_dir(follow_symlinks=False):
                yield path
            elif self._leaves_out(path):
                continue
            elif path in folders or folder not in folders or not search.skips_ignored:
                is_enough = search.glob == "*"  # One file shows that the folder is there.
                yield from islice(self._ignored(search, path), 1 if is_enough else None)
