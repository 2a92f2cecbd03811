"""A set of writes whose digest depends on its members alone, however it was put together.

It is a persistent radix tree over 128-bit hashes. A node carries the sum of the hashes below it,
so the digest is read off the root, and a union skips each subtree that the two sides share.
"""

from hashlib import blake2b
from typing import Any, TypeAlias

# Empty is 0, one member is its hash, and a node is 16 subtrees followed by their sum.
Writes: TypeAlias = int | tuple[Any, ...]
NO_WRITES: Writes = 0


def only(execution_id: str) -> Writes:
    """The set of one write."""
    return int.from_bytes(blake2b(execution_id.encode(), digest_size=16).digest())


def digest(writes: Writes) -> str:
    """A name for the set; that of the empty set is empty."""
    return f"{_sum(writes):x}" if writes else ""


def union(ours: Writes, theirs: Writes, known: Writes = NO_WRITES, shift: int = 0) -> Writes:
    """Both sets in one. `known` is a subset of both, whose parts then need no visit."""
    if not theirs or theirs is known or theirs is ours:
        return ours
    if not ours or ours is known:
        return theirs
    total = _sum(ours)
    if total == _sum(theirs):
        return ours
    slots = list(_slots(ours, shift))
    if isinstance(theirs, int):
        parts = [(theirs >> shift & 15, theirs, NO_WRITES)]
    else:
        shared = _slots(known, shift)
        parts = [(at, theirs[at], shared[at]) for at in range(16) if theirs[at] is not shared[at]]
    for at, part, part_known in parts:
        before = slots[at]
        slots[at] = union(before, part, part_known, shift + 4)
        total += _sum(slots[at]) - _sum(before)
    slots[16] = total
    return tuple(slots)


def _sum(writes: Writes) -> int:
    return writes if isinstance(writes, int) else writes[16]


def _slots(writes: Writes, shift: int) -> tuple[Any, ...]:
    if not isinstance(writes, int):
        return writes
    at = writes >> shift & 15
    return (0,) * at + (writes,) + (0,) * (15 - at) + (writes,)
