"""Taking back what a run or a call changed, and saying what cannot be."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from anyio.to_thread import run_sync

from pyflow._api.apply import in_checkout
from pyflow._api.calls import change_list
from pyflow._api.changes import TOO_LARGE, why_untracked
from pyflow._api.reports import report
from pyflow._base.protocol import Json
from pyflow._base.text import first_few
from pyflow._effects import EFFECTS
from pyflow._effects.tree_records import RecordedTrees
from pyflow._engine.tracking.tracker import Tracker
from pyflow._engine.tracking.undoing import Undoing, between_attempts
from pyflow._files import changed
from pyflow._files.globs import is_named_by
from pyflow._files.states import content_of, inverted
from pyflow._git.repository import commits_during
from pyflow._isolation.applying import Ledger
from pyflow._journal.events import PROJECT
from pyflow._journal.file_log import Step
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._reuse.rules import together_with
from pyflow.errors import FlowError, UsageError

__all__ = ["Undone", "undo"]


@dataclass
class Undone:
    """What an undo did, or would do. With a `problem` it took nothing back, unless that says so."""

    run_id: str
    dry_run: bool
    calls: list[dict[str, str]] = field(default_factory=list)
    """The `id` and `label` of each write that is taken back, the latest first."""
    changes: list[dict[str, Json]] = field(default_factory=list)
    """What those writes had done, as in a call's record."""
    stays: list[str] = field(default_factory=list)
    """What cannot be taken back, in words."""
    conflicts: list[str] = field(default_factory=list)
    unsure: list[str] = field(default_factory=list)
    """The paths whose change may be someone else's, if they stand in the way."""
    problem: str | None = None
    was_applied: bool = False
    """Whether it is about an `apply`, and leaves the run's own tree as it is."""


async def undo(
    run_dir: Path,
    call: str | None = None,
    *,
    dry_run: bool = False,
    yes: bool = False,
    keep: Sequence[str] = (),
) -> Undone:
    """Take back the changes of the run, or of the call with this label or id.

    With `yes`, those that are unsure too. The paths that match a glob in `keep` stay as they are.
    """
    view = await run_sync(report, run_dir)
    id, done = call if call is None else view.find_call(call).id, Undone(view.run_id, dry_run)
    if why := why_untracked(view):
        done.problem = why
        return done
    if view._run.unknown:
        raise UsageError(f"{run_dir} holds rows that a later pyflow wrote. Upgrade pyflow")
    if (ledger := Ledger.of(run_dir)).steps or ledger.pending:
        if call is None:
            return await _undo_apply(run_dir, keep, done)
        done.stays.append("what is in your checkout, until you run `pyflow apply` again")
    if (root := view._run.header.root) and not os.path.isdir(root):
        raise UsageError(f"the run's tree {root} is gone, so there is nothing to take back there")
    logs = [] if dry_run else list(view._run.files.trees.values())
    begun = [n for log in logs if log.moving and log.moving.why == "undo" for n in log.to_move]
    try:
        async with between_attempts(run_dir, RecordedTrees, pretend=dry_run) as (run, tracker):
            undoing = await _chosen(run, tracker, id, keep, done)
            done.unsure = [] if yes else _unsure(undoing)
            await _undo(run, undoing, id, done, view._run.files.numbered(begun))
    except UsageError:
        raise
    except FlowError as error:
        done.problem = f"{error}. Once that is put right, `pyflow undo` goes on from here"
    return done


async def _undo_apply(run_dir: Path, keep: Sequence[str], done: Undone) -> Undone:
    plan, done.problem = await in_checkout(
        run_dir, keep, lambda run, store, checkout: checkout.take_back(), dry_run=done.dry_run
    )
    done.was_applied, done.conflicts = True, plan.conflicts
    done.changes = [] if done.problem else change_list(inverted(plan.steps))
    return done


async def _chosen(
    run: Run, tracker: Tracker, id: str | None, keep: Sequence[str], done: Undone
) -> Undoing:
    chosen = (
        changed.standing(run, absent_too=True) if id is None else _of_call(run, run.records[id])
    )
    paths = {path for steps in chosen.values() for step in steps for path in step.change}
    kept = {path for path in paths if is_named_by(keep, path)}
    for tree, steps in chosen.items():
        chosen[tree] = [step for step in steps if not step.change or step.change.keys() - kept]
        if split := [path for s in chosen[tree] if s.merge for path in s.held.keys() & kept]:
            raise UsageError(f"a merge is reverted whole, so --keep cannot leave out {split[0]}")
    undoing = Undoing(tracker, chosen, kept)
    for tree in [tree for tree in chosen if not await run_sync(tracker.is_on_disk, tree)]:
        if await undoing.narrow_to_branch(tree):
            done.stays += _closed(run, tree, by_name=id is not None)
    return undoing


def _unsure(undoing: Undoing) -> list[str]:
    return [p for p in changed.unsure_in(chain(*undoing.steps.values())) if p not in undoing.keep]


async def _undo(
    run: Run, undoing: Undoing, id: str | None, done: Undone, begun: list[Step]
) -> None:
    """`begun` are the steps of an undo that was cut short, which has just been finished."""
    project, chosen = undoing.tracker.settings.project, undoing.steps
    for tree in chosen if not (done.dry_run or done.unsure) else ():
        if tree != PROJECT and any(step.merge for step in chosen[tree]):
            await run_sync(RecordedTrees(run, project).checkout(tree).unsave)
    obstacles = await undoing.check()
    chosen |= {tree: [step for step in steps if step.stands] for tree, steps in chosen.items()}
    steps = sorted(chain(begun, *chosen.values()), key=lambda step: step.number)
    change = {p: pair for p, pair in changed.held_by(steps).items() if p not in undoing.keep}
    outcome = "Nothing was changed"
    if obstacles.unstored:
        outcome = f"A file is not stored if it is {TOO_LARGE}. {outcome}; --keep leaves a path out"
    if not (obstacles or done.dry_run or done.unsure):
        obstacles = await undoing.carry_out()
        outcome = "That happened during the undo. `pyflow diff` shows what is still there"
    if obstacles:
        done.conflicts, done.problem = obstacles.conflicts, f"{obstacles}. {outcome}"
        return
    if done.unsure:
        done.problem = (
            f"the change to {first_few(done.unsure)} may be someone else's. {outcome}; "
            "--yes takes it back too, and --keep leaves a path out"
        )
        if not done.dry_run:
            return
    done.calls = [{"id": e.id, "label": e.label} for e in changed.owners(run, reversed(steps))]
    done.changes = change_list(change, done.unsure)
    done.stays += await run_sync(_past_the_files, run, project, id)
    if id is not None and done.stays and not change:
        done.calls, done.problem = [], f"`{run.records[id].label}` cannot be taken back"


def _of_call(run: Run, record: Record) -> dict[str, list[Step]]:
    """Overlapping calls that share a change are taken back together."""
    if record.id in run.files.trees:
        return {record.id: [step for step in run.files.trees[record.id].steps if step.stands]}
    calls = {record, *together_with(run, record)}
    steps = sorted({s for each in calls for s in each.steps if s.is_in}, key=lambda s: s.number)
    return {steps[0].tree: steps} if steps else {}


def _closed(run: Run, tree: str, *, by_name: bool) -> list[str]:
    """What to say of work in a worktree that has no folder any more."""
    opening = run.records[tree]
    work = f"the work in `{opening.label}`"
    merges = (s for s in run.files.steps.values() if s.merge and s.stands)
    own = changed.owners(run, (s for s in merges if changed.source_of(run, s) == tree))
    if by_name and own:
        return [f"{work}, which is merged. For the merge: pyflow undo {run.id} {own[-1].id}"]
    if any(each.is_discard and each.tree == tree for each in run.last.records):
        return []
    return [f"{work}: it is on the branch {opening.value['branch']}, and not in your files"]


def _past_the_files(run: Run, project: Path, id: str | None) -> list[str]:
    """Only a write that ran commands can have done more than its change shows."""
    writes = [
        record
        for record in run.records.values()
        if id in (None, record.id) and record.wrote and EFFECTS.of(record).is_work
        if (record.inputs.opaque if record.inputs else not record.finished)
    ]
    merges = {step.merge["commit"] for step in run.files.steps.values() if step.merge}
    spans = [
        (each.started, each.ended or run.attempts[each.ran_in - 1].last_heard, _written(each))
        for each in writes
        if each.started and not each.tree
    ]
    commits = commits_during(project, spans)
    said = [f"the commit {id:.12} {subject}" for id, subject in commits.items() if id not in merges]
    if labels := [f"`{label}`" for label in dict.fromkeys(each.label for each in writes)]:
        said.append(f"what the commands of {first_few(labels)} did beyond the files that git sees")
    return said


def _written(record: Record) -> set[str]:
    states = (after for step in record.steps for _, after in step.change.values())
    return set(filter(None, map(content_of, states)))
