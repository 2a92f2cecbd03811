"""A task's identity, and the calls that come before its next one.

Each task has a `Strand`. It starts with its parent's past, learns from the calls it awaits, and
takes in another task's past when it waits for that task. Its name comes from its parent's, its
function and its arguments, never from its position, so that adding a task renames no other.
"""

import dataclasses
import itertools
from contextvars import ContextVar
from enum import Enum
from hashlib import blake2b
from pathlib import PurePath
from random import Random
from typing import NamedTuple

from pydantic import BaseModel

from pyflow._sandbox.flow import ambient
from pyflow._sandbox.flow.causality import places
from pyflow._sandbox.flow.causality.points import Point, joined
from pyflow._sandbox.flow.causality.writes import NO_WRITES, Writes, only, union


class Past(NamedTuple):
    """What has happened before some point in a task."""

    writes: Writes = NO_WRITES
    latest: tuple[int, str] = (0, "")
    """The last of those writes to be delivered, to name when a call runs again."""
    point: Point = 0


_numbers = itertools.count()


class Strand:
    """One task's identity, past and random numbers."""

    __slots__ = (
        "_born",
        "_children",
        "_place",
        "_random",
        "began_at",
        "given",
        "line",
        "name",
        "past",
        "previous",
        "progress",
        "seed",
    )

    def __init__(self, seed: str, name: str = "main", parent: "Strand | None" = None) -> None:
        self.seed = seed
        self.name = name
        self.given = ""
        self.line: tuple[int, ...] = (*(parent.line if parent else ()), next(_numbers))
        self.past: Past = parent.past if parent else Past()
        self.previous: str = parent.previous if parent else ""
        self.progress: int = parent.progress if parent else 0
        self.go_to(parent.place() if parent else ())
        self._born = self.past.writes
        self._children: dict[str, int] = {}
        self._random: Random | None = None

    def spawn(self, function: str, arguments: object) -> "Strand":
        """The strand of a task that this one starts."""
        given = _hash(_sketch(arguments, 4))
        kind = f"{function} {given}"
        occurrence = self._children[kind] = self._children.get(kind, 0) + 1
        child = Strand(self.seed, _hash(f"{self.name} {kind} {occurrence}"), self)
        child.given = _hash(self.given + given)
        return child

    def go_to(self, outer: places.Place) -> None:
        """From now on, the task's own statements are inside this place."""
        self.began_at = self._place = outer

    def place(self) -> places.Place:
        """Where the task is in the flow's code. For a callback, that is where it last was."""
        self._place = places.here(self.began_at) or self._place
        return self._place

    def enter(self) -> None:
        """Become the current strand in this context."""
        _current.set(self)
        ambient.task_stream.set(self.random)

    def random(self) -> Random:
        if self._random is None:
            self._random = Random(f"{self.seed} {self.name}")
        return self._random

    def learn(self, past: Past, known: Writes = NO_WRITES) -> None:
        """Take in what another task had seen."""
        ours = self.past
        if past is not ours:
            self.past = Past(
                union(ours.writes, past.writes, known),
                max(ours.latest, past.latest),
                joined(ours.point, past.point),
            )

    def join(self, other: "Strand") -> None:
        """Take in the past of a task that this one waited for."""
        is_child = other.line[-2:-1] == self.line[-1:]
        self.learn(other.past, other._born if is_child else NO_WRITES)

    def saw(
        self,
        execution_id: str,
        order: int,
        *,
        write: bool,
        number: int,
        made_at: Point,
    ) -> None:
        """Take in the outcome of one of this task's own calls."""
        self.progress += 1
        writes, latest, point = self.past
        if write:
            writes, latest = union(writes, only(execution_id)), (order, execution_id)
        self.past = Past(writes, latest, number if point is made_at else joined(point, number))


_current: ContextVar[Strand] = ContextVar("strand")
current = _current.get


def _hash(text: str) -> str:
    return blake2b(text.encode("utf-8", "replace"), digest_size=8).hexdigest()


def _sketch(value: object, depth: int) -> str:
    """A description of `value` that is the same in every run, at a cost that ignores its size."""
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, str | bytes):
        return f"s{hash(value)}"  # Cached by the object, and fixed by PYTHONHASHSEED.
    if value is None or isinstance(value, PurePath):
        return str(value)
    if isinstance(value, int | float):
        return f"n{hash(value)}" if value == value else "nan"
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value)):
        names = getattr(value, "__dataclass_fields__", None) or vars(value)
        value = tuple(getattr(value, name, None) for name in names)
    if depth and isinstance(value, dict | list | tuple):
        parts = itertools.islice(value.items() if isinstance(value, dict) else value, 20)
        return f"({','.join([_sketch(part, depth - 1) for part in parts])})"
    return type(value).__name__
