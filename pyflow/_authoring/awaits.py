"""A missing `await`, and one too many.

A call that is not awaited on the spot may be on its way to `parallel`, a task or a list. So it is
reported only where it is dropped, or used as though it were its own result.
"""

import ast
import inspect
import re
from collections.abc import Iterator

from pyflow._authoring.code import Code
from pyflow._authoring.signatures import primitive

_ASYNCIO = {"asyncio.sleep", "asyncio.wait", "asyncio.wait_for"}
_BLOCKS = {"pyflow.phase": "with", "pyflow.session": "async with", "pyflow.worktree": "async with"}
_TAKE_CALLS = {"parallel", "pipeline", "race", "subflow", "loop_until"}
_TAKE_VALUES = {
    *(f"builtins.{name}" for name in ("print", "len", "str", "int", "float", "bool", "sorted")),
    *(f"builtins.{name}" for name in ("list", "set", "dict", "sum", "zip", "enumerate", "any")),
    *("builtins.all", "json.loads", "json.dumps"),
}


def wrong_awaits(code: Code) -> Iterator[tuple[ast.AST, str]]:
    for call in code.calls:
        origin, above = code.origin(call.func), code.parent[call]
        name = call.func.attr if isinstance(call.func, ast.Attribute) else _id(call.func)
        if origin in _BLOCKS:
            if _block_around(code, call) not in (None, _BLOCKS[origin]):
                yield call, f"{name}() opens a block: write `{_BLOCKS[origin]} {name}(...):`"
        elif _is_async(code, call):
            if _is_lost(code, call):
                right = f"await {ast.unparse(call.func)}(...)"
                yield call, f"{name}() is never awaited: write `{right}`"
        elif primitive(origin) and isinstance(above, ast.Await):
            yield call, f"{name}() is not async: remove the `await`"


def _id(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else ""


def _block_around(code: Code, call: ast.Call) -> str | None:
    """How the call is used, if that is plain to see."""
    above = code.parent[call]
    if isinstance(above, ast.withitem):
        return "async with" if isinstance(code.parent[above], ast.AsyncWith) else "with"
    return "bare" if isinstance(above, ast.Expr | ast.Await) else None


def _is_async(code: Code, call: ast.Call) -> bool:
    if own := code.function(call.func):
        yields = (n for n in ast.walk(own) if isinstance(n, ast.Yield))
        return isinstance(own, ast.AsyncFunctionDef) and not own.decorator_list and not any(yields)
    origin = code.origin(call.func)
    return origin in _ASYNCIO or inspect.iscoroutinefunction(primitive(origin))


def _is_lost(code: Code, call: ast.Call) -> bool:
    match code.parent[call]:
        case ast.Assign([ast.Name() as variable]) | ast.AnnAssign(ast.Name() as variable):
            return all(_is_taken_as_result(code, use) for use in code.uses(variable))
    return _is_taken_as_result(code, call)


def _is_taken_as_result(code: Code, node: ast.expr) -> bool:
    match above := code.parent[node]:
        case ast.Expr() | ast.FormattedValue() | ast.BinOp() | ast.UnaryOp() | ast.AugAssign():
            return True
        case ast.Assign([ast.Tuple() | ast.List()]) | ast.Starred() | ast.Match():
            return True
        case ast.Compare(ops=operators):
            return not isinstance(operators[0], ast.Is | ast.IsNot)
        case ast.Attribute(attr=name):
            return name != "close" and not name.startswith("__")
        case ast.Subscript(value=used) | ast.For(iter=used) | ast.comprehension(iter=used):
            return used is node
        case ast.If(used) | ast.While(used) | ast.IfExp(used) | ast.Assert(used):
            return used is node
        case ast.Return():
            function = code.scope(above)
            return isinstance(function, ast.AsyncFunctionDef) and not _promises_a_call(function)
        case ast.Call(func):
            origin = code.origin(func)
            ours = primitive(origin)
            return ours.__name__ not in _TAKE_CALLS if ours else origin in _TAKE_VALUES
    return False


def _promises_a_call(function: ast.AsyncFunctionDef) -> bool:
    promised = ast.unparse(function.returns) if function.returns else ""
    return bool(re.search("Awaitable|Coroutine", promised))
