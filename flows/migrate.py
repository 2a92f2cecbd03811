"""Make one change to many files: each in a worktree of its own, tested, and then merged.

It commits to the current branch, and sees only what is committed. In the test command, {path}
stands for the file. It needs a grant for that command: --allow 'pytest *'
"""

import re
import shlex
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from pyflow import (
    AgentError,
    CommandResult,
    FlowError,
    command,
    glob,
    log,
    parallel,
    phase,
    session,
    worktree,
)

CANNOT_RUN = (126, 127)
OUTPUT_CHARS = 8_000


class Report(BaseModel):
    merged: list[str] = []
    unchanged: list[str] = []


def one_program(test: str) -> str:
    if not (words := shlex.split(test)) or {"&&", "||", "|", ";"} & set(words):
        raise ValueError("give one program and its arguments, or write sh -c '...' for a shell")
    return test


async def main(
    task: Annotated[str, Field(pattern=r"\S")],
    pattern: str,
    test: Annotated[str, AfterValidator(one_program)] = "pytest -q",
    tries: Annotated[int, Field(ge=1)] = 2,
    at_once: Annotated[int, Field(ge=1)] = 4,
) -> Report:
    """Do `task` to each file that matches `pattern`. Any file that fails, fails the run."""
    with phase("Prepare"):
        paths = await prepare(pattern, test)
    with phase("Migrate"):
        changes = (migrate(path, task, test, tries) for path in paths)
        outcomes = await parallel(changes, limit=at_once, settle=True)
    report, problems = Report(), []
    for path, outcome in zip(paths, outcomes, strict=True):
        if isinstance(outcome.error, AgentError) and outcome.error.kind == "quota":
            raise outcome.error  # This parks the run, to be resumed when the quota is back.
        if outcome.ok:
            (report.merged if outcome.value else report.unchanged).append(path)
        else:
            log(problem := f"{path}: {outcome.error}")
            problems.append(problem.splitlines()[0])
    if report.merged and "{path}" not in test and (together := await run(test, "")).exit_code:
        problems.append(f"the changes pass the test alone, and not together\n{output(together)}")
    if problems:
        tally = f"merged {len(report.merged)} of {len(paths)}, but:"
        raise FlowError("\n".join([tally, *problems]))
    return report


async def prepare(pattern: str, test: str) -> list[str]:
    """The files to change. Whatever would make every one of them fail is found here, for free."""
    async with worktree("trial") as tree:
        if not (paths := await glob(pattern)):
            raise FlowError(f"no committed file matches {pattern}")
        trial = await run(test, paths[0])
        # A test of one file may well fail until that file is changed.
        if trial.exit_code in CANNOT_RUN or (trial.exit_code and "{path}" not in test):
            raise FlowError(f"`{test}` fails in a fresh checkout of HEAD:\n{output(trial)}")
        if litter := re.findall(r'(?m)^diff --git "?a/(.*?)"? "?b/', await tree.diff()):
            raise FlowError(f"`{test}` leaves files that git must ignore: {', '.join(litter[:5])}")
    return paths


async def migrate(path: str, task: str, test: str, tries: int) -> bool:
    """Whether there was a change to merge."""
    async with worktree(path) as tree, session(access="write") as coder:
        prompt = f"{task}\n\nDo this to one file alone, if it needs it: {path}"
        for number in range(1, tries + 1):
            await coder.send(prompt, label=f"migrate {path} #{number}")
            if (tested := await run(test, path)).exit_code == 0:
                break
            prompt = f"The test now fails. Fix the cause, and leave the test:\n\n{output(tested)}"
        else:
            raise FlowError(f"the test fails; any work is on {tree.branch}\n{output(tested)}")
        if changed := bool(await tree.diff()):
            await tree.merge()
        return changed


async def run(test: str, path: str) -> CommandResult:
    operand = f"./{path}" if path.startswith("-") else path
    argv = [word.replace("{path}", operand) for word in shlex.split(test)]
    return await command(argv, check=False, label=f"test {path}".strip())


def output(result: CommandResult) -> str:
    return (result.stdout + result.stderr).strip()[-OUTPUT_CHARS:]
