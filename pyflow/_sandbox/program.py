"""A flow as plain data: its source, and the source of every sibling that it imports.

The child can read no file, and a replay has no project, so all of it is gathered here first. That
is done by reading import statements: no code of a flow's ever runs on the host.
"""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from os.path import isdir, isfile
from pathlib import Path
from typing import Any

from pyflow._base.protocol import Module, Program
from pyflow._base.text import read_input
from pyflow._sandbox.child import library, policy
from pyflow.errors import UsageError

SOURCE_LIMIT = 1 << 20
_PROGRAM_LIMIT = 8 << 20
_TAKEN = library.IMPORTABLE | sys.stdlib_module_names | {"__main__"}


def from_file(path: Path) -> Program:
    """The flow in `path`. What is wrong with its code is for the child's `load` to say."""
    entry = re.sub(r"\W", "_", path.stem)
    # A flow called json.py still means the standard library by `import json`.
    while entry in _TAKEN or (entry != path.stem and _find(path.parent, entry)):
        entry += "_flow"
    modules: dict[str, Module] = {}
    pending = [(entry, path, False)]
    size = 0
    while pending:
        name, file, package = pending.pop()
        if name in modules:
            continue
        source = "" if package and file.is_dir() else read_input(file, limit=SOURCE_LIMIT)
        if (size := size + len(source)) > _PROGRAM_LIMIT:
            raise UsageError(
                f"{path} and the modules that it imports are over the limit of "
                f"{_PROGRAM_LIMIT >> 20} MiB"
            )
        modules[name] = {"file": str(file), "source": source, "package": package}
        for imported in _imported(source, name if package else name.rpartition(".")[0]):
            if found := _find(path.parent, imported):
                pending.append((imported, *found))
    return {"name": path.stem, "entry": entry, "modules": modules, "pickle": None}


def from_function(function: Callable[..., Any]) -> Program:
    """An async function from a test or a notebook, with all that it refers to."""
    from pyflow._sandbox import inline

    return inline.pack(function)


def _imported(source: str, package: str) -> Iterator[str]:
    """The name of everything in the flow's folder that `source` may be importing."""
    try:
        tree = policy.parse(source, "<flow>")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for node in policy.live_nodes(tree):
        if isinstance(node, ast.Import):
            targets = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package.split(".") if package and node.level else []
            if node.level - 1 > len(base):
                continue
            base = base[: len(base) - node.level + 1] + (node.module or "").split(".")
            targets = [[*filter(None, base), alias.name] for alias in node.names]
        elif package and isinstance(node, ast.Assign) and _is_all(node.targets[0]):
            # `from package import *` imports the modules that this names.
            listed = (item.value for item in ast.walk(node) if isinstance(item, ast.Constant))
            targets = [[package, name] for name in map(str, listed) if name.isidentifier()]
        else:
            continue
        for parts in targets:
            if getattr(node, "level", 0) or parts[0] not in library.IMPORTABLE:
                yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _is_all(target: ast.expr) -> bool:
    return isinstance(target, ast.Name) and target.id == "__all__"


def _find(folder: Path, name: str) -> tuple[Path, bool] | None:
    """The file of a sibling module and whether it is a package, in Python's order of choice."""
    base = folder.joinpath(*name.split("."))
    if isfile(base / "__init__.py"):
        return base / "__init__.py", True
    if isfile(f"{base}.py"):
        return Path(f"{base}.py"), False
    # A folder that only shares its name with a standard module is not that module.
    if isdir(base) and name.partition(".")[0] not in sys.stdlib_module_names:
        return base, True
    return None
