"""Putting changes into a tree and taking them out, in two steps. Everything here blocks.

*Planning* merges the changes with what the files hold now, and stores both sides. It touches no
file. *Applying* moves each path from the one state to the other, and leaves alone a path that is
in neither. So a plan that was journaled can be applied again after a kill, any number of times.
"""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from pyflow._base import atomic
from pyflow._base.os_errors import explained
from pyflow._files.coverage import DRAFT
from pyflow._files.objects import Objects
from pyflow._files.scanning import entered, parents
from pyflow._files.spelling import Spelling
from pyflow._files.states import (
    LINK,
    Change,
    State,
    alike,
    between,
    content_id,
    content_of,
    is_stored,
    mode_of,
    same,
    state_of,
)
from pyflow.errors import FileError, FileMissing

Look = Callable[[Iterable[str]], Mapping[str, State]]


class Contents(Protocol):
    def read_all(self, ids: Iterable[str]) -> Mapping[str, bytes]: ...


class Plan(Struct, frozen=True):
    steps: Change
    """From each path's present state to its target. Empty if there is any conflict."""
    conflicts: list[str]
    unstored: list[str]
    """Left out of `steps`, because the store lacks content that they need."""


class _Conflict(Exception):
    pass


def plan(
    root: Path, objects: Objects, present: Mapping[str, State], changes: Sequence[Change]
) -> Plan:
    """`present` has every path of the changes, with its content stored."""
    states = {state for change in changes for pair in change.values() for state in pair}
    lost = objects.missing(filter(None, map(content_of, states)))
    targets = dict(present)
    conflicts: set[str] = set()
    unstored: set[str] = set()
    for change in changes:
        for path, (base, wanted) in change.items():
            if same(targets[path], wanted):
                continue
            if not all(is_stored(s) and content_of(s) not in lost for s in (base, wanted)):
                unstored.add(path)
                continue
            try:
                targets[path] = _merged(objects, base, targets[path], wanted)
            except _Conflict:
                conflicts.add(path)
    steps = {path: pair for path, pair in between(present, targets).items() if path not in unstored}
    conflicts = (conflicts - unstored) | obstructed(root, steps)
    return Plan({} if conflicts else steps, sorted(conflicts), sorted(unstored))


def _merged(objects: Objects, base: State, now: State, wanted: State) -> State:
    if not is_stored(now):
        raise _Conflict
    if now == base:
        return wanted
    if now is None or len({mode_of(s) == LINK for s in (base, now, wanted) if s}) > 1:
        raise _Conflict
    # Other permissions alone are no conflict: git resets them whenever it writes a file.
    if wanted is None and content_of(now) == content_of(base):
        return None
    if base is None and content_of(now) == content_of(wanted):
        return now
    if base is None or wanted is None or mode_of(now) == LINK:
        raise _Conflict
    ids = [str(content_of(state)) for state in (base, now, wanted)]
    contents = objects.read_all(ids)
    if (merged := objects.merge(*(contents[id] for id in ids))) is None:
        raise _Conflict
    old, ours, theirs = (int(mode_of(state), 8) for state in (base, now, wanted))
    mode = old ^ ((old ^ ours) | (old ^ theirs))  # Each bit that either side has flipped.
    return state_of(f"{mode:03o}", objects.put(merged))


def merged_if_possible(objects: Objects, base: State, now: State, wanted: State) -> State:
    if alike(now, base) or alike(now, wanted):
        return wanted
    with suppress(_Conflict, FileMissing):
        return _merged(objects, base, now, wanted)
    return now


def composed(objects: Objects, changes: Sequence[Change]) -> Change:
    """Merge each change into what those before it left. Where that conflicts, it wins."""
    first: dict[str, State] = {}
    last: dict[str, State] = {}
    for change in changes:
        for path, (before, after) in change.items():
            now = last.get(path, first.setdefault(path, before))
            last[path] = after
            if now != before and is_stored(before) and is_stored(after):
                with suppress(_Conflict, FileMissing):
                    last[path] = _merged(objects, before, now, after)
    return between(first, last)


def obstructed(root: Path, steps: Change) -> set[str]:
    """The paths to be made where something stays in the way, at that place or above it."""
    removed = {path for path, (_, target) in steps.items() if target is None}
    made, spelling = steps.keys() - removed, Spelling(root)

    def is_blocked(path: str) -> bool:
        for folder in reversed(list(parents(path))):
            place = root / folder
            if folder in made:
                return True
            if spelling.of(folder) in removed:
                return any(above in made for above in parents(path))
            if place.is_symlink() or (place.exists() and not place.is_dir()):
                return True
        there = spelling.of(path)
        if _is_folder(root / path):
            return not removed.issuperset(_files_below(root, there))
        return there != path and there not in removed and os.path.lexists(root / path)

    return set(filter(is_blocked, made))


def _is_folder(place: Path) -> bool:
    return os.path.isdir(place) and not os.path.islink(place)


def _files_below(root: Path, folder: str) -> Iterable[str]:
    for name in os.listdir(root / folder):
        path = f"{folder}/{name}"
        yield from _files_below(root, path) if _is_folder(root / path) else [path]


class Applier:
    """Carries out a plan. Drafts of all new files come first, so a full disk changes nothing."""

    def __init__(self, root: Path, objects: Contents, look: Look) -> None:
        self._root, self._objects, self._look = root, objects, look

    def apply(self, steps: Change) -> list[str]:
        self._remove_drafts(steps)
        now = self._look(steps)
        unfinished = {path: pair for path, pair in steps.items() if not same(now[path], pair[1])}
        due = {path: pair for path, pair in unfinished.items() if same(now[path], pair[0])}
        for path in obstructed(self._root, due):
            del due[path]
        left = unfinished.keys() - due.keys()
        try:
            homes = self._prepare(due)
            # Removals first: they may clear the way for the rest.
            left |= self._switch_all({p: it for p, it in due.items() if not it[1]}, homes)
            self._respell_folders(steps)
            left |= self._switch_all({p: it for p, it in due.items() if it[1]}, homes)
        except BaseException:
            self._remove_drafts(due)
            raise
        self._remove_drafts(left)
        self._settle(steps, left)
        return sorted(left)

    def _prepare(self, steps: Change) -> dict[str, str]:
        """Write the drafts, each in the nearest folder that there is. Gives those folders."""
        targets = (content_of(target) for _, target in steps.values())
        contents = self._objects.read_all(set(filter(None, targets)))
        homes = {}
        for path, (_, target) in steps.items():
            with explained(f"change {path}, so no file was changed"):
                homes[path] = next(filter(self._is_there, parents(path)), "")
                with entered(self._root, homes[path]) as home:
                    if home is None:
                        raise FileError(f"cannot change {path}: its folder is gone")
                    if target:
                        _write_draft(home, path, mode_of(target), contents[str(content_of(target))])
                    elif not os.access(".", os.W_OK, dir_fd=home):
                        raise PermissionError("its folder is read-only")
        return homes

    def _switch_all(self, steps: Change, homes: Mapping[str, str]) -> set[str]:
        left = set()
        for path, (present, target) in steps.items():
            with explained(f"change {path}"):
                if not self._switch(path, present, target, homes[path]):
                    left.add(path)
        return left

    def _respell_folders(self, steps: Change) -> None:
        """Where case is ignored, rename each folder whose files move to another spelling of it."""
        spelling = Spelling(self._root)
        vacated = {it for path, (_, target) in steps.items() if not target for it in parents(path)}
        wanted = {it for path, (_, target) in steps.items() if target for it in parents(path)}
        for folder in sorted(wanted - vacated):
            if spelling.of(folder) != folder and spelling.of(folder) in vacated:
                os.rename(self._root / spelling.of(folder), self._root / folder)

    def _switch(self, path: str, present: State, target: State, home: str) -> bool:
        if not same(self._look([path])[path], present):  # An editor may have saved it just now.
            return False
        folder, _, name = path.rpartition("/")
        with entered(self._root, folder, make=target is not None) as place:
            if place is None:
                return False
            if target is None:
                os.unlink(name, dir_fd=place)
                return True
            if _is_folder(self._root / path):
                for empty, _, _ in os.walk(self._root / path, topdown=False):
                    os.rmdir(empty)
            if present is None and os.path.lexists(self._root / path):
                return False  # It is there under another spelling.
            with entered(self._root, home) as source:
                if source is not None:
                    os.replace(_draft(path), name, src_dir_fd=source, dst_dir_fd=place)
                return source is not None

    def _settle(self, steps: Change, left: Collection[str]) -> None:
        """Remove the folders that are now empty, as git does, and make the new names durable."""
        emptied = {
            folder
            for path, (_, target) in steps.items()
            if target is None and path not in left
            for folder in parents(path)
        }
        for folder in sorted(emptied, reverse=True):
            above, _, name = folder.rpartition("/")
            with suppress(OSError), entered(self._root, above) as place:
                if place is not None:
                    os.rmdir(name, dir_fd=place)
        for folder in {"", *(folder for path in steps for folder in parents(path))}:
            with suppress(OSError), entered(self._root, folder) as place:
                if place is not None:
                    atomic.sync(place)

    def _remove_drafts(self, paths: Iterable[str]) -> None:
        for path in paths:
            for folder in (*parents(path), ""):
                with suppress(OSError), entered(self._root, folder) as place:
                    if place is not None:
                        os.unlink(_draft(path), dir_fd=place)

    def _is_there(self, folder: str) -> bool:
        with entered(self._root, folder) as place:
            return place is not None


def _draft(path: str) -> str:
    return DRAFT.format(content_id(os.fsencode(path))[:16])


def _write_draft(home: int, path: str, mode: str, data: bytes) -> None:
    if mode == LINK:
        os.symlink(data, _draft(path), dir_fd=home)
        return
    descriptor = os.open(_draft(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=home)
    with open(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        with suppress(OSError):  # A new file has no owner to keep.
            old = os.lstat(path.rpartition("/")[2], dir_fd=home)
            if stat.S_ISREG(old.st_mode):
                atomic.copy_owner(old, descriptor)
        os.fchmod(descriptor, int(mode, 8))
        atomic.sync(descriptor)
