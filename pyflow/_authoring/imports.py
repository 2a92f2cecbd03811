"""Names of pyflow's that a flow calls or catches, and forgot to import."""

import ast
from collections.abc import Iterator

import pyflow
from pyflow import errors, patterns
from pyflow._authoring.code import Code

_HOMES = {
    **dict.fromkeys(patterns.__all__, "pyflow.patterns"),
    **dict.fromkeys({*pyflow._FOR_FLOWS, *pyflow.__all__ & vars(errors).keys()}, "pyflow"),
}


def missing_imports(code: Code) -> Iterator[tuple[ast.AST, str]]:
    if code.has_unseen_names():
        return
    used = [call.func for call in code.calls]
    for node in code.nodes:
        if isinstance(node, ast.ExceptHandler) and node.type:
            used += node.type.elts if isinstance(node.type, ast.Tuple) else [node.type]
    settled = {name for node in code.nodes if isinstance(node, ast.Global) for name in node.names}
    for use in sorted(used, key=lambda use: use.lineno):
        match use:
            case ast.Name(name) if name in _HOMES.keys() - settled and not code.bindings(use):
                settled.add(name)
                yield use, f"`{name}` is not imported: add `from {_HOMES[name]} import {name}`"
