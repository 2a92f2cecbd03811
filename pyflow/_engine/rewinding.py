"""Bringing a tree into line with the writes that this attempt has been given.

Before anything new uses a tree, the recorded writes that the flow has not asked for are taken back.
One that it asks for later, or that has gone, is restored.
"""

import anyio
from anyio.to_thread import run_sync

from pyflow._engine.config import ResolvedConfig
from pyflow._engine.moves import Mover, Obstacles
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracker import Tracker
from pyflow._journal import events
from pyflow._journal.events import PROJECT, Move
from pyflow._journal.file_log import Step
from pyflow._journal.record import Record
from pyflow._workspace import rules
from pyflow.errors import FlowError


class Rewinder:
    def __init__(self, tracker: Tracker, recorder: Recorder, config: ResolvedConfig) -> None:
        self.ready: set[str] = set()
        """The trees that need no more preparing."""
        self._tracker, self._recorder, self._run = tracker, recorder, recorder.run
        self._rewinds_project = config.rewinds
        self._turn = anyio.Lock(fast_acquire=True)

    def rewinds(self, tree: str) -> bool:
        return self._tracker.has_snapshots and (tree != PROJECT or self._rewinds_project)

    def would_help_if_asked(self) -> bool:
        """Whether `--rewind` could take anything back: it leaves the writes already asked for."""
        writes = (each for each in self._run.records.values() if each.wrote)
        return self._tracker.has_snapshots and any(
            each.used_in < self._run.last.number for each in writes
        )

    async def prepare(self, tree: str) -> None:
        async with self._turn:
            await self._prepare(tree)

    async def go_on(self, record: Record) -> None:
        """A write that was cut short runs again: from where it was in its session, or anew."""
        if record.goes_on_in_place:
            return await self.restore(record)
        async with self._turn:
            own = [step for step in record.steps if step.by == (record.id,)]
            if own and self.rewinds(own[0].tree):
                await self._move(own[0].tree, own, "abandon")
        return None

    async def restore(self, record: Record) -> None:
        """The flow has asked for a recorded write. Put it back if it is out."""
        async with self._turn:
            if any(step.due for step in record.steps):
                tree = record.steps[0].tree
                await self._prepare_or_end(tree)
                await self._move(tree, [step for step in record.steps if step.due], "restore")

    async def flow_returned(self) -> None:
        """Rewind the writes that the flow has not asked for, since now it never will."""
        for tree in list(self._run.files.trees):
            if self._run.uses(tree) and rules.undelivered(self._run, tree):
                async with self._turn:
                    await self._prepare_or_end(tree)

    async def _prepare_or_end(self, tree: str) -> None:
        """`_prepare` outside any live call, where a failure can only end the attempt."""
        try:
            await self._prepare(tree)
        except FlowError as error:
            raise MoveFailed(str(error)) from None

    async def _prepare(self, tree: str) -> None:
        if tree in self.ready or not self._tracker.is_on:
            self.ready.add(tree)
            return
        if not self._recorder.pretends:
            await self._tracker.open(tree)
        if (steps := rules.undelivered(self._run, tree)) and self.rewinds(tree):
            await self._move(tree, steps, "rewind")
        if left := tuple(step.number for step in rules.undelivered(self._run, tree, shared=True)):
            self._recorder.write(events.Left(tree=tree, steps=left))
        self.ready.add(tree)
        # Writes that were delivered before it turned out that their worktree had lost them.
        given = (self._run.records.get(id) for s in self._tracker.log(tree).steps for id in s.by)
        for record in dict.fromkeys(given) if tree != PROJECT else ():
            if record and record.finished and record.used_in == self._run.last.number:
                await self._move(tree, [step for step in record.steps if step.due], "restore")

    async def _move(self, tree: str, steps: list[Step], why: Move) -> None:
        if not steps:
            return None
        if self._recorder.pretends:
            return await self._pretend(tree, steps, why)
        # Half a move would leave the tree as neither the old run nor the new one had it.
        with anyio.CancelScope(shield=True):
            async with self._tracker.locks[tree]:
                try:
                    obstacles = await Mover(self._tracker, tree, why).move(steps)
                except FlowError as error:
                    raise MoveFailed(str(error)) from None
        return self._warn_of(obstacles, steps, why)

    async def _pretend(self, tree: str, steps: list[Step], why: Move) -> None:
        """A preview's move. It can foresee obstacles only until it has pretended to move one."""
        tracker = self._tracker
        if not self.has_pretended(tree) and await run_sync(tracker.is_on_disk, tree):
            async with tracker.locks[tree]:
                _, obstacles = await Mover(tracker, tree, why).check(steps)
            if obstacles:
                return self._warn_of(obstacles, steps, why)
        numbers = tuple(step.number for step in steps)
        return self._recorder.write(events.Moved(tree=tree, steps=numbers, why=why))

    def has_pretended(self, tree: str) -> bool:
        return any(move.tree == tree for move in self._run.last.moves)

    def _warn_of(self, obstacles: Obstacles, steps: list[Step], why: Move) -> None:
        if obstacles:
            labels = [self._run.records[id].label for id in steps[-1].by if id in self._run.records]
            what = f"`{labels[0]}`" if labels else "a write"
            doing = f"restore {what}" if why == "restore" else f"rewind {what} and those before it"
            self._recorder.say(f"cannot {doing}: {obstacles}", "warning")


class MoveFailed(Exception):
    """The files are between two states, so the run cannot go on until the move is finished."""
