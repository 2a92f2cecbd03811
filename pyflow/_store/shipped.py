"""Flows that ship with pyflow, as a journal remembers them.

Their prompts change from one release to the next. That is no edit of the user's, so it must not
make them pay for a run again: a journal keeps to the source that it holds.
"""

from pathlib import Path

from pyflow._base.protocol import Program
from pyflow._store import places

# The last two hold the flow behind MCP's `agent` tool: now, and in 0.1.0.
_IN_PACKAGE = ("_shipped", "_mcp", "_api/hires")


def is_shipped(file: str | Path, project: Path) -> bool:
    """Whether `file` is a shipped flow of this install, or of one that may since have gone."""
    folder = (project / file).parent
    in_checkout = folder.name == "flows" and (folder.parent / "pyflow" / "__init__.py").is_file()
    in_package = any(folder.match(f"pyflow/{each}") for each in _IN_PACKAGE)
    return in_package or (in_checkout and folder.parent != project)


def held(name: object, recorded: Program | None, project: Path, *, user: bool) -> Program | None:
    """`recorded`, if it is the shipped flow `name` and none of the user's has taken that name."""
    if recorded is None or recorded["name"] != name or not recorded["modules"]:
        return None
    folders = places.flow_folders(project, user=user).items()
    if any((folder / f"{name}.py").is_file() for folder, origin in folders if origin != "shipped"):
        return None
    file = recorded["modules"][recorded["entry"]]["file"]
    # An export keeps only the name of a file that lies outside the project.
    exported = file == f"{name}.py" and not (project / file).exists()
    return recorded if exported or is_shipped(file, project) else None
