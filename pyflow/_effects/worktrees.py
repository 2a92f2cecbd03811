"""`worktree`: opening, diffing, merging, discarding and closing one."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Literal

import anyio

from pyflow._base.protocol import Json, check_size
from pyflow._effects.tree_records import histories, is_discard, is_merge
from pyflow._effects.trees import Trees, slug
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._engine.rewinding import Rewinder
from pyflow._engine.tracker import Tracker
from pyflow._journal.events import PROJECT, Claimed
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._workspace import rules
from pyflow._workspace.git import GitError
from pyflow.errors import FlowError


class OpenTree(Effect):
    noun = "worktree"
    uses_files = True

    config: ResolvedConfig
    trees: Trees

    class Request(BaseRequest):
        name: str | None
        base: str | None
        branch: str | None
        owner: str | None
        tree: str | None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            if "\0" in f"{self.base}{self.branch}":
                raise ValueError("the name of a commit or a branch cannot hold a NUL character")
            return Resolved(self.model_dump(), "read", f"worktree {self.name or ''}".strip())

    async def perform(self, request: Request, call: LiveCall) -> Json:
        id, name = call.record.id, request.name or ""
        made = await self.trees.create(id, request.tree, name, request.base, request.branch)
        folder = "/".join(made.folder.parts[-2:])
        place = {"branch": made.branch, "base": made.base, "inside": made.inside, "onto": made.onto}
        return {"id": id, "path": str(made.root), "folder": folder, **place}

    async def dry_run(self, request: Request, call: LiveCall) -> Json:
        path, branch = str(self.config.project), f"pyflow/dry-run/{slug(request.name or '')}"
        return {"id": call.record.id, "path": path, "branch": request.branch or branch}


class DiffTree(Effect):
    uses_files = True

    run: Run
    trees: Trees

    class Request(BaseRequest):
        tree: str
        paths: Literal[True] | None = None
        """Whether the changed paths are wanted, in place of a patch."""

        def resolve(self, inputs: KeyInputs) -> Resolved:
            return Resolved(self.model_dump(), "read", "changed paths" if self.paths else "diff")

    async def perform(self, request: Request, call: LiveCall) -> Json:
        checkout = await self.trees.ready(request.tree)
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

    @cached_property
    def _histories(self) -> dict[str, list[Record]]:
        return histories(self.run)

    def outdated(self, record: Record) -> str | None:
        """A tree's last diff is what a person approves, so it has to show what would be merged."""
        run, tree = self.run, record.tree
        if record.status != "ok" or run.header.dry_run or tree not in run.records:
            return None
        since = [each for each in self._histories[tree] if each.asked > record.asked]
        for later in (e for e in since if e.status == "ok" and e.tree == tree):
            is_newer = (later.kind, later.request) == (record.kind, record.request)
            if is_newer or is_merge(later) or is_discard(later):
                return None
        checkout = self.trees.checkout(tree)
        try:
            if any(each.wrote for each in since):
                changed = run.last.stopped is not None and checkout.changed_since_saved()
            else:
                look = checkout.changed_paths if "paths" in record.request else checkout.diff
                changed = checkout.exists() and look() != record.value
        except GitError:
            changed = True  # Taking it again will say what is wrong.
        return "the worktree changed outside the run" if changed else None


class MergeTree(Effect):
    noun = "merge"
    failure_is_partial = True

    run: Run
    trees: Trees
    tracker: Tracker

    class Request(BaseRequest):
        tree: str
        message: str | None
        access: Literal["write"]

        def resolve(self, inputs: KeyInputs) -> Resolved:
            if self.message is not None and ("\0" in self.message or not self.message.strip()):
                raise ValueError("a commit's message cannot be blank, or hold a NUL character")
            return Resolved({"tree": self.tree, "message": self.message}, "write", "merge")

    async def perform(self, request: Request, call: LiveCall) -> Json:
        """Gives the fields of `Merged`, or `None` if there was nothing to merge."""
        checkout = await self.trees.ready(request.tree)
        tracker, id, into = self.tracker, call.record.id, self.trees_of(call.record)[-1]
        merge = partial(self.trees.do, partial(checkout.merge, id, request.message))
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
        """The tree's merges that were not taken back. A new one brings only what they lack."""
        return tuple(
            step.number
            for step in rules.undelivered(self.run, into)
            if step.merge and any(self.run.records[id].tree == tree for id in step.by)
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
    rewinder: Rewinder

    class Request(BaseRequest):
        tree: str
        how: Literal["ended", "raised", "discard"]

        def resolve(self, inputs: KeyInputs) -> Resolved:
            if self.how == "discard":
                return Resolved({"tree": self.tree, "discard": True}, "read", "discard worktree")
            return Resolved({"tree": self.tree}, "read", "close worktree")

    async def perform(self, request: Request, call: LiveCall) -> Json:
        if await self.trees.do(partial(self.trees.may_have_lost_work, request.tree)):
            await self.rewinder.prepare(request.tree)
        if request.how == "discard":
            close = self.trees.discard
        elif request.how == "raised" or self.trees.is_braked():
            close = self.trees.set_aside
        else:
            close = self.trees.close
        return await self.trees.do(lambda: close(request.tree))

    async def dry_run(self, request: Request, call: LiveCall) -> None:
        return None
