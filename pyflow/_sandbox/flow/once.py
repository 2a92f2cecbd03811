"""Calls that share a `once` name. They take turns, and after a success the rest share its value."""

import asyncio
from typing import Any

from pyflow._sandbox.flow.calls import Pending, running_loop

_WHAT_RUNS = ("argv", "input", "cwd", "env", "tree")


class _Name:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.success: tuple[dict[str, Any], Pending] | None = None


async def command_once(name: str, request: dict[str, Any]) -> Pending:
    """The call whose outcome is this command's. It has ended."""
    if not isinstance(name, str):
        raise TypeError(f'once= takes a name, not {name!r:.40}: write once="open-pr"')
    shared: _Name = running_loop("command").link.once.setdefault(name, _Name())
    async with shared.turn:
        if shared.success is None:
            pending = Pending("command", {**request, "once": name})
            if not (await pending.value())["exit_code"]:
                shared.success = request, pending
            return pending
        first, pending = shared.success
        if other := [each for each in _WHAT_RUNS if first[each] != request[each]]:
            raise ValueError(
                f"once={name!r} has already run with another {other[0]}, so this command would "
                f'never run. Give each its own name, as in once=f"{name} {{item}}"'
            )
        await pending.value()  # So that this task follows from it too.
        return pending
