"""What a path holds, and how that changes, as values that fit a journal row. No I/O.

A *content id* is git's name for some bytes, so it is the same in every clone and on every machine.
A *state* is one of:

    None                      no file is there
    "644:<id>"                a file, with its permissions in octal
    "link:<id>"               a symbolic link, whose content is where it points
    "644:<id>:unstored"       seen but not kept: too large, unreadable, or in a nested repository

A *change* maps paths, relative to the top of a tree, to their states before and after.
"""

import hashlib
import stat
from collections.abc import Iterable, Mapping
from typing import Literal

State = str | None
Change = Mapping[str, tuple[State, State]]
Status = Literal["added", "modified", "deleted"]

LINK = "link"
_UNSTORED = ":unstored"


def blob_header(size: int) -> bytes:
    return b"blob %d\0" % size


def content_id(data: bytes) -> str:
    return hashlib.sha1(blob_header(len(data)) + data, usedforsecurity=False).hexdigest()


def state_of(mode: str, content: str, *, stored: bool = True) -> str:
    return f"{mode}:{content}{'' if stored else _UNSTORED}"


def mode_of(state: str) -> str:
    return state.partition(":")[0]


def content_of(state: State) -> str | None:
    """The content id. Compare these across clones, whose permissions follow each one's umask."""
    return state and state.split(":")[1]


def kind_of(state: str) -> str:
    """What git keeps of a mode: whether it is a link, a program or a plain file."""
    mode = mode_of(state)
    return f"{LINK}:" if mode == LINK else "run:" if int(mode, 8) & stat.S_IXUSR else ""


def mark(state: str) -> str:
    """A state less those permissions that follow the umask of whoever wrote the file."""
    return f"{kind_of(state)}{content_of(state)}"


def alike(one: State, other: State) -> bool:
    """Whether git would see no difference. It resets the rest whenever it writes a file."""
    return one == other or (one and mark(one)) == (other and mark(other))


def is_stored(state: State) -> bool:
    """Whether a path can be put back into this state."""
    return state is None or not state.endswith(_UNSTORED)


def same(one: State, other: State) -> bool:
    """Whether both have the same mode and content, stored or not."""
    return (one and one.removesuffix(_UNSTORED)) == (other and other.removesuffix(_UNSTORED))


def status_of(before: State, after: State) -> Status:
    return "added" if before is None else "deleted" if after is None else "modified"


def between(before: Mapping[str, State], after: Mapping[str, State]) -> Change:
    """The change from one set of files to another. A path that is left out has no file."""
    pairs = ((path, before.get(path), after.get(path)) for path in sorted({*before, *after}))
    return {path: (old, new) for path, old, new in pairs if not same(old, new)}


def inverted(change: Change) -> Change:
    return {path: (after, before) for path, (before, after) in change.items()}


def combined(changes: Iterable[Change]) -> Change:
    """From each path's first state to its last. Whatever came between the changes is part of it."""
    first: dict[str, State] = {}
    last: dict[str, State] = {}
    for change in changes:
        for path, (before, after) in change.items():
            first.setdefault(path, before)
            last[path] = after
    return between(first, last)


def contents_in(change: Change) -> set[str]:
    """The content that it takes to put `change` in and to take it out."""
    stored = (state for pair in change.values() for state in pair if is_stored(state))
    return {content for state in stored if (content := content_of(state))}
