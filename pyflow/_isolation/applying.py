"""Putting an isolated run's change into the project, and taking it out. Everything here blocks.

A ledger in the run's folder says what has been applied. A change is noted there as pending before
it touches a file, and whoever finds one pending rolls it back. So each happens whole or not at all.
"""

import json
from collections.abc import Callable, Collection
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pyflow._base import atomic
from pyflow._files import changed
from pyflow._files.plans import Plan
from pyflow._files.snapshots import SnapshotStore, Tree
from pyflow._files.states import Change, State, alike, contents_in, inverted
from pyflow._journal.events import PROJECT
from pyflow._journal.fold import Run
from pyflow.errors import UsageError

LEDGER = "applied.json"
_Change = dict[str, tuple[State, State]]


class Ledger(Struct):
    change: _Change = {}
    """The run's change, as far as it has been applied."""
    steps: list[_Change] = []
    """What that did to the project's files, each time."""
    pending: _Change = {}

    @classmethod
    def of(cls, run_dir: Path) -> "Ledger":
        try:
            return msgspec.convert(json.loads((run_dir / LEDGER).read_bytes()), cls)
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot read {run_dir / LEDGER}: {error}") from None

    def contents(self) -> set[str]:
        return {id for each in (self.change, self.pending, *self.steps) for id in contents_in(each)}

    def keeping(self, paths: Collection[str]) -> "Ledger":
        """What is left once all but `paths` are taken out."""
        steps = [_part(each, paths) for each in self.steps]
        return Ledger(_part(self.change, paths), [each for each in steps if each])


def change_of(run: Run, store: SnapshotStore) -> Change:
    """What an isolated run has done to the files that it started from."""
    return store.compose([changed.held_by([s]) for s in changed.standing(run).get(PROJECT, [])])


def edited_by_hand(run: Run, change: Change) -> list[str]:
    """The files of its tree that were last seen to hold something other than the run's `change`."""
    log = run.files.tree(PROJECT)
    expected = {p: change[p][1] if p in change else e[0].was for p, e in log.edits_at.items()}
    return sorted(path for path in expected if not alike(log.known.get(path), expected[path]))


class Applying:
    """The paths that `keeps` picks are left as they are. With `dry_run`, all are."""

    def __init__(
        self, project: Tree, run_dir: Path, keeps: Callable[[str], bool], *, dry_run: bool
    ) -> None:
        self._project, self._file = project, run_dir / LEDGER
        self._keeps, self._dry_run = keeps, dry_run
        self.ledger = Ledger.of(run_dir)
        if self.ledger.pending and not dry_run:
            self._roll_back()

    def apply(self, change: Change) -> Plan:
        """Where the run has changed a file anew since it was applied, the new replaces the old."""
        ledger = self.ledger
        paths = {path for path in (*change, *ledger.change) if not self._keeps(path)}
        redone = {path for path in paths if change.get(path) != ledger.change.get(path)}
        old = [inverted(each) for each in reversed(ledger.keeping(redone).steps)]
        plan = self._project.plan([*old, _part(change, paths)])
        if touched_up := set(plan.conflicts) - redone:  # Applied before, and edited since.
            plan = self._project.plan([*old, _part(change, paths - touched_up)])
        kept = _part(ledger.change, ledger.change.keys() - paths)
        steps = [*ledger.steps, dict(plan.steps)] if plan.steps else ledger.steps
        return self._carry_out(plan, Ledger(kept | _part(change, paths), steps))

    def take_back(self) -> Plan:
        paths = {path for each in (self.ledger.change, *self.ledger.steps) for path in each}
        kept = set(filter(self._keeps, paths))
        plan = self._project.plan(self.ledger.keeping(paths - kept).steps, reverse=True)
        return self._carry_out(plan, self.ledger.keeping(kept))

    def _carry_out(self, plan: Plan, then: Ledger) -> Plan:
        if plan.conflicts or plan.unstored or self._dry_run:
            return plan
        self._save(replace(self.ledger, pending=dict(plan.steps)))
        try:
            if edited_meanwhile := self._project.apply(plan.steps):
                return Plan({}, edited_meanwhile, [])
            self._save(then)
            return plan
        finally:
            if self.ledger.pending:
                self._roll_back()

    def _roll_back(self) -> None:
        self._project.apply(inverted(self.ledger.pending))
        self._save(replace(self.ledger, pending={}))

    def _save(self, ledger: Ledger) -> None:
        atomic.replace(self._file, json.dumps(msgspec.to_builtins(ledger)).encode(), mode=0o600)
        self.ledger = ledger


def _part(change: Change, paths: Collection[str]) -> _Change:
    return {path: pair for path, pair in change.items() if path in paths}
