"""A run's worktrees as its journal has them. A worktree's id is that of the call that opened it."""

from collections import defaultdict
from pathlib import Path

from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._store import places
from pyflow._workspace.checkouts import Checkout
from pyflow.errors import FlowError


class RecordedTrees:
    """The worktrees between two attempts, when each is taken as it is and none is made again."""

    def __init__(self, run: Run, project: Path) -> None:
        self._run, self._project = run, project

    def checkout(self, tree: str) -> Checkout:
        """Where a worktree belongs, whether or not it is on disk."""
        record = self._run.records.get(tree)
        if record is None or not opened_a_tree(record):
            raise FlowError(f"there is no worktree {tree!r:.40} in this run")
        place, project = record.value, self._project
        name = place.get("folder") or place["branch"].removeprefix("pyflow/")
        return Checkout(
            project=project,
            folder=places.worktrees_folder(project) / name,
            source=self.checkout(record.tree).root if record.tree else project,
            branch=place["branch"],
            base=place["base"],
            inside=place["inside"],
            onto=place.get("onto"),
        )

    def folder_of(self, tree: str) -> Path | None:
        if tree not in self._run.records or not opened_a_tree(self._run.records[tree]):
            return None
        checkout = self.checkout(tree)
        return checkout.root if checkout.is_whole() else None

    def needs_repair(self, tree: str) -> bool:
        return False

    async def open(self, tree: str) -> Path:
        return self.checkout(tree).root


def histories(run: Run) -> dict[str, list[Record]]:
    """For each worktree, the calls in it and the merges into it."""
    calls = defaultdict(list)
    for record in list(run.records.values()):
        if record.tree:
            calls[record.tree].append(record)
            opening = run.records.get(record.tree)
            if is_merge(record) and opening and opening.tree:
                calls[opening.tree].append(record)
    return calls


def opened_a_tree(record: Record) -> bool:
    return record.kind == "worktree.open" and record.status == "ok"


def closed_a_tree(record: Record) -> bool:
    return record.kind == "worktree.close" and record.status == "ok"


def is_discard(record: Record) -> bool:
    return closed_a_tree(record) and "discard" in record.request


def is_merge(record: Record) -> bool:
    return record.kind == "worktree.merge"
