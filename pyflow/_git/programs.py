"""The programs that pyflow itself runs in a worktree: `[worktrees] setup`, and the hook."""

import shlex
from pathlib import Path

from anyio.to_thread import run_sync

from pyflow._base import git
from pyflow._git.editables import Editables
from pyflow.errors import CommandResult, FlowError

_SECONDS = 3600


class Programs:
    def __init__(self, project: Path, setup: list[list[str]]) -> None:
        self.setup, self._editables = setup, Editables(project)

    async def environment(self, cwd: Path, program: str, added: dict[str, str]) -> dict[str, str]:
        """The variables for a program in a worktree. None leads back to the main checkout."""
        env, found = git.environment() | added, str(cwd / program) if "/" in program else program
        return env | await run_sync(self._editables.environment, cwd, env, found)

    async def set_up(self, root: Path) -> None:
        for argv in self.setup:
            named = f"`{shlex.join(argv)}`, of [worktrees] setup,"
            result = await self.run(named, argv, root, {})
            if result.exit_code:
                raise FlowError(with_output(f"{named} exited with {result.exit_code}", result))

    async def run(
        self, named: str, argv: list[str], cwd: Path, added: dict[str, str]
    ) -> CommandResult:
        from pyflow._base.process import run_bounded  # psutil is slow to import.

        try:
            env = await self.environment(cwd, argv[0], added)
            done = await run_bounded(argv, cwd=cwd, env=env, timeout=_SECONDS, keep=4000)
        except OSError as error:
            raise FlowError(f"{named} cannot run: {error.strerror or error}") from None
        said = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
        result = CommandResult(done.exit_code or 0, *said)
        if done.exit_code is None:
            raise FlowError(with_output(f"{named} ran out of time", result))
        return result


def with_output(message: str, result: CommandResult) -> str:
    said = (result.stdout + result.stderr).strip()
    return f"{message}:\n{said}" if said else message
