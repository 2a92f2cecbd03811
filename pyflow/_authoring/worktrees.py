"""An unnamed worktree in a loop, which a resume knows only by its turn."""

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
