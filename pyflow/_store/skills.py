"""Agent Skills: a folder with a `SKILL.md`, the project's before the user's."""

import os
import re
from pathlib import Path

from pyflow._base.text import read_input, suggest
from pyflow.errors import UsageError

FOLDERS = (".agents/skills", ".claude/skills")
_FRONTMATTER = re.compile(r"\A\s*+---[ \t]*+\n(?:(?!---[ \t]*+$).*+\n)*+---[ \t]*+$", re.MULTILINE)


def instructions(name: str, project: Path, *, user: bool = True) -> str:
    """The body of the skill's `SKILL.md`, and where its other files are if it has any."""
    roots = {"": project, "~/": Path.home()} if user else {"": project}
    folders = {f"{shown}{each}": root / each for shown, root in roots.items() for each in FOLDERS}
    if not re.fullmatch(r"\w[\w .:-]{0,100}", name):
        raise UsageError(f"skill={name!r:.80} is not the name of a skill's folder")
    for shown, folder in folders.items():
        path = folder / name / "SKILL.md"
        if os.path.isfile(path):
            body = _FRONTMATTER.sub("", read_input(path, limit=1 << 20), count=1).strip()
            if not body:
                raise UsageError(f"{path} holds no instructions")
            has_more = any(each != path for each in path.parent.glob("[!.]*"))
            return f"{body}\n\nThis skill's files are in {shown}/{name}/." if has_more else body
    known = sorted(
        {path.parent.name for each in folders.values() for path in each.glob("*/SKILL.md")}
    )
    raise UsageError(
        f"there is no skill {name!r}{suggest(name, known)}: "
        f"none of {', '.join(folders)} has {name}/SKILL.md"
    )
