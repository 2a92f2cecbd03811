"""Whether a file still holds anything of a change, though it has been edited since."""

import difflib
from collections import Counter
from collections.abc import Callable

from pyflow._files.objects import Objects
from pyflow._files.states import State, alike, content_of, kind_of

_MOST_LINES = 200
"""How many changed lines are looked for among the edited ones."""


def holds(
    objects: Objects, read: Callable[[State], bytes | None], now: State, before: State, after: State
) -> bool:
    """No, when in doubt. This blocks."""
    if alike(now, after) or alike(now, before) or now is None or after is None:
        return alike(now, after)
    if content_of(before) == content_of(after):
        return kind_of(now) == kind_of(after)
    old, new, present = read(before) if before else b"", read(after), read(now)
    if old is None or new is None or present is None:
        return False
    if (without := objects.merge(new, present, old)) is not None:
        return without != present
    return _is_touched_up(*map(_lines, (old, new, present)))


def _is_touched_up(old: Counter[str], new: Counter[str], present: Counter[str]) -> bool:
    """For an edit to the very lines that changed: whether it builds on them, or replaces them."""
    added, edited = list(new - old)[:_MOST_LINES], list(present - old)
    if not added:
        return bool(old - new - present) and bool(present & new)
    removed = list(old - new)[:_MOST_LINES]
    return any(
        any(line in other for other in edited) or _has_a_variant(line, edited, removed)
        for line in added
    )


def _has_a_variant(line: str, edited: list[str], removed: list[str]) -> bool:
    """Whether an edited line is much like `line`, and less like any that `line` has replaced."""

    def likeness(one: str, other: str) -> float:
        return difflib.SequenceMatcher(None, one, other).ratio()

    return any(
        all(likeness(old, close) < likeness(line, close) for old in removed)
        for close in difflib.get_close_matches(line, edited, 1, 0.7)
    )


def _lines(data: bytes) -> Counter[str]:
    """Those that say something, without their indentation."""
    lines = (line.strip() for line in data.replace(b"\0", b"").decode("latin-1").splitlines())
    return Counter(line for line in lines if any(map(str.isalnum, line)))
