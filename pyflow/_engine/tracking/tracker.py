"""Keeping the journal's picture of the files up to date.

A *look* compares a tree with what the journal knows, and journals each difference as a call's
change, someone else's edit, or nobody's. `_files.ownership` decides which. A tree is snapshotted,
or changed by pyflow, by one task at a time.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct

from pyflow._base.config import Config
from pyflow._base.protocol import Json, Program
from pyflow._engine.effect import WorktreeFolders
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracking.contents import Contents
from pyflow._files.ownership import AfterDeath, attribute
from pyflow._files.snapshots import SnapshotStore, Tree
from pyflow._files.states import Change, State, same
from pyflow._git import receipts
from pyflow._journal import events
from pyflow._journal.events import PROJECT
from pyflow._journal.file_log import Step, TreeLog
from pyflow._journal.fold import Run
from pyflow.errors import FileMissing, FlowError

DIED = "died"
"""The file in a run's folder that the guardian touches once a killed run's processes are dead."""
_TICKS = 20_000_000
"""How far apart, in nanoseconds, a file system may put two things that happened at once."""
_LOST = (
    "this run's snapshots are gone. Its earlier changes cannot be shown, taken back or restored, "
    "and only the files that its calls are known to have used are compared"
)

_Merge = tuple[str, receipts.Merged]
"""A call, and the commit that it has made since the last look."""


class Tracking(Struct):
    """A `Tracker`'s settings."""

    project: Path
    config: Config
    stores: Path
    """The folder that holds the snapshot store."""
    leave_out: Sequence[Path]
    own_sources: Collection[str] = ()
    """The flow, the config and pyflow's logs: they count only for a call seen to read them."""
    is_on: bool = True

    @property
    def has_snapshots(self) -> bool:
        return self.is_on and self.config.snapshots

    @staticmethod
    def sources_of(run: Run, program: Program | None, flags: Mapping[str, Json]) -> set[str]:
        subflows = (each.value for each in run.records.values() if each.kind == "flow")
        programs = filter(None, (program, *subflows))
        modules = (module for each in programs for module in each["modules"].values())
        return {"pyflow.toml", *flags.get("outputs", ()), *(module["file"] for module in modules)}


class Tracker:
    def __init__(self, recorder: Recorder, settings: Tracking, worktrees: WorktreeFolders) -> None:
        self.settings, self._worktrees = settings, worktrees
        self.is_on, self.has_snapshots = settings.is_on, settings.has_snapshots
        self.store = SnapshotStore.of(settings.project, settings.config, settings.stores)
        self.locks: dict[str, anyio.Lock] = defaultdict(partial(anyio.Lock, fast_acquire=True))
        self.listed: list[Callable[[str, Path], dict[str, State]]] = []
        """Each gives, for a tree, the paths that listings had or lacked and now would not."""
        self.files_in = lru_cache(2)(self.store.files)
        self.contents = Contents(self.store, self.on_disk, settings.own_sources)
        self._recorder, self._files = recorder, recorder.run.files
        self._roots = {PROJECT: settings.project}
        self._looked_at: dict[str, int] = {}
        self._seen_meanwhile: dict[str, set[str]] = defaultdict(set)
        """By tree, the paths that have been looked at since its latest snapshot was begun."""
        self._rules_of: dict[str, str] = {}
        self._gitignore_changed = False
        self._guarded: ExitStack | None = None

    @property
    def moment(self) -> int:
        return self._files.moment

    def log(self, tree: str) -> TreeLog:
        return self._files.tree(tree)

    def steps(self, numbers: Iterable[int]) -> list[Step]:
        return self._files.numbered(numbers)

    def on_disk(self, tree: str) -> Tree:
        return self.store.tree(self._roots[tree], self.settings.leave_out)

    def is_private(self, tree: str) -> bool:
        """Whether nobody else is expected there: in a worktree, or in an isolated run's files."""
        return tree != PROJECT or self._recorder.run.header.root is not None

    def is_on_disk(self, tree: str) -> bool:
        """Find a tree's folder, for `on_disk` to use. This blocks."""
        if tree == PROJECT:
            return not self.is_private(tree) or self.settings.project.is_dir()
        if folder := self._worktrees.folder_of(tree):
            self._roots[tree] = folder
        return folder is not None

    async def open(self, tree: str) -> None:
        """See that a tree is on disk. One that had to be made again may have lost some writes."""
        if tree != PROJECT:
            self._roots[tree] = await self._worktrees.open(tree)
            async with self.locks[tree]:
                if self.log(tree).was_missing:
                    await self._look_everywhere(tree)

    def note_any_death(self) -> None:
        """Have the guardian record when a kill has ended the run's processes."""
        from pyflow._base.process import noting_death  # psutil is slow to import.

        if self._guarded is None:
            self._guarded = ExitStack()
            self._guarded.enter_context(noting_death(self._recorder.run_dir / DIED))

    def close(self) -> None:
        if self._guarded:
            self._guarded.close()
        self.store.close()

    def write(self, event: events.Event) -> None:
        self._recorder.write(event)

    async def commit(self) -> None:
        """Raise unless all that has been journaled is on disk."""
        if not await self._recorder.commit(self._recorder.writer.written):
            raise FlowError(f"cannot write the journal: {self._recorder.writer.fault}")

    def add_step(self, tree: str, by: tuple[str, ...], change: Change, **more: Json) -> None:
        self._gitignore_changed |= any(path.endswith(".gitignore") for path in change)
        number = next(reversed(self._files.steps), 0) + 1
        self.write(events.Changed(tree=tree, step=number, by=by, change=dict(change), **more))

    # Looks

    async def look(self, tree: str) -> str:
        """Take a snapshot, and give its id. Callers that wait for one together share it."""
        asked = time.monotonic_ns()
        async with self.locks[tree]:
            if self._looked_at.get(tree, 0) < asked:
                await self.look_now(tree)
            return self.log(tree).snapshot or ""

    async def look_now(self, tree: str, merge: _Merge | None = None) -> None:
        """`look`, for a caller that holds the tree's lock."""
        began, log = time.monotonic_ns(), self.log(tree)
        # While calls are writing, the ignore rules are those from before the first of them.
        since = self._rules_of.get(tree) if log.claims else None
        paths, known = set(log.unconfirmed), dict(log.known)
        self._seen_meanwhile[tree].clear()
        snapshot, found, ignored = await run_sync(self._compare_known, tree, since, paths, known)
        newer = {path: log.known[path] for path in self._seen_meanwhile.pop(tree, ())}
        found = {path: pair for path, pair in found.items() if path not in newer}
        if any(claim.reach in ("anything", "existing") for claim in log.claims.values()):
            # What commands do to the files that git ignores is not recorded.
            ignored = ignored.difference(log.steps_at, *(it.paths for it in log.claims.values()))
            newer |= {path: found.pop(path)[1] for path in ignored & found.keys()}
        if merge:
            self._add_merge(tree, found, merge)
        self._take_in(tree, found, snapshot=snapshot)
        if newer:
            self.write(events.Looked(tree=tree, seen=newer))
        self._looked_at[tree], self._rules_of[tree] = began, since or snapshot

    def look_at(self, tree: str, paths: Iterable[str], *, store: bool = False) -> dict[str, State]:
        """Look at a few paths without waiting, as before an agent's edit. Gives their states."""
        log, disk, paths = self.log(tree), self.on_disk(tree), list(paths)
        is_needed = store or any(path in log.steps_at for path in paths)
        now = disk.states(paths, store=is_needed and self.has_snapshots)
        if self.is_changing_files(tree):
            return now
        then = self._in_snapshot(tree, {p: it for p, it in now.items() if p not in log.known})
        self._take_in(tree, {path: (then.get(path, it), it) for path, it in now.items()})
        if new := {path: state for path, state in now.items() if path not in log.known}:
            self.write(events.Looked(tree=tree, seen=new))
        self._seen_meanwhile[tree].update(now)
        return now

    def is_changing_files(self, tree: str) -> bool:
        """Whether pyflow is in the middle of a move or a merge, which a look would misread."""
        log = self.log(tree)
        return bool(log.planned) or any(claim.reach == "commit" for claim in log.claims.values())

    def last_files(self, tree: str) -> Mapping[str, str] | None:
        """The files of the tree's last snapshot, if that is here."""
        snapshot = self.log(tree).snapshot
        is_here = snapshot and self.has_snapshots and self._has(snapshot)
        return self.files_in(snapshot) if snapshot and is_here else None

    def _in_snapshot(self, tree: str, now: Mapping[str, State]) -> dict[str, State]:
        """What the last snapshot has at some paths, as far as it covers them."""
        if not now or (files := self.last_files(tree)) is None:
            return {}
        ignored = self.on_disk(tree).ignored([p for p in now if now[p] and p not in files])
        return {path: files.get(path) for path in now.keys() - ignored}

    async def close_claim(self, tree: str, call: str) -> None:
        """End a call's claim. The caller holds the lock, and has looked since the work ended."""
        log = self.log(tree)
        self.write(events.Looked(tree=tree, closes=(call,)))
        since = self._rules_of.get(tree)
        if since and not log.claims and since != log.snapshot and self._gitignore_changed:
            # What comes into view or goes out of it by new ignore rules was not edited.
            self._gitignore_changed = False
            self.write(events.Looked(tree=tree, snapshot=await run_sync(self.on_disk(tree).take)))

    def _has(self, snapshot: str) -> bool:
        try:
            self.files_in(snapshot)
        except FileMissing:
            return False
        return True

    def _compare_known(
        self, tree: str, since: str | None, unconfirmed: set[str], known: Mapping[str, State]
    ) -> tuple[str, dict[str, tuple[State, State]], set[str]]:
        """`_compare`, with the known files that neither snapshot covers, which it names too."""
        last = self.log(tree).snapshot
        uncovered = known.keys() - (self.last_files(tree) or known)
        snapshot, found = self._compare(tree, last, since, [*unconfirmed | uncovered])
        differing = {path for path in uncovered if not same(known[path], found[path][1])}
        return snapshot, found, differing and differing - self.files_in(snapshot).keys()

    def _compare(
        self, tree: str, last: str | None, since: str | None, paths: list[str]
    ) -> tuple[str, dict[str, tuple[State, State]]]:
        disk = self.on_disk(tree)
        snapshot = disk.take(since)
        try:
            found = dict(self.store.change(last, snapshot)) if last else {}
        except FileMissing:
            found = {}  # `review` has said so.
        # A file that has come to be ignored is missing from the snapshot, and not from the tree.
        doubtful = [path for path, (_, now) in found.items() if now is None]
        for path, now in disk.states([*doubtful, *set(paths) - found.keys()]).items():
            found[path] = found.get(path, (now, now))[0], now
        return snapshot, found

    def _differences(self, tree: str, found: Change) -> dict[str, tuple[State, State]]:
        """A path's old state is the known one, or else that in `found`."""
        known = self.log(tree).known
        pairs = ((path, known.get(path, was), now) for path, (was, now) in found.items())
        return {path: (was, now) for path, was, now in pairs if not same(was, now)}

    def _add_merge(self, tree: str, found: Change, merge: _Merge) -> None:
        call, merged = merge
        if (commit := asdict(merged)) not in (step.merge for step in self.log(tree).steps):
            paths = sorted(found.keys() & {each["path"] for each in merged.changes})
            change = self._differences(tree, {path: found[path] for path in paths})
            self.add_step(tree, (call,), change, merge=commit)

    def _take_in(
        self, tree: str, found: Change, after_death: AfterDeath | None = None, **look: Json
    ) -> None:
        """Journal the differences, and then the `look` that found them."""
        log, exempt = self.log(tree), self.settings.own_sources
        parts = attribute(
            log,
            self._differences(tree, found),
            exempt,
            after_death or {},
            is_private=self.is_private(tree),
        )
        for owners, change in parts.by.items():
            self.add_step(tree, owners, change, unsure=tuple(sorted(parts.unsure & change.keys())))
        if parts.edits:
            absent = self.contents.absent_after(tree, log, parts.edits)
            self.write(events.Edited(tree=tree, change=parts.edits, absent=absent))
        if parts.nobodys or look.get("final") or look.get("snapshot", log.snapshot) != log.snapshot:
            made = tuple(parts.by_products)
            self.write(events.Looked(tree=tree, seen=parts.nobodys, by_products=made, **look))

    # The start and the end of an attempt

    async def review(self, *, resuming: bool = False) -> list[str]:
        """Look at every tree. Gives a warning if snapshots are lost, or raises `FlowError`."""
        warnings = []
        for tree, log in list(self._files.trees.items()):
            if not await run_sync(self.is_on_disk, tree):
                await self._note_missing(tree, resuming=resuming)
                continue
            if resuming and log.snapshot and not await run_sync(self._has, log.snapshot):
                warnings.append(_LOST)
            async with self.locks[tree]:
                await self._look_everywhere(tree, resuming=resuming)
        return warnings

    async def _note_missing(self, tree: str, *, resuming: bool) -> None:
        if not self.log(tree).was_missing:
            self.write(events.Looked(tree=tree, missing=True))
        is_real = resuming and not self._recorder.pretends
        if is_real and await run_sync(self._worktrees.needs_repair, tree):
            await self.open(tree)

    async def _look_everywhere(self, tree: str, *, resuming: bool = False) -> None:
        log, snapshot = self.log(tree), None
        found: dict[str, tuple[State, State]] = {}
        if log.snapshot and self.has_snapshots:
            if log.was_missing and not self._recorder.pretends:
                await run_sync(self._clear_what_was_taken_back, tree)
            is_there = await run_sync(self._has, log.snapshot) if log.claims else False
            since = log.snapshot if is_there else None
            snapshot, found = await run_sync(self._compare, tree, log.snapshot, since, [])
        found = await run_sync(self._add_known_paths, tree, found)
        if merge := await run_sync(self._merge_cut_short, log) if log.claims else None:
            self._add_merge(tree, found, merge)
        was_killed, was_missing = resuming and (log.claims or log.is_blind), log.was_missing
        after_death = self._after_death(tree, self._differences(tree, found)) if was_killed else {}
        self._take_in(tree, found, after_death, snapshot=snapshot, final=True)
        if absent := await run_sync(self._absent_merges, log):
            self.write(events.Edited(tree=tree, change={}, absent=absent))
        # What went with a worktree's folder was not taken out by anyone, and simply comes back.
        absent_steps = (s for s in log.steps if s.is_in and s.absent and not s.merge)
        if was_missing and (lost := tuple(step.number for step in absent_steps)):
            self.write(events.Moved(tree=tree, steps=lost, why="rewind"))

    def _clear_what_was_taken_back(self, tree: str) -> None:
        """A tree is made again from its branch, which may still hold writes that are out."""
        log, disk = self.log(tree), self.on_disk(tree)
        paths = [path for path, steps in log.steps_at.items() if not all(s.is_in for s in steps)]
        old = {
            path: (now, log.known[path])
            for path, now in disk.states(paths).items()
            if any(same(now, step.change[path][1]) for step in log.steps_at[path])
        }
        disk.apply(disk.plan([old]).steps)

    def _add_known_paths(self, tree: str, found: Change) -> dict[str, tuple[State, State]]:
        log, disk = self.log(tree), self.on_disk(tree)
        then: dict[str, State] = {}
        for listed in self.listed:
            then |= listed(tree, self._roots[tree])
        then |= log.known
        now = disk.states(then.keys() - found.keys())
        if self.has_snapshots:
            edited = [path for path in now.keys() & log.steps_at if not same(now[path], then[path])]
            now |= disk.states(edited, store=True)
        return {**found, **{path: (then[path], state) for path, state in now.items()}}

    def _after_death(self, tree: str, paths: Iterable[str]) -> AfterDeath:
        alive, died = self._recorder.writer.last_alive, 0
        with suppress(OSError):
            died = (self._recorder.run_dir / DIED).stat().st_mtime_ns
        changed = {path: _changed_at(self._roots[tree] / path) for path in paths}
        if died >= alive:
            return {path: "surely" for path, at in changed.items() if at > died}
        return {path: "perhaps" for path, at in changed.items() if at > alive + _TICKS}

    def gone_merges(self, log: TreeLog) -> list[Step]:
        """The tree's merges that their branches no longer hold. This blocks."""
        made = {s: receipts.Merged(**s.merge) for s in log.steps if s.merge and s.is_in}
        gone = receipts.gone(self.settings.project, list(made.values())) if made else []
        return [step for step, merged in made.items() if merged in gone]

    def _absent_merges(self, log: TreeLog) -> dict[int, tuple[str, ...]]:
        """`Step.absent`, for the merges that have gone or come back."""
        gone = self.gone_merges(log)
        merges = (step for step in log.steps if step.merge and step.is_in)
        absent = {step: tuple(sorted(step.change)) if step in gone else () for step in merges}
        return {step.number: paths for step, paths in absent.items() if paths != step.absent}

    def _merge_cut_short(self, log: TreeLog) -> _Merge | None:
        for call in (id for id, claim in log.claims.items() if claim.reach == "commit"):
            if merged := receipts.landed(self.settings.project, self._recorder.run.id, call):
                return call, merged
        return None


def _changed_at(place: Path) -> int:
    """When a file was last changed. If it was removed, its folder tells."""
    return os.lstat(next(filter(os.path.lexists, (place, *place.parents)))).st_ctime_ns
