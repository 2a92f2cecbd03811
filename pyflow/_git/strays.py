"""Who made the files of a worktree that no commit holds. Everything here blocks.

No snapshot covers what git ignores. So each time that the run works in a tree is noted, and a file
that was last changed at none of those times may be a person's.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Literal

from pyflow._base.git import ignored
from pyflow._files.scanning import parents
from pyflow._git.repository import PLAINLY, Repository

User = Literal["writer", "program"]
"""An agent that may write, or anything else that the run starts."""

_USES, _BY_HAND = "pyflow-uses", "pyflow-by-hand"
_OF_TOOLS = {"node_modules", "__pycache__"}
_MARKS_OF_TOOLS = {"pyvenv.cfg", "CACHEDIR.TAG"}
_OF_GIT = re.compile(r"^\.git$|/\.git/index$")
_OF_BUILDS = re.compile(r"(^|/)(_?build|dist|out|target|coverage|vendor|te?mp|\.[^/]+)/")


def clock(tree: Repository) -> int:
    """The time, as the tree's own disk would give it to a file."""
    os.utime(tree.top / ".git")
    return last_clock(tree)


def last_clock(tree: Repository) -> int:
    """When `clock` was last read, or else when the folder was made."""
    return (tree.top / ".git").stat().st_ctime_ns


def note_use(tree: Repository, user: User, began: int) -> None:
    tree.add_note(_USES, [user, began, clock(tree)])


def by_hand(tree: Repository) -> set[str]:
    """The files that may be a person's."""
    found = set(_changed_by_none_of(tree, "writer", "program")).union(*tree.notes_in(_BY_HAND))
    places = {path: tree.top / path for path in found if not _OF_GIT.search(path)}
    return {path for path, place in places.items() if place.is_symlink() or place.is_file()}


def note_by_hand(tree: Repository) -> None:
    """Remember what was done during a pause, since the run may touch the same files."""
    if new := by_hand(tree).difference(*tree.notes_in(_BY_HAND)):
        tree.add_note(_BY_HAND, sorted(new))


def make_way(tree: Repository, paths: Iterable[str]) -> None:
    """Remove the run's ignored files at these paths, which an update is about to add."""
    files = [path for path in paths if (tree.top / path).is_file() and _is_direct(tree, path)]
    remove_by_products(tree, ignored(tree.top, files, {}, *PLAINLY))


def remove_by_products(tree: Repository, paths: Collection[str]) -> list[str]:
    """Remove these uncommitted paths, and give those that stay since they may be a person's."""
    theirs = {each for path in by_hand(tree) for each in (path, *parents(path))} if paths else ()
    for place in (tree.top / path for path in paths if path not in theirs):
        if place.is_symlink() or not place.is_dir():
            place.unlink()
        else:
            shutil.rmtree(place)
    return [path for path in paths if path in theirs]


def _is_direct(tree: Repository, path: str) -> bool:
    return not any((tree.top / folder).is_symlink() for folder in parents(path))


def rescue(tree: Repository, paths: Collection[str], within: Path) -> Path:
    """Copy these files to a new folder, and give that."""
    within.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{tree.top.name}-", dir=within))
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(tree.top / path, folder / path, follow_symlinks=False)
    return folder


def sources_left_out(tree: Repository, base: str, work: str, tracked: Collection[str]) -> set[str]:
    """The source files in ignored folders that the change from `base` to `work` has come to use.

    Such a file is one that no setup or command made, that has a tracked file's suffix, and that an
    added line names together with its folder. One named like a tracked file of another kind was
    built from that.
    """
    found = {path for path in _changed_by_none_of(tree, "program") if path not in tracked}
    files = [PurePosixPath(path) for path in found if "/" in path and not _OF_BUILDS.search(path)]
    if not files:
        return set()
    folders = ignored(tree.top, {str(file.parent) for file in files}, {}, *PLAINLY)
    kinds: dict[str, set[str]] = {}
    for each in map(PurePosixPath, tracked):
        kinds.setdefault(each.stem, set()).add(each.suffix)
    suffixes = set().union(*kinds.values())
    patch = tree.git("diff-tree", "-p", "-U0", base, work).split("\n")
    added = [_words(line) for line in patch if line.startswith("+") and line[:4] != "+++ "]

    def is_used(file: PurePosixPath) -> bool:
        is_source = file.suffix in suffixes and file.suffix in kinds.get(file.stem, [file.suffix])
        name = _words(f"{file.parent.name} {file.stem}") - {"__init__", "index", "mod"}
        return is_source and any(name <= line for line in added)

    return {str(file) for file in files if str(file.parent) in folders and is_used(file)}


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _changed_by_none_of(tree: Repository, *users: User) -> Iterator[str]:
    """It leaves out installed packages and caches, which are the same whoever ran the tool."""
    times = [(began, ended) for user, began, ended in tree.notes_in(_USES) if user in users]
    for folder, inner, names in os.walk(tree.top):
        if not _MARKS_OF_TOOLS.isdisjoint(names):
            inner.clear()
            continue
        inner[:] = (name for name in inner if name not in _OF_TOOLS)
        for name in (*names, *(each for each in inner if os.path.islink(f"{folder}/{each}"))):
            with suppress(FileNotFoundError):
                at = os.lstat(f"{folder}/{name}").st_ctime_ns
                if not any(began <= at <= ended for began, ended in times):
                    yield Path(folder, name).relative_to(tree.top).as_posix()
