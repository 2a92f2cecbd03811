"""What a command in a worktree may not do, since it would reach past the tree.

Such a call may run anything, so this catches the ways in which agents go wrong, and no more.
"""

import os
import re
from pathlib import Path

from pyflow._files.paths import real
from pyflow.vendors._acp.reading import is_installed, top_of
from pyflow.vendors._shell.syntax import rough_commands

_CHANGES_THE_STASH = re.compile(
    r"(^|[ /])git( -[Cc] \S+| --\S+| -[Pp])* stash(?! (list|show|create|--help|-h)\b)( |$)"
)


def objection(text: str, cwd: Path, root: Path, project: Path) -> str | None:
    """Why the command line `text` may not run in `cwd`, for a call in the tree at `root`."""
    tree, checkout = top_of(root), top_of(project)
    if tree == checkout or root == project:
        return None
    commands = list(rough_commands(text))
    for words in commands:
        if _CHANGES_THE_STASH.search(" ".join(re.sub(r"\s", "_", word) for word in words)):
            return (
                "every worktree shares the stash with the checkout. Make a commit instead, "
                "or see the old text with `git show HEAD:PATH`"
            )
    spelled = re.findall(rf"{re.escape(str(checkout))}[^\s'\";]*", text)
    for word in [".", *(word.split("=")[-1] for words in commands for word in words), *spelled]:
        named = cwd / os.path.expanduser(re.sub(r"^\$\{?HOME\}?", "~", word))
        place = real(named.parent) / named.name if named.parent.name == "bin" else real(named)
        is_a_tool = is_installed(place) or os.path.exists(place.parent.parent / "pyvenv.cfg")
        if place.is_relative_to(checkout) and not (place.is_relative_to(tree) or is_a_tool):
            return f"{place} is in the main checkout. This call works in the worktree {root}"
    return None
