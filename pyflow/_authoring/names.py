"""Names by which a resume knows a thing: a worktree's, and a `once` command's.

In a loop, each item needs one of its own.
"""

import ast
from collections.abc import Iterator

from pyflow._authoring.code import Code


def unnamed_worktrees(code: Code) -> Iterator[tuple[ast.AST, str]]:
    for call in code.calls:
        named = call.args or any(keyword.arg in ("name", None) for keyword in call.keywords)
        if code.origin(call.func) == "pyflow.worktree" and not named and _repeats(code, call):
            harm = "a resume with other items would hand one item the tree of another"
            yield call, f"this worktree is in a loop and has no name: {harm}. Write worktree(name)"


def _repeats(code: Code, call: ast.Call) -> bool:
    """Whether one task comes here in a loop. A call that is not awaited gets a task of its own."""
    awaited = (each for each in code.calls if isinstance(code.parent[each], ast.Await))
    callers = [each for each in awaited if code.function(each.func) is code.scope(call)]
    return any(_in_loop(code, each) for each in (call, *callers))


def _in_loop(code: Code, node: ast.AST) -> bool:
    loops = ast.For | ast.AsyncFor | ast.While | ast.ListComp | ast.SetComp | ast.DictComp
    return any(
        isinstance(each, loops) and code.scope(each) is code.scope(node)
        for each in code.around(node)
    )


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
