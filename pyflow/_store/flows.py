"""How a name finds a flow: among the project's, then the user's, then those that ship with pyflow.

A shipped flow's prompts change from one release to the next. That is no edit of the user's, so it
must not make them pay for a run again: a journal keeps to the source that it holds.
"""

import os
from pathlib import Path

from pyflow._base.config import user_folder
from pyflow._base.protocol import Program
from pyflow._base.text import suggest
from pyflow.errors import UsageError

# The second holds the flow behind MCP's `agent` tool.
_IN_PACKAGE = ("_shipped", "_mcp")


def shipped_folder() -> Path:
    package = Path(__file__).parent.parent
    # In a source checkout the shipped flows lie beside the package.
    return package / "_shipped" if (package / "_shipped").is_dir() else package.parent / "flows"


def flow_folders(project: Path, *, user: bool = True) -> dict[Path, str]:
    """Where a flow's name is looked up, in order, and what to call each place."""
    folders = {project / "flows": "project", project / ".agents" / "flows": "project"}
    if user:
        folders.setdefault(user_folder() / "flows", "user")
    folders.setdefault(shipped_folder(), "shipped")
    return folders


def named_flows(project: Path, *, user: bool = True) -> dict[str, tuple[Path, str]]:
    """For each name in order, the file that it finds and that file's origin. None is private."""
    first: dict[str, tuple[Path, str]] = {}
    for folder, origin in flow_folders(project, user=user).items():
        for path in filter(os.path.isfile, folder.glob("[!_.]*.py")):
            first.setdefault(path.stem, (path, origin))
    return dict(sorted(first.items()))


def find_flow(project: Path, name: str | os.PathLike[str], *, user: bool = True) -> Path:
    """The file of the flow with this path or name."""
    text = os.fspath(name)
    if text.endswith(".py") or os.sep in text:
        for place in (Path(text), project / text):
            if os.path.isfile(place):
                return place.absolute()
        close = suggest(Path(text).stem, [*named_flows(project, user=user)])
        raise UsageError(f"there is no flow file {text}{close}")
    return find_named_flow(project, text, user=user)


def find_named_flow(project: Path, name: str, *, user: bool = True) -> Path:
    for folder in flow_folders(project, user=user):
        if os.path.isfile(folder / f"{name}.py"):
            return folder / f"{name}.py"
    known = [*named_flows(project, user=user)]
    raise UsageError(
        f"there is no flow {name!r}{suggest(name, known)}. The flows here: {', '.join(known)}"
    )


def is_shipped(file: str | Path, project: Path) -> bool:
    """Whether `file` is a shipped flow of this install, or of one that may since have gone."""
    folder = (project / file).parent
    in_checkout = folder.name == "flows" and (folder.parent / "pyflow" / "__init__.py").is_file()
    in_package = any(folder.match(f"pyflow/{each}") for each in _IN_PACKAGE)
    return in_package or (in_checkout and folder.parent != project)


def identity(file: str | Path, project: Path) -> str:
    """What tells a flow from others of its name, in any install. Its stem is that name."""
    if is_shipped(file, project):
        return f"<shipped>/{Path(file).name}"
    path = (project / file).parent.resolve() / Path(file).name
    return str(path.relative_to(project) if path.is_relative_to(project) else path)


def held(name: object, recorded: Program | None, project: Path, *, user: bool) -> Program | None:
    """`recorded`, if it is the shipped flow `name` and none of the user's has taken that name."""
    if recorded is None or recorded["name"] != name or not recorded["modules"]:
        return None
    folders = flow_folders(project, user=user).items()
    if any((folder / f"{name}.py").is_file() for folder, origin in folders if origin != "shipped"):
        return None
    file = recorded["modules"][recorded["entry"]]["file"]
    # An export keeps only the name of a file that lies outside the project.
    exported = file == f"{name}.py" and not (project / file).exists()
    return recorded if exported or is_shipped(file, project) else None
