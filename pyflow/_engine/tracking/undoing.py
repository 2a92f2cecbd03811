"""`pyflow undo`: taking a run's changes out of the files, between two attempts."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path

from anyio.to_thread import run_sync

from pyflow._base.config import load_config
from pyflow._base.os_errors import explained
from pyflow._engine import carry_over
from pyflow._engine.config import own_places
from pyflow._engine.effect import WorktreeFolders
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracking.moves import Mover, Obstacles, finish_what_was_cut_short
from pyflow._engine.tracking.tracker import Tracker, Tracking
from pyflow._files.changed import held_by
from pyflow._files.states import contents_in
from pyflow._git.landing import settle_after_a_kill
from pyflow._journal.events import Moved
from pyflow._journal.file import NAME, Writer
from pyflow._journal.file_log import Step
from pyflow._journal.fold import Run
from pyflow._store import places
from pyflow.errors import UsageError

NOT_STORED = (
    "the snapshots that this needs are not here: the run was copied or cleaned, or had "
    "snapshots = false"
)


def project_of(run: Run, run_dir: Path) -> Path:
    return carry_over.project_of(RunOptions(run_dir=run_dir), run)


@asynccontextmanager
async def between_attempts(
    run_dir: Path, worktrees: Callable[[Run, Path], WorktreeFolders], *, pretend: bool
) -> AsyncIterator[tuple[Run, Tracker]]:
    """Hold a run's journal, brought up to date with the files. With `pretend`, only in memory."""
    with explained(f"open the journal in {run_dir}", UsageError):
        writer = Writer(run_dir / NAME)
    with closing(writer):
        run = writer.run
        project = project_of(run, run_dir)
        config = load_config(project)
        settings = Tracking(
            run.root_in(project),
            config,
            places.stores_of(project, run_dir),
            leave_out=[run_dir, *own_places(project, config, run.last.options)],
            own_sources=Tracking.sources_of(run, run.last.program, run.last.options),
        )
        recorder = Recorder(writer, (), durable=True, pretends=pretend)
        tracker = Tracker(recorder, settings, worktrees(run, project))
        with tracker.store:
            if not pretend:
                writer.begin()
                await run_sync(settle_after_a_kill, settings.project)
                await finish_what_was_cut_short(tracker, list(run.files.trees))
            await tracker.review(resuming=True)
            yield run, tracker
            await tracker.commit()


@dataclass
class Undoing:
    """Steps to take out of their trees: all of them, or none."""

    tracker: Tracker
    steps: dict[str, list[Step]]
    keep: Collection[str] = ()
    """The paths to leave as they are."""
    _closed: set[str] = field(default_factory=set)

    async def narrow_to_branch(self, tree: str) -> bool:
        """For a closed worktree, undo only the merges on its branch. True if other steps stay."""
        steps = self.steps[tree]
        gone = await run_sync(self.tracker.gone_merges, self.tracker.log(tree))
        self.steps[tree] = [step for step in steps if step.merge and step not in gone]
        self._closed.add(tree)
        return self.steps[tree] != steps

    async def _revert(self, tree: str, *, dry_run: bool) -> Obstacles:
        """Revert a closed worktree's merges. Its branch moves in one step, so needs no intent."""
        steps = self.steps[tree]
        obstacles = await Mover(self.tracker, tree, "undo").commit(steps, dry_run=dry_run)
        if steps and not (obstacles or dry_run):
            seen = {path: was for step in reversed(steps) for path, (was, _) in step.change.items()}
            numbers = tuple(step.number for step in steps)
            self.tracker.write(Moved(tree=tree, steps=numbers, why="undo", seen=seen))
        return obstacles

    async def check(self) -> Obstacles:
        for tree, steps in self.steps.items():
            if tree in self._closed:
                if obstacles := await self._revert(tree, dry_run=True):
                    return obstacles
                continue
            needed = {content for s in steps if not s.merge for content in contents_in(s.held)}
            lost = await run_sync(self.tracker.store.objects.missing, needed)
            if lost or any(step.unknown for step in steps):
                return Obstacles(problem=NOT_STORED)
            plan, obstacles = await Mover(self.tracker, tree, "undo", self.keep).check(steps)
            # A file that needs no change has lost this one to a later write.
            paths = held_by(s for s in steps if not s.merge).keys() - plan.steps - {*self.keep}
            at = self.tracker.log(tree).steps_at
            later = [
                p
                for p in paths
                if any(s.is_in and s.number > steps[0].number and s not in steps for s in at[p])
            ]
            if obstacles or later:
                return obstacles or Obstacles(sorted(later))
        return Obstacles()

    async def carry_out(self) -> Obstacles:
        """Take the steps out. An obstacle here is one that has arisen since `check`."""
        for tree, steps in self.steps.items():
            if tree in self._closed:
                obstacles = await self._revert(tree, dry_run=False)
            else:
                obstacles = await Mover(self.tracker, tree, "undo", self.keep).move(steps)
            if obstacles:
                return obstacles
        return Obstacles()
