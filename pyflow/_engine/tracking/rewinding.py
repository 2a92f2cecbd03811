"""Keeping in a tree just the writes that this attempt has been given.

Before anything new uses a tree, the other writes are taken back. One that the flow asks for later
is restored. If taking one back might cost a person's work, the call waits for their answer.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import anyio
from anyio.to_thread import run_sync

from pyflow._base import atomic
from pyflow._base.text import first_few
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracking.moves import Mover, Obstacles, to_restore
from pyflow._engine.tracking.tracker import Tracker
from pyflow._files import changed
from pyflow._files.states import alike
from pyflow._git.committed import committed, unstage
from pyflow._git.merging import has_other_files
from pyflow._git.receipts import Merged
from pyflow._journal import events
from pyflow._journal.causes import following
from pyflow._journal.events import PROJECT, Move, Stale
from pyflow._journal.file_log import Step
from pyflow._journal.record import Record
from pyflow._store.places import kept_folder
from pyflow.errors import FlowError

_EITHER, _ONLY_LEAVING = ("--rewind", "--no-rewind"), ("--no-rewind",)


class Waits(Exception):
    """The call cannot go on until a person has answered what is in `Rewinder.questions`."""


class MoveFailed(Exception):
    """The files are between two states, so the run cannot go on until the move is finished."""


@contextmanager
def _in_a_move() -> Iterator[None]:
    """What goes wrong here is no failure of the call that happens to be waiting."""
    try:
        yield
    except FlowError as error:
        raise MoveFailed(str(error)) from None


def _missing(record: Record, absent_too: bool) -> list[Step]:
    return [step for step in record.steps if step.is_taken_back or (absent_too and step.absent)]


class Rewinder:
    def __init__(self, tracker: Tracker, recorder: Recorder, config: ResolvedConfig) -> None:
        self.ready: set[str] = set()
        """The trees that need no more preparing."""
        self.questions: dict[str, Stale] = {}
        """By call: those that are stale, and the writes that cannot be taken back unasked."""
        self.still_made: Collection[Record] = ()
        """The recorded calls that the flow makes as long as each gets its recorded answer."""
        self.refused: list[Record] = []
        """Those of them that run again."""
        self._tracker, self._recorder, self._run = tracker, recorder, recorder.run
        self._config = config
        self._in_doubt: set[Step] = set()
        self._behind: tuple[tuple[int, int], set[Record]] = (0, 0), set()
        self._turn = anyio.Lock(fast_acquire=True)

    async def prepare(self, tree: str) -> None:
        """Raises `Waits`."""
        async with self._turn:
            if tree in self.ready or not self._tracker.is_on:
                return
            await self._open(tree)
            await self._take_back(tree, self._not_given(tree, but=self.behind_a_question()))
            self.ready.add(tree)

    def behind_a_question(self) -> set[Record]:
        """The calls whose writes stay for now, since the person may want to keep them."""
        if not self.questions:
            return set()
        as_of = len(self.questions), len(self.refused)
        if self._behind[0] != as_of:
            asked = (id for id, each in self.questions.items() if not each.is_about_rewinding)
            stale = [self._run.records[id] for id in asked]
            behind = {*stale, *following(stale, self.still_made)}
            self._behind = as_of, behind - following(self.refused, self.still_made)
        return self._behind[1]

    async def _open(self, tree: str) -> None:
        if tree == PROJECT or self._recorder.pretends:
            return
        await self._tracker.open(tree)
        # Writes that were delivered before it turned out that their worktree had lost them.
        lost = [step for step in self._tracker.log(tree).steps if step.is_taken_back]
        ended = {each for each in self._owners(lost) if each.finished and self._is_given(each)}
        given = [step for step in lost if self._is_by(step, ended)]
        if obstacles := await self._move(tree, given, "restore"):
            raise FlowError(f"cannot put the work back in its worktree: {obstacles}")

    def _is_given(self, record: Record) -> bool:
        """A call that was cut short counts only if it goes on from where it was."""
        goes_on = record.finished or record.goes_on_in_place or record.status == "running"
        return record.ran_for_good or (record.used_in == self._run.last.number and goes_on)

    def _not_given(
        self, tree: str, but: Collection[Record] = (), *, merges: bool = False
    ) -> list[Step]:
        """The steps to take back. A merge is history, and is not among them until the end."""
        movable = (s for s in self._tracker.log(tree).steps if s.is_in and not s.stays)
        steps = [step for step in movable if merges or not step.merge]
        staying = {each for each in self._owners(steps) if each in but or self._is_given(each)}
        return [step for step in steps if not self._is_by(step, staying)]

    def merges_not_given(self, tree: str) -> list[Step]:
        return [step for step in self._not_given(tree, merges=True) if step.merge]

    async def reopen(self, opening: Record) -> None:
        """This worktree replaces others like it, so the flow no longer asks for their merges."""
        if not (merges := self.merges_not_given(opening.tree)):
            return
        records = self._run.records.values()
        alike = (r for r in records if (r.kind, r.request) == (opening.kind, opening.request))
        old_openings = [each for each in alike if not self._is_given(each)]
        later = following(old_openings, self._owners(merges))
        async with self._turn:
            merges = self.merges_not_given(opening.tree)
            await self._take_back(opening.tree, [s for s in merges if self._is_by(s, later)])

    def _owners(self, steps: Iterable[Step]) -> list[Record]:
        return changed.owners(self._run, steps)

    def _is_by(self, step: Step, calls: Collection[Record]) -> bool:
        return any(each in calls for each in self._owners([step]))

    async def restore(self, record: Record, *, absent_too: bool = False) -> Obstacles:
        """The flow has asked for a recorded write. Put back what is out. Raises `Waits`."""
        async with self._turn:
            if not _missing(record, absent_too):
                return Obstacles()
            tree = record.steps[0].tree
            with _in_a_move():
                await self._open(tree)
            wanted = {record, *self.still_made}
            if tree not in self.ready:
                await self._take_back(tree, self._not_given(tree, but=wanted))
            steps = _missing(record, absent_too)
            paths = {path for step in steps for path in step.change}
            merges = (s for s in self.merges_not_given(tree) if paths & s.change.keys())
            await self._take_back(tree, [s for s in merges if not self._is_by(s, wanted)])
            return await self._move(tree, steps, "restore")

    async def would_land_unchecked(self, record: Record, *, absent_too: bool) -> bool:
        """A merge with `current=True` comes back only onto the very files that it was made on."""
        out = [step for step in _missing(record, absent_too) if step.merge]
        if not (out and record.request.get("current")) or self.has_pretended(out[0].tree):
            return False
        first = Merged(**out[0].merge or {})
        return await run_sync(has_other_files, self._tracker.settings.project, first)

    def do_without(self, record: Record) -> None:
        """A write that cannot be restored counts as one that has left the files."""
        if steps := [step for step in record.steps if step.is_taken_back]:
            paths = tuple(path for step in steps for path in step.change)
            self._note_move(steps, "restore", left=paths)

    async def go_on(self, record: Record) -> None:
        """A write that was cut short runs again: from where it was in its session, or anew."""
        is_unwanted = record.session and any(
            s.last_move == "undo" or s.absent for s in record.steps
        )
        if record.goes_on_in_place and not is_unwanted and not await self.restore(record):
            return
        if record.session:
            self._recorder.write(events.Noted(id=record.id, session=""))
        async with self._turn:
            own = [step for step in record.steps if step.by == (record.id,) and not step.merge]
            await self._take_back(record.tree, [step for step in own if step.is_in])
            await self._keep_if_unsure(record, [step for step in own if step.is_taken_back])
            self._note_move(own, "abandon")

    def _note_move(self, steps: Sequence[Step], why: Move, **details: Any) -> None:
        """Journal a move that touches no file."""
        if numbers := tuple(step.number for step in steps):
            moved = events.Moved(tree=steps[0].tree, steps=numbers, why=why, **details)
            self._recorder.write(moved)

    async def flow_returned(self) -> None:
        """Take back the writes that the flow has not asked for, since now it never will."""
        for tree in filter(self._run.uses, list(self._run.files.trees)):
            if self._not_given(tree, merges=True):
                async with self._turn:
                    with _in_a_move():
                        await self._open(tree)
                    await self._take_back(tree, self._not_given(tree, merges=True))

    # Taking back

    async def _take_back(self, tree: str, steps: list[Step]) -> None:
        if not steps:
            return None
        if self._config.rewind is False:
            return self._leave(steps)
        if self._in_doubt.issuperset(steps):
            raise Waits
        obstacles = await self._obstacles(tree, steps, "rewind")
        doubts = await run_sync(self._doubts, tree, self._unanswered(tree, steps))
        if not (obstacles or doubts or (obstacles := await self._move(tree, steps, "rewind"))):
            return None
        if obstacles:
            paths = {*obstacles.conflicts, *obstacles.unstored}
            in_the_way = [s for s in steps if s.unknown or paths & s.change.keys()] or steps
            doubts = {s: (str(obstacles), sorted(paths & s.change.keys())) for s in in_the_way}
        flags = _ONLY_LEAVING if obstacles else _EITHER
        for step, (doubt, named) in doubts.items():
            why = f"it should be taken back, but {doubt}"
            for each in self._owners([step]):
                self.questions.setdefault(each.id, Stale(each.id, each.label, why, named, flags))
        self._in_doubt.update(steps)
        raise Waits

    def _unanswered(self, tree: str, steps: list[Step]) -> list[Step]:
        """`--rewind` is not for a file that has come into doubt only since it was said."""
        if not self._config.rewind:
            return steps
        last = self._config.flags.get("rewind_up_to", 0)
        seen = {p for s in self._tracker.log(tree).steps if s.number <= last for p in s.change}
        return [step for step in steps if not seen.issuperset(step.unsure)]

    def _doubts(self, tree: str, steps: list[Step]) -> dict[Step, tuple[str, list[str]]]:
        """For the steps that a person has to decide on: why, and at which paths. This blocks."""
        plain = [step.held for step in steps if not (step.merge or self._tracker.is_private(tree))]
        in_commits = committed(self._tracker.settings.project, plain, self._tracker.store)
        doubts = {}
        for step in steps:
            if unsure := changed.unsure_in([step]):
                doubts[step] = f"the change to {first_few(unsure, 3)} may be someone else's", unsure
            elif paths := [path for path in step.held if step.merge or path in in_commits]:
                doubts[step] = f"its change to {first_few(paths, 3)} is in a commit", paths
        return doubts

    def _leave(self, steps: list[Step]) -> None:
        for record in self._owners(steps):
            if record.used_in < self._run.last.number:
                self._recorder.write(events.Noted(id=record.id, dropped=True))
        self._note_move(steps, "leave")

    def _mover(self, tree: str, steps: list[Step], why: Move) -> Mover:
        """A file that has lost a change is no conflict once the person has answered for that."""
        kept = {each for each in self._owners(steps) if each.kept_at}
        is_answered = "stale" in self._config.flags
        answered = (step for step in steps if is_answered or self._is_by(step, kept))
        absent = {path for step in answered for path in step.absent if why != "restore"}
        return Mover(self._tracker, tree, why, absent - changed.held_by(steps).keys())

    async def _obstacles(self, tree: str, steps: list[Step], why: Move) -> Obstacles:
        """The files can tell a preview only until it has pretended to move something."""
        tracker = self._tracker
        if self.has_pretended(tree) or not await run_sync(tracker.is_on_disk, tree):
            return Obstacles()
        async with tracker.locks[tree]:
            return (await self._mover(tree, steps, why).check(steps))[1]

    async def _move(self, tree: str, steps: list[Step], why: Move) -> Obstacles:
        if not steps:
            return Obstacles()
        if self._recorder.pretends:
            return await self._obstacles(tree, steps, why) or self._pretend(tree, steps, why)
        # Half a move would leave the tree as neither the old run nor the new one had it.
        with anyio.CancelScope(shield=True):
            async with self._tracker.locks[tree]:
                if why == "abandon" and not self._tracker.is_private(tree):
                    paths = changed.held_by(step for step in steps if not step.merge)
                    await run_sync(unstage, self._tracker.settings.project, paths)
                with _in_a_move():
                    obstacles = await self._mover(tree, steps, why).move(steps)
        return obstacles

    def _pretend(self, tree: str, steps: list[Step], why: Move) -> Obstacles:
        """For a preview: move the steps in the journal's picture of the files alone."""
        seen, merged = dict(self._tracker.log(tree).known), self._tracker.store.merged
        conflicts = set()
        for step in steps if why == "restore" else reversed(steps):
            for path, (old, new) in (to_restore(step) if why == "restore" else step.held).items():
                old, new = (old, new) if why == "restore" else (new, old)
                was, seen[path] = seen[path], merged(old, seen[path], new)
                if seen[path] == was and not (alike(was, new) or alike(old, new) or step.merge):
                    conflicts.add(path)
        if conflicts and self.has_pretended(tree):  # Until then, the files themselves have told.
            return Obstacles(sorted(conflicts))
        self._note_move(steps, why, seen=seen)
        return Obstacles()

    def has_pretended(self, tree: str) -> bool:
        moves = self._run.last.moves
        return self._recorder.pretends and any(m.tree == tree and m.why != "leave" for m in moves)

    # A call that a person retries or skips

    async def why_not_abandon(self, record: Record, *, even_unsure: bool) -> str | None:
        """Why a call's change cannot be taken back. The call may still be running."""
        claim = self._tracker.log(record.tree).claims.get(record.id)
        if claim and claim.reach != "named":
            await self._tracker.look(record.tree)
        if not (steps := [step for step in record.steps if step.is_in]):
            return None
        if shared := [step for step in steps if len(step.by) > 1]:
            others = [f"`{each.label}`" for each in self._owners(shared) if each is not record]
            return (
                f"the change to {first_few([*changed.held_by(shared)])} may be the work of "
                f"{first_few(others, 3)}. You can still tell it to put its own part back and stop"
            )
        if not even_unsure and (doubts := await run_sync(self._doubts, record.tree, steps)):
            return (
                f"{'; '.join(why for why, _ in doubts.values())}. --yes takes it out of the files"
            )
        obstacles = await self._obstacles(record.tree, steps, "abandon")
        return str(obstacles) if obstacles else None

    async def abandon(self, record: Record, *, even_unsure: bool) -> str | None:
        """Take back for good what a call that has been stopped had changed, or say why not."""
        if why := await self.why_not_abandon(record, even_unsure=even_unsure):
            return why
        steps = [step for step in record.steps if step.is_in]
        await self._keep_if_unsure(record, steps)
        if obstacles := await self._move(record.tree, steps, "abandon"):
            return str(obstacles)
        self._note_move(record.steps, "abandon")
        return None

    async def _keep_if_unsure(self, record: Record, steps: list[Step]) -> None:
        """No call's diff shows a step that is abandoned, and this may be a person's work."""
        if self._recorder.pretends or not any(step.unsure for step in steps):
            return
        store, project = self._tracker.store, self._tracker.settings.project
        file = kept_folder(self._recorder.run_dir) / f"{record.id}-{steps[0].number}.patch"
        change = await run_sync(store.compose, [each.change for each in steps])
        await run_sync(lambda: atomic.replace(file, store.patch(change, project)))
        self._recorder.say(f"what is taken back of `{record.label}` is kept in {file}")
