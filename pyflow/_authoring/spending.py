"""Two ways to pay more than was meant: a loop with no end, and a prompt that never repeats."""

import ast
from collections.abc import Iterable, Iterator

from pyflow._authoring.code import Code

_PROMPTED = {
    *("pyflow.agent", "pyflow.Session.send"),
    *(f"pyflow.patterns.{name}" for name in ("vote", "judge", "fallback", "chain")),
}
_PAID = {*_PROMPTED, "pyflow.subflow", "pyflow.patterns.land"}
_PEOPLE = {"pyflow.ask", "pyflow.checkpoint", "pyflow.Worktree.review"}
_ENDLESS = {"itertools.count", "itertools.cycle"}
_TIMEOUTS = {"asyncio.timeout", "asyncio.timeout_at"}
_UNSTEADY = {
    **dict.fromkeys(("pyflow.budget", "pyflow.usage"), "the budget"),
    **{f"time.{name}": "the clock" for name in ("time", "time_ns", "monotonic", "perf_counter")},
    **{f"datetime.datetime.{name}": "the clock" for name in ("now", "utcnow", "today")},
    "datetime.date.today": "the clock",
}
# These read the clock when they are given no time, which is their last argument.
_NOW_BY_DEFAULT = {"time.strftime": 1, "time.ctime": 0, "time.asctime": 0, "time.localtime": 0}
_CONVERSIONS = {
    *(f"builtins.{name}" for name in ("str", "repr", "format", "int", "float", "round")),
    *("json.dumps", "textwrap.dedent"),
}
_TAKES = {"pop", "popleft", "popitem", "remove", "discard", "get_nowait"}
_ADDS = {"append", "appendleft", "extend", "insert", "add", "update", "put", "put_nowait"}


def endless_loops(code: Code) -> Iterator[tuple[ast.AST, str]]:
    for loop in code.nodes:
        match loop:
            case ast.For(iter=ast.Call(source)) if code.origin(source) in _ENDLESS:
                pass
            case ast.While():
                pass
            case _:
                continue
        reached = _reached_from(code, loop)
        if reached & _PAID and not reached & _PEOPLE and not _is_bounded(code, loop):
            advice = "write `for _ in range(n)`, or use pyflow.patterns.loop_until"
            yield loop, f"this loop calls an agent and has no bound: {advice}"


def _reached_from(code: Code, start: ast.AST) -> set[str | None]:
    """All the imported names that `start` uses, itself or through the module's functions."""
    origins, seen, pending = set(), {start}, [start]
    while pending:
        for node in ast.walk(pending.pop()):
            if isinstance(node, ast.Name | ast.Attribute) and node in code.live:
                origins.add(code.origin(node))
                if (function := code.function(node)) and function not in seen:
                    seen.add(function)
                    pending.append(function)
    return origins


def _is_bounded(code: Code, loop: ast.For | ast.While) -> bool:
    blocks = (each for each in code.around(loop) if isinstance(each, ast.AsyncWith))
    entered = (item.context_expr for block in blocks for item in block.items)
    if any(isinstance(each, ast.Call) and code.origin(each.func) in _TIMEOUTS for each in entered):
        return True
    inside = [node for node in ast.walk(loop) if node in code.live]
    counters, shrinking, growing = _changes(code, inside)
    if shrinking - growing:
        return True
    if isinstance(loop, ast.For):
        counters.add(ast.unparse(loop.target))
    tests: list[ast.AST] = [loop.test] if isinstance(loop, ast.While) else []
    tests += [node.test for node in inside if isinstance(node, ast.If) and _leaves(node)]
    while tests:
        match test := tests.pop():
            case ast.Name() | ast.Attribute() | ast.Call() if ast.unparse(test) in counters:
                return True
            case ast.expr() if _unsteady(code, [test]):
                return True
            case ast.Await():
                continue  # A counter that only goes into a prompt bounds nothing.
        tests += ast.iter_child_nodes(test)
    return False


def _changes(code: Code, nodes: Iterable[ast.AST]) -> tuple[set[str], set[str], set[str]]:
    """What a loop counts with, what it takes from, and what it adds to."""
    counters, shrinking, growing = set(), set(), set()
    for node in nodes:
        match node:
            case ast.AugAssign(target, ast.Add() | ast.Sub(), ast.Constant(int() | float())):
                counters.add(ast.unparse(target))
            case ast.AugAssign(target, ast.Sub()):
                shrinking.add(ast.unparse(target))
            case ast.AugAssign(target):
                growing.add(ast.unparse(target))
            case ast.BinOp(ast.Name() as variable, ast.Add() | ast.Sub(), ast.Constant(int())):
                if _is_assigned_back(code, node, variable):
                    counters.add(variable.id)
            case ast.Subscript(ast.Name() as variable, ast.Slice()):
                if _is_assigned_back(code, node, variable):
                    shrinking.add(variable.id)
            case ast.Await(ast.Call(ast.Attribute(queue, "get"))):
                shrinking.add(ast.unparse(queue))
            case ast.Call(ast.Name("next"), [source, *_]):
                shrinking.add(ast.unparse(source))
            case ast.Call(ast.Attribute(owner, method)) if method in _TAKES:
                shrinking.add(ast.unparse(owner))
            case ast.Call(ast.Attribute(owner, method)) if method in _ADDS:
                growing.add(ast.unparse(owner))
                if method == "append":
                    counters.add(f"len({ast.unparse(owner)})")
    return counters, shrinking, growing


def _is_assigned_back(code: Code, node: ast.AST, variable: ast.Name) -> bool:
    statement = next(each for each in code.around(node) if isinstance(each, ast.stmt))
    return any(statement in code.around(binding) for binding in code.bindings(variable))


def _leaves(branch: ast.If) -> bool:
    return any(isinstance(node, ast.Break | ast.Return | ast.Raise) for node in ast.walk(branch))


def unsteady_prompts(code: Code) -> Iterator[tuple[ast.AST, str]]:
    for call in code.calls:
        if code.origin(call.func) in _PROMPTED:
            texts = ("prompt", "question", "request", "system")
            named = [keyword.value for keyword in call.keywords if keyword.arg in texts]
            if what := _unsteady(code, [*call.args[:1], *named]):
                harm = "once the flow is edited, it differs and the call is paid for again"
                yield call, f"{what} is in this prompt: {harm}. Leave it out, or pass an argument"


def _unsteady(code: Code, expressions: list[ast.expr]) -> str | None:
    """The clock or the budget, if the value of one of `expressions` would show it."""
    pending, seen = list(expressions), set()
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, ast.Call):
            origin = code.origin(node.func) or ""
            if origin in _UNSTEADY or _NOW_BY_DEFAULT.get(origin) == len(node.args):
                return _UNSTEADY.get(origin, "the clock")
        pending += _shown_in(code, node)
    return None


def _shown_in(code: Code, node: ast.expr) -> list[ast.expr]:
    """The expressions whose values end up in this one's. Those that only steer it do not."""
    match node:
        case ast.Name():
            statements = (code.parent[binding] for binding in code.bindings(node))
            assigning = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr
            return [each.value for each in statements if isinstance(each, assigning) and each.value]
        case ast.FormattedValue(one) | ast.Attribute(one) | ast.Subscript(one) | ast.Await(one):
            return [one]
        case ast.BinOp(left=one, right=other) | ast.IfExp(body=one, orelse=other):
            return [one, other]
        case ast.JoinedStr(many) | ast.List(many) | ast.Tuple(many) | ast.Dict(values=many):
            return many
        case ast.Call(func, args, keywords):
            if function := code.function(func):
                returns = (each for each in ast.walk(function) if isinstance(each, ast.Return))
                return [each.value for each in returns if each.value and each in code.live]
            formats = isinstance(func, ast.Attribute) and func.attr in ("format", "join")
            if formats or code.origin(func) in _CONVERSIONS:
                return [func, *args, *(keyword.value for keyword in keywords)]
            return [func] if isinstance(func, ast.Attribute) else []
    return []
