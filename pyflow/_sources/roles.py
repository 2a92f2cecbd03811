"""Roles from Claude Code's subagent files, the project's before the user's.

Such a file is shared text, like a prompt. So it gives words and a model, and never a permission.
"""

import os
import re
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from pyflow._base.text import read_input
from pyflow.errors import UsageError

FOLDER = ".claude/agents"
_NAME = re.compile(r"\w[\w .:-]{0,100}")
_RULE = re.compile(r"^---[ \t]*+$", re.MULTILINE)
_USED_ENTRY = re.compile(
    r"""^["']?(?:model|tools|disallowedTools)["']?[ \t]*+:.*+(?:\n(?:[ \t#\]-].*+|$))*+""",
    re.MULTILINE,
)
_TOOL = re.compile(r"[^\s,()]++(?:\([^)]*+\)?)?")


class RoleFile(TypedDict):
    system: str
    model: str | None
    tools: list[str] | None
    """`None` if the file sets no limit."""
    disallowed: list[str]


def read(name: str, project: Path, *, user: bool = True) -> RoleFile | None:
    """`None` if there is no such file."""
    for folder in _folders(project, user):
        path = folder / f"{name}.md"
        if _NAME.fullmatch(name) and os.path.lexists(path):
            try:
                return parse(read_input(path, limit=1 << 20))
            except ValueError as error:
                raise UsageError(f"{path} {error}") from None
    return None


def names(project: Path) -> list[str]:
    return sorted({path.stem for each in _folders(project, True) for path in each.glob("*.md")})


def _folders(project: Path, user: bool) -> list[Path]:
    return [project / FOLDER, Path.home() / FOLDER] if user else [project / FOLDER]


def parse(text: str) -> RoleFile:
    header, body = "", text.strip()
    if _RULE.match(body):
        try:
            _, header, body = _RULE.split(body, maxsplit=2)
        except ValueError:
            raise ValueError("has no line of --- to end its front matter") from None
    if not body.strip():
        raise ValueError("holds no instructions")
    fields = _fields(header)
    if not isinstance(model := fields.get("model", ""), str):
        raise ValueError("has a `model` that is not a name")
    tools = _tools(fields, "tools")
    return RoleFile(
        system=body.strip(),
        model=None if model in ("", "inherit") else model,
        tools=None if tools == ["*"] else tools,
        disallowed=_tools(fields, "disallowedTools") or [],
    )


def _fields(header: str) -> dict[str, Any]:
    import yaml

    # A description is often free text that is not YAML, and pyflow has no use for it.
    for text in (header, "\n".join(_USED_ENTRY.findall(header))):
        try:
            fields = yaml.load(text, yaml.BaseLoader) or {}
        except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
            problem = getattr(error, "problem", None) or error
        else:
            if isinstance(fields, dict):
                return fields
            problem = "it has no `name: value` lines"
            break
    raise ValueError(f"has front matter that cannot be read: {problem}")


def _tools(fields: dict[str, Any], name: str) -> list[str] | None:
    match fields.get(name, ""):
        case "":
            return None
        case str(text):
            return _TOOL.findall(text)
        case list(items) if all(isinstance(item, str) for item in items):
            return _TOOL.findall(",".join(items))
    raise ValueError(f"has a `{name}` that is not a list of names")
