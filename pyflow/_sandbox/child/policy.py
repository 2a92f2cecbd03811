"""The compile policy: the mistakes that can be seen in a flow's text, before anything is spent.

It is a courtesy; confinement is the boundary. RestrictedPython's stock policy refuses or rewrites
much ordinary Python, so this one rewrites nothing. It keeps the refusal of syntax that it does not
know and of frames, and adds the modules and names that `library` rules out.
"""

import ast
import warnings
from collections.abc import Collection, Iterator
from typing import Any

from RestrictedPython.transformer import INSPECT_ATTRIBUTES, RestrictingNodeTransformer

import pyflow
from pyflow._base.text import suggest
from pyflow._sandbox.child import library

INTERNALS: frozenset[str] = INSPECT_ATTRIBUTES | {
    "__builtins__",
    "__closure__",
    "__code__",
    "__globals__",
    "__loader__",
    "__spec__",
}
"""Attributes that lead into the interpreter."""

_KNOWN_SYNTAX = {
    *(name.removeprefix("visit_") for name in vars(RestrictingNodeTransformer)),
    *("AnnAssign", "TypeAlias", "TypeVar", "TypeVarTuple", "ParamSpec", "Match", "match_case"),
    *(pattern.__name__ for pattern in ast.pattern.__subclasses__()),
}
_PATTERNS = {"chain", "fallback", "judge", "loop_until", "race", "vote"}
_NEVER_TRUE = {"__name__ == '__main__'", "'__main__' == __name__"}
_DEEPEST_NAME = 3  # No refused name has more parts than `os.path.exists`.
_CATCHES_IMPORTS = {"ImportError", "ModuleNotFoundError"}


def violations(source: str, filename: str, siblings: Collection[str] = ()) -> list[tuple[int, str]]:
    """Each line of a module that a flow may not have, and why. `siblings` are module names."""
    try:
        tree = parse(source, filename)
        with warnings.catch_warnings(action="ignore"):
            # The parser lets some errors by, such as an `await` outside a function.
            compile(source, filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        return [(error.lineno or 1, f"{type(error).__name__}: {error.msg}")]
    except (RecursionError, MemoryError):
        return [(1, "the code is nested too deeply for Python to compile")]
    except ValueError as error:
        return [(1, str(error))]
    return _Policy(siblings).check(tree)


def parse(source: str, filename: str) -> ast.Module:
    """`ast.parse`, leaving any warning to the compilation that counts."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source, filename)


def live_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    """Every node, parents first, but those under a condition that never holds in a flow."""
    pending = [tree]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.If) and _never_holds(node.test):
            pending += node.orelse
        else:
            pending += ast.iter_child_nodes(node)


def internals_refusal(name: str) -> str:
    return library.refuse(name, "it reaches into the interpreter; pass the value that you need")


def _misspelling(dotted: str) -> str | None:
    package, _, name = dotted.partition(".")
    known = [*pyflow.__all__, "errors", "patterns"]
    if package == "pyflow" and name.isidentifier() and name not in known and name[0] != "_":
        if name in _PATTERNS:
            return f"pyflow has no `{name}`: import it from pyflow.patterns"
        return f"pyflow has no `{name}`{suggest(name, known)}"
    return None


def _never_holds(test: ast.expr) -> bool:
    match test:
        case ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"):
            return True
        case ast.Compare(ast.Name() | ast.Constant(), [ast.Eq()], [ast.Name() | ast.Constant()]):
            return ast.unparse(test) in _NEVER_TRUE
    return False


class _Policy(RestrictingNodeTransformer):
    """Looks at one node at a time, so that no depth of nesting can overflow the stack.

    Scopes are not followed: a name that the module binds anywhere is left to the run-time guards.
    """

    def __init__(self, siblings: Collection[str]) -> None:
        super().__init__()
        self._siblings = {name.partition(".")[0] for name in siblings} - library.IMPORTABLE
        self._found: set[tuple[int, str]] = set()
        self._assigned: set[str] = set()
        self._imported: dict[str, set[str]] = {}
        self._optional: set[ast.AST] = set()

    def check(self, tree: ast.Module) -> list[tuple[int, str]]:
        nodes = list(live_nodes(tree))
        for node in nodes:
            self._note_bindings(node)
        for node in nodes:
            self.visit(node)
        return sorted(self._found)

    def error(self, node: ast.AST, info: str | None) -> None:
        if info:
            self._found.add((getattr(node, "lineno", 1), info))

    def visit(self, node: Any) -> None:
        match node:
            case ast.Import() | ast.ImportFrom() if getattr(node, "is_lazy", False):
                self.error(node, "a flow cannot have lazy imports; remove `lazy`")
            case ast.Import() | ast.ImportFrom() if node not in self._optional:
                for _, dotted in _imports(node):
                    self._check_use(node, dotted)
            case ast.Name(name, ast.Load()) if name in library.BUILTINS:
                if name not in self._assigned and name not in self._imported:
                    self.error(node, library.refuse(name, library.BUILTINS[name]))
            case ast.Name(name) | ast.Attribute(attr=name) if name in INTERNALS:
                if isinstance(node, ast.Attribute) or name.startswith("__"):
                    self.error(node, internals_refusal(name))
            case ast.Attribute(owner, name) if origin := self._resolve(owner):
                if not library.refusal(origin):  # Else it is reported already.
                    self._check_use(node, f"{origin}.{name}")
            case _ if type(node).__name__ not in _KNOWN_SYNTAX:
                self.generic_visit(node)

    def _check_use(self, node: ast.AST, dotted: str) -> None:
        if not dotted.startswith(".") and dotted.partition(".")[0] not in self._siblings:
            self.error(node, library.refusal(dotted) or _misspelling(dotted))

    def _resolve(self, node: ast.expr) -> str | None:
        """The full name of something reached from an import, as `os.path.exists` is."""
        parts: list[str] = []
        while isinstance(node, ast.Attribute) and len(parts) < _DEEPEST_NAME:
            parts.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name) or node.id in self._assigned:
            return None
        origins = self._imported.get(node.id, ())
        return ".".join([*origins, *parts]) if len(origins) == 1 else None

    def _note_bindings(self, node: ast.AST) -> None:
        match node:
            case ast.Import() | ast.ImportFrom():
                for alias, dotted in _imports(node):
                    whole = alias.asname or isinstance(node, ast.ImportFrom)
                    name = alias.asname or alias.name.partition(".")[0]
                    self._imported.setdefault(name, set()).add(dotted if whole else name)
            case ast.Name(name, ast.Store()) | ast.arg(name):
                self._assigned.add(name)
            case ast.Try(body, handlers):
                caught = (inner for h in handlers if h.type for inner in ast.walk(h.type))
                if any(isinstance(n, ast.Name) and n.id in _CATCHES_IMPORTS for n in caught):
                    self._optional.update(body)
            case _ if isinstance(defined := getattr(node, "name", None), str):
                if not isinstance(node, ast.alias):
                    self._assigned.add(defined)


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[ast.alias, str]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            yield alias, alias.name
        else:
            module = "." * node.level + (node.module or "")
            yield alias, module if alias.name == "*" else f"{module}.{alias.name}"
