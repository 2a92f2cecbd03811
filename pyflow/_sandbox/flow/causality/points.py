"""Which calls a task has seen, as a graph that is told to the host a piece at a time.

A point is a call's number, 0 for the start of the flow, or a `Join` of two points. The host hears
of a join only when a call is made at it, so waiting for many tasks costs one message.
"""

import itertools
from typing import TypeAlias


class Join:
    __slots__ = ("number", "parts")

    def __init__(self, ours: "Point", theirs: "Point") -> None:
        self.parts: tuple[Point, ...] = ours, theirs
        self.number = 0


Point: TypeAlias = int | Join
_numbers = itertools.count(-1, -1)


def joined(ours: Point, theirs: Point) -> Point:
    return theirs if not ours else ours if not theirs or ours == theirs else Join(ours, theirs)


def name(point: Point) -> tuple[int, list[int]]:
    """A point's number and, if that is new, the numbers that it joins."""
    if isinstance(point, int) or point.number:
        return _number(point), []
    waiting, seen = [point], set[Point]()
    while waiting:
        for part in waiting.pop().parts:
            if part not in seen:
                seen.add(part)
                if isinstance(part, Join) and not part.number:
                    waiting.append(part)
    point.number, point.parts = next(_numbers), ()
    return point.number, sorted(filter(None, map(_number, seen)))


def _number(point: Point) -> int:
    return point if isinstance(point, int) else point.number
