"""A viewer is not told secrets, or where things lie on the owner's machine."""

import os
import re
import sys
from pathlib import Path

from pyflow._api.reports import Redactor
from pyflow._base.protocol import Json

_PACKAGES = Path(__file__).parents[2]
# An agent's tools go anywhere on the machine, so under these names no absolute path is left.
_FROM_TOOLS = ("tools", "lines", "inputs", "cache_miss", "not_stored")
_FOLDERS = re.compile(r"(?<![\w.~…-])(/[\w.-]+)/(?:[\w.@+-]+/)*")


def for_viewer(data: Json | bytes, project: Path, run_dir: Path | None) -> Json:
    """`data`, with paths made relative to the project, and other known folders left unnamed."""
    without_secrets = Redactor.of_run(project, run_dir).hide
    names = dict.fromkeys((sys.base_prefix, sys.prefix, str(_PACKAGES)), "…")
    names[os.path.expanduser("~")] = "~"
    if run_dir and not run_dir.is_relative_to(project.resolve()):
        names[str(run_dir)] = "…"
    for root in (project, project.resolve()):
        names |= {str(root): ".", f"{root}/": ""}
    longest_first = sorted((name for name in names if name.strip("/")), key=len, reverse=True)
    # Only whole names: with a home of /ada, neither /adam nor src/ada is in it. A line of a patch
    # may begin with a minus.
    place = re.compile(
        rf"(?:(?<![\w.-])|(?<=\n-))({'|'.join(map(re.escape, longest_first))})((?<=/)|(?![\w-]))"
    )

    def hidden(value: Json, from_tools: bool = False) -> Json:
        if isinstance(value, bytes):
            return hidden(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if isinstance(value, str):
            text = place.sub(lambda found: names[found[1]], without_secrets(value))
            return _FOLDERS.sub(_unnamed, text) if from_tools else text
        if isinstance(value, dict):
            return {
                hidden(key): hidden(each, from_tools or key in _FROM_TOOLS)
                for key, each in value.items()
            }
        if isinstance(value, list | tuple):
            return [hidden(each, from_tools) for each in value]
        return value

    return hidden(data)


def _unnamed(folders: re.Match[str]) -> str:
    """What only looks like a path, such as the route `/api/users`, stays."""
    return "…/" if os.path.isdir(folders[1]) else folders[0]
