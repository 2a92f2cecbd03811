"""Keeping the journal's picture of the files up to date.

A *look* compares a tree with what the journal knows, and journals each difference as a call's
change, an outside edit, or neither. `_workspace.rules` decides which. A tree is looked at, or
changed by pyflow, by one task at a time.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from typing import Protocol

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct

from pyflow._base.config import Config
from pyflow._base.protocol import Json, Program
from pyflow._engine.recorder import Recorder
from pyflow._journal import events
from pyflow._journal.events import PROJECT
from pyflow._journal.file_log import Step, TreeLog
from pyflow._store.neighbours import Neighbours
from pyflow._workspace import merging, rules, searches
from pyflow._workspace.snapshots import SnapshotStore, Tree
from pyflow._workspace.states import (
    LINK,
    Change,
    State,
    alike,
    content_of,
    is_stored,
    kind_of,
    mode_of,
    same,
)
from pyflow.errors import FileMissing, FlowError

_LOST = (
    "this run's snapshots are gone. Its earlier changes cannot be shown, taken back or restored, "
    "and only the files that its calls are known to have used are compared"
)

_Merge = tuple[str, merging.Merged]
"""A call, and the commit that it has made since the last look."""


class WorktreeFolders(Protocol):
    """What the engine needs to know of a run's worktrees, which belong to their effects."""

    def folder_of(self, tree: str) -> Path | None:
        """The top of a worktree, if it is on disk and whole. This blocks."""

    def needs_repair(self, tree: str) -> bool:
        """Whether someone removed it while open, or changed its branch once closed. This blocks."""

    async def open(self, tree: str) -> Path:
        """The top of a worktree, which is made again if need be."""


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
    def sources_of(program: Program | None, flags: Mapping[str, Json]) -> set[str]:
        modules = program["modules"].values() if program else ()
        return {"pyflow.toml", *flags.get("outputs", ()), *(module["file"] for module in modules)}


def _not_yet_known(log: TreeLog, states: Mapping[str, State]) -> dict[str, State]:
    # Not a difference of key views, which would go through every known path on every read.
    return {path: state for path, state in states.items() if path not in log.known}


class Tracker:
    def __init__(self, recorder: Recorder, settings: Tracking, worktrees: WorktreeFolders) -> None:
        self.settings, self._worktrees = settings, worktrees
        self.is_on, self.has_snapshots = settings.is_on, settings.has_snapshots
        self.store = SnapshotStore.of(settings.project, settings.config, settings.stores)
        self.locks: dict[str, anyio.Lock] = defaultdict(partial(anyio.Lock, fast_acquire=True))
        self.suspects: list[Callable[[str, Path], dict[str, State]]] = []
        """Each gives, for a tree, paths that may have changed unnoticed, with their old states."""
        self.files_in = lru_cache(2)(self.store.files)
        self.links_in = lru_cache(2)(self._links_in)
        self.neighbours = Neighbours(settings.stores, recorder.run)
        self._recorder, self._files = recorder, recorder.run.files
        self._roots = {PROJECT: settings.project}
        self._looked_at: dict[str, int] = {}
        self._rules_of: dict[str, str] = {}
        self._gitignore_changed = False

    @property
    def clock(self) -> int:
        return self._files.clock

    def log(self, tree: str) -> TreeLog:
        return self._files.tree(tree)

    def steps(self, numbers: Iterable[int]) -> list[Step]:
        return self._files.numbered(numbers)

    def on_disk(self, tree: str) -> Tree:
        return self.store.tree(self._roots[tree], self.settings.leave_out)

    def is_on_disk(self, tree: str) -> bool:
        """Find a tree's folder, for `on_disk` to use. This blocks."""
        if tree == PROJECT:
            return True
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
        paths = list(log.unconfirmed)
        snapshot, found = await run_sync(self._compare, tree, log.snapshot, since, paths)
        await self.take_in(tree, found, merge=merge, snapshot=snapshot)
        self._looked_at[tree], self._rules_of[tree] = began, since or snapshot

    async def look_at(
        self, tree: str, paths: Iterable[str], *, store: bool = False
    ) -> dict[str, State]:
        """Look at some paths, and give their states. The caller holds the tree's lock."""
        now = await run_sync(partial(self.on_disk(tree).states, list(paths), store=store))
        log = self.log(tree)
        if log.snapshot and self.has_snapshots and (new := _not_yet_known(log, now)):
            then = await run_sync(self.files_in, log.snapshot)
            if not all(same(then.get(path), now[path]) for path in new):
                await self.look_now(tree)
        await self.take_in(tree, {path: (state, state) for path, state in now.items()})
        if new := _not_yet_known(log, now):
            self.write(events.Looked(tree=tree, seen=new))
        return now

    async def catch_up(self, tree: str, edits: Change) -> None:
        """Journal edits that a call saw, unless a look has since, and then what became of them."""
        async with self.locks[tree]:
            known = self.log(tree).known
            new = {path: it for path, it in edits.items() if same(known.get(path, it[0]), it[0])}
            await self.take_in(tree, new)
            await self.look_at(tree, edits)

    def glance(self, tree: str, paths: list[str], *, store: bool) -> dict[str, State]:
        """`look_at` for a simulated call, which cannot wait and is about to use these files."""
        log, now = self.log(tree), self.on_disk(tree).states(paths, store=store)
        known = (path for path in now if path in log.known)
        found = {p: (log.known[p], now[p]) for p in known if not same(log.known[p], now[p])}
        parts = rules.attribute(log, found, self.settings.own_sources)
        for owners, change in parts.by.items():
            self.add_step(tree, owners, change)
        if parts.outside:
            self.write(events.Edited(tree=tree, change=parts.outside))
        if seen := parts.no_edit | _not_yet_known(log, now):
            self.write(events.Looked(tree=tree, seen=seen))
        return now

    async def close_claim(self, tree: str, call: str) -> None:
        """End a call's claim. The caller holds the lock, and has looked since the work ended."""
        log = self.log(tree)
        self.write(events.Looked(tree=tree, closes=(call,)))
        since = self._rules_of.get(tree)
        if since and not log.claims and since != log.snapshot and self._gitignore_changed:
            # What comes into view or goes out of it by new ignore rules was not edited.
            self._gitignore_changed = False
            self.write(events.Looked(tree=tree, snapshot=await run_sync(self.on_disk(tree).take)))

    def _links_in(self, snapshot: str) -> list[str]:
        return [path for path, state in self.files_in(snapshot).items() if mode_of(state) == LINK]

    def _has(self, snapshot: str) -> bool:
        try:
            self.files_in(snapshot)
        except FileMissing:
            return False
        return True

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

    async def take_in(
        self,
        tree: str,
        found: Change,
        *,
        merge: _Merge | None = None,
        gone_merges: Collection[Step] = (),
        **look: Json,
    ) -> None:
        """Journal the differences. A path's old state is the known one, or else that in `found`."""
        log = self.log(tree)
        pairs = ((path, log.known.get(path, was), now) for path, (was, now) in found.items())
        differing = {path: (was, now) for path, was, now in pairs if not same(was, now)}
        if merge and (commit := asdict(merge[1])) not in (step.merge for step in log.steps):
            paths = sorted(differing.keys() & {each["path"] for each in merge[1].changes})
            self.add_step(tree, merge[:1], {p: differing.pop(p) for p in paths}, merge=commit)
        theirs = await self._written_by_other_runs() if differing and tree == PROJECT else ()
        parts = rules.attribute(log, differing, {*self.settings.own_sources, *theirs})
        for owners, change in parts.by.items():
            self.add_step(tree, owners, change)
        # In a worktree that has kept its folder, whatever a person did there stands.
        if tree != PROJECT and not log.was_missing:
            if parts.outside:
                self.write(events.Edited(tree=tree, change=parts.outside))
        elif parts.outside or gone_merges:
            nothing = partial(self._holds_nothing, tree, parts.outside)
            account = partial(rules.account_for, tree, log, parts.outside, gone_merges)
            self.write(await run_sync(account, nothing, self.store.compose))
        if parts.no_edit or look.get("final") or look.get("snapshot", log.snapshot) != log.snapshot:
            droppings = tuple(parts.droppings)
            self.write(events.Looked(tree=tree, seen=parts.no_edit, droppings=droppings, **look))

    async def _written_by_other_runs(self) -> set[str]:
        """What other runs wrote while a call that may change anything was running in this one."""
        claims, records = self.log(PROJECT).claims, self._recorder.run.records
        unbounded = (records.get(id) for id in claims if claims[id].reach == "anything")
        starts = [record.asked for record in unbounded if record]
        return (await run_sync(self.neighbours.since, min(starts))).paths if starts else set()

    def _holds_nothing(
        self, tree: str, edits: Change, path: str, before: State, after: State
    ) -> bool:
        now = edits[path][1]
        if now is None or alike(now, before):
            return not alike(now, after)
        if before is None or after is None:
            return before is not None
        if content_of(before) == content_of(after):
            return kind_of(now) != kind_of(after)
        base, ours, theirs = (self.content(tree, path, state) for state in (after, now, before))
        if base is None or ours is None or theirs is None:
            return False
        return self.store.objects.merge(base, ours, theirs) == ours

    def content(self, tree: str, path: str, state: State) -> bytes | None:
        """The bytes of a state, from the file if it has them, else from the store. This blocks."""
        try:
            if is_stored(state) and same(self.on_disk(tree).states([path])[path], state):
                return (self._roots[tree] / path).read_bytes()
            return self.store.objects.read(content_of(state) or "")
        except (FlowError, OSError, KeyError):
            return None

    # The start and the end of an attempt

    async def review(self, *, resuming: bool = False) -> list[str]:
        """Look at every tree, and settle what the outside edits affect. Gives any warnings."""
        warnings = []
        for tree, log in list(self._files.trees.items()):
            try:
                if not await run_sync(self.is_on_disk, tree):
                    await self._note_missing(tree, resuming=resuming)
                    continue
                if resuming and log.snapshot and not await run_sync(self._has, log.snapshot):
                    warnings.append(_LOST)
                async with self.locks[tree]:
                    await self._look_everywhere(tree, resuming=resuming)
            except FlowError as error:
                warnings.append(
                    f"cannot tell what has changed, so nothing is called stale: {error}"
                )
        if self._files.unsettled:
            run, sources = self._recorder.run, self.settings.own_sources
            self.write(
                events.Affected(calls=await run_sync(rules.settle, run, sources, self._finds))
            )
        return warnings

    async def _note_missing(self, tree: str, *, resuming: bool) -> None:
        if not self.log(tree).was_missing:
            self.write(events.Looked(tree=tree, missing=True))
        is_real = resuming and not self._recorder.pretends
        if is_real and await run_sync(self._worktrees.needs_repair, tree):
            await self.open(tree)

    def _finds(self, tree: str, pattern: str, path: str, state: State) -> bool:
        data = self.content(tree, path, state) if pattern else None
        return data is None or searches.is_found(pattern, data)

    async def _look_everywhere(self, tree: str, *, resuming: bool = False) -> None:
        log, snapshot = self.log(tree), None
        found: dict[str, tuple[State, State]] = {}
        if log.snapshot and self.has_snapshots:
            is_there = await run_sync(self._has, log.snapshot) if log.claims else False
            since = log.snapshot if is_there else None
            snapshot, found = await run_sync(self._compare, tree, log.snapshot, since, [])
        found = await run_sync(self._add_known_paths, tree, found)
        may_have_lost = log.was_missing or (resuming and tree == PROJECT)
        gone = await run_sync(self.gone_merges, log) if may_have_lost else []
        merge = await run_sync(self._merge_cut_short, log) if log.claims else None
        await self.take_in(
            tree, found, merge=merge, gone_merges=gone, snapshot=snapshot, final=True
        )

    def _add_known_paths(self, tree: str, found: Change) -> dict[str, tuple[State, State]]:
        then: dict[str, State] = {}
        for suspects in self.suspects:
            then |= suspects(tree, self._roots[tree])
        then |= self.log(tree).known
        now = self.on_disk(tree).states(then.keys() - found.keys())
        return {**found, **{path: (then[path], state) for path, state in now.items()}}

    def gone_merges(self, log: TreeLog) -> list[Step]:
        """The tree's merges that their branches no longer hold. This blocks."""
        held = {s: merging.Merged(**s.merge) for s in log.steps if s.merge and s.held}
        gone = merging.gone(self.settings.project, list(held.values())) if held else []
        return [step for step, merged in held.items() if merged in gone]

    def _merge_cut_short(self, log: TreeLog) -> _Merge | None:
        for call in (id for id, claim in log.claims.items() if claim.reach == "commit"):
            if merged := merging.landed(self.settings.project, self._recorder.run.id, call):
                return call, merged
        return None
