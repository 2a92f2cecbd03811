"""What a worktree has taken in of its target, by `update()` or by git. Everything here blocks.

git's history cannot say. A resume takes a write out of the files and leaves the history as it is,
so after it a `git merge` would seem to have been followed by the removal of all that it brought.
Each intake is therefore noted with the calls that made it, and counts while those are in the files.
"""

import json
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from pyflow._base import atomic


class Writes(Struct):
    """The run's writes in one worktree, by name."""

    begun: list[str] = []
    running: list[str] = []
    standing: set[str] = set()
    """Those that have not been taken back."""
    in_part: set[str] = set()
    """Those that are not known to be wholly in the files."""
    were_watched: bool = False
    """Whether pyflow has been running ever since it last looked at this tree."""


class Intake(Struct):
    tip: str
    """The target's commit."""
    head: str
    """Where the tree's HEAD last was, while its branch reflected this intake."""
    by: list[str] = []
    """The calls that may have made it. It has none if a person did."""
    merges: int = 0
    """How many merges the tree had made by then."""
    by_git: bool = False
    """Whether it was no `update()`, so there is no knowing how much of it reached the files."""
    conflicts: list[str] = []


class Intakes(Struct):
    """The first is the commit that the tree started from."""

    all: list[Intake]
    heads: list[str]
    """HEAD when it was last looked at, and what was being merged into it."""
    running: list[str] | None = None
    """The calls that may have moved HEAD since. `None` if it has never been looked at."""
    counting: int = 0
    """The number of the one that the files go by."""
    certain: int = 0
    """The last one that counts and is known to be wholly in the files."""
    in_history: int = 0
    """The one that the branch reflects. It is another if the branch could not be moved."""
    updated_to: dict[str, str] = {}
    """The target's commit at each `update()`, by call, whether or not that brought anything."""
    set_up: int = 0
    """The one for which `[worktrees] setup` last ran."""
    own_commits: list[str] = []
    """Those that the run's agents and commands were seen to make."""

    @classmethod
    def load(cls, notes: Path, fork: str, base: str) -> Self:
        try:
            return msgspec.convert(json.loads((notes / "intakes").read_bytes()), cls)
        except FileNotFoundError:
            return cls([Intake(fork, base)], [base])

    def save(self, notes: Path) -> None:
        atomic.replace(notes / "intakes", json.dumps(msgspec.to_builtins(self)).encode())

    @property
    def current(self) -> Intake:
        return self.all[self.counting]

    def add(self, intake: Intake) -> None:
        self.counting = self.in_history = len(self.all)
        self.certain = self.certain if intake.by_git else self.counting
        self.all.append(intake)

    def count_only(self, writes: Writes) -> None:
        """Go by the last one whose calls all stand in the files."""
        numbers = [number for number, each in enumerate(self.all) if writes.standing >= {*each.by}]
        self.counting = numbers[-1]
        by_update = (number for number in numbers if not self.all[number].by_git)
        self.certain = max(n for n in by_update if writes.in_part.isdisjoint(self.all[n].by))
