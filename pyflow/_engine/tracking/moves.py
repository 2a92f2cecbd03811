"""Taking writes out of a tree and putting them back: all of them or none, and safe from a kill."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import groupby

from anyio.to_thread import run_sync
from msgspec import Struct

from pyflow._engine.tracking.tracker import Tracker
from pyflow._files.plans import Plan
from pyflow._files.states import Change
from pyflow._git import merging
from pyflow._git.landing import settle_after_a_kill
from pyflow._git.receipts import Merged
from pyflow._journal import events
from pyflow._journal.events import Move
from pyflow._journal.file_log import Step
from pyflow.errors import FlowError, MergeConflict


class Obstacles(Struct):
    """Why steps cannot move. It is false if they can."""

    conflicts: list[str] = []
    unstored: list[str] = []
    """The store lacks their content: it is too large, in a nested repository, or cleaned away."""
    problem: str | None = None

    def __bool__(self) -> bool:
        return bool(self.conflicts or self.unstored or self.problem)

    def __str__(self) -> str:
        if self.problem:
            return self.problem
        paths = ", ".join((self.conflicts or self.unstored)[:5])
        return f"later edits conflict in {paths}" if self.conflicts else f"no snapshot has {paths}"


class Mover:
    """Moves the steps of one tree, which come oldest first, but for the paths to `keep`.

    The caller holds the tree's lock.
    """

    def __init__(self, tracker: Tracker, tree: str, why: Move, keep: Collection[str] = ()) -> None:
        self._tracker, self._tree, self._why, self._keep = tracker, tree, why, keep
        self._log, self._is_out = tracker.log(tree), why != "restore"

    async def check(self, steps: Sequence[Step]) -> tuple[Plan, Obstacles]:
        """What `move` would do to the files. It touches none."""
        self._tracker.look_at(self._tree, {path for step in steps for path in step.change})
        # git sees an obstacle in a file that another of the steps is about to clear.
        plain = {path for step in steps if not step.merge for path in step.change}
        merges = [step for step in steps if step.merge and plain.isdisjoint(step.change)]
        # git alone judges the others, since it sees past line ends and filters.
        judged_here = [step for step in steps if step not in merges]
        try:
            plan = await run_sync(self._plan, steps, judged_here)
        except FlowError as error:
            return Plan({}, [], []), Obstacles(problem=str(error))
        obstacles = Obstacles(plan.conflicts, plan.unstored)
        if any(step.unknown for step in steps):
            obstacles.problem = "a write ran with snapshots = false"
        return plan, await self.commit(merges, dry_run=True) or obstacles

    async def commit(self, steps: Sequence[Step], *, dry_run: bool = False) -> Obstacles:
        """Move merges, by adding commits to their branches. It journals nothing."""
        merges = [Merged(**step.merge) for step in steps if step.merge]
        move = merging.take_back if self._is_out else merging.restore
        project, in_order = self._tracker.settings.project, merges[::-1] if self._is_out else merges
        try:
            await run_sync(partial(move, project, in_order, dry_run=dry_run))
        except MergeConflict as error:
            return Obstacles(list(error.paths))
        except FlowError as error:
            return Obstacles(problem=str(error))
        return Obstacles()

    async def move(self, steps: Sequence[Step]) -> Obstacles:
        plan, obstacles = await self.check(steps)
        if obstacles:
            return obstacles
        numbers = tuple(step.number for step in steps)
        keep = tuple(sorted(self._keep))
        self._tracker.write(events.Moving(tree=self._tree, steps=numbers, why=self._why, keep=keep))
        if not any(step.merge for step in steps):
            return await self.finish(plan)
        # What git makes of a file that other steps have changed shows only once they have moved.
        late = await self.finish()
        if late and self._is_out and (moved := [step for step in steps if not step.is_in]):
            await Mover(self._tracker, self._tree, "restore").move(moved)
        return late

    async def finish(self, plan: Plan | None = None) -> Obstacles:
        """Carry out the journaled intent, or what a kill left of it."""
        tracker, log, obstacles = self._tracker, self._log, Obstacles()
        if planned := log.planned:
            obstacles.conflicts += await self._apply(planned.steps, planned.change, ())
        steps = tracker.steps(log.to_move)
        groups = [list(alike) for _, alike in groupby(steps, lambda step: bool(step.merge))]
        for group in reversed(groups) if self._is_out else groups:
            numbers = tuple(step.number for step in group)
            if group[0].merge:
                await tracker.commit()
                if in_the_way := await self.commit(group):
                    return self._give_up(in_the_way)
                paths = [each["path"] for step in group for each in (step.merge or {})["changes"]]
                self._moved(numbers, await run_sync(tracker.on_disk(self._tree).states, paths))
                continue
            its_plan = plan or await run_sync(self._plan, group, group)
            if its_plan.conflicts:
                return self._give_up(Obstacles(its_plan.conflicts))
            change = dict(its_plan.steps)
            tracker.write(events.Planned(tree=self._tree, steps=numbers, change=change))
            await tracker.commit()
            obstacles.conflicts += await self._apply(numbers, change, its_plan.unstored)
        return obstacles

    async def _apply(
        self, numbers: tuple[int, ...], change: Change, unstored: Sequence[str]
    ) -> list[str]:
        left = await run_sync(self._tracker.on_disk(self._tree).apply, change)
        seen = {path: after for path, (_, after) in change.items() if path not in left}
        self._moved(numbers, seen, (*left, *unstored))
        return left

    def _moved(
        self, steps: tuple[int, ...], seen: dict[str, str | None], left: tuple[str, ...] = ()
    ) -> None:
        moved = events.Moved(tree=self._tree, steps=steps, why=self._why, seen=seen, left=left)
        self._tracker.write(moved)

    def _give_up(self, obstacles: Obstacles) -> Obstacles:
        self._moved((), {})
        return obstacles

    def _plan(self, steps: Sequence[Step], among: Sequence[Step]) -> Plan:
        """For the paths of the steps `among` alone."""
        parts = [step.change if self._is_out else to_restore(step) for step in steps]
        paths = {path for step in among for path in step.change}.difference(self._keep)
        changes = [{p: pair for p, pair in part.items() if p in paths} for part in parts]
        return self._tracker.on_disk(self._tree).plan(changes, reverse=self._is_out)


def to_restore(step: Step) -> Change:
    """The part of a step's change that is not in the files."""
    return {path: step.change[path] for path in sorted(step.change.keys() - step.held.keys())}


async def finish_what_was_cut_short(tracker: Tracker, trees: Sequence[str]) -> None:
    """Finish any merge or move that a kill cut short. Every command on a run does this first."""
    for tree in trees:
        if not await run_sync(tracker.is_on_disk, tree):
            continue
        await run_sync(settle_after_a_kill, tracker.on_disk(tree).root)
        if moving := tracker.log(tree).moving:
            async with tracker.locks[tree]:
                await Mover(tracker, tree, moving.why, moving.keep).finish()
