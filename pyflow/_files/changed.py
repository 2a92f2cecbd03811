"""What a run has changed, and which of that is still in the files. No I/O."""

from collections.abc import Iterable
from typing import Literal

from pyflow._files.states import Change, between, combined, contents_in
from pyflow._journal.events import PROJECT
from pyflow._journal.file_log import Step
from pyflow._journal.fold import Run
from pyflow._journal.record import Record

Undoing = Literal["all", "part"]


def standing(run: Run, *, absent_too: bool = False) -> dict[str, list[Step]]:
    """The steps that are in the project, and in each of the flow's worktrees but not yet merged."""
    merged_at = {
        source_of(run, step): step.number for step in run.files.steps.values() if step.merge
    }
    logs, found = run.files.trees, {}
    for tree in filter(logs.__contains__, [PROJECT, *(each.id for each in run.last.records)]):
        steps = [step for step in logs[tree].steps if step.number > merged_at.get(tree, 0)]
        if steps := [step for step in steps if step.stands or (absent_too and step.is_in)]:
            found[tree] = steps
    return found


def undone(run: Run) -> Undoing | None:
    """How much of the run's change `undo` has taken back since its last attempt."""
    if not run.last.was_undone:
        return None
    log = run.files.tree(PROJECT)
    taken = combined(step.change for step in log.steps if step.last_move == "undo")
    is_kept = any(log.known.get(path) == made for path, (_, made) in taken.items())
    return "part" if is_kept or PROJECT in standing(run) else "all"


def source_of(run: Run, merge: Step) -> str | None:
    """The worktree whose work a merge brought."""
    return next((each.tree for each in owners(run, [merge])), None)


def owners(run: Run, steps: Iterable[Step]) -> list[Record]:
    ids = dict.fromkeys(id for step in steps for id in step.by)
    return [run.records[id] for id in ids if id in run.records]


def held_by(steps: Iterable[Step]) -> Change:
    return combined(step.held for step in steps)


def unsure_in(steps: Iterable[Step]) -> list[str]:
    """The paths at which what the steps hold may be someone else's change."""
    return sorted({path for step in steps for path in step.held.keys() & step.unsure})


def contents_needed(run: Run) -> set[str]:
    """All that it takes to show, move and merge the run's changes, besides its last snapshots."""
    changes: list[Change] = [step.change for step in run.files.steps.values()]
    for log in run.files.trees.values():
        changes.append(between({}, log.known))
        changes += [{p: (e.was, e.now)} for p, edits in log.edits_at.items() for e in edits]
        changes += [log.planned.change] if log.planned else []
    return {content for change in changes for content in contents_in(change)}
