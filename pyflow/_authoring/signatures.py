"""Calls that pyflow would refuse, found by holding them against its real signatures."""

import ast
import inspect
from collections.abc import Callable, Iterator
from typing import Any, get_args

import pyflow
from pyflow import patterns
from pyflow._authoring.code import Code
from pyflow._base.protocol import Access
from pyflow._base.text import suggest
from pyflow._sandbox.flow.agents import Options


def primitive(origin: str | None) -> Callable[..., Any] | None:
    """The function or method of pyflow's that has this full name, if a flow may call it."""
    found: object = None
    match (origin or "").split("."):
        case ["pyflow", "patterns", name] if name in patterns.__all__:
            found = getattr(patterns, name)
        case ["pyflow", "Session" | "Worktree" as owner, name]:
            found = getattr(getattr(pyflow, owner), name, None)
        case ["pyflow", name] if name in pyflow._FOR_FLOWS:
            found = getattr(pyflow, name)
    return found if inspect.isfunction(found) else None


def wrong_calls(code: Code) -> Iterator[tuple[ast.AST, str]]:
    for call in code.calls:
        if function := primitive(code.origin(call.func)):
            yield from _wrong_arguments(call, function)
            yield from _wrong_values(call, function.__name__)
    for node in code.nodes:
        if isinstance(node, ast.ImportFrom) and node.module == "pyflow.patterns":
            for name in sorted({alias.name for alias in node.names} - {"*", *patterns.__all__}):
                yield node, f"pyflow.patterns has no `{name}`{suggest(name, patterns.__all__)}"


def _wrong_arguments(call: ast.Call, function: Callable[..., Any]) -> Iterator[tuple[ast.AST, str]]:
    name = function.__name__
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    known = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
    if rest == "options":
        known += Options.__annotations__
    given = {keyword.arg: keyword for keyword in call.keywords if keyword.arg}
    unknown = [] if rest not in (None, "options") else [each for each in given if each not in known]
    for option in unknown:
        hint = suggest(option, known) or f". It takes: {', '.join(known) or 'none'}"
        yield given[option], f"{name}() has no option {option!r}{hint}"
    unpacks = len(given) < len(call.keywords) or any(isinstance(a, ast.Starred) for a in call.args)
    if not unknown and not unpacks:
        try:
            inspect.Signature(parameters).bind(*call.args, **given)
        except TypeError as error:
            wanted = ", ".join(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
            yield call, f"{name}(): {error}. Write {name}({wanted}), and name any option"


def _wrong_values(call: ast.Call, name: str) -> Iterator[tuple[ast.AST, str]]:
    levels = get_args(Access)
    for keyword in call.keywords if name != "subflow" else ():
        match keyword:
            case ast.keyword("access", ast.Constant(level)) if level not in levels:
                yield keyword, f"access={level!r} is not one of {', '.join(levels)}"
            case ast.keyword("allow" | "mcp" | "inputs" as option, ast.Constant(str(one))):
                yield keyword, f"{option}= takes a list: write {option}=[{one!r}]"
    if name == "agent":
        yield from _wrong_for_its_access(call)
    match name, call.args:
        case "command", [ast.Constant(str()) | ast.JoinedStr(), *_]:
            yield call, 'command() takes a list and has no shell: write command(["git", "status"])'


def _wrong_for_its_access(call: ast.Call) -> Iterator[tuple[ast.AST, str]]:
    access = next((each.value for each in call.keywords if each.arg == "access"), None)
    for keyword in call.keywords:
        match access, keyword.arg, keyword.value:
            case ast.Constant("write"), "allow", value if _is_set(value):
                yield keyword, 'access="write" may run any command: allow= is for access="read"'
            case ast.Constant("none"), "allow" | "web" | "mcp", value if _is_set(value):
                yield keyword, f'access="none" gives no tools, so it takes no {keyword.arg}='


def _is_set(value: ast.expr) -> bool:
    match value:
        case ast.List([_, *_]) | ast.Constant(True):
            return True
    return False
