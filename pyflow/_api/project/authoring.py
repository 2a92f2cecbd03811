"""Finding, checking and starting to write flows. No flow is run here, and no call is made."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from pyflow._authoring import templates
from pyflow._authoring.lint import Finding, findings
from pyflow._authoring.outline import Argument, outline
from pyflow._base.config import load_config
from pyflow._base.protocol import Json, Module
from pyflow._base.text import read_input, with_lf
from pyflow._documents import SHIPPED
from pyflow._engine.config import load_program, shown_path
from pyflow._files.files import Workspace
from pyflow._sandbox.program import SOURCE_LIMIT
from pyflow._scheduler import schemas
from pyflow._sources import roles, skills
from pyflow._store import flows
from pyflow._store.flows import is_shipped, named_flows
from pyflow.errors import UsageError
from pyflow.patterns import _catalogue as catalogue

__all__ = ["is_shipped", "named_flows"]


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


def role_names(project: Path) -> list[str]:
    """The config's, and then those that have a file."""
    return list(dict.fromkeys([*load_config(project).roles, *roles.names(project)]))


def list_flows(project: Path) -> list[Listed]:
    """By name. Of several flows with one name, only the one that `run` would find."""
    listed = (_describe(project, *found) for found in named_flows(project).values())
    return [flow for flow in listed if flow]


def _describe(project: Path, path: Path, origin: str) -> Listed | None:
    place = path.stem, origin, shown_path(path, project)
    try:
        found = outline(read_input(path, limit=SOURCE_LIMIT), str(path))
    except SyntaxError as error:
        return Listed(*place, problem=f"line {error.lineno}: {error.msg}")
    except (UsageError, ValueError, RecursionError, MemoryError) as error:
        return Listed(*place, problem=str(error) or "the code is nested too deeply")
    return Listed(*place, *found) if found else None


def locate(project: Path, flow: str) -> Path:
    """The file of a flow that has this name, or lies at this path inside the project."""
    if flow.endswith(".py"):
        return flows.find_flow(project, Workspace(project).locate(flow))
    if not re.fullmatch(r"[^/\0]{1,200}", flow):
        raise UsageError(f"{flow!r:.80} is neither a flow's name nor the path of a .py file")
    return flows.find_named_flow(project, flow)


def check_schema(schema: Json) -> None:
    """Raises `ValueError` if `agent(schema=...)` would."""
    schemas.checker(schema)


def check(project: Path, flow: str | os.PathLike[str]) -> list[Finding]:
    """What is wrong with the flow of this name or path, and with the modules that it imports."""
    return findings(load_program(flow, project)[0])


def check_source(source: str, file: str = "flow.py") -> list[Finding]:
    """The same, for a flow that is only text so far, and so has no module beside it."""
    if len(source) > SOURCE_LIMIT:
        raise UsageError(f"{file} is over the limit of {SOURCE_LIMIT >> 20} MiB")
    text = with_lf(source.removeprefix("\ufeff"))
    module: Module = {"file": file, "source": text, "package": False}
    return findings({"name": file, "entry": "flow", "modules": {"flow": module}, "pickle": None})


def manual() -> str:
    """One page of Markdown: enough for a person or a model to write a correct flow."""
    return files("pyflow._authoring").joinpath("manual.md").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Created:
    """The files that `new` wrote, the flow's first, and what its author should know."""

    paths: list[str]
    notes: list[str]


def new(project: Path, name: str, *, chain: Sequence[str] = (), commands: bool = False) -> Created:
    """Start the flow `name` in the project. `chain` holds steps as `SKILL:TYPE`, or just `TYPE`."""
    name = name.removesuffix(".py")
    if not re.fullmatch(r"\w[\w-]{0,49}", name):
        raise UsageError(f"{name!r:.80} cannot name a flow: use up to 50 letters, digits, _ and -")
    steps = [_step(project, each) for each in chain]
    texts = {f"flows/{name}.py": templates.chain(steps) if steps else templates.STARTER}
    for skill, text in templates.skills(name).items() if commands else ():
        # In each folder, since not every coding agent looks in both.
        texts |= {f"{folder}/{skill}/SKILL.md": text for folder in skills.FOLDERS}
    others = (folder / f"{name}.py" for folder in flows.flow_folders(project))
    notes = [f"It hides {shown_path(path, project)}" for path in filter(os.path.isfile, others)]
    for skill in dict.fromkeys(skill for skill, _ in steps if skill):
        try:
            skills.instructions(skill, project)
        except UsageError as error:
            notes.append(f"It cannot run yet: {error}")
    # By real path, since one folder of skills is often a link to the other.
    real = {
        (project / path).parent.resolve() / Path(path).name: each for path, each in texts.items()
    }
    templates.create(real)
    return Created([shown_path(path, project) for path in real], notes)


def _step(project: Path, text: str) -> tuple[str | None, str]:
    skill, _, kind = text.rpartition(":")
    if not text.isprintable():
        raise UsageError(f"{text!r:.80} is not a step: write SKILL:TYPE")
    own = (path.stem for path in (project / catalogue.FOLDER).glob("*.md"))
    catalogue.check_known(kind, {*own, *SHIPPED})
    return skill or None, kind
