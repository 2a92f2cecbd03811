"""What a run or a call changed, as a patch. It blocks, and raises `UsageError` with the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from pyflow._api.reports import RunView, report
from pyflow._base.config import load_config
from pyflow._base.text import count, first_few
from pyflow._effects.tree_records import RecordedTrees
from pyflow._engine.tracking import undoing
from pyflow._files import changed
from pyflow._files.patches import FileStat
from pyflow._files.snapshots import SnapshotStore
from pyflow._files.states import Change, is_stored
from pyflow._journal.events import PROJECT
from pyflow._journal.file_log import Step
from pyflow._journal.fold import Run
from pyflow._store import places
from pyflow.errors import FlowError, UsageError

__all__ = ["Diff", "FileStat", "diff_of", "settled_report", "why_untracked"]

TOO_LARGE = "over snapshot_file_mb, unreadable, or in a nested repository"


@dataclass
class Diff:
    files: list[FileStat] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What a reader has to know besides, such as what the patch leaves out."""
    is_lost: bool = False
    """Whether the patch lacks changes because the run has no snapshots of them."""
    _change: Change = field(default_factory=dict)
    _store: SnapshotStore | None = None
    _project: Path | None = None

    def patch(self, path: str | None = None) -> bytes:
        """What `git apply` takes: all of it, or the part for one of `files`."""
        change = {each: pair for each, pair in self._change.items() if path in (None, each)}
        if self._store is None or not change:
            return b""
        with _reading(self._store):
            return self._store.patch(change, self._project)


def why_untracked(view: RunView) -> str | None:
    """Why a run has no record of its changes, if it has none."""
    header = view._run.header
    if header.exported or header.dry_run:
        return f"{'an exported journal' if header.exported else 'a dry run'} holds no changes"
    if header.unrecorded and not view._run.files.steps:
        return f"{view.run_id} did not record its changes, so they count as your own edits"
    return None


def settled_report(run_dir: Path) -> RunView:
    """`report`, with what the writes that a kill cut short have done to the files."""
    view = report(run_dir)
    if view.status == "running" or not any(log.claims for log in view._run.files.trees.values()):
        return view

    async def settle() -> Run:
        async with undoing.between_attempts(run_dir, RecordedTrees, pretend=True) as (run, _):
            return run

    try:
        return view.of(anyio.run(settle))
    except FlowError as error:
        raise UsageError(str(error)) from None


def diff_of(view: RunView, call: str | None = None) -> Diff:
    """What the call with this id did, or else those of the run's changes that still stand.

    The call that opened a worktree stands for all that was done in it.
    """
    if why := why_untracked(view):
        return Diff(notes=[why], is_lost=True)
    run, run_dir = view._run, Path(view.run_dir)
    notes: list[str] = []
    steps = _of_run(run, notes) if call is None else _of_call(run, call, notes)
    if not steps:
        return Diff(notes=notes)
    project = undoing.project_of(run, run_dir)
    whole = call is not None and call not in run.files.trees
    changes = [step.change if whole else step.held for step in steps]
    store = SnapshotStore.of(project, load_config(project), places.stores_of(project, run_dir))
    with _reading(store):
        change = store.compose(changes)
        files = store.stat(change)
    if unsure := sorted(change.keys() & {path for step in steps for path in step.unsure}):
        notes.append(
            f"unsure, since it changed while a command ran, and may be yours: {first_few(unsure)}"
        )
    left_out = [each.path for each in files if not each.stored]
    if large := [path for path in left_out if not all(map(is_stored, change[path]))]:
        notes.append(f"not stored, so not in the patch ({TOO_LARGE}): {first_few(large)}")
    if is_lost := len(large) < len(left_out) or any(step.unknown for step in steps):
        notes.append(f"changes are missing, because {undoing.NOT_STORED}")
    return Diff(files, notes, is_lost, change, store, project)


def _of_run(run: Run, notes: list[str]) -> list[Step]:
    """One patch can change a file only once, so a worktree that would do so again is left out."""
    found: list[Step] = []
    paths: set[str] = set()
    for tree, steps in changed.standing(run).items():
        its_paths = changed.held_by(steps).keys()
        if its_paths & paths:
            notes.append(
                f"`{run.records[tree].label}` is left out, since it changed some of the same "
                f"files. For its change: pyflow diff {run.id} {tree}"
            )
            continue
        if tree != PROJECT and its_paths:
            notes.append(f"this has the work in `{run.records[tree].label}`, which is not merged")
        found += steps
        paths |= its_paths
    if out := changed.owners(
        run, (s for s in run.files.steps.values() if s.is_taken_back or (s.is_in and not s.stands))
    ):
        notes.append(
            f"this leaves out {count(len(out), 'write')} taken back or gone. "
            f"For one of those: pyflow diff {run.id} {out[-1].id}"
        )
    return found


def _of_call(run: Run, id: str, notes: list[str]) -> list[Step]:
    if id in run.files.trees:
        return [step for step in run.files.trees[id].steps if step.stands]
    steps = list(run.records[id].steps)
    if shared := sorted({path for step in steps if len(step.by) > 1 for path in step.change}):
        notes.append(f"writes that ran at the same time may have had a part in {first_few(shared)}")
    return steps


@contextmanager
def _reading(store: SnapshotStore) -> Iterator[None]:
    try:
        with store:
            yield
    except FlowError as error:
        raise UsageError(str(error)) from None
