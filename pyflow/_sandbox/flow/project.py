"""The project's files, commands and git worktrees. The host does the work and journals it."""

import os
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from pyflow._base.protocol import MAX_TEXT, Access, Json, check_size
from pyflow._sandbox.flow import mistakes
from pyflow._sandbox.flow.calls import Pending, call, current_tree, running_loop
from pyflow._sandbox.flow.causality import current
from pyflow._sandbox.flow.once import command_once
from pyflow._sandbox.flow.reviews import Reviews, Verdict
from pyflow.errors import CommandError, CommandResult, FlowError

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
    if cut := ended.get("cut"):
        result = _CutResult(result, cut, shlex.join(words))
    if check and result.exit_code:
        said = (ended["stderr"].strip() or ended["stdout"].strip())[-2000:]
        message = f"{shlex.join(words)} exited with {result.exit_code}"
        error = CommandError(f"{message}:\n{said}" if said else message, result=result)
        error._calls = (pending.outcome["id"],)
        raise error
    return result


class _CutResult(CommandResult):
    """Output over the limit is an error only to read, so a noisy build does not fail for it."""

    def __init__(self, result: CommandResult, cut: list[str], line: str) -> None:
        vars(self).update(vars(result), _cut=cut, _line=line)

    def __getattribute__(self, name: str) -> object:
        if name in ("stdout", "stderr") and name in vars(self)["_cut"]:
            raise FlowError(
                f"the {name} of {vars(self)['_line']:.200} is over the limit of "
                f"{MAX_TEXT >> 20} MiB. Have it print less, or write to a file"
            )
        return super().__getattribute__(name)


class Worktree:
    """A checkout of its own, on its own `branch`. Trees that merge into one have one `target`."""

    def __init__(
        self, id: str, path: str, branch: str, name: str | None, target: str | None
    ) -> None:
        self._id = id
        self._reviews = Reviews(name, self.diff)
        self.path = path
        self.branch = branch
        self.name = name
        self.target = target

    @property
    def is_current(self) -> bool:
        """Whether a call that this task makes now runs in this tree."""
        return current_tree.get() == self._id

    async def diff(self) -> str:
        """The tree's own work as a patch, new files too. What `update()` brought is not in it."""
        patch: str = await self._call("diff")
        return patch

    async def changed_paths(self) -> list[str]:
        """The files of `diff()`, sorted, and named as `glob` names them."""
        paths: list[str] = await self._call("diff", paths=True)
        return paths

    async def review(self, note: str = "", *, label: str | None = None) -> Verdict:
        """Put `diff()` to a person, under `note`. With no terminal, the run pauses.

        The verdict holds for the changed lines that they saw, wherever those move.
        """
        return await self._reviews.verdict(note, label)

    async def update(self) -> list[str]:
        """Bring in what the target has gained. Gives the files that have conflict markers."""
        paths: list[str] = await self._call("update", access="write")
        return paths

    async def merge(self, message: str | None = None, *, current: bool = False) -> None:
        """Add the work, as one commit, to the tree that this one came from.

        A `MergeConflict` changes nothing there, and leaves the work on the branch. With `current`,
        it is one, with no `paths`, if the target has moved since the last `update()`.
        """
        await self._call("merge", message=message, current=current or None, access="write")

    async def discard(self) -> None:
        """Drop the work, its folder and its branch. No call can be made in the tree after this."""
        await self._call("close", how="discard")
        running_loop("discard").link.discarded.add(self._id)

    async def _call(self, what: str, **request: Json) -> Json:
        return await call(f"worktree.{what}", tree=self._id, name=self.name, **request)


@asynccontextmanager
async def worktree(
    name: str | None = None,
    *,
    base: str | None = None,
    branch: str | None = None,
    uncommitted: bool = False,
) -> AsyncIterator[Worktree]:
    """Run the calls inside in a git worktree off `base`, by default HEAD as it is now.

    With `branch`, the work is collected on that branch, which is made if need be and always kept.
    With `uncommitted`, the tree starts from the files as they are now.
    """
    # An unnamed tree goes by its task's arguments, so that no item is handed another's changes.
    owner = current().given if name is None else None
    outside, link, how = current_tree.get(), running_loop("worktree").link, "raised"
    start = {"base": base, "branch": branch, "uncommitted": uncommitted or None}
    opened = await call("worktree.open", name=name, **start, owner=owner, tree=outside)
    current_tree.set(opened["id"])
    try:
        yield Worktree(opened["id"], opened["path"], opened["branch"], name, outside)
        how = "ended"
    finally:
        current_tree.set(outside)  # Not `reset`: a dropped generator is closed in another context.
        if opened["id"] not in link.discarded:
            await call("worktree.close", tree=opened["id"], name=name, how=how)
