"""A merge queue: a worktree is merged only as it passed its check, on top of all before it."""

from __future__ import annotations

import asyncio
import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from pyflow import CommandError, MergeConflict, Worktree, agent, command

if TYPE_CHECKING:
    from pyflow._sandbox.flow.agents import Options

_MOST_ROUNDS = 10
_OUTPUT_CHARACTERS = 8_000
_SETTLE = """\
This working tree holds a change, and has been brought up to date with its target branch. The two \
conflict in these files:

{paths}

Settle each conflict so that both sides keep their intent, and leave no conflict marker. Never \
drop the other side's work."""
_MEND = """\
This working tree holds a change, and has been brought up to date with its target branch. It \
cannot be merged yet: {problem}

<output>
{output}
</output>

Mend the cause. Keep the intent of the change, undo none of the target's work, and do not weaken \
the check."""
_THE_CHANGE = "\n\n<change>\n{}\n</change>"
_HOW_TO_END = "\n\nDo not commit. End with one sentence that says what you did."

_queues: dict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)


async def land(
    tree: Worktree,
    message: str | None = None,
    *,
    check: Sequence[str],
    tries: int = 2,
    **options: Unpack[Options],
) -> list[str]:
    """Update `tree`, run `check` in it, and merge just what passed. Trees of one target take turns.

    An agent settles conflicts, and mends what fails `check` or the pre-commit hook, in at most
    `tries` calls. This gives their accounts. If those do not suffice, it raises `MergeConflict` or
    `CommandError`, and the work stays on the tree's branch.
    """
    if isinstance(check, str):
        raise TypeError(f"check= takes a list and has no shell: write check={check.split()}")
    if not isinstance(tries, int) or tries < 0:
        raise ValueError(f"tries={tries!r} must be a whole number, 0 or more")
    if not tree.is_current:
        raise ValueError("land() works in the tree: call it in that tree's own `async with` block")
    accounts: list[str] = []
    async with _queues[tree.target]:
        while obstacle := await _merge_if_sound(tree, message, check):
            if len(accounts) == tries:
                raise obstacle
            obstacle.dismiss()
            verb, prompt = _request_for(obstacle)
            prompt += (_THE_CHANGE.format(message) if message else "") + _HOW_TO_END
            own: Options = {"access": "write", "label": _label(verb, tree)}
            accounts.append(await agent(prompt, **own | options))
    return accounts


async def _merge_if_sound(
    tree: Worktree, message: str | None, check: Sequence[str]
) -> MergeConflict | CommandError | None:
    """Gives what stands in the way, if an agent could put that right. Anything else is raised."""
    kept = f"The work is on {tree.branch}"
    for _ in range(_MOST_ROUNDS):
        if paths := await tree.update():
            return MergeConflict(f"there are conflicts in {', '.join(paths)}. {kept}", paths=paths)
        try:
            before = await tree.diff()
            result = await command(check, access="read", label=_label("check", tree))
            if await tree.diff() == before:  # Or else what it left has yet to pass.
                await tree.merge(message, current=True)
                return None
        except CommandError as error:
            return error
        except MergeConflict as conflict:
            if conflict.paths:  # It is with uncommitted work in the target, which is its owner's.
                raise
            conflict.dismiss()
            result = None
    if result:
        problem = (
            f"`{shlex.join(check)}` changes files each time that it runs: have git ignore them"
        )
        raise CommandError(f"{problem}. {kept}", result=result)
    raise MergeConflict(f"the target kept moving, through {_MOST_ROUNDS} checks. {kept}")


def _request_for(obstacle: MergeConflict | CommandError) -> tuple[str, str]:
    """A verb for the call's label, and the start of its prompt."""
    if isinstance(obstacle, MergeConflict):
        return "settle", _SETTLE.format(paths="\n".join(obstacle.paths))
    output = (obstacle.result.stdout + obstacle.result.stderr).strip()[-_OUTPUT_CHARACTERS:]
    return "mend", _MEND.format(problem=str(obstacle).partition("\n")[0], output=output)


def _label(verb: str, tree: Worktree) -> str:
    return f"{verb} {tree.name or ''}".strip()
