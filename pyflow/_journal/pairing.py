"""Which earlier call a call stands for, though it may ask something else. Pure.

Matching says which record answers a call. Pairing only says which one to show beside it: for why a
call runs again, and for comparing two runs. Calls pair by their label, or else by their place in
the flow and their item. Each clue below picks a group of earlier calls, and within a group the item
decides: the words of a prompt that the group's other prompts do not all share.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import groupby, product
from typing import TypeVar

from pyflow._journal.matching import Call, what_of
from pyflow._journal.record import Record

_C = TypeVar("_C", bound=Call | Record)
_Clue = Callable[[Call | Record], object]

_CLUES: tuple[_Clue, ...] = (
    lambda each: (each.key, each.label, each.task),
    lambda each: (what_of(each.key), each.label, each.task),
    lambda each: (what_of(each.key), each.label),
    lambda each: (each.kind, each.label, each.task),
    lambda each: (each.kind, each.label),
    lambda each: (what_of(each.key), each.task),
    lambda each: what_of(each.key),
    lambda each: (each.kind, each.place, each.task, each.access),
    lambda each: (each.kind, each.place),
    lambda each: _is_placed(each) or (each.kind, each.task, each.previous),
)
_ENOUGH = 0.75
"""The share of an item's words, the rarer weighing more, that a prompt needs to be about it."""
_COMMON = 64
"""A word that more prompts than this have tells of no item."""
_ENDS = 8000
"""So many characters are read at each end of a prompt."""


class Pairing:
    """Gives out each of the `earlier` records once, those of later attempts first."""

    def __init__(
        self, earlier: Iterable[Record], is_taken: Callable[[Record], bool] = lambda record: False
    ) -> None:
        in_order = sorted(earlier, key=lambda record: (-record.used_in, record.number))
        self._attempts = [[*same] for _, same in groupby(in_order, lambda record: record.used_in)]
        self._groups: dict[tuple[int, _Clue], dict[object, _Group]] = {}
        self._is_taken = is_taken
        self._given: set[Record] = set()

    def pair(self, calls: Sequence[_C]) -> dict[_C, Record]:
        """The counterpart of each call that has one. A weak clue never gets in before a strong."""
        pairs: dict[_C, Record] = {}
        attempts, (same, *weaker) = range(len(self._attempts)), _CLUES
        for attempt, clue in [*product(attempts, [same]), *product(attempts, weaker)]:
            asking = defaultdict(list)
            for call in calls:
                if call not in pairs and (group := self._by(attempt, clue).get(clue(call))):
                    asking[group].append(call)
            for group, alike in asking.items():
                pairs |= self._within(group, alike)
        return pairs

    def _by(self, attempt: int, clue: _Clue) -> dict[object, "_Group"]:
        if (attempt, clue) not in self._groups:
            records = defaultdict(list)
            for record in self._attempts[attempt]:
                records[clue(record)].append(record)
            self._groups[attempt, clue] = {key: _Group(each) for key, each in records.items()}
        return self._groups[attempt, clue]

    def _within(self, group: "_Group", calls: list[_C]) -> dict[_C, Record]:
        pairs: dict[_C, Record] = {}
        if not self._first_free(group.left):
            return pairs
        fits = [(fit, call, record) for call in calls for record, fit in group.about(call).items()]
        for _, call, record in sorted(fits, key=lambda each: each[0], reverse=True):
            if call not in pairs and self._is_free(record):
                pairs[call] = record
                self._given.add(record)
        for call in calls:
            if call not in pairs and (plain := self._first_free(group.without_item)):
                pairs[call] = plain
                self._given.add(plain)
        return pairs

    def _is_free(self, record: Record) -> bool:
        return record not in self._given and not self._is_taken(record)

    def _first_free(self, records: deque[Record]) -> Record | None:
        while records and not self._is_free(records[0]):
            records.popleft()
        return records[0] if records else None


class _Group:
    """Earlier calls that one clue cannot tell apart."""

    def __init__(self, records: list[Record]) -> None:
        self.left = deque(records)
        self._records = records

    @cached_property
    def _holders(self) -> dict[str, list[Record]]:
        """For each word that tells of an item, the records that have it."""
        holders = defaultdict(list)
        for record in self._records if len(self._records) > 1 else ():
            for word in _words(record):
                holders[word].append(record)
        most = min(len(self._records) - 1, _COMMON)
        return {word: records for word, records in holders.items() if len(records) <= most}

    @cached_property
    def _weights(self) -> dict[Record, int]:
        return self._weigh(self._holders)

    @cached_property
    def without_item(self) -> deque[Record]:
        """Those with no words of their own, such as a group's only one. They pair in order."""
        return deque(record for record in self._records if record not in self._weights)

    def about(self, call: Call | Record) -> dict[Record, tuple[float, int, int]]:
        """The records whose item is in the call's prompt, each with how well it fits."""
        found = self._weigh(_words(call)) if self._holders else {}
        return {
            record: (share, weight, -record.number)
            for record, weight in found.items()
            if (share := weight / self._weights[record]) >= _ENOUGH
        }

    def _weigh(self, words: Iterable[str]) -> dict[Record, int]:
        weights: Counter[Record] = Counter()
        for word in words:
            for record in (holders := self._holders.get(word, [])):
                weights[record] += _COMMON // len(holders)
        return weights


def _is_placed(each: Call | Record) -> Record | None:
    """A record that has a place is a group of its own here. One of an export has none."""
    return each if isinstance(each, Record) and each.place else None


def _words(each: Call | Record) -> set[str]:
    text = each.request.get("prompt") or each.label
    if len(text) > 2 * _ENDS:
        text = f"{text[:_ENDS]} {text[-_ENDS:]}"
    return set(re.findall(r"\w+", text))
