"""`worktree`: opening, diffing, merging and closing one, and finding a call's folder."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import anyio

from pyflow._engine.checkouts import Checkout
from pyflow._engine.context import Context, Job
from pyflow._engine.effect import Effect, Pins, Resolved
from pyflow._engine.workspace import Workspace
from pyflow._files import make_ignored
from pyflow._protocol import Json, check_size
from pyflow._store import places
from pyflow.errors import FileError, FlowError

_T = TypeVar("_T")


class _Trees:
    """An attempt's worktrees. One that an earlier attempt closed comes back when it is needed."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._open: dict[str, Checkout] = {}
        self._one_at_a_time = anyio.Lock()
        context.on_exit.append(self._close_the_rest)

    async def do(self, action: Callable[[], _T]) -> _T:
        """git's own locks fail where this one waits."""
        async with self._one_at_a_time:
            return await anyio.to_thread.run_sync(action)

    def root(self, tree: str | None) -> Path:
        return self._context.plan.project if tree is None else self.ready(tree).root

    def known(self, tree: str) -> Checkout:
        record = self._context.run.records.get(tree)
        if record is None or record.kind != "worktree.open" or record.status != "ok":
            raise FlowError(f"there is no worktree {tree!r:.40} in this run")
        place = record.value
        project = self._context.plan.project
        folder = places.worktrees_folder(project) / place["branch"].removeprefix("pyflow/")
        source = self.root(record.request.get("tree"))
        return Checkout(source, folder, place["branch"], place["base"], place["inside"])

    def ready(self, tree: str) -> Checkout:
        if tree not in self._open:
            checkout = self.known(tree)
            ends = [
                record.value["commit"]
                for record in list(self._context.run.records.values())
                if record.kind == "worktree.close"
                and record.request["tree"] == tree
                and record.value
            ]
            make_ignored(places.worktrees_folder(self._context.plan.project))
            checkout.restore(ends[-1] if ends else checkout.base)
            self._open[tree] = checkout
        return self._open[tree]

    def is_ready(self, tree: str) -> Checkout | None:
        return self._open.get(tree)

    def create(self, tree: str, parent: str | None, name: str, base: str | None) -> Checkout:
        folder = make_ignored(places.worktrees_folder(self._context.plan.project))
        place = f"{self._context.run.id}/{_slug(name)}-{tree[:6]}"
        checkout = Checkout.create(self.root(parent), folder / place, f"pyflow/{place}", base)
        self._open[tree] = checkout
        return checkout

    def close(self, tree: str) -> dict[str, Json]:
        commit, kept = self.ready(tree).close()
        return {"commit": commit, "branch": self._open.pop(tree).branch, "unmerged": kept}

    def _close_the_rest(self) -> None:
        """A tree that came back for one call has no close of its own: that was reused."""
        if self._context.flow.ending is not None:
            for tree in reversed(list(self._open)):
                with suppress(FlowError):
                    self.close(tree)


def _slug(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name[:200]).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[A-Za-z0-9_]+", plain))[:48].strip("-") or "tree"


async def workspace_of(job: Job, tree: str | None) -> Workspace:
    context = job.context
    if tree is None or context.order.dry_run:
        return context.project
    trees = context.part(_Trees)
    checkout = trees.is_ready(tree) or await trees.do(lambda: trees.ready(tree))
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

    def resolve(self, pins: Pins) -> Resolved:
        return Resolved(self.model_dump(), "read", f"worktree {self.name or ''}".strip())

    async def perform(self, job: Job) -> Json:
        trees, id = job.context.part(_Trees), job.record.id
        made = await trees.do(lambda: trees.create(id, self.tree, self.name or "", self.base))
        place = {"branch": made.branch, "base": made.base, "inside": made.inside}
        return {"id": id, "path": str(made.root), **place}

    async def rehearse(self, job: Job) -> Json:
        path, branch = str(job.context.plan.project), f"pyflow/dry-run/{_slug(self.name or '')}"
        return {"id": job.record.id, "path": path, "branch": branch}


class DiffTree(Effect):
    tree: str

    def resolve(self, pins: Pins) -> Resolved:
        return Resolved({"tree": self.tree}, "read", "diff")

    async def perform(self, job: Job) -> str:
        trees = job.context.part(_Trees)
        patch = await trees.do(lambda: trees.ready(self.tree).diff())
        try:
            check_size(patch, "the diff")
        except ValueError as error:
            raise FlowError(str(error)) from None
        return patch

    async def rehearse(self, job: Job) -> str:
        return "(the diff of a dry run)\n"


class MergeTree(Effect):
    tree: str
    access: Literal["write"]

    def resolve(self, pins: Pins) -> Resolved:
        return Resolved({"tree": self.tree}, "write", "merge")

    async def perform(self, job: Job) -> None:
        trees = job.context.part(_Trees)
        await trees.do(lambda: trees.ready(self.tree).merge())

    async def rehearse(self, job: Job) -> None:
        return None


class CloseTree(Effect):
    tree: str

    def resolve(self, pins: Pins) -> Resolved:
        return Resolved({"tree": self.tree}, "read", "close worktree")

    async def perform(self, job: Job) -> Json:
        trees = job.context.part(_Trees)
        closed = await trees.do(lambda: trees.close(self.tree))
        if closed["unmerged"]:
            job.context.recorder.say(f"work that is not merged is on the branch {closed['branch']}")
        return closed

    async def rehearse(self, job: Job) -> None:
        return None
