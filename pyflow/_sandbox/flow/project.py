"""The project's files, commands and git worktrees. The host does the work and journals it."""

import os
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from pyflow._base.protocol import Access, check_size
from pyflow._sandbox.flow import mistakes
from pyflow._sandbox.flow.calls import Pending, call, current_tree, running_loop
from pyflow._sandbox.flow.causality import current
from pyflow._sandbox.flow.once import command_once
from pyflow.errors import CommandError, CommandResult

_Path = str | os.PathLike[str]


async def glob(pattern: str) -> list[str]:
    """The project's files that match, sorted, without those that git ignores."""
    paths: list[str] = await call("glob", pattern=os.fspath(pattern), tree=current_tree.get())
    return paths


async def read_text(path: _Path, encoding: str | None = None) -> str:
    """The text of a file in the project, with `\\n` for every line end."""
    tree = current_tree.get()
    text: str = await call("read_text", path=os.fspath(path), encoding=encoding, tree=tree)
    return text


async def write_text(path: _Path, text: str, encoding: str | None = None) -> None:
    """Write a file in the project, and any folders that it needs. A file keeps its line ends."""
    mistakes.check_text(text, "the text to write")
    check_size(text, "the text to write")
    where = {"path": os.fspath(path), "tree": current_tree.get()}
    await call("write_text", **where, text=text, encoding=encoding, access="write")


async def command(
    argv: Sequence[_Path],
    *,
    check: bool = True,
    access: Access = "write",
    input: str | None = None,
    cwd: _Path | None = None,
    label: str | None = None,
    timeout: float | None = 3600,
    env: Mapping[str, str] | None = None,
    once: str | None = None,
) -> CommandResult:
    """Run a program that `--allow` grants. There is no shell. `access` affects replay only.

    `env` adds variables. After a success, the run never runs a command of that `once` name again.
    """
    if isinstance(argv, str):
        raise TypeError(f"command() takes a list and has no shell: write command({argv.split()})")
    words = [os.fspath(word) for word in argv]
    request = {
        "argv": words,
        "access": access,
        "input": input,
        "cwd": None if cwd is None else os.fspath(cwd),
        "label": label,
        "timeout": timeout,
        "tree": current_tree.get(),
        "env": dict(env) if isinstance(env, Mapping) else env,
    }
    if once is None:
        await (pending := Pending("command", request)).value()
    else:
        pending = await command_once(once, request)
    ended = pending.outcome["value"]
    result = CommandResult(ended["exit_code"], ended["stdout"], ended["stderr"])
    if check and result.exit_code:
        said = (result.stderr.strip() or result.stdout.strip())[-2000:]
        message = f"{shlex.join(words)} exited with {result.exit_code}"
        error = CommandError(f"{message}:\n{said}" if said else message, result=result)
        error._call = pending.outcome["id"]
        raise error
    return result


class Worktree:
    """A checkout of its own, on its own `branch`."""

    def __init__(self, id: str, path: str, branch: str) -> None:
        self._id = id
        self.path = path
        self.branch = branch

    async def diff(self) -> str:
        """All that has changed since the worktree began, new files too."""
        patch: str = await call("worktree.diff", tree=self._id)
        return patch

    async def changed_paths(self) -> list[str]:
        """The files of `diff()`, sorted, and named as `glob` names them."""
        paths: list[str] = await call("worktree.diff", tree=self._id, paths=True)
        return paths

    async def merge(self, message: str | None = None) -> None:
        """Add the work, as one commit, to the tree that this one came from.

        A `MergeConflict` changes nothing there, and leaves the work on the branch.
        """
        await call("worktree.merge", tree=self._id, message=message, access="write")

    async def discard(self) -> None:
        """Drop the work, its folder and its branch. No call can be made in the tree after this."""
        await call("worktree.close", tree=self._id, how="discard")
        running_loop("discard").link.discarded.add(self._id)


@asynccontextmanager
async def worktree(
    name: str | None = None, *, base: str | None = None, branch: str | None = None
) -> AsyncIterator[Worktree]:
    """Run the calls inside in a git worktree off `base`, by default HEAD as it is now.

    With `branch`, the work is collected on that branch, which is made if need be and always kept.
    """
    # An unnamed tree goes by its task's arguments, so that no item is handed another's changes.
    owner = current().given if name is None else None
    outside, link, how = current_tree.get(), running_loop("worktree").link, "raised"
    opened = await call(
        "worktree.open", name=name, base=base, branch=branch, owner=owner, tree=outside
    )
    current_tree.set(opened["id"])
    try:
        yield Worktree(opened["id"], opened["path"], opened["branch"])
        how = "ended"
    finally:
        current_tree.set(outside)  # Not `reset`: a dropped generator is closed in another context.
        if opened["id"] not in link.discarded:
            await call("worktree.close", tree=opened["id"], how=how)
