"""Finding out, before any agent is paid, that a check cannot work in a new worktree."""

import json
import re
import shlex
from collections.abc import Sequence

from pyflow import CommandResult, FileError, FlowError, Worktree, command, glob, read_text

_CANNOT_RUN = (126, 127)
_LACKS_A_PACKAGE = re.compile(r"Cannot find (module|package) '[^./]")  # As Node says it.
# The first file that a project has tells how its dependencies are installed.
_SETUPS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "package.json": "npm install --no-package-lock",
    "uv.lock": "uv sync",
    "poetry.lock": "poetry install",
    "Gemfile": "bundle install",
}


async def trial(tree: Worktree, check: Sequence[str], *, must_pass: bool = True) -> None:
    """Run `check` in `tree`, which is new, and discard it. A `FlowError` says what to put right."""
    result = await command(check, check=False, access="read", label="trial")
    litter = await tree.changed_paths()
    is_unfit = result.exit_code and (must_pass or await _cannot_run(result))
    advice = await _advice() if is_unfit else None
    await tree.discard()
    if advice:
        output = (result.stdout + result.stderr).strip()[-2_000:]
        raise FlowError(f"`{shlex.join(check)}` fails in a fresh checkout:\n{output}\n\n{advice}")
    if litter:
        named = ", ".join(litter[:5]) + (", …" if litter[5:] else "")
        raise FlowError(f"`{shlex.join(check)}` leaves files that git must ignore: {named}")


async def _cannot_run(result: CommandResult) -> bool:
    if not _LACKS_A_PACKAGE.search(result.stderr + result.stdout):
        return result.exit_code in _CANNOT_RUN
    try:
        await read_text("node_modules")
    except FileError as error:
        return isinstance(error, FileNotFoundError)
    return False


async def _advice() -> str:
    files = await glob("*")
    setup = next((line for file, line in _SETUPS.items() if file in files), "YOUR-INSTALL-COMMAND")
    return (
        "It has to work there before you start a new run. A worktree has only the committed files; "
        "if the test needs more, add this to pyflow.toml:\n\n"
        f"[worktrees]\nsetup = [{json.dumps(setup.split())}]"
    )
