"""What a call's inputs hold, in a form that is the same in every clone. Everything here blocks.

A search is made again on the disk, so it meets the files that git ignores if the agent's tool did.
Content decides what is the same. A time is only ever a reason to doubt.
"""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pyflow._base.protocol import Json, encode
from pyflow._files import states
from pyflow._files.paths import PRIVATE, real
from pyflow._files.scanning import Scan, may_be_let_in, parents
from pyflow._files.states import LINK, content_id, mode_of
from pyflow._journal.events import Found, Inputs, Search
from pyflow._reuse import history, searches
from pyflow._reuse.searches import Unsure, is_outside, name_of, place_of

Marks = dict[str, str]
"""For each path, a short text that changes when its content does, or only when its kind does."""

_FOLDER, _IGNORED = "folder", "ignored "
_MOST_NAMED = 200
_MOST_NAMES = 500_000
_MOST_IGNORED_FILES = 50_000
_LARGEST_SEARCHED = 10 << 20
_SETTLED_NS = 2 * 10**9


class Fingerprint(Struct, frozen=True, omit_defaults=True):
    """What a call's inputs held, as a cache entry keeps it."""

    files: dict[str, str | None] = {}
    searches: tuple[Found, ...] = ()
    revisions: dict[str, str | None] = {}


def digest(data: Json) -> str:
    return hashlib.sha256(encode(data)).hexdigest()[:32]


def differing(then: Mapping[str, str | None], now: Mapping[str, str | None]) -> list[str]:
    return sorted(name for name in {*then, *now} if then.get(name) != now.get(name))


def summary(search: Search, marks: Marks, among: str | None = None) -> Found:
    named = marks if len(marks) <= _MOST_NAMED else None
    return Found(search, digest(sorted(marks.items())), named, among)


def what_differs(then: Found, now: Marks) -> list[str]:
    """Where a search comes to something else now: in which files, or else in which folder."""
    if summary(then.search, now).digest == then.digest:
        return []
    named = differing(then.marks, now) if then.marks is not None else []
    return named or [f"{then.search.path or '.'}/"]


def mark_of(path: Path) -> str | None:
    """What is found by opening `path`, and where it points if it is a link. `None` if nothing."""
    try:
        info = os.lstat(path)
        if stat.S_ISLNK(info.st_mode):
            target = real(path)
            return f"{os.readlink(path)} -> {os.path.exists(target) and mark_of(target)}"
    except (OSError, ValueError):
        return None
    if stat.S_ISDIR(info.st_mode):
        return _FOLDER
    # A second edit within the same tick of the clock would leave the same times.
    has_settled = info.st_ctime_ns + _SETTLED_NS < time.time_ns()
    read = _read_mark if has_settled else _read_mark.__wrapped__
    return read(path, (info.st_ino, info.st_ctime_ns, info.st_size))


@lru_cache(2 * _MOST_IGNORED_FILES)
def _read_mark(path: Path, stamp: object) -> str | None:
    scan = Scan(path.parent, largest=0)
    scan.add([path.name])
    return (state := scan.state(path.name)) and states.mark(state)


class Scope(Struct):
    """The paths that a search goes through, each with its kind, and the folders that it lists."""

    kinds: Marks = {}
    folders: list[str] = []


class View:
    """A tree and its surroundings at one moment. `files` are those of a snapshot of the tree.

    `matches` remembers, by pattern and content, what was found in other views.
    """

    def __init__(
        self,
        root: Path,
        files: Mapping[str, str],
        leaves_out: Callable[[str], bool] = lambda path: False,
        matches: dict[tuple[str, str], bool] | None = None,
    ) -> None:
        self.root, self.files, self._leaves_out = root, files, leaves_out
        self._matches = {} if matches is None else matches
        self.revisions = lru_cache(None)(lambda asked: history.resolve(root, asked))
        self._walk = lru_cache(None)(self._walk_now)
        self._anywhere = lru_cache(None)(lambda glob: searches.at_any_depth(glob, files))
        self._from_folder = lru_cache(None)(self._from_folder_now)
        self._entries = lru_cache(None)(self._entries_now)
        self._all_marks = lru_cache(None)(self._all_marks_now)

    @cached_property
    def folders(self) -> set[str]:
        """Those that hold any of the snapshot's files."""
        innermost = {path.rpartition("/")[0] for path in self.files}
        return {"", *(folder for each in innermost for folder in parents(f"{each}/"))}

    def fingerprint(self, inputs: Inputs) -> Fingerprint:
        found = []
        for search in inputs.searches:
            marks, among = self._marks_of(search, inputs.files)
            matching = self.matching(search, marks)
            found.append(summary(search, matching, among if search.pattern else None))
        files = {path: mark_of(place_of(self.root, path)) for path in sorted(inputs.files)}
        return Fingerprint(files, tuple(found), inputs.revisions)

    def changed(self, then: Fingerprint) -> list[str]:
        """Some of what is no longer as it was."""
        now = {path: mark_of(place_of(self.root, path)) for path in then.files}
        changed = differing(then.files, now)
        changed = changed or differing(then.revisions, self.revisions(tuple(then.revisions)))
        for found in then.searches:
            if changed:
                break
            marks, among = self._marks_of(found.search, then.files)
            if among != found.among:
                changed = what_differs(found, self.matching(found.search, marks))
        return changed

    def _marks_of(self, search: Search, read: Collection[str]) -> tuple[Marks, str]:
        """All that a search goes through, and a digest of that."""
        return self._all_marks(search, tuple(read) if search.kind == "upward" else ())

    def _all_marks_now(self, search: Search, read: Collection[str]) -> tuple[Marks, str]:
        kinds = self.scope(search, read).kinds
        if search.kind == "upward":
            kinds = dict.fromkeys(self._anywhere(search.glob), "") | kinds
        marks = self.marks(search, kinds)
        return marks, digest(sorted(marks.items()))

    def scope(self, search: Search, read: Collection[str]) -> Scope:
        """An upward search looks in the folders that lead to its own, and to the files `read`."""
        if search.kind != "upward":
            return self._walk(search)
        inner = {folder for path in (f"{search.path}/", *read) for folder in parents(path)}
        scope = Scope()
        for folder in (*inner, *self._way_down.values()):
            scope.kinds |= self._from_folder(search.glob, folder)
        return scope

    @cached_property
    def _way_down(self) -> dict[str, str]:
        """The tree and each folder above it: by its path from the next one up, its own path."""
        places = (self.root, *self.root.parents)
        named = {place: name_of(self.root, place) for place in places}
        return {os.path.join(named[place.parent], place.name): named[place] for place in places}

    def _from_folder_now(self, glob: str, folder: str) -> Marks:
        kinds: Marks = {}
        for each in searches.alternatives(glob):
            if each.path or "**" not in each.glob or not is_outside(folder):  # Not the whole disk.
                top = os.path.join(folder, each.path) if each.path else folder
                kinds |= self._walk(replace(each, path=top)).kinds
        return kinds

    def marks(self, search: Search, kinds: Marks) -> Marks:
        """For a listing that is just the kinds. Otherwise it is the content of the files."""
        # Some ignore rules are in no file of the tree, so it is what they do that is compared.
        ignored = kinds.keys() - self.files.keys() if search.skips_ignored and self.files else ()
        if search.pattern is None:
            return kinds | dict.fromkeys(ignored, _IGNORED)
        paths = [path for path, kind in kinds.items() if kind != _FOLDER]
        if len(paths) - len(self.files) > _MOST_IGNORED_FILES:
            raise Unsure(f"it read over {_MOST_IGNORED_FILES:,} files in {search.path or '.'}/")
        marks = {}
        for path in paths:
            state = self.files.get(path)
            if state and mode_of(state) != LINK:
                marks[path] = states.mark(state)
            elif mark := mark_of(place_of(self.root, path)):
                marks[path] = _IGNORED + mark if path in ignored else mark
        return marks

    def matching(self, search: Search, marks: Marks) -> Marks:
        if not (pattern := search.pattern):
            return marks
        return {path: mark for path, mark in marks.items() if self._holds(pattern, path, mark)}

    def _holds(self, pattern: str, path: str, mark: str) -> bool:
        """Whether the pattern is found in the file. True when in doubt."""
        if (pattern, mark) not in self._matches:
            place = place_of(self.root, path)
            try:
                if not place.is_file() or place.stat().st_size > _LARGEST_SEARCHED:
                    return True
                data = place.read_bytes()
            except OSError:
                return True
            if not mark.endswith(content_id(data)):
                return True
            # Or every build product would count, as a file that is no plain text does.
            text = data if path in self.files else data.replace(b"\0", b"")
            self._matches[pattern, mark] = searches.is_found(pattern, text)
        return self._matches[pattern, mark]

    def touched(self, search: Search, read: Collection[str], since: int) -> list[str]:
        """What a search goes through that was changed after a time, even if it was changed back."""
        scope = self.scope(search, read)
        files = [path for path, kind in scope.kinds.items() if kind != _FOLDER]
        paths = [*(() if search.pattern is None else files), *scope.folders]
        others = (path for path in paths if not searches.is_the_agents_own(search, path))
        return self.changed_since(others, since)

    def changed_since(self, paths: Iterable[str], since: int) -> list[str]:
        """A name that came or went shows in the time of its folder."""

        def changed_at(place: Path) -> int:
            for each in (place, *place.parents):
                with suppress(OSError):
                    return max(os.lstat(each).st_ctime_ns, os.stat(each).st_ctime_ns)
            return 0

        return sorted(path for path in paths if changed_at(place_of(self.root, path)) > since)

    def _walk_now(self, search: Search) -> Scope:
        top = search.path
        if not os.path.isdir(place := place_of(self.root, top)):
            return Scope({top: ""}) if os.path.lexists(place) else Scope(folders=[top])
        is_private = self._leaves_out(top) or not PRIVATE.isdisjoint(top.split("/"))
        if is_private and not is_outside(top) and top not in self.folders:
            raise Unsure(f"it looked in {top}, which belongs to git or to pyflow")
        scope, seen, followed = Scope(), 0, {real(place)}
        ahead = [(top, "")]
        while ahead:
            folder, above = ahead.pop()
            scope.folders.append(folder)
            if (seen := seen + len(self._entries(folder))) > _MOST_NAMES + len(self.files):
                raise Unsure(f"it went through over {_MOST_NAMES:,} names in {top or '.'}/")
            for name, path, kind in self._entries(folder):
                is_seen = kind != _FOLDER or not search.skips_ignored
                if is_seen and searches.fits(search.glob, above + name):
                    scope.kinds[path] = kind
                may_enter = kind and searches.leads_into(search.glob, above + name)
                if may_enter and self._enters(search, path, kind, followed):
                    ahead.append((path, f"{above}{name}/"))
        if search.kind == "git":
            scope.kinds = {path: kind for path, kind in scope.kinds.items() if path in self.files}
        return scope

    def _entries_now(self, folder: str) -> list[tuple[str, str, str]]:
        """The name, path and kind of each, but for git's and pyflow's own."""
        in_private = os.path.basename(folder) in PRIVATE
        found = []
        with suppress(OSError), os.scandir(place_of(self.root, folder)) as entries:
            for entry in entries:
                joined = os.path.join(folder, entry.name)
                path = self._way_down.get(joined, joined)
                kind = LINK if entry.is_symlink() else _FOLDER if entry.is_dir() else ""
                is_own = in_private or entry.name in PRIVATE or (kind and self._leaves_out(path))
                if not is_own or path in self.folders or path in self.files:
                    found.append((entry.name, path, kind))
        return found

    def _enters(self, search: Search, path: str, kind: str, followed: set[Path]) -> bool:
        if search.skips_ignored and self._is_ignored(path):
            return False
        if kind == _FOLDER:
            return True
        target = real(place_of(self.root, path))
        # At any depth, a search meets these files under their own names, or has met them already.
        is_met = "**" in search.glob and not followed.isdisjoint((target, *target.parents))
        followed.add(target)
        return not is_met and os.path.isdir(target)

    def _is_ignored(self, folder: str) -> bool:
        """Whether git and ripgrep ignore a folder, and not the one that it is in."""
        is_in_covered = folder.rpartition("/")[0] in self.folders and not is_outside(folder)
        is_ignored = is_in_covered and folder not in self.folders
        return is_ignored and not may_be_let_in(place_of(self.root, folder))
