"""`pyflow check`: what is wrong with a flow, as far as its text shows.

The sandbox's policy says what a run would refuse. The rules here add what a run would accept and
then regret. Each would rather miss a mistake than cry wolf.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from pyflow._authoring.awaits import wrong_awaits
from pyflow._authoring.code import Code
from pyflow._authoring.imports import missing_imports
from pyflow._authoring.names import shared_once_names, unnamed_worktrees
from pyflow._authoring.signatures import wrong_calls
from pyflow._authoring.spending import endless_loops, unsteady_prompts
from pyflow._base.protocol import Program
from pyflow._sandbox.child import policy

_RULES = (
    missing_imports,
    wrong_calls,
    wrong_awaits,
    endless_loops,
    unsteady_prompts,
    unnamed_worktrees,
    shared_once_names,
)
_IGNORE = re.compile(r"#\s*pyflow:\s*ignore\b")


@dataclass(frozen=True, order=True)
class Finding:
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


def findings(program: Program) -> list[Finding]:
    """Of the flow and the modules that it imports, by file and line."""
    found = set()
    for name, module in program["modules"].items():
        source, file = module["source"], module["file"]
        problems = policy.violations(source, file, program["modules"])
        problems += _mistakes(source, file, is_entry=name == program["entry"])
        found |= {Finding(file, line, message) for line, message in problems}
    return sorted(found)


def _mistakes(source: str, file: str, *, is_entry: bool) -> Iterator[tuple[int, str]]:
    try:
        code = Code(policy.parse(source, file))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return  # The policy has said why.
    if is_entry:
        yield from _wrong_main(code)
    lines = source.split("\n")
    try:
        for node, message in (each for rule in _RULES for each in rule(code)):
            line = getattr(node, "lineno", 1)
            if not _IGNORE.search(lines[line - 1]):
                yield line, message
    except RecursionError:
        yield 1, "the code is nested too deeply to be checked"


def _wrong_main(code: Code) -> Iterator[tuple[int, str]]:
    match code.at_top("main"):
        case [] if not code.has_unseen_names():
            yield 1, "the flow has no `main`: write `async def main(...)`"
        case [ast.FunctionDef(decorator_list=[]) as main]:
            yield main.lineno, "`main` must be async: write `async def main(...)`"
