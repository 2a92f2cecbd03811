"""Run the tests, and have an agent fix the code until they pass.

It edits your checkout. It needs a grant for the test command: --allow 'pytest *'
"""

import re
import shlex
from typing import Annotated

from pydantic import AfterValidator, Field

from pyflow import AgentError, CommandResult, FlowError, command, session
from pyflow.patterns import loop_until

CANNOT_RUN = (126, 127)
OUTPUT_CHARS = 12_000
GAVE_UP = {"no_progress": "the fixes change nothing", "max_rounds": "max_rounds is reached"}


def one_program(test: str) -> str:
    if not (words := shlex.split(test)) or {"&&", "||", "|", ";"} & set(words):
        raise ValueError("give one program and its arguments, or write sh -c '...' for a shell")
    return test


async def main(
    test: Annotated[str, AfterValidator(one_program)] = "pytest -q",
    max_rounds: Annotated[int, Field(ge=1)] = 5,
) -> list[str]:
    """Give the agent's account of each round. Tests that still fail are an error."""
    argv = shlex.split(test)
    first = await command(argv, check=False, access="read")
    if first.exit_code in CANNOT_RUN:
        raise FlowError(f"`{test}` cannot run, which no fix would change: {output(first)}")

    fixes: list[str] = []
    # One conversation, so that the agent knows what it has tried.
    async with session(access="write") as fixer:

        async def fix(failure: CommandResult) -> CommandResult:
            prompt = (
                f"`{test}` exits with {failure.exit_code}:\n\n{output(failure)}\n\n"
                "Find the cause and fix it. Do not delete, skip or weaken a test. "
                "Then say in a sentence what you changed."
            )
            try:
                fixes.append(await fixer.send(prompt, label=f"fix {len(fixes) + 1}"))
            except AgentError as error:
                if error.kind != "skipped":
                    raise
                fixes.append(str(error))
            return await command(argv, check=False, access="read")

        end = await loop_until(
            fix, first, done=lambda run: run.exit_code == 0, max_rounds=max_rounds, key=symptoms
        )
    if end.stopped != "done":
        why = f"after round {end.rounds}; {GAVE_UP[end.stopped]}"
        raise FlowError(f"`{test}` still fails {why}:\n{output(end.value)}")
    return fixes


def output(run: CommandResult) -> str:
    return (run.stdout + run.stderr).strip()[-OUTPUT_CHARS:]


def symptoms(run: CommandResult) -> str:
    """The output, without the timings, addresses and scratch folders that differ every time."""
    return re.sub(r"\b\d+(\.\d+)? ?m?s\b|0x[0-9a-f]+|/(tmp|var/folders)/\S*", "", output(run))
