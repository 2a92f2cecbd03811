"""Answers across runs: looked up before an agent call goes live, and stored when it has ended.

A needless miss costs cents, and a wrong hit costs trust. So whatever cannot be told is a miss.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct

from pyflow._base.protocol import Json, encode
from pyflow._base.text import headline
from pyflow._effects.cache_keys import CacheKeys
from pyflow._effects.cache_views import Views
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import Abandoned, LiveCall, Recalled
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracker import Tracker
from pyflow._engine.watch import INSTRUCTIONS, Watch
from pyflow._engine.workload import Chores
from pyflow._journal import revisions
from pyflow._journal.events import PROJECT, Hit, Inputs, Miss
from pyflow._store.cache import Cache, Entry, Stored
from pyflow._workspace import fingerprints
from pyflow._workspace.fingerprints import Fingerprint, TreeView, Unsure, digest
from pyflow._workspace.states import State, between
from pyflow.errors import FlowError

_MOST_PATHS = 20

Check = Callable[[Json], Awaitable[str | None]]


class _Lookup(Struct):
    key: str
    tree: str
    skill: Path | None
    is_redone: bool

    def whole_key(self) -> str:
        """The key, with a digest of the skill's folder, which may lie outside the tree."""
        return digest([self.key, self.skill and fingerprints.folder_digest(self.skill)])


class _Candidate(NamedTuple):
    stored: Stored
    miss: Miss | None
    files: dict[str, State]


class _NeedsAView(Exception):
    """An entry cannot be judged without a look at the whole tree."""


class AnswerCache:
    def __init__(
        self,
        options: RunOptions,
        config: ResolvedConfig,
        recorder: Recorder,
        tracker: Tracker,
        keys: CacheKeys,
        views: Views,
        chores: Chores,
    ) -> None:
        # Less is known of a vendor that is given as an object, so the config's word is not enough.
        is_asked_for = config.flags.get("cache") if options.fake else config.caches
        self.is_on = bool(is_asked_for) and not (options.isolated or options.preview)
        self._may_write = not config.flags.get("cache_read_only")
        self._cache = Cache(config.cache_folder, config.file.cache)
        self._recorder, self._tracker, self._keys, self._views = recorder, tracker, keys, views
        self._missed: dict[LiveCall, tuple[_Lookup, str]] = {}
        """The calls that missed, each with the key that it will be stored under."""
        self._in_order = anyio.Lock(fast_acquire=True)
        self._has_grown = False
        chores.at_exit.append(self._prune)

    # Looking up

    async def look_up(
        self, call: LiveCall, vendor: str, schema: Json, skill: Path | None, check: Check
    ) -> Recalled | None:
        """A stored answer that still holds. Calls take turns, so misses queue in their order."""
        record = call.record
        lookup = _Lookup(
            self._keys.of(record, vendor, schema),
            record.tree,
            skill,
            revisions.is_redone(self._recorder.run, record),
        )
        async with self._in_order:
            if call.run_is_ending:
                raise Abandoned
            try:
                key = await run_sync(lookup.whole_key) if skill else lookup.whole_key()
                self._missed[call] = lookup, key
                found = Miss("redo") if lookup.is_redone else await self._find(call, key, check)
            except (Unsure, FlowError, OSError) as error:
                found = Miss("unsure", detail=str(error))
        if isinstance(found, Miss):
            call.note(miss=found)
            return None
        del self._missed[call]
        return found

    async def _find(self, call: LiveCall, key: str, check: Check) -> Recalled | Miss:
        """An entry that holds, or else what is wrong with the one that was last used."""
        tree = self._missed[call][0].tree
        view, since = self._views.at_hand(tree), self._tracker.clock
        try:
            candidates, misses = await run_sync(self._candidates, key, tree, view)
        except _NeedsAView:
            view, since = await self._views.take(tree)
            candidates, misses = await run_sync(self._candidates, key, tree, view)
        for at, (stored, miss, files) in enumerate(candidates):
            entry = stored.entry
            if miss is None and (problem := await check(entry.value)):
                miss = Miss("invalid", detail=headline(problem, 200))
            if miss is not None:
                misses.insert(at, miss)
                continue
            if self._may_write:
                self._cache.note_use(stored)
            for denial in entry.denials:
                call.note(denied=denial)
            searches = tuple(found.search for found in entry.inputs.searches)
            if files or searches or entry.opaque:
                call.inputs = Inputs(
                    tree=tree, since=since, files=files, searches=searches, opaque=entry.opaque
                )
            return Recalled(entry.value, entry.origin)
        return misses[0]

    def _candidates(
        self, key: str, tree: str, view: TreeView | None
    ) -> tuple[list[_Candidate], list[Miss]]:
        """The entries, each with what is wrong with it; and the reason if there is none."""
        entries, damaged = self._cache.entries(key)
        candidates = [self._judged(stored, tree, view) for stored in entries]
        return candidates, [Miss("damaged" if damaged else "new")]

    def _judged(self, stored: Stored, tree: str, view: TreeView | None) -> _Candidate:
        """What takes no snapshot comes first, so that most misses cost none."""
        entry, then = stored.entry, stored.entry.inputs
        if self._cache.has_expired(entry):
            return _Candidate(stored, Miss("expired"), {})
        if entry.root and entry.root != digest(str(self._root_of(tree))):
            return _Candidate(stored, Miss("elsewhere"), {})
        files, miss = {}, None
        if then.files:
            disk = self._tracker.on_disk(tree)
            files = disk.states(then.files)  # First, so that an edit in between is a miss.
            miss = _changed(fingerprints.changed_files(disk.root, then))
        if miss is None and (then.searches or then.tree):
            if view is None:
                raise _NeedsAView
            miss = _changed(view.changed_by_searching(then))
            if miss is None and then.tree and then.tree != view.covered.digest:
                miss = Miss("opaque", detail=entry.opaque or "")
        return _Candidate(stored, miss, files)

    def _root_of(self, tree: str) -> Path:
        """The top of a tree. The project's if a call with no tools has left its worktree closed."""
        tracker = self._tracker
        return tracker.on_disk(tree if tracker.is_on_disk(tree) else PROJECT).root

    # Storing

    async def keep(self, call: LiveCall, value: Json, watch: Watch | None) -> None:
        """Store the answer of a call that missed. No trouble with that may cost the answer."""
        if call not in self._missed or not self._may_write:
            return
        with anyio.CancelScope(shield=True):
            try:
                after = await self._snapshot_after(call)
                await run_sync(self._put, call, value, watch, after)
            except (Unsure, FlowError) as error:
                call.note(unstored=str(error))
            except OSError as error:
                call.note(unstored="the cache cannot be written")
                self._warn(error)
            else:
                self._has_grown = True
                call.note(stored=True)
            finally:
                del self._missed[call]

    async def _snapshot_after(self, call: LiveCall) -> str | None:
        """A snapshot after an opaque call. For any other, it is enough to check its inputs."""
        inputs = call.inputs
        if inputs and inputs.opaque and not inputs.beyond and self._tracker.has_snapshots:
            return await self._tracker.look(inputs.tree)
        return None

    def _put(self, call: LiveCall, value: Json, watch: Watch | None, after: str | None) -> None:
        (lookup, key), record, redactor = self._missed[call], call.record, self._keys.redactor
        if lookup.is_redone:
            self._cache.forget(key)
        if record.wrote:
            raise Unsure("it changed files")
        if lookup.whole_key() != key:
            raise Unsure("its skill changed while it ran")
        inputs = self._fingerprint(call.inputs, watch, after) if watch else Fingerprint()
        if redactor.holds_a_secret([value, *(each.search.pattern for each in inputs.searches)]):
            raise Unsure("it gave away the value of a secret variable")
        root, cost, now = str(self._root_of(lookup.tree)), record.cost, time.time()
        origin = Hit(
            answered=round(now, 3),
            vendor=record.vendor or "",
            model=record.model,
            usd=None if cost.unpriced else round(cost.usd, 9),
            tokens=cost.tokens,
            seconds=round(now - (record.started or now), 3),
        )
        entry = Entry(
            key=key,
            origin=origin,
            value=value,
            inputs=inputs,
            opaque=redactor(call.inputs and call.inputs.opaque),
            root=digest(root) if encode(root)[1:-1] in encode(value) else None,
            denials=tuple(redactor(record.denials)),
        )
        self._cache.put(entry)

    def _fingerprint(self, inputs: Inputs | None, watch: Watch, after: str | None) -> Fingerprint:
        """Raises `Unsure` unless all that the call used is known, and held still while it ran."""
        if inputs is None or watch.snapshot is None:
            raise Unsure("it ran with no snapshot")
        if inputs.beyond:
            raise Unsure(f"it {inputs.beyond}")
        view = self._views.fresh(inputs.tree, watch.snapshot)
        fingerprint = view.fingerprint(inputs)
        now = self._tracker.on_disk(inputs.tree).states(inputs.files)
        changed = [*between(inputs.files, now)]
        changed += self._tracker.store.change(watch.snapshot, after) if after else ()
        changed = changed or view.touched(inputs, watch.began, unasked=INSTRUCTIONS)
        if changed:
            raise Unsure(f"{changed[0]} changed while it ran")
        return fingerprint

    def _prune(self, ended_well: bool) -> None:
        if self._has_grown:
            with suppress(OSError):  # Whatever stands in the way has had its warning from `keep`.
                self._cache.prune()

    def _warn(self, error: OSError) -> None:
        problem = f"cannot write the cache in {self._cache.folder}: {error.strerror or error}"
        self._recorder.say(f"{problem}. The run goes on, and its answers are not stored", "warning")


def _changed(paths: list[str]) -> Miss | None:
    return Miss("changed", tuple(paths[:_MOST_PATHS])) if paths else None
