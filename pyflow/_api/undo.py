"""Taking back what a run or a call changed, and saying what cannot be."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from anyio.to_thread import run_sync

from pyflow._api.calls import change_list
from pyflow._api.changes import TOO_LARGE, why_untracked
from pyflow._api.reports import report
from pyflow._base.text import first_few
from pyflow._effects import EFFECTS
from pyflow._effects.tree_records import RecordedTrees, is_discard
from pyflow._engine.tracker import Tracker
from pyflow._engine.undoing import Undoing, between_attempts
from pyflow._journal.events import PROJECT
from pyflow._journal.file_log import Step
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._workspace import changed
from pyflow._workspace.repository import commits_during
from pyflow._workspace.states import content_of
from pyflow.errors import FlowError, UsageError

__all__ = ["Undone", "undo"]


@dataclass
class Undone:
    """What an undo did, or would do. With a `problem` it took nothing back, unless that says so."""

    run_id: str
    dry_run: bool
    calls: list[dict[str, str]] = field(default_factory=list)
    """The `id` and `label` of each write that is taken back, the latest first."""
    changes: list[dict[str, str]] = field(default_factory=list)
    """What those writes had done, as in a call's record."""
    stays: list[str] = field(default_factory=list)
    """What cannot be taken back, in words."""
    conflicts: list[str] = field(default_factory=list)
    problem: str | None = None


async def undo(run_dir: Path, call: str | None = None, *, dry_run: bool = False) -> Undone:
    """Take back the changes of the run, or of the call with this label or id."""
    view = await run_sync(report, run_dir)
    id, done = call if call is None else view.find_call(call).id, Undone(view.run_id, dry_run)
    if why := why_untracked(view):
        done.problem = why
        return done
    if view._run.unknown:
        raise UsageError(f"{run_dir} holds rows that a later pyflow wrote. Upgrade pyflow")
    logs = [] if dry_run else list(view._run.files.trees.values())
    begun = [n for log in logs if log.moving and log.moving.why == "undo" for n in log.to_move]
    try:
        async with between_attempts(run_dir, RecordedTrees, pretend=dry_run) as (run, tracker):
            await _undo(run, tracker, id, done, view._run.files.numbered(begun))
    except UsageError:
        raise
    except FlowError as error:
        done.problem = f"{error}. Once that is put right, `pyflow undo` goes on from here"
    return done


async def _undo(
    run: Run, tracker: Tracker, id: str | None, done: Undone, begun: list[Step]
) -> None:
    """`begun` are the steps of an undo that was cut short, which has just been finished."""
    chosen = changed.standing(run) if id is None else _of_call(run, run.records[id], done.stays)
    undoing = Undoing(tracker, chosen)
    for tree in [tree for tree in chosen if not await run_sync(tracker.is_on_disk, tree)]:
        if await undoing.narrow_to_branch(tree):
            done.stays += _closed(run, tree, by_name=id is not None)
    for tree in chosen if not done.dry_run else ():
        if tree != PROJECT and any(step.merge for step in chosen[tree]):
            await run_sync(RecordedTrees(run, tracker.settings.project).checkout(tree).unsave)
    obstacles = await undoing.check()
    steps = sorted(chain(begun, *chosen.values()), key=lambda step: step.number)
    change = {p: pair for p, pair in changed.held_by(steps).items() if p not in undoing.unstored}
    outcome = "Nothing was changed"
    if not obstacles and not done.dry_run:
        obstacles = await undoing.carry_out()
        outcome = "That happened during the undo. `pyflow diff` shows what is still there"
    if obstacles:
        done.conflicts, done.problem = obstacles.conflicts, f"{obstacles}. {outcome}"
        return
    writes = changed.owners(run, reversed(steps))
    done.calls = [{"id": each.id, "label": each.label} for each in writes]
    done.changes = change_list(change)
    if undoing.unstored:
        done.stays.append(f"the change to {first_few(undoing.unstored)}: not stored ({TOO_LARGE})")
    done.stays += await run_sync(_past_the_files, run, tracker.settings.project, id)
    if id is not None and done.stays and not change:
        done.calls, done.problem = [], f"`{run.records[id].label}` cannot be taken back"


def _of_call(run: Run, record: Record, stays: list[str]) -> dict[str, list[Step]]:
    if record.id in run.files.trees:
        return {record.id: [step for step in run.files.trees[record.id].steps if step.held]}
    steps = [step for step in changed.steps_of(record) if step.held]
    if shared := [step for step in steps if len(step.by) > 1]:
        others = [f"`{each.label}`" for each in changed.owners(run, shared) if each is not record]
        paths = first_few(sorted({path for step in shared for path in step.held}))
        stays.append(
            f"the change to {paths}: it is shared with {first_few(others)}. Undo the whole run"
        )
    own = [step for step in steps if len(step.by) == 1]
    return {own[0].tree: own} if own else {}


def _closed(run: Run, tree: str, *, by_name: bool) -> list[str]:
    """What to say of work in a worktree that has no folder any more."""
    opening = run.records[tree]
    work = f"the work in `{opening.label}`"
    merges = (s for s in run.files.steps.values() if s.merge and s.held)
    own = changed.owners(run, (s for s in merges if changed.source_of(run, s) == tree))
    if by_name and own:
        return [f"{work}, which is merged. For the merge: pyflow undo {run.id} {own[-1].id}"]
    if any(is_discard(each) and each.tree == tree for each in run.last.records):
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
