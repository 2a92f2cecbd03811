"""A viewer is not told where things lie on the owner's machine."""

import os
import re
import sys
from pathlib import Path

from pyflow._base.protocol import Json

_PACKAGES = Path(__file__).parents[2]


def without_places(data: Json, project: Path, run_dir: Path | None) -> Json:
    """`data`, with paths made relative to the project, and other known folders left unnamed."""
    names = dict.fromkeys((sys.base_prefix, sys.prefix, str(_PACKAGES)), "…")
    names[os.path.expanduser("~")] = "~"
    if run_dir and not run_dir.is_relative_to(project.resolve()):
        names[str(run_dir)] = "…"
    for root in (project, project.resolve()):
        names |= {str(root): ".", f"{root}/": ""}
    longest_first = sorted((name for name in names if name.strip("/")), key=len, reverse=True)
    # Only whole names: with a home of /ada, neither /adam nor src/ada is in it.
    place = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, longest_first))})((?<=/)|(?![\w-]))")

    def hidden(value: Json) -> Json:
        if isinstance(value, str):
            return place.sub(lambda found: names[found[1]], value)
        if isinstance(value, dict):
            return {hidden(key): hidden(each) for key, each in value.items()}
        return [hidden(each) for each in value] if isinstance(value, list | tuple) else value

    return hidden(data)
