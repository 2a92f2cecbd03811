"""`apply`: an isolated run's change, put into the project's checkout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from anyio.to_thread import run_sync

from pyflow._api.calls import change_list
from pyflow._api.changes import TOO_LARGE
from pyflow._api.reports import report
from pyflow._base.protocol import Json
from pyflow._base.text import first_few
from pyflow._effects.tree_records import RecordedTrees
from pyflow._engine.tracking.undoing import between_attempts, project_of
from pyflow._files import changed
from pyflow._files.globs import is_named_by
from pyflow._files.plans import Plan
from pyflow._files.snapshots import SnapshotStore
from pyflow._isolation.applying import Applying, change_of, edited_by_hand
from pyflow._journal.events import PROJECT
from pyflow._journal.fold import Run
from pyflow.errors import FlowError, UsageError

__all__ = ["Applied", "apply"]


@dataclass
class Applied:
    """What an apply did to the checkout, or would do. With a `problem` it did nothing."""

    run_id: str
    dry_run: bool
    changes: list[dict[str, Json]] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problem: str | None = None


async def apply(run_dir: Path, *, keep: Sequence[str] = (), dry_run: bool = False) -> Applied:
    """The paths that match a glob in `keep` stay as they are."""
    view = await run_sync(report, run_dir)
    if view._run.header.root is None:
        raise UsageError(f"{view.run_id} is no isolated run, so it has nothing to apply")
    done = Applied(view.run_id, dry_run)
    if view.status != "ok":
        done.notes.append(f"the run is {view.status}, so its work may not be complete")

    def put_in(run: Run, store: SnapshotStore, checkout: Applying) -> Plan:
        standing = changed.standing(run)
        if any(step.unknown for step in standing.get(PROJECT, [])):
            raise UsageError(f"{run.id} has no snapshots of some of its changes")
        if edited := edited_by_hand(run, change := change_of(run, store)):
            where = run.header.root
            done.notes.append(f"edits by hand in {where} are left out: {first_few(edited)}")
        if standing.keys() - {PROJECT}:
            done.notes.append("work in its worktrees that is not merged is left out")
        return checkout.apply(change)

    plan, done.problem = await in_checkout(run_dir, keep, put_in, dry_run=dry_run)
    done.conflicts, done.changes = plan.conflicts, [] if done.problem else change_list(plan.steps)
    return done


async def in_checkout(
    run_dir: Path,
    keep: Sequence[str],
    act: Callable[[Run, SnapshotStore, Applying], Plan],
    *,
    dry_run: bool,
) -> tuple[Plan, str | None]:
    """The plan, and any problem. It holds the run's journal, so that no resume gets in between."""
    try:
        async with between_attempts(run_dir, RecordedTrees, pretend=dry_run) as (run, tracker):
            files, keeps = tracker.store.tree(project_of(run, run_dir)), partial(is_named_by, keep)
            checkout = await run_sync(partial(Applying, files, run_dir, keeps, dry_run=dry_run))
            plan = await run_sync(act, run, tracker.store, checkout)
    except UsageError:
        raise
    except (FlowError, OSError) as error:
        return Plan({}, [], []), str(error)
    if plan.conflicts:
        cause = f"your edits conflict with the change to {first_few(plan.conflicts)}"
    elif plan.unstored:
        cause = f"the change to {first_few(plan.unstored)} is not stored ({TOO_LARGE})"
    else:
        return plan, None
    return plan, f"{cause}. Nothing was changed; --keep leaves a path out"
