"""Conflict markers: putting them in every file that conflicts, and finding those that are left."""

import os
import re

from pyflow._base.git import names
from pyflow._git.repository import ABSENT, Repository, TreeEntry

_LABELLED = re.compile(rb"^(<+ |>+ )[0-9a-f]{40,64}", re.MULTILINE)
_TEXT = "100644"


def marked(repository: Repository, merged: str, conflicts: set[str], sides: dict[str, str]) -> str:
    """`merged` with markers in all its `conflicts`. `sides` names ours and theirs, as commits.

    git leaves none in a binary file, or in one that a side has deleted. It would then look settled.
    """
    labels = dict(zip(b"<>", map(os.fsencode, sides), strict=True))
    entries, now = {}, repository.entries_in(merged)
    versions = {commit: repository.entries_in(commit) for commit in sides.values()}
    for path in conflicts:
        entry = now.get(path, TreeEntry(ABSENT, ""))
        text = repository.read(entry) if entry.is_file else b""
        text, found = _LABELLED.subn(lambda marker: marker[1] + labels[marker[0][0]], text)
        if not found:
            shown = [
                _shown(repository, commit, path, it.get(path)) for commit, it in versions.items()
            ]
            rows = _marker_size(repository, path)
            first, last = (
                bytes([sign]) * rows + b" " + label + b"\n" for sign, label in labels.items()
            )
            text = first + (b"=" * rows + b"\n").join(shown) + last
        entries[path] = TreeEntry(entry.mode if entry.is_file else _TEXT, repository.store(text))
    return repository.with_entries(merged, entries)


def _marker_size(repository: Repository, path: str) -> int:
    size = repository.git("check-attr", "conflict-marker-size", "--", path).rpartition(" ")[2]
    return int(size) if size.isdigit() else 7


def _shown(repository: Repository, commit: str, path: str, entry: TreeEntry | None) -> bytes:
    if entry is None:
        return b"(This side has no such file.)\n"
    if entry.is_file and b"\0" not in (text := repository.read(entry)):
        return text.removesuffix(b"\n") + b"\n"
    return os.fsencode(f"(Not text. To take this side: git checkout {commit} -- {path})\n")


def left_in(repository: Repository, old: str, new: str, conflicted: list[str]) -> set[str]:
    """The paths to which the change from `old` to `new` adds a marker.

    A row of `=` may underline a heading, so alone it counts only in a file that has `conflicted`.
    """
    search = ("-r", "-z", "--find-renames", "--text", "-G^[<=>]{7}", "--diff-filter=AMRT")
    fields, found = iter(names(repository.git("diff-tree", *search, old, new))), set()
    for line in fields:
        old_mode, new_mode, old_object, new_object, status = line.removeprefix(":").split()
        path = [next(fields) for _ in range(2 if status.startswith("R") else 1)][-1]
        signs = b"<=>" if path in conflicted else b"<>"
        marker = re.compile(
            rb"(?m)^([%s])\1{%d}(?!\S)" % (signs, _marker_size(repository, path) - 1)
        )
        sides = TreeEntry(old_mode, old_object), TreeEntry(new_mode, new_object)
        before, after = (
            len(marker.findall(repository.read(it))) if it.is_file else 0 for it in sides
        )
        if after > before:
            found.add(path)
    return found
