"""What a run has changed, and which of that is still in the files. No I/O."""

from collections.abc import Iterable

from pyflow._journal.events import PROJECT
from pyflow._journal.file_log import Step
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._workspace.states import Change, between, combined, contents_in


def steps_of(record: Record) -> list[Step]:
    """A call's steps, less those of a killed try that were cleared away before the next."""
    return [step for step in record.steps if record.id in step.by]


def standing(run: Run) -> dict[str, list[Step]]:
    """The steps that are in the project, and in each of the flow's worktrees but not yet merged."""
    merged_at = {
        source_of(run, step): step.number for step in run.files.steps.values() if step.merge
    }
    logs, found = run.files.trees, {}
    for tree in filter(logs.__contains__, [PROJECT, *(each.id for each in run.last.records)]):
        if steps := [s for s in logs[tree].steps if s.held and s.number > merged_at.get(tree, 0)]:
            found[tree] = steps
    return found


def source_of(run: Run, merge: Step) -> str | None:
    """The worktree whose work a merge brought."""
    return next((each.tree for each in owners(run, [merge])), None)


def owners(run: Run, steps: Iterable[Step]) -> list[Record]:
    ids = dict.fromkeys(id for step in steps for id in step.by)
    return [run.records[id] for id in ids if id in run.records]


def held_by(steps: Iterable[Step]) -> Change:
    return combined(step.part(step.held) for step in steps)


def contents_needed(run: Run) -> set[str]:
    """All that it takes to show, move and merge the run's changes, besides its last snapshots."""
    changes: list[Change] = [step.change for step in run.files.steps.values()]
    for log in run.files.trees.values():
        changes.append(between({}, log.known))
        changes += [{e.path: (e.was, e.now)} for edits in log.edits_at.values() for e in edits]
        changes += [log.planned.change] if log.planned else []
    return {content for change in changes for content in contents_in(change)}
