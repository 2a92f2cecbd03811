"""Where in the flow's own code a call is made, by a name that outlasts edits.

A place is the statements that lead to the call, such as `main.found > verify.votes`. A statement is
named after its function and what it assigns, so neither a new prompt nor a new line above it gives
it another name. Places pair calls and price them. They are no part of any key.
"""

import ast
import asyncio
import linecache
import os
import sys
from collections import Counter
from functools import cache
from types import FrameType

import pyflow

_PATTERNS = os.path.join(pyflow.__path__[0], "patterns", "")
_START_OF_A_STEP = asyncio.Handle._run.__code__
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

Place = tuple[str, ...]


def here(outer: Place) -> Place | None:
    """The place of the running code, in a task that began at `outer`. None outside the flow's."""
    names = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and (code := frame.f_code) is not _START_OF_A_STEP:
        if (statements := _statements_in(code.co_filename)) is not None:
            names.append(statements.get(frame.f_lineno, code.co_name))
        frame = frame.f_back
    # With each name only once, a function that calls itself stays in one place.
    return tuple(dict.fromkeys([*outer, *reversed(names)])) if names else None


@cache
def _statements_in(file: str) -> dict[int, str] | None:
    """The name of the statement on each line of a flow's file. None for any other file."""
    names: dict[int, str] = {}
    match linecache.cache.get(file):
        case (_, None, lines, _):  # Only the loader leaves out a file's time.
            try:
                _name_lines(ast.parse("".join(lines)), "", Counter(), names)
            except SyntaxError:
                return {}  # Of an inline flow, only some lines are known.
            return names
    return names if file.startswith(_PATTERNS) else None


def _name_lines(parent: ast.AST, function: str, seen: Counter[str], names: dict[int, str]) -> None:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt) and _makes_a_call(node):
            name = f"{function}.{_name_of(node)}"
            seen[name] += 1
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            names.update(dict.fromkeys(lines, name if seen[name] == 1 else f"{name}#{seen[name]}"))
        if not isinstance(node, ast.expr):
            _name_lines(node, node.name if isinstance(node, _SCOPES) else function, seen, names)


def _makes_a_call(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Call) for node in ast.walk(statement))


def _name_of(statement: ast.stmt) -> str:
    """What it assigns to. Or else, the first name in a bare expression, or its keyword."""
    match statement:
        case ast.Assign([part, *_]) | ast.AnnAssign(part) | ast.AugAssign(part) | ast.Expr(part):
            return next((node.id for node in ast.walk(part) if isinstance(node, ast.Name)), "")
    return type(statement).__name__.lower()
