"""`glob`, `read_text` and `write_text`."""

import posixpath
from typing import Literal

import anyio

from pyflow._base.protocol import check_size
from pyflow._effects.worktrees import workspace_of
from pyflow._engine.changes import Changes
from pyflow._engine.context import Context, Job
from pyflow._engine.effect import Effect, KeyInputs, Resolved
from pyflow._journal.fold import Record
from pyflow._workspace.globs import Glob


def _rehearsed_writes(context: Context) -> dict[tuple[str | None, str], str]:
    return {}


def _tidy(path: str) -> str:
    # `a/../b` is not `b` when `a` is a link, so such a path is left as it is.
    return path if ".." in path else posixpath.normpath(path)


class GlobFiles(Effect):
    pattern: str
    tree: str | None

    def resolve(self, pins: KeyInputs) -> Resolved:
        Glob(self.pattern)  # A bad pattern is refused here, before it is journaled.
        identity = {"pattern": self.pattern, "tree": self.tree}
        return Resolved(identity, "read", f"glob {self.pattern}")

    async def perform(self, job: Job) -> list[str]:
        workspace = await workspace_of(job, self.tree)
        return await anyio.to_thread.run_sync(workspace.glob, self.pattern)

    async def dry_run(self, job: Job) -> list[str]:
        wanted, written = Glob(self.pattern), job.context.part(_rehearsed_writes)
        imagined = [path for tree, path in written if tree == self.tree and wanted.matches(path)]
        return sorted({*await self.perform(job), *imagined})

    @classmethod
    def outdated(cls, record: Record, changes: Changes) -> str | None:
        return "the files that match have changed" if changes.altered(record) else None


class ReadText(Effect):
    path: str
    tree: str | None

    def resolve(self, pins: KeyInputs) -> Resolved:
        return Resolved({"path": _tidy(self.path), "tree": self.tree}, "read", f"read {self.path}")

    async def perform(self, job: Job) -> str:
        workspace = await workspace_of(job, self.tree)
        return await anyio.to_thread.run_sync(workspace.read, self.path, job.context.plan.grants)

    async def dry_run(self, job: Job) -> str:
        imagined = job.context.part(_rehearsed_writes).get((self.tree, _tidy(self.path)))
        return await self.perform(job) if imagined is None else imagined

    @classmethod
    def outdated(cls, record: Record, changes: Changes) -> str | None:
        return "the file changed outside the run" if changes.altered(record) else None


class WriteText(Effect):
    path: str
    text: str
    tree: str | None
    access: Literal["write"]

    def resolve(self, pins: KeyInputs) -> Resolved:
        check_size(self.text, "the text")
        identity = {"path": _tidy(self.path), "text": self.text, "tree": self.tree}
        return Resolved(identity, "write", f"write {self.path}")

    async def perform(self, job: Job) -> None:
        workspace = await workspace_of(job, self.tree)
        await anyio.to_thread.run_sync(workspace.write, self.path, self.text)

    async def dry_run(self, job: Job) -> None:
        job.context.project.writable(self.path)
        job.context.part(_rehearsed_writes)[self.tree, _tidy(self.path)] = self.text
