"""`worktree`: opening, diffing, merging and closing one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pyflow._base.protocol import Json, check_size
from pyflow._effects.trees import Trees, checkout_of, histories, slug
from pyflow._engine.effect import BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._engine.plan import ResolvedConfig
from pyflow._journal.fold import Record, Run
from pyflow._workspace.git import GitError
from pyflow.errors import FlowError


@dataclass
class OpenTree(Effect):
    noun = "worktree"

    config: ResolvedConfig
    trees: Trees

    class Request(BaseRequest):
        name: str | None
        base: str | None
        owner: str | None
        tree: str | None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            return Resolved(self.model_dump(), "read", f"worktree {self.name or ''}".strip())

    async def perform(self, request: Request, call: LiveCall) -> Json:
        trees, id, name = self.trees, call.record.id, request.name or ""
        made = await trees.do(lambda: trees.create(id, request.tree, name, request.base))
        place = {"branch": made.branch, "base": made.base, "inside": made.inside, "onto": made.onto}
        return {"id": id, "path": str(made.root), **place}

    async def dry_run(self, request: Request, call: LiveCall) -> Json:
        path, branch = str(self.config.project), f"pyflow/dry-run/{slug(request.name or '')}"
        return {"id": call.record.id, "path": path, "branch": branch}


@dataclass
class DiffTree(Effect):
    run: Run
    config: ResolvedConfig
    trees: Trees

    class Request(BaseRequest):
        tree: str

        def resolve(self, inputs: KeyInputs) -> Resolved:
            return Resolved({"tree": self.tree}, "read", "diff")

    async def perform(self, request: Request, call: LiveCall) -> str:
        patch = await self.trees.do(lambda: self.trees.ready(request.tree).diff())
        try:
            check_size(patch, "the diff")
        except ValueError as error:
            raise FlowError(str(error)) from None
        return patch

    async def dry_run(self, request: Request, call: LiveCall) -> str:
        return "(the diff of a dry run)\n"

    @cached_property
    def _histories(self) -> dict[str, list[Record]]:
        return histories(self.run)

    def outdated(self, record: Record) -> str | None:
        """A tree's last diff is what a person approves, so it has to show what would be merged."""
        run, tree = self.run, record.request["tree"]
        if record.status != "ok" or run.header.dry_run or tree not in run.records:
            return None
        since = [each for each in self._histories[tree] if each.asked > record.asked]
        own = {each.kind for each in since if each.status == "ok" and each.request["tree"] == tree}
        if own & {"worktree.diff", "worktree.merge"}:
            return None
        checkout = checkout_of(run, self.config.project, tree)
        try:
            if any(each.wrote for each in since):
                changed = run.last.stopped is not None and checkout.changed_since_saved()
            else:
                changed = checkout.exists() and checkout.diff() != record.value
        except GitError:
            changed = True  # Taking it again will say what is wrong.
        return "the worktree changed outside the run" if changed else None


@dataclass
class MergeTree(Effect):
    noun = "merge"

    trees: Trees

    class Request(BaseRequest):
        tree: str
        access: Literal["write"]

        def resolve(self, inputs: KeyInputs) -> Resolved:
            return Resolved({"tree": self.tree}, "write", "merge")

    async def perform(self, request: Request, call: LiveCall) -> None:
        await self.trees.do(lambda: self.trees.ready(request.tree).merge())

    async def dry_run(self, request: Request, call: LiveCall) -> None:
        return None


@dataclass
class CloseTree(Effect):
    is_cleanup = True

    trees: Trees

    class Request(BaseRequest):
        tree: str

        def resolve(self, inputs: KeyInputs) -> Resolved:
            return Resolved({"tree": self.tree}, "read", "close worktree")

    async def perform(self, request: Request, call: LiveCall) -> Json:
        close = self.trees.set_aside if self.trees.is_braked() else self.trees.close
        return await self.trees.do(lambda: close(request.tree))

    async def dry_run(self, request: Request, call: LiveCall) -> None:
        return None
