"""A run's worktrees as its journal has them. A worktree's id is that of the call that opened it."""

import threading
from collections import defaultdict
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pyflow._git.checkouts import Checkout
from pyflow._git.intakes import Writes
from pyflow._journal.events import Header
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._store import places
from pyflow.errors import FlowError


class RecordedTrees:
    """The worktrees between two attempts, when each is taken as it is and none is made again."""

    def __init__(self, run: Run, project: Path) -> None:
        self._run, self._project = run, project
        self._checkouts: dict[str, Checkout] = {}
        self._histories: dict[str, list[Record]] = defaultdict(list)
        self._sorted, self._sorting = 0, threading.Lock()

    @property
    def _root(self) -> Path:
        """What the run's worktrees come from and merge into."""
        return self._run.root_in(self._project)

    def checkout(self, tree: str) -> Checkout:
        """Where a worktree belongs, whether or not it is on disk."""
        if tree not in self._checkouts:
            usual = self._as_recorded(tree)
            folder = usual.last_place()
            self._checkouts[tree] = (
                usual if folder == usual.folder else replace(usual, folder=folder)
            )
        return self._checkouts[tree]

    def _as_recorded(self, tree: str) -> Checkout:
        record = self._run.records.get(tree)
        if record is None or not opened_a_tree(record):
            raise FlowError(f"there is no worktree {tree!r:.40} in this run")
        place, project = record.value, self._root
        name = place.get("folder") or place["branch"].removeprefix("pyflow/")
        is_inner = f"/.pyflow/worktrees/{name}" in place["path"]
        home = places.inner_worktrees_folder if is_inner else places.worktrees_folder
        return Checkout(
            project=project,
            folder=home(self._project) / name,
            source=self.checkout(record.tree).root if record.tree else project,
            branch=place["branch"],
            base=place["base"],
            inside=place["inside"],
            onto=place.get("onto"),
            fork=place.get("fork"),
        )

    def history(self, tree: str) -> list[Record]:
        """The calls in a worktree, and the merges into it."""
        records = self._run.records
        with self._sorting:
            for record in list(islice(records.values(), self._sorted, None)):
                self._sorted += 1
                if opening := records.get(record.tree):
                    self._histories[record.tree].append(record)
                    if record.kind == "worktree.merge":
                        self._histories[opening.tree].append(record)
            return list(self._histories[tree])

    def writes_in(self, tree: str) -> list[Record]:
        """The calls whose changes a worktree's files hold."""
        calls = self.history(tree)
        return [each for each in calls if any(s.stands and s.tree == tree for s in each.steps)]

    def folder_of(self, tree: str) -> Path | None:
        if tree not in self._run.records or not opened_a_tree(self._run.records[tree]):
            return None
        checkout = self.checkout(tree)
        return checkout.root if checkout.is_whole() else None

    def needs_repair(self, tree: str) -> bool:
        return False

    async def open(self, tree: str) -> Path:
        return self.checkout(tree).root

    async def open_root(self, header: Header) -> None:
        pass


def state_of_writes(run: Run, history: list[Record], *, were_watched: bool) -> Writes:
    writes = Writes(were_watched=were_watched)
    for each in history:
        if each.kind == "worktree.merge" or not (each.access == "write" or each.steps):
            continue
        name, is_asked_for = this_try(each), each.used_in == run.last.number
        if each.wrote:
            writes.begun.append(name)
        if is_asked_for and not each.finished:
            writes.running.append(name)
        if any(step.is_in or step.is_left for step in each.steps) if each.steps else is_asked_for:
            writes.standing.add(name)
        if not each.steps or any(step.absent for step in each.steps):
            writes.in_part.add(name)
    return writes


def this_try(call: Record) -> str:
    """A name for it that, unlike its id, changes when a resume or a person starts it anew."""
    return f"{call.id}/{call.ran_in}/{sum(each.act != 'tell' for each in call.steered)}"


def opened_a_tree(record: Record) -> bool:
    return record.kind == "worktree.open" and record.status == "ok"


def closed_a_tree(record: Record) -> bool:
    return record.kind == "worktree.close" and record.status == "ok"
