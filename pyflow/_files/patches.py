"""A change as people and `git apply` read it. Everything here blocks."""

import os
from dataclasses import dataclass
from pathlib import Path

from pyflow._base.git import attempt, git_bytes, joined, names
from pyflow._files.objects import Objects
from pyflow._files.states import (
    LINK,
    Change,
    Status,
    content_of,
    contents_in,
    is_stored,
    mode_of,
    status_of,
)

# Whatever the user's config says, a patch is applied as it is.
_APPLY = ("apply", "--whitespace=nowarn", "--no-ignore-whitespace")


@dataclass(frozen=True)
class FileStat:
    path: str
    status: Status
    lines: tuple[int, int] | None
    """How many were added and removed. `None` for a file that is binary, or not stored."""
    stored: bool
    """If not, it is in no patch and cannot be taken back."""


def patch(objects: Objects, change: Change, prefix: str = "") -> bytes:
    shown = {os.path.normpath(prefix + p): pair for p, pair in _stored(objects, change).items()}
    return _compared(objects, shown, "--patch", "--binary")


def stat(objects: Objects, change: Change) -> list[FileStat]:
    stored = _stored(objects, change)
    lines: dict[str, tuple[int, int] | None] = dict.fromkeys(stored, (0, 0))
    paths = list(stored)  # git gets them by number, as it takes no path with a `..` in it.
    numbered = {str(number): stored[path] for number, path in enumerate(paths)}
    for line in names(os.fsdecode(_compared(objects, numbered, "--numstat", "-z"))):
        added, removed, number = line.split("\t", 2)
        lines[paths[int(number)]] = None if added == "-" else (int(added), int(removed))
    return [
        FileStat(path, status_of(*change[path]), lines.get(path), path in stored)
        for path in sorted(change)
    ]


def apply_patch(top: Path, patch: bytes, env: dict[str, str] | None = None) -> None:
    """Apply all of it in the repository at `top`, or raise `GitError` and change nothing."""
    git_bytes(top, *_APPLY, input=patch, env=env)


def is_applied(top: Path, patch: bytes) -> bool:
    return attempt(top, *_APPLY, "--reverse", "--check", input=patch).returncode == 0


def paths_in(top: Path, patch: bytes) -> list[str]:
    """The paths that a patch touches. git lists a renamed file's old name only in reverse."""
    ways: tuple[list[str], ...] = ([], ["-R"])
    listed = b"".join(git_bytes(top, *_APPLY, *way, "--numstat", "-z", input=patch) for way in ways)
    return sorted({line.split("\t", 2)[2] for line in names(os.fsdecode(listed))})


def _stored(objects: Objects, change: Change) -> Change:
    lost = objects.missing(contents_in(change))
    return {
        path: pair
        for path, pair in change.items()
        if all(is_stored(state) and content_of(state) not in lost for state in pair)
    }


def _compared(objects: Objects, change: Change, *how: str) -> bytes:
    if not change:
        return b""
    trees = []
    with objects.scratch() as scratch:
        for side in (0, 1):
            env = {"GIT_INDEX_FILE": f"{scratch}/{side}"}
            entries = joined(
                f"{_git_mode(state)} {content_of(state)}\t{path}"
                for path, pair in change.items()
                if (state := pair[side])
            )
            objects.git("update-index", "-z", "--index-info", input=entries, env=env)
            trees.append(objects.git("write-tree", env=env).decode().strip())
    return objects.git("diff-tree", "-r", "--no-renames", *how, *trees)


def _git_mode(state: str) -> str:
    if (mode := mode_of(state)) == LINK:
        return "120000"
    return "100755" if int(mode, 8) & 0o100 else "100644"
