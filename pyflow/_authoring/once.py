"""A `once` name that several different commands would share."""

import ast
from collections.abc import Iterator

from pyflow._authoring.code import Code


def shared_once_names(code: Code) -> Iterator[tuple[ast.AST, str]]:
    for call in code.calls:
        for keyword in call.keywords if code.origin(call.func) == "pyflow.command" else ():
            match keyword:
                case ast.keyword("once", ast.Constant(str(name))):
                    if item := _item_in(code, call):
                        advice = f'Write once=f"{name} {{{item}}}"'
                        yield keyword, f"once={name!r} lets only the first `{item}` run. {advice}"
                case ast.keyword("once", ast.Constant(other)) if other is not None:
                    yield keyword, f'once= takes a name, not {other!r}: write once="open-pr"'


def _item_in(code: Code, call: ast.Call) -> str | None:
    """The variable of a loop around `call` that its command line uses."""
    used = {name for each in call.args for name in _names(each)}
    for node in code.around(call):
        for loop in getattr(node, "generators", [node]):
            is_loop = isinstance(loop, ast.For | ast.AsyncFor | ast.comprehension)
            if is_loop and (items := used & _names(loop.target)):
                return min(items)
    return None


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
