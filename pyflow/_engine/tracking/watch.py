"""One live call's use of its tree: what it read, and what it changed.

Before the work, a `Watch` takes a snapshot and journals a *claim* on what the call may change.
During it, the vendor reports each use of a tool, and a file is looked at before and after each
edit. Afterwards, a second look turns what else differs into the call's steps, and `Reads` turns the
reports into its `Inputs`.
"""

from collections import Counter
from pathlib import Path
from types import TracebackType
from typing import Self

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from pyflow._engine.effect import LiveCall
from pyflow._engine.tracking.reads import Reads
from pyflow._engine.tracking.tracker import Tracker
from pyflow._files.paths import links_to
from pyflow._journal import events
from pyflow._journal.events import Inputs, Reach
from pyflow._reuse import rules
from pyflow.errors import FlowError
from pyflow.vendors import ToolCall, Used

_NO_SNAPSHOTS = (
    "snapshots = false, so this run's changes cannot be shown, taken back or restored, "
    "and only the files that its calls are known to read are watched"
)


class Watch:
    """Held around a call's work. The vendor's reports go to `hear`.

    `reach`      what it may change without reporting it, if it may change anything
    `simulated`  it takes no snapshot, and has to name a file before it changes it
    `on_a_copy`  it works elsewhere, on the files as they were when it began
    """

    def __init__(
        self,
        tracker: Tracker,
        call: LiveCall,
        reads: Reads,
        *,
        reach: Reach | None,
        simulated: bool,
        on_a_copy: bool = False,
    ) -> None:
        self.reads = reads
        self.snapshot: str | None = None
        self._tracker, self._call, self._tree = tracker, call, call.record.tree
        self._reach, self._simulated, self._on_a_copy = reach, simulated, on_a_copy
        self._may_write = reach in ("named", "anything")
        self._editing = Counter[str]()
        """How many edits of each path are under way."""
        self._moment = self._steps_before = 0

    async def __aenter__(self) -> Self:
        tracker, tree = self._tracker, self._tree
        if not tracker.is_on:
            return self
        if tracker.has_snapshots and not self._simulated:
            try:
                self.snapshot = await tracker.look(tree)
            except FlowError as error:
                if self._may_write:
                    raise
                self._call.say(f"cannot tell what calls read: {error}", "warning")
        self._moment, self._steps_before = tracker.moment, len(tracker.log(tree).steps)
        if self._simulated:
            self._begin()
        else:
            async with tracker.locks[tree]:  # So that calls go on in the order in which they came.
                await run_sync(self._begin)
            if self.snapshot is None:
                self.reads.turn_opaque("ran with no snapshot")
        await self._claim_its_reach()
        return self

    def _begin(self) -> None:
        files = self._tracker.files_in(self.snapshot) if self.snapshot else None
        self.reads.begin(self._tracker.on_disk(self._tree), files)

    async def _claim_its_reach(self) -> None:
        tracker, tree = self._tracker, self._tree
        if self.snapshot and self._reach:
            self._claim(
                reach="anything" if self._may_write and tracker.is_private(tree) else self._reach
            )
            tracker.note_any_death()
        elif self._may_write and not self._simulated:
            self._call.say(_NO_SNAPSHOTS, "warning")
            tracker.add_step(tree, (self._call.record.id,), {}, unknown=True)
            self._widen()
        elif self._reach == "anything":
            self._widen()
        if self._may_write and not self._simulated:
            await tracker.commit()

    def _widen(self) -> None:
        """From here on it may change any file."""
        log = self._tracker.log(self._tree)
        if not self.snapshot:
            if not log.is_blind:
                self._claim(reach="unseen")
        elif log.claims[self._call.record.id].reach != "anything":
            self._claim(reach="anything")

    def _claim(self, **what: object) -> None:
        claimed = events.Claimed(tree=self._tree, call=self._call.record.id)
        self._tracker.write(replace(claimed, **what))

    def hear(self, event: Used | ToolCall) -> None:
        if not self._tracker.is_on:
            return
        try:
            if isinstance(event, Used):
                self._used(event)
            elif event.kind in ("edit", "delete", "move") and event.status != "denied":
                self._edited([path for each in event.paths for path in self._within(each)])
        except FlowError as error:  # The look after the call makes up for it, or says so too.
            self._call.say(f"cannot look at a file that is in use: {error}", "warning")

    def _within(self, path: Path | str) -> list[str]:
        disk = self._tracker.on_disk(self._tree)
        return [each for each in self.reads.within(disk.root / path) if not disk.leaves_out(each)]

    def _used(self, used: Used) -> None:
        tracker, tree = self._tracker, self._tree
        self.reads.hear(used)
        if used.how in ("command", "other", "mcp") and self._may_write:
            if used.how == "mcp":
                self.reads.turn_opaque(used.detail)
            self._widen()
        if not (used.path and used.how in ("read", "edit")):
            return
        paths = self._within(used.path)
        if self._simulated:
            paths += links_to(used.path, tracker.on_disk(tree).root) if used.how == "read" else ()
        elif not self.snapshot:
            return
        if used.how == "edit" and self._may_write:
            if not used.is_done:
                tracker.look_at(tree, paths, store=True)
            self._editing.update(paths)
            self._claim(paths=tuple(paths))
        elif self._simulated or self.reads.were_touched(paths):
            tracker.look_at(tree, paths, store=not self._simulated)

    def _edited(self, paths: list[str]) -> None:
        self._editing.subtract(ended := self._editing.keys() & paths)
        if done := sorted(path for path in ended if not self._editing[path]):
            self._tracker.look_at(self._tree, done, store=True)
            self._editing = +self._editing
            if not self._tracker.is_changing_files(self._tree):
                self._claim(done=tuple(done))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        call = self._call
        if not self._tracker.is_on:
            return
        with anyio.CancelScope(shield=True):
            try:
                await self._close()
            except FlowError as problem:
                # The answer is paid for. The claim stays open, for a later look to settle.
                call.say(f"cannot yet tell what `{call.record.label}` did: {problem}", "warning")
                self.reads.turn_opaque("ran with no snapshot")
            call.inputs = await self._inputs()
        if call.record.access == "read":
            self._warn_if_it_wrote()

    async def _close(self) -> None:
        tracker, tree, id = self._tracker, self._tree, self._call.record.id
        if (claim := tracker.log(tree).claims.get(id)) is None:
            return
        # What an agent has not named cannot be its work, unless it ran commands.
        edited = {*claim.paths, *(path for step in self._call.record.steps for path in step.change)}
        if self.snapshot and (
            claim.reach != "named" or any(p.endswith(".gitignore") for p in edited)
        ):
            await tracker.look(tree)
        async with tracker.locks[tree]:
            tracker.look_at(tree, claim.paths, store=True)
            await tracker.close_claim(tree, id)

    def _warn_if_it_wrote(self) -> None:
        record = self._call.record
        if paths := sorted({path for step in record.steps for path in step.change}):
            self._call.say(
                f"`{record.label}` is a read call, but {rules.why_changed(paths)}, so "
                "it counts as a write. If those are caches, add them to .gitignore. If you edited "
                "them, its result may not hold: resume with --redo",
                "warning",
            )

    async def _inputs(self) -> Inputs:
        log = self._tracker.log(self._tree)
        written = {path for step in log.steps[self._steps_before :] for path in step.change}
        finish = self.reads.finish
        inputs = finish(written) if self._simulated else await run_sync(finish, written)
        if not self._on_a_copy:
            return replace(inputs, tree=self._tree, moment=self._moment)
        began = self._call.record.began_at
        edited = log.edited_since(began) & inputs.files.keys()
        then = {path: log.edits_since(began, path)[0].was for path in edited}
        return replace(inputs, tree=self._tree, moment=began, files=inputs.files | then)
