"""Agent Skills: a folder with a `SKILL.md`, the project's before the user's."""

import os
import re
from pathlib import Path

from pyflow._base.text import read_input, suggest
from pyflow.errors import UsageError

FOLDERS = (".agents/skills", ".claude/skills")
_NAME = re.compile(r"\w[\w .:-]{0,100}")
_FRONTMATTER = re.compile(r"\A\s*+---[ \t]*+\n(?:(?!---[ \t]*+$).*+\n)*+---[ \t]*+$", re.MULTILINE)


def instructions(name: str, project: Path, *, user: bool = True) -> str:
    """The body of the skill's `SKILL.md`, and where its other files are if it has any.

    That path is relative, since the text is part of a call's key. `locate` makes it absolute.
    """
    if not _NAME.fullmatch(name):
        raise UsageError(f"skill={name!r:.80} is not the name of a skill's folder")
    places = _places(project, user)
    for shown, place in places.items():
        path = place / name / "SKILL.md"
        if os.path.isfile(path):
            body = _FRONTMATTER.sub("", read_input(path, limit=1 << 20), count=1).strip()
            if not body:
                raise UsageError(f"{path} holds no instructions")
            has_more = any(each != path for each in path.parent.glob("[!.]*"))
            return body + _pointer(f"{shown}/{name}") if has_more else body
    known = {path.parent.name for each in places.values() for path in each.glob("*/SKILL.md")}
    raise UsageError(
        f"there is no skill {name!r}{suggest(name, sorted(known))}: "
        f"none of {', '.join(places)} has {name}/SKILL.md"
    )


def locate(text: str, name: str, project: Path) -> tuple[str, Path | None]:
    """`text`, which ends in a skill's instructions, with the real path of the skill's other files.

    Also gives that folder, or `None` if the skill has no other files on this machine.
    """
    for shown, place in _places(project, user=True).items():
        pointer = _pointer(f"{shown}/{name}")
        if _NAME.fullmatch(name) and text.endswith(pointer) and os.path.isdir(place / name):
            folder = (place / name).resolve()
            return text.removesuffix(pointer) + _pointer(folder), folder
    return text, None


def _places(project: Path, user: bool) -> dict[str, Path]:
    """The folders that hold skills, in order, by the names under which they are shown."""
    roots = {"": project, "~/": Path.home()} if user else {"": project}
    return {f"{shown}{each}": root / each for shown, root in roots.items() for each in FOLDERS}


def _pointer(folder: Path | str) -> str:
    return f"\n\nThis skill's files are in {folder}/."
