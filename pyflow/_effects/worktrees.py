"""`worktree`: opening, diffing, merging and closing one, and finding a call's folder."""

from pathlib import Path
from typing import Literal

from pyflow._base.protocol import Json, check_size
from pyflow._effects.trees import Trees, checkout_of, histories, slug
from pyflow._engine.changes import Changes
from pyflow._engine.context import Job
from pyflow._engine.effect import Effect, KeyInputs, Resolved
from pyflow._journal.fold import Record
from pyflow._workspace.files import Workspace
from pyflow._workspace.git import GitError
from pyflow.errors import FileError, FlowError


async def workspace_of(job: Job, tree: str | None) -> Workspace:
    context = job.context
    if tree is None or context.order.dry_run:
        return context.project
    trees = context.part(Trees)
    checkout = trees.if_ready(tree) or await trees.do(lambda: trees.ready(tree))
    if job.call.access == "write":
        trees.warn_of_leftovers(tree, job.call.label)
    return Workspace(checkout.root, context.site.protected)


async def folder_in(job: Job, tree: str | None, cwd: str | None) -> tuple[Path, Path]:
    """The top of a call's tree, and the folder that it runs in."""
    workspace = await workspace_of(job, tree)
    if cwd is None:
        return workspace.root, workspace.root
    if not (folder := workspace.locate(cwd)).is_dir():
        raise FileError(f"cwd={cwd!r} is not a folder in the project")
    return workspace.root, folder


class OpenTree(Effect):
    name: str | None
    base: str | None
    owner: str | None
    tree: str | None

    def resolve(self, pins: KeyInputs) -> Resolved:
        return Resolved(self.model_dump(), "read", f"worktree {self.name or ''}".strip())

    async def perform(self, job: Job) -> Json:
        trees, id = job.context.part(Trees), job.record.id
        made = await trees.do(lambda: trees.create(id, self.tree, self.name or "", self.base))
        place = {"branch": made.branch, "base": made.base, "inside": made.inside, "onto": made.onto}
        return {"id": id, "path": str(made.root), **place}

    async def dry_run(self, job: Job) -> Json:
        path, branch = str(job.context.plan.project), f"pyflow/dry-run/{slug(self.name or '')}"
        return {"id": job.record.id, "path": path, "branch": branch}


class DiffTree(Effect):
    tree: str

    def resolve(self, pins: KeyInputs) -> Resolved:
        return Resolved({"tree": self.tree}, "read", "diff")

    async def perform(self, job: Job) -> str:
        trees = job.context.part(Trees)
        patch = await trees.do(lambda: trees.ready(self.tree).diff())
        try:
            check_size(patch, "the diff")
        except ValueError as error:
            raise FlowError(str(error)) from None
        return patch

    async def dry_run(self, job: Job) -> str:
        return "(the diff of a dry run)\n"

    @classmethod
    def outdated(cls, record: Record, changes: Changes) -> str | None:
        """A tree's last diff is what a person approves, so it has to show what would be merged."""
        run, tree = changes.run, record.request["tree"]
        if record.status != "ok" or run.header.dry_run or tree not in run.records:
            return None
        since = [each for each in changes.cached(histories)[tree] if each.asked > record.asked]
        own = {each.kind for each in since if each.status == "ok" and each.request["tree"] == tree}
        if own & {"worktree.diff", "worktree.merge"}:
            return None
        checkout = checkout_of(run, changes.project.root, tree)
        try:
            if any(each.wrote for each in since):
                changed = run.last.stopped is not None and checkout.changed_since_saved()
            else:
                changed = checkout.exists() and checkout.diff() != record.value
        except GitError:
            changed = True  # Taking it again will say what is wrong.
        return "the worktree changed outside the run" if changed else None


class MergeTree(Effect):
    tree: str
    access: Literal["write"]

    def resolve(self, pins: KeyInputs) -> Resolved:
        return Resolved({"tree": self.tree}, "write", "merge")

    async def perform(self, job: Job) -> None:
        trees = job.context.part(Trees)
        await trees.do(lambda: trees.ready(self.tree).merge())

    async def dry_run(self, job: Job) -> None:
        return None


class CloseTree(Effect):
    tree: str

    def resolve(self, pins: KeyInputs) -> Resolved:
        return Resolved({"tree": self.tree}, "read", "close worktree")

    async def perform(self, job: Job) -> Json:
        trees = job.context.part(Trees)
        close = trees.set_aside if trees.is_braked() else trees.close
        return await trees.do(lambda: close(self.tree))

    async def dry_run(self, job: Job) -> None:
        return None
