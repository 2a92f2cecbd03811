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
from msgspec import Struct, to_builtins
from msgspec.structs import replace

from pyflow._base.protocol import Json, encode
from pyflow._base.text import headline
from pyflow._effects.cache_keys import CacheKeys
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import Abandoned, LiveCall, Recalled
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracking.tracker import Tracker
from pyflow._engine.tracking.watch import Watch
from pyflow._engine.workload import Chores, Workload
from pyflow._files.states import between
from pyflow._journal.events import PROJECT, Hit, Inputs, Miss, Search
from pyflow._reuse import redo, unseen
from pyflow._reuse.fingerprints import Fingerprint, View, differing, digest
from pyflow._reuse.searches import Unsure, is_outside
from pyflow._store.cache import Cache, Entry, Stored
from pyflow.errors import FlowError

_MOST_PATHS = 20
_SHARED_SECONDS = 1.0

Check = Callable[[Json], Awaitable[str | None]]


class Lookup(Struct):
    """What the cache needs to know of a call besides its record, and what it works out."""

    vendor: str
    schema: Json
    has_tools: bool
    skill: Path | None
    check: Check
    key: str = ""
    is_redone: bool = False
    skill_digest: str | None = None
    """The skill's folder may lie elsewhere in each clone."""


class _Look(NamedTuple):
    tree: str
    moment: int
    calls_done: int
    view: View


class AnswerCache:
    def __init__(
        self,
        options: RunOptions,
        config: ResolvedConfig,
        recorder: Recorder,
        tracker: Tracker,
        keys: CacheKeys,
        workload: Workload,
        chores: Chores,
    ) -> None:
        # Less is known of a vendor that is given as an object, so the config's word is not enough.
        is_asked_for = config.flags.get("cache") if options.fake else config.caches
        self.is_on = bool(is_asked_for) and not options.hermetic
        self._may_write = not (config.flags.get("cache_read_only") or options.preview)
        self._cache = Cache(config.cache_folder, config.file.cache)
        if self.is_on:
            self._cache.refuse_if_tracked()
        self._recorder, self._tracker, self._keys = recorder, tracker, keys
        self._missed: dict[LiveCall, Lookup] = {}
        self._workload = workload
        self._shared: _Look | None = None
        self._shared_until = 0.0
        self._matches: dict[tuple[str, str], bool] = {}
        self._in_order = anyio.Lock(fast_acquire=True)
        self._has_grown = False
        chores.at_exit.append(self._prune)

    # Looking up

    async def look_up(self, call: LiveCall, lookup: Lookup) -> Recalled | None:
        """A stored answer that still holds. Calls take turns, so misses queue in their order."""
        record = call.record
        request = self._keys.of(record, lookup.vendor, lookup.schema)
        lookup.is_redone = redo.is_redone(self._recorder.run, record)
        async with self._in_order:
            if call.run_is_ending:
                raise Abandoned
            try:
                if lookup.skill:
                    lookup.skill_digest = await run_sync(_digest_of_skill, lookup.skill)
                lookup.key = digest([request, [lookup.skill_digest] if lookup.has_tools else None])
                self._missed[call] = lookup
                found = Miss("redo") if lookup.is_redone else await self._find(call, lookup)
            except (Unsure, FlowError, OSError, UnicodeError) as error:
                found = Miss("unsure", detail=str(error))
        if isinstance(found, Miss):
            call.note(miss=found)
            return None
        del self._missed[call]
        return found

    async def _find(self, call: LiveCall, lookup: Lookup) -> Recalled | Miss:
        """An entry that holds, or else what is wrong with the one that was last used."""
        misses = []
        entries, damaged = await run_sync(self._cache.entries, lookup.key)
        for stored in entries:
            found = await self._inputs_now(call, stored.entry, lookup.skill)
            if isinstance(found, Miss):
                misses.append(found)
            elif problem := await lookup.check(stored.entry.value):
                misses.append(Miss("invalid", detail=headline(problem, 200)))
            else:
                call.inputs = found
                return self._recall(call, stored)
        return misses[0] if misses else Miss("damaged" if damaged else "new")

    async def _inputs_now(
        self, call: LiveCall, entry: Entry, skill: Path | None
    ) -> Inputs | Miss | None:
        """The inputs of a hit, if it has any. Or why the entry does not hold."""
        tree, then = self._tree_of(call), entry.inputs
        disk = self._tracker.on_disk(tree)
        if self._cache.has_expired(entry):
            return Miss("expired")
        if entry.root and entry.root != digest(str(disk.root)):
            return Miss("elsewhere")
        if then == Fingerprint():
            return None
        searches = [found.search for found in then.searches]
        look = await self._look(tree, with_snapshot=not all(is_outside(s.path) for s in searches))
        return await run_sync(self._compare, look, then, skill)

    def _compare(self, look: _Look, then: Fingerprint, skill: Path | None) -> Inputs | Miss:
        disk = self._tracker.on_disk(look.tree)
        files = disk.states(then.files)  # First, so that an edit in between is a miss.
        if changed := look.view.changed(then):
            return Miss("changed", tuple(changed[:_MOST_PATHS]))
        inputs = Inputs(
            tree=look.tree,
            moment=look.moment,
            files=files,
            searches=tuple(found.search for found in then.searches),
            revisions=then.revisions,
        )
        return replace(inputs, found=unseen.record(look.view, inputs, skill))

    async def _look(self, tree: str, *, with_snapshot: bool) -> _Look:
        """Hits in quick succession share one, for as long as the run does nothing else."""
        tracker, calls_done = self._tracker, self._workload.calls_done
        if not with_snapshot:
            return _Look(tree, tracker.moment, calls_done, self._view(tree, None))
        if not tracker.has_snapshots:
            raise Unsure("snapshots are off")
        is_recent = time.monotonic() < self._shared_until
        if not (
            self._shared and self._shared[:3] == (tree, tracker.moment, calls_done) and is_recent
        ):
            snapshot = await tracker.look(tree)
            self._shared = _Look(
                tree, tracker.moment, calls_done, await run_sync(self._view, tree, snapshot)
            )
            self._shared_until = time.monotonic() + _SHARED_SECONDS
        return self._shared

    def _view(self, tree: str, snapshot: str | None) -> View:
        disk = self._tracker.on_disk(tree)
        files = self._tracker.files_in(snapshot) if snapshot else {}
        return View(disk.root, files, disk.leaves_out, self._matches)

    def _tree_of(self, call: LiveCall) -> str:
        """The project stands in for a worktree that a call with no tools has left closed."""
        return call.record.tree if self._tracker.is_on_disk(call.record.tree) else PROJECT

    def _recall(self, call: LiveCall, stored: Stored) -> Recalled:
        if self._may_write:
            self._cache.note_use(stored)
        for denial in stored.entry.denials:
            call.note(denied=denial)
        for tool in stored.entry.tools:
            call.note(tool=tool)
        return Recalled(stored.entry.value, stored.entry.origin)

    # Storing

    async def keep(self, call: LiveCall, value: Json, watch: Watch | None) -> None:
        """Store the answer of a call that missed. No trouble with that may cost the answer."""
        if call not in self._missed or not self._may_write:
            return
        with anyio.CancelScope(shield=True):
            try:
                await run_sync(self._put, call, value, watch)
            except (Unsure, FlowError) as error:
                call.note(unstored=str(error))
            except OSError as error:
                call.note(unstored="the cache cannot be written")
                problem = (
                    f"cannot write the cache in {self._cache.folder}: {error.strerror or error}"
                )
                call.say(f"{problem}. The run goes on, and its answers are not stored", "warning")
            else:
                self._has_grown = True
                call.note(stored=True)
            finally:
                del self._missed[call]

    def _put(self, call: LiveCall, value: Json, watch: Watch | None) -> None:
        missed, record, redactor = self._missed[call], call.record, self._recorder.redactor
        if missed.is_redone:
            self._cache.forget(missed.key)
        if record.wrote:
            raise Unsure("it changed files")
        if missed.skill and _digest_of_skill(missed.skill) != missed.skill_digest:
            raise Unsure("its skill changed while it ran")
        inputs = self._fingerprint(call.inputs, watch) if watch else Fingerprint()
        plain_texts = [(each.search.pattern or "").replace("\\", "") for each in inputs.searches]
        if redactor.holds_a_secret([value, to_builtins(inputs), plain_texts]):
            raise Unsure("it gave away the value of a secret")
        root = str(self._tracker.on_disk(self._tree_of(call)).root)
        cost, now = record.cost, time.time()
        origin = Hit(
            answered=round(now, 3),
            vendor=record.vendor or "",
            model=record.model,
            usd=None if cost.unpriced else round(cost.usd, 9),
            tokens=cost.tokens,
            seconds=round(now - (record.started or now), 3),
            run_id=self._recorder.run.id,
        )
        entry = Entry(
            key=missed.key,
            origin=origin,
            value=value,
            inputs=inputs,
            root=digest(root) if encode(root)[1:-1] in encode(value) else None,
            denials=tuple(record.denials),
            tools=tuple(replace(tool, output="", started=None) for tool in record.tools),
        )
        self._cache.put(entry)

    def _fingerprint(self, inputs: Inputs | None, watch: Watch) -> Fingerprint:
        """Raises `Unsure` unless all that the call used is known, and held still while it ran."""
        in_tree = inputs and not all(is_outside(each.path) for each in inputs.searches)
        if inputs is None or (in_tree and watch.snapshot is None):
            raise Unsure("it ran with no snapshot")
        if inputs.beyond:
            raise Unsure(f"it {inputs.beyond}")
        if inputs.opaque:
            raise Unsure(f"it is opaque ({inputs.opaque}), and names no inputs")
        view, began = self._view(inputs.tree, watch.snapshot), watch.reads.began
        fingerprint = view.fingerprint(inputs)
        now = self._tracker.on_disk(inputs.tree).states(inputs.files)
        changed = [
            *between(inputs.files, now),
            *view.changed_since((path for path, state in now.items() if state), began),
            *differing(inputs.revisions, view.revisions(tuple(inputs.revisions))),
            *(path for each in inputs.searches for path in view.touched(each, inputs.files, began)),
        ]
        if changed:
            raise Unsure(f"{changed[0] or './'} changed while it ran")
        return fingerprint

    def _prune(self, ended_well: bool) -> None:
        if self._has_grown:
            with suppress(OSError):  # Whatever stands in the way has had its warning from `keep`.
                self._cache.prune()


def _digest_of_skill(folder: Path) -> str:
    return digest(sorted(unseen.marks_of(View(folder, {}), Search("", "**", ""), ()).items()))
