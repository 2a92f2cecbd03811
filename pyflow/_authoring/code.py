"""A module's syntax tree, with the two questions that every rule asks of it.

What does this expression name? What lies around this node? Where the text does not settle the
first, the answer is `None`, and a rule that gets `None` stays silent. Nothing here recurses, since
a flow may be nested as deeply as Python allows.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module

from pyflow._sandbox.child.policy import live_nodes

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)
_KNOWN = ("pyflow", "pyflow.patterns")
_ENTERED = {"pyflow.session": "pyflow.Session", "pyflow.worktree": "pyflow.Worktree"}


class Code:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        # Without contexts and operators, each of which is one object that has many parents.
        self.nodes = [node for node in live_nodes(tree) if node._fields or node._attributes]
        self.live = set(self.nodes)
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.parent = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self._scope: dict[ast.AST, ast.AST] = {}
        self._bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._imported: dict[tuple[ast.AST, str], str] = {}
        self._uses: dict[str, list[ast.Name]] = defaultdict(list)
        for node in self.nodes[1:]:
            above = self.parent[node]
            self._scope[node] = above if isinstance(above, _SCOPES) else self._scope[above]
            self._note(node)

    def _note(self, node: ast.AST) -> None:
        scope = self._scope[node]
        match node:
            case ast.Name(name, ast.Load()):
                self._uses[name].append(node)
            case ast.Name(name) | ast.arg(name):
                self._bindings[scope, name].append(node)
            case ast.Import() | ast.ImportFrom():
                for name, dotted in _imports(node):
                    self._bindings[scope, name].append(node)
                    self._imported[scope, name] = dotted
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                if not isinstance(self.parent[node], ast.ClassDef):
                    self._bindings[scope, name].append(node)
            case ast.MatchAs(name=str(name)) | ast.ExceptHandler(name=str(name)):
                self._bindings[scope, name].append(node)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """The nodes that hold `node`, from the nearest out."""
        while node in self.parent:
            node = self.parent[node]
            yield node

    def scope(self, node: ast.AST) -> ast.AST:
        """The function that holds `node`, or the module."""
        return self._scope[node]

    def _home(self, name: ast.Name) -> ast.AST:
        scope = self._scope[name]
        while (scope, name.id) not in self._bindings and scope is not self.tree:
            scope = self._scope[scope]
        return scope

    def bindings(self, name: ast.Name) -> list[ast.AST]:
        """Every node that gives this variable a value."""
        return self._bindings.get((self._home(name), name.id), [])

    def at_top(self, name: str) -> list[ast.AST]:
        """The same, for a name of the module's."""
        return self._bindings.get((self.tree, name), [])

    def has_unseen_names(self) -> bool:
        """Whether a star import may bind names that the text does not show."""
        imports = (node for node in self.nodes if isinstance(node, ast.ImportFrom))
        return any(node.names[0].name == "*" and node.module not in _KNOWN for node in imports)

    def uses(self, name: ast.Name) -> list[ast.Name]:
        """Every node that reads this variable."""
        home = self._home(name)
        return [use for use in self._uses[name.id] if self._home(use) is home]

    def function(self, node: ast.expr) -> Function | None:
        """The module's own function that `node` names."""
        match self.bindings(node) if isinstance(node, ast.Name) else None:
            case [ast.FunctionDef() | ast.AsyncFunctionDef() as found]:
                return found
        return None

    def origin(self, node: ast.expr) -> str | None:
        """The full name of what was imported, such as `pyflow.agent` or `pyflow.Session.send`."""
        parts: list[str] = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        root = self._root(node) if isinstance(node, ast.Name) else None
        return root and ".".join([root, *reversed(parts)])

    def _root(self, name: ast.Name) -> str | None:
        bindings = self.bindings(name)
        if not bindings:
            return f"builtins.{name.id}"
        roots = {self._given_by(each, name) for each in bindings}
        return roots.pop() if len(roots) == 1 else None

    def _given_by(self, binding: ast.AST, name: ast.Name) -> str | None:
        if isinstance(binding, ast.Import | ast.ImportFrom):
            return self._imported[self._scope[binding], name.id]
        match self.parent[binding]:
            case ast.withitem(ast.Call(ast.Name() as opener)):
                return _ENTERED.get(self._imported.get((self._home(opener), opener.id), ""))
            case ast.withitem(ast.Call(ast.Attribute(ast.Name() as module, opener_name))):
                package = self._imported.get((self._home(module), module.id))
                return _ENTERED.get(f"{package}.{opener_name}")
        return None


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Each name that the statement binds, and what it then stands for."""
    for alias in node.names:
        if isinstance(node, ast.Import):
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname else top
            continue
        module = "." * node.level + (node.module or "")
        if alias.name != "*":
            yield alias.asname or alias.name, f"{module}.{alias.name}"
        elif module in _KNOWN:
            yield from ((name, f"{module}.{name}") for name in import_module(module).__all__)
