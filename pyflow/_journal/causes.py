"""Which calls follow from which. A call follows from another if its task had waited for it."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from pyflow._journal.record import Point, Record


def preceding(records: Iterable[Record]) -> set[Record]:
    """The calls that any of `records` follows from."""
    return _records(_reached([record.after for record in records], _before))


def following(records: Iterable[Record], among: Iterable[Record]) -> set[Record]:
    """Those `among` some calls that follow from any of `records`."""
    among = set(among)
    after: dict[int, list[Point]] = defaultdict(list)
    for point in _reached(list(among), _before):
        for earlier in _before(point):
            after[id(earlier)].append(point)
    next_ones = [point for record in records for point in after[id(record)]]
    return among & _records(_reached(next_ones, lambda point: after[id(point)]))


def _before(point: Point) -> Iterable[Point]:
    return [point.after] if isinstance(point, Record) else point


def _reached(starts: list[Point], neighbours: Callable[[Point], Iterable[Point]]) -> list[Point]:
    # By identity, since to hash a join would go through all that it joins.
    found: dict[int, Point] = {}
    while starts:
        if id(point := starts.pop()) not in found:
            found[id(point)] = point
            starts += neighbours(point)
    return list(found.values())


def _records(points: list[Point]) -> set[Record]:
    return {point for point in points if isinstance(point, Record)}
