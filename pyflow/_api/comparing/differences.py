"""Where two values differ: data field by field, and text line by line. Pure."""

import difflib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest

from pyflow._base.protocol import Json

_MOST_LINES = 200
_LONGEST_LINE = 2000
_MOST_ALIGNED = 2000
"""Lining up more lines or items than this can take minutes."""

ABSENT = object()
"""Stands for a field or an item that only the other side has."""


@dataclass(frozen=True)
class Difference:
    """`lines` are the hunks of a unified diff. `left_out` counts those that did not fit."""

    field: str
    lines: list[str]
    left_out: int = 0

    @classmethod
    def of(cls, field: str, lines: Iterable[str]) -> "Difference":
        rest = iter(lines)
        kept = [_clipped(line) for line in islice(rest, _MOST_LINES)]
        return cls(field, kept, sum(1 for _ in rest))


def differences(field: str, a: Json, b: Json) -> Iterator[Difference]:
    """Each is named by its path from `field`, such as `answer.findings[2].line`."""
    if isinstance(a, dict) and isinstance(b, dict):
        for name in a | b:
            yield from differences(f"{field}.{name}", a.get(name, ABSENT), b.get(name, ABSENT))
    elif isinstance(a, list) and isinstance(b, list):
        for number, ours, theirs in _unlike_items(a, b):
            yield from differences(f"{field}[{number}]", ours, theirs)
    elif a is ABSENT or b is ABSENT or _spelt(a) != _spelt(b):
        are_texts = all(isinstance(each, str) or each is ABSENT for each in (a, b))
        yield Difference.of(field, _hunks(_lines(a, are_texts), _lines(b, are_texts)))


def _unlike_items(a: list[Json], b: list[Json]) -> Iterator[tuple[int, Json, Json]]:
    """An item that was put in or taken out does not make those after it differ."""
    for _, start, end, other_start, other_end in _edits([*map(_spelt, a)], [*map(_spelt, b)]):
        both = zip_longest(a[start:end], b[other_start:other_end], fillvalue=ABSENT)
        for n, (ours, theirs) in enumerate(both):
            yield (start if theirs is ABSENT else other_start) + n, ours, theirs


def _edits(a: list[str], b: list[str]) -> list[tuple[str, int, int, int, int]]:
    matcher = difflib.SequenceMatcher(None, a, b, autojunk=max(len(a), len(b)) > _MOST_ALIGNED)
    return [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]


def _spelt(value: Json, indent: int | None = None) -> str:
    """Python takes `True` for 1, and JSON does not."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False, indent=indent)


def _lines(value: Json, is_text: bool) -> list[str]:
    if value is ABSENT:
        return []
    text: str = value if is_text else _spelt(value, indent=2)
    return text.split("\n")


def _hunks(a: list[str], b: list[str]) -> Iterator[str]:
    return islice(difflib.unified_diff(a, b, lineterm="", n=1), 2, None)


def _clipped(line: str) -> str:
    left_out = len(line) - _LONGEST_LINE
    return line if left_out <= 0 else f"{line[:_LONGEST_LINE]}… ({left_out:,} more characters)"
