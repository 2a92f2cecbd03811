"""`worktree`: opening, diffing, updating, merging, discarding and closing one."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import partial
from os.path import basename
from typing import Literal

import anyio

from pyflow._base.git import GitError
from pyflow._base.protocol import Json, check_size
from pyflow._base.secret_files import is_named_like_a_secret
from pyflow._effects.tree_records import this_try
from pyflow._effects.trees import Trees, slug
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracking.reads import Reads
from pyflow._engine.tracking.rewinding import Rewinder
from pyflow._engine.tracking.tracker import Tracker
from pyflow._engine.tracking.watch import Watch
from pyflow._files.states import Change, combined
from pyflow._journal.events import PROJECT, Claimed, Inputs
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow.errors import FlowError


class OpenTree(Effect):
    noun = "worktree"
    uses_files = True

    run: Run
    config: ResolvedConfig
    trees: Trees
    rewinder: Rewinder

    class Request(BaseRequest):
        name: str | None
        base: str | None
        branch: str | None
        owner: str | None
        tree: str | None
        uncommitted: Literal[True] | None = None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            if "\0" in f"{self.base}{self.branch}":
                raise ValueError("the name of a commit or a branch cannot hold a NUL character")
            if self.uncommitted and self.base is not None:
                raise ValueError("a worktree starts from `base` or from `uncommitted`, not both")
            return Resolved(self.model_dump(), "read", f"worktree {self.name or ''}".strip())

    async def perform(self, request: Request, call: LiveCall) -> Json:
        await self.rewinder.reopen(call.record)
        call.inputs = Inputs(tree=call.record.tree, moment=self.run.files.moment)
        id, start = call.record.id, (request.base, request.branch, bool(request.uncommitted))
        made = await self.trees.create(id, request.tree, request.name or "", *start)
        folder = "/".join(made.folder.parts[-2:])
        place = {"branch": made.branch, "base": made.base, "inside": made.inside, "onto": made.onto}
        return {"id": id, "path": str(made.root), "folder": folder, **place, "fork": made.fork}

    async def dry_run(self, request: Request, call: LiveCall) -> Json:
        path, branch = str(self.config.project), f"pyflow/dry-run/{slug(request.name or '')}"
        return {"id": call.record.id, "path": path, "branch": request.branch or branch}


class InTree(BaseRequest):
    tree: str
    name: str | None = None
    """The tree's. It is only for the label."""

    def label(self, verb: str, unnamed: str | None = None) -> str:
        return f"{verb} {self.name}" if self.name else unnamed or verb


class DiffTree(Effect):
    uses_files = True

    run: Run
    trees: Trees

    class Request(InTree):
        paths: Literal[True] | None = None
        """Whether the changed paths are wanted, in place of a patch."""

        def resolve(self, inputs: KeyInputs) -> Resolved:
            label = self.label("changed paths" if self.paths else "diff")
            return Resolved({"tree": self.tree, "paths": self.paths}, "read", label)

    async def perform(self, request: Request, call: LiveCall) -> Json:
        checkout = await self.trees.in_step(request.tree)
        if request.paths:
            return await self.trees.do(checkout.changed_paths)
        patch = await self.trees.do(checkout.diff)
        try:
            check_size(patch, "the diff")
        except ValueError as error:
            raise FlowError(str(error)) from None
        return patch

    async def dry_run(self, request: Request, call: LiveCall) -> Json:
        return [] if request.paths else "(the diff of a dry run)\n"

    def outdated(self, record: Record) -> str | None:
        """A tree's last diff is what a person approves, so it has to show what would be merged."""
        run, tree = self.run, record.tree
        if record.status != "ok" or run.header.dry_run or tree not in run.records:
            return None
        since = [each for each in self.trees.history(tree) if each.asked > record.asked]
        for later in (e for e in since if e.status == "ok" and e.tree == tree):
            is_newer = (later.kind, later.request) == (record.kind, record.request)
            is_of_other_files = any(e.wrote and e.asked < later.asked for e in since)
            if (is_newer and is_of_other_files) or later.is_merge or later.is_discard:
                return None
        checkout = self.trees.checkout(tree)
        try:
            if any(each.wrote for each in since):
                changed = run.last.end is not None and checkout.changed_since_saved()
            else:
                look = checkout.changed_paths if "paths" in record.request else checkout.diff
                changed = checkout.exists() and look() != record.value
        except GitError:
            changed = True  # Taking it again will say what is wrong.
        return "the worktree changed outside the run" if changed else None


class UpdateTree(Effect):
    uses_files = True

    run: Run
    trees: Trees
    tracker: Tracker
    recorder: Recorder

    class Request(InTree):
        access: Literal["write"]

        def resolve(self, inputs: KeyInputs) -> Resolved:
            return Resolved({"tree": self.tree}, "write", self.label("update"))

    async def perform(self, request: Request, call: LiveCall) -> Json:
        checkout = await self.trees.in_step(request.tree)
        writes = [each.id for each in self.trees.writes_in(request.tree)]
        # After a kill, a file that changed since the last sign of life might be a person's edit.
        update = partial(
            checkout.update, this_try(call.record), writes, self.recorder.writer.heartbeat
        )
        async with _watching(self.tracker, self.trees, call):
            if not (marked := await self.trees.do(update)):
                await self.trees.set_up_again(checkout)
            return marked

    async def dry_run(self, request: Request, call: LiveCall) -> Json:
        return []

    def outdated(self, record: Record) -> str | None:
        """A flow that ended without merging a tree gets what its target has gained since."""
        run, checkout = self.run, self.trees.checkout(record.tree)
        attempt = next(each for each in run.attempts if each.number == record.used_in)
        if record.status != "ok" or run.header.dry_run or not attempt.ending.finished:
            return None
        later = attempt.records[attempt.records.index(record) + 1 :]
        for each in (e for e in later if e.tree == record.tree and not e.superseded):
            # Markers that were never settled go only with the update that brought them.
            is_overtaken = each.kind == record.kind and not (record.value and each.value)
            if each.is_merge or each.is_discard or is_overtaken:
                return None
        try:
            return "its target has moved" if checkout.is_behind(this_try(record)) else None
        except GitError as error:
            return str(error)


@asynccontextmanager
async def _watching(tracker: Tracker, trees: Trees, call: LiveCall) -> AsyncIterator[None]:
    """What changes in the call's tree meanwhile is its write. No edit makes such a call stale."""
    try:
        async with Watch(tracker, call, Reads(opaque="ran git"), reach="anything", simulated=False):
            with trees.in_use(call):
                yield
    finally:
        call.inputs = None


def _meant_to_land(writes: list[Record]) -> list[str]:
    """What edit tools changed, and what `write_text` created, unless that holds secrets."""

    def change_by(kind: str) -> Change:
        return combined(step.held for each in writes if each.kind == kind for step in each.steps)

    created = (path for path, (before, _) in change_by("write_text").items() if before is None)
    return [*change_by("agent"), *(p for p in created if not is_named_like_a_secret(basename(p)))]


class MergeTree(Effect):
    noun = "merge"
    lands_its_tree = True

    run: Run
    trees: Trees
    tracker: Tracker
    rewinder: Rewinder

    class Request(InTree):
        message: str | None
        current: Literal[True] | None = None
        access: Literal["write"]

        def resolve(self, inputs: KeyInputs) -> Resolved:
            if self.message is not None and ("\0" in self.message or not self.message.strip()):
                raise ValueError("a commit's message cannot be blank, or hold a NUL character")
            identity = {"tree": self.tree, "message": self.message, "current": self.current}
            return Resolved(identity, "write", self.label("merge"))

    async def perform(self, request: Request, call: LiveCall) -> Json:
        """Gives the fields of `Merged`, or `None` if there was nothing to merge."""
        checkout = await self.trees.in_step(request.tree)
        writes = self.trees.writes_in(request.tree)
        await self.trees.do(partial(checkout.refuse_ignored, _meant_to_land(writes)))
        tracker, id, into = self.tracker, call.record.id, self.trees_of(call.record)[-1]
        await self.trees.run_hook(checkout, _watching(tracker, self.trees, call))
        ids, current = [each.id for each in writes], bool(request.current)
        asked = partial(checkout.merge, id, request.message, writes=ids, current=current)
        merge = partial(self.trees.do, asked)
        if not tracker.has_snapshots:
            if tracker.is_on:
                tracker.write(Claimed(tree=into, call=id, reach="unseen"))
            return asdict(merged) if (merged := await merge()) else None
        with anyio.CancelScope(shield=True):
            async with tracker.locks[into]:
                await tracker.look_now(into)
                tracker.write(Claimed(tree=into, call=id, reach="commit"))
                await tracker.commit()
                try:
                    merged = await merge()
                    if steps := self._superseded(request.tree, into):
                        tracker.write(Claimed(tree=into, call=id, steps=steps))
                    if merged:
                        await tracker.look_now(into, merge=(id, merged))
                finally:
                    await tracker.close_claim(into, id)
        return asdict(merged) if merged else None

    def _superseded(self, tree: str, into: str) -> tuple[int, ...]:
        """The tree's merges that the flow has not asked for. A new one takes them over."""
        return tuple(
            step.number
            for step in self.rewinder.merges_not_given(into)
            if any(self.run.records[id].tree == tree for id in step.by)
        )

    def trees_of(self, record: Record) -> Sequence[str]:
        """The worktree, and last the tree that it merges into."""
        opening = self.run.records.get(record.tree)
        return record.tree, opening.tree if opening else PROJECT

    async def dry_run(self, request: Request, call: LiveCall) -> None:
        return None


class CloseTree(Effect):
    is_cleanup = True

    trees: Trees
    tracker: Tracker
    rewinder: Rewinder

    class Request(InTree):
        how: Literal["ended", "raised", "discard"]

        def resolve(self, inputs: KeyInputs) -> Resolved:
            if self.how == "discard":
                label = self.label("discard", "discard worktree")
                return Resolved({"tree": self.tree, "discard": True}, "read", label)
            return Resolved({"tree": self.tree}, "read", self.label("close", "close worktree"))

    async def perform(self, request: Request, call: LiveCall) -> Json:
        if await self.trees.do(partial(self.trees.may_have_lost_work, request.tree)):
            await self.rewinder.prepare(request.tree)
        if request.how == "discard":
            close, tracker = self.trees.discard, self.tracker
            is_known = tracker.has_snapshots and bool(tracker.log(request.tree).snapshot)
            if is_known and await self.trees.do(partial(tracker.is_on_disk, request.tree)):
                await tracker.look(request.tree)  # For a person's edits, which are kept.
        elif request.how == "raised" or self.trees.is_braked():
            close = self.trees.set_aside
        else:
            close = self.trees.close
        return await self.trees.do(lambda: close(request.tree))

    async def dry_run(self, request: Request, call: LiveCall) -> None:
        return None
