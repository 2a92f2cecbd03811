"""What a flow is for and what it takes, read off its text."""

import ast
from dataclasses import dataclass

from pyflow._sandbox.child import policy


@dataclass(frozen=True)
class Argument:
    """One parameter of `main`. `type` and `default` are Python source, where there is any."""

    name: str
    type: str | None
    default: str | None
    required: bool

    def __str__(self) -> str:
        typed = f"{self.name}: {self.type}" if self.type else self.name
        return typed if self.required else f"{typed} = {self.default}"


def outline(source: str, file: str) -> tuple[str, list[Argument]] | None:
    """A flow's description and arguments. `None` for a module with no `main`."""
    tree = policy.parse(source, file)
    description = ast.get_docstring(tree) or ""
    for node in reversed(tree.body):
        match node:
            case ast.AsyncFunctionDef("main") | ast.FunctionDef("main"):
                return description or ast.get_docstring(node) or "", _arguments(node.args)
            case ast.Assign([ast.Name("main")]):
                return description, []
            case ast.ImportFrom(names=names) if "main" in (n.asname or n.name for n in names):
                return description, []
    return None


def _arguments(given: ast.arguments) -> list[Argument]:
    defaults = [*[None] * len(given.args), *given.defaults][len(given.defaults) :]
    pairs = zip([*given.args, *given.kwonlyargs], [*defaults, *given.kw_defaults], strict=True)
    return [
        Argument(each.arg, _source(_bare(each.annotation)), _source(default), default is None)
        for each, default in pairs
    ]


def _bare(annotation: ast.expr | None) -> ast.expr | None:
    match annotation:
        case ast.Subscript(ast.Name("Annotated"), ast.Tuple([bare, *_])):
            return bare
    return annotation


def _source(node: ast.expr | None) -> str | None:
    return None if node is None else ast.unparse(node)
