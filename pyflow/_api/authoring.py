"""Finding, checking and starting to write flows. No flow is run here, and no call is made."""

import os
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from pyflow._authoring.lint import Finding, findings
from pyflow._authoring.outline import Argument, outline
from pyflow._engine.plan import load_program, shown_path
from pyflow._protocol import Module
from pyflow._store import places
from pyflow._text import read_input
from pyflow.errors import UsageError

_SOURCE_LIMIT = 1 << 20


@dataclass(frozen=True)
class Listed:
    """A flow that can be run by name. `origin` is `project`, `user` or `shipped`."""

    name: str
    origin: str
    path: str
    description: str = ""
    arguments: list[Argument] = field(default_factory=list)
    problem: str | None = None
    """Why its file could not be read."""


def list_flows(project: Path) -> list[Listed]:
    """By name. Of several flows with one name, only the one that `run` would find."""
    first: dict[str, tuple[Path, str]] = {}
    for folder, origin in places.flow_folders(project).items():
        for path in filter(os.path.isfile, folder.glob("[!_.]*.py")):
            first.setdefault(path.stem, (path, origin))
    listed = (_describe(project, *first[name]) for name in sorted(first))
    return [flow for flow in listed if flow]


def _describe(project: Path, path: Path, origin: str) -> Listed | None:
    place = path.stem, origin, shown_path(path, project)
    try:
        found = outline(read_input(path, limit=_SOURCE_LIMIT), str(path))
    except SyntaxError as error:
        return Listed(*place, problem=f"line {error.lineno}: {error.msg}")
    except (UsageError, ValueError, RecursionError, MemoryError) as error:
        return Listed(*place, problem=str(error) or "the code is nested too deeply")
    return Listed(*place, *found) if found else None


def check(project: Path, flow: str | os.PathLike[str]) -> list[Finding]:
    """What is wrong with the flow of this name or path, and with the modules that it imports."""
    return findings(load_program(flow, project)[0])


def check_source(source: str, file: str = "flow.py") -> list[Finding]:
    """The same, for a flow that is only text so far, and so has no module beside it."""
    if len(source) > _SOURCE_LIMIT:
        raise UsageError(f"{file} is over the limit of {_SOURCE_LIMIT >> 20} MiB")
    text = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    module: Module = {"file": file, "source": text, "package": False}
    return findings({"name": file, "entry": "flow", "modules": {"flow": module}, "pickle": None})


def manual() -> str:
    """One page of Markdown: enough for a person or a model to write a correct flow."""
    return files("pyflow._authoring").joinpath("manual.md").read_text(encoding="utf-8")
