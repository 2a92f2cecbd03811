"""Make one change to many files: each in a worktree of its own, tested, and then landed.

It makes one commit for each file, on the current branch or on `branch`, and sees only what is
committed. In the test command, {path} stands for the file. It needs a grant for that command:
--allow 'pytest *'
"""

import shlex
import textwrap
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from pyflow import (
    AgentError,
    CommandError,
    CommandResult,
    FlowError,
    MergeConflict,
    Worktree,
    command,
    glob,
    log,
    parallel,
    phase,
    session,
    worktree,
)
from pyflow.patterns import land, trial

OUTPUT_CHARS = 8_000
ACCOUNT_CHARS = 1_000
SAY = "End with one sentence, for a commit message, that says what you changed."
MEND = "The test now fails. Fix the cause, and leave the test:\n\n{}"
SETTLE = "Your change now conflicts with others. Keep both sides, and leave no marker in: {}"


class Report(BaseModel):
    merged: list[str] = []
    unchanged: list[str] = []
    skipped: list[str] = Field(default=[], exclude_if=lambda paths: not paths)


class Job(BaseModel):
    task: str
    test: str
    tries: int
    other_files: bool
    """Whether the change to a file may touch others as well."""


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
    branch: str | None = None,
    other_files: bool = False,
) -> Report:
    """Do `task` to each file that matches `pattern`. Any file that fails, fails the run."""
    job = Job(task=task, test=test, tries=tries, other_files=other_files)
    if branch is None:
        report, problems = await migrate_all(job, pattern, at_once)
    else:
        async with worktree("all", branch=branch):
            report, problems = await migrate_all(job, pattern, at_once)
    if problems:
        raise FlowError("\n".join(problems))
    return report


async def migrate_all(job: Job, pattern: str, at_once: int) -> tuple[Report, list[str]]:
    with phase("Prepare"):
        paths = await prepare(pattern, job.test)
    with phase("Migrate"):
        changes = (migrate(path, job) for path in paths)
        outcomes = await parallel(changes, limit=at_once, settle=True)
    report, problems = Report(), []
    for path, outcome in zip(paths, outcomes, strict=True):
        if isinstance(outcome.error, AgentError) and outcome.error.kind == "quota":
            raise outcome.error  # This parks the run, to be resumed when the quota is back.
        if isinstance(outcome.error, AgentError) and outcome.error.kind == "skipped":
            log(f"{path}: skipped")
            report.skipped.append(path)
        elif outcome.ok:
            (report.merged if outcome.value else report.unchanged).append(path)
        else:
            log(problem := f"{path}: {outcome.error}")
            problems.append(problem.splitlines()[0])
    tally = f"merged {len(report.merged)} of {len(paths)}, but:"
    return report, [tally, *problems] if problems else []


async def prepare(pattern: str, test: str) -> list[str]:
    """The files to change. Whatever would make every one of them fail is found here, for free."""
    async with worktree("trial") as tree:
        if paths := await glob(pattern):
            # A test of one file may well fail until that file is changed.
            await trial(tree, argv(test, paths[0]), must_pass="{path}" not in test)
    if not paths:
        raise FlowError(f"no committed file matches {pattern}")
    return paths


async def migrate(path: str, job: Job) -> bool:
    """Whether there was a change to merge."""
    test = argv(job.test, path)
    async with worktree(path) as tree, session(access="write") as coder:
        prompt = f"{job.task}\n\n{SAY} Do this to one file alone, if it needs it: {path}"
        accounts = []
        for number in range(1, job.tries + 1):
            accounts.append(await coder.send(prompt, label=f"migrate {path} #{number}"))
            tested = await command(test, check=False, access="read", label=f"test {path}")
            changed = await tree.changed_paths()
            others = [each for each in changed if each != path]
            if others and not job.other_files:
                problem = f"it also changes {some(others)}, which needs --arg other_files=true"
                prompt = f"Only {path} may change. Put these back as they were: {some(others, 50)}"
            elif tested.exit_code:
                problem, prompt = "the test fails", MEND.format(output(tested))
            elif not changed:
                return False
            elif obstacle := await try_to_land(tree, message(path, job.task, accounts), test):
                problem, prompt = obstacle
            else:
                return True
        raise FlowError(f"{problem}; any work is on {tree.branch}\n{output(tested)}")


async def try_to_land(tree: Worktree, message: str, test: list[str]) -> tuple[str, str] | None:
    """Gives what is wrong, and the prompt with which the file's own coder may mend it."""
    try:
        await land(tree, message, check=test, tries=0)
    except CommandError as error:
        problem = str(error).partition("\n")[0].rstrip(":")
        return f"it passes alone, but as it lands {problem}", MEND.format(output(error.result))
    except MergeConflict:
        if not (marked := await tree.update()):
            raise  # The conflict is not in the tree.
        return f"it conflicts in {some(marked)}", SETTLE.format(some(marked, 50))
    return None


def message(path: str, task: str, accounts: list[str]) -> str:
    subject = textwrap.shorten(task, 60, placeholder="...")
    said = [textwrap.fill(each[:ACCOUNT_CHARS].replace("\0", ""), 72) for each in accounts]
    return "\n\n".join([f"{path}: {subject}", *([] if subject == task.strip() else [task]), *said])


def some(paths: list[str], most: int = 5) -> str:
    return ", ".join(paths[:most]) + (f" and {len(paths) - most} more" if paths[most:] else "")


def argv(test: str, path: str) -> list[str]:
    operand = f"./{path}" if path.startswith("-") else path
    return [word.replace("{path}", operand) for word in shlex.split(test)]


def output(result: CommandResult) -> str:
    return (result.stdout + result.stderr).strip()[-OUTPUT_CHARS:]
