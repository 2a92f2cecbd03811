"""Keeping Python in a worktree from importing the main checkout.

An editable install names the checkout's own folder. Tests that run in a worktree would then pass or
fail on code that is not the worktree's, so its matching folders go first on `PYTHONPATH`.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from pyflow._base.git import top_around

# Installers link a project in several ways, so the interpreter itself is asked where it looks.
_PROBE = """
import json, os, sys
from importlib import metadata, util

folders = list(sys.path)
for each in metadata.distributions():
    try:
        if json.loads(each.read_text("direct_url.json") or "{}")["dir_info"]["editable"]:
            listed = each.read_text("top_level.txt") or each.metadata["Name"].replace("-", "_")
            for spec in filter(None, map(util.find_spec, listed.split())):
                folders += map(os.path.dirname, spec.submodule_search_locations or [spec.origin])
    except Exception:
        pass
own = tuple(os.path.realpath(prefix) + os.sep for prefix in (sys.prefix, sys.base_prefix))
folders = (os.path.realpath(folder) for folder in folders if folder)
print("\\n" + json.dumps([folder for folder in folders if not folder.startswith(own)]))
"""


class Editables:
    """Asks each Python once which folders of the main checkout it imports from. It blocks."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._found: dict[tuple[str, str | None], list[Path]] = {}

    def environment(
        self, root: Path, env: Mapping[str, str], program: str | None = None
    ) -> dict[str, str]:
        """What to add to `env` for `program`, or for any other, in the worktree around `root`."""
        main, tree, theirs = _top(self._project), _top(root), env.get("PYTHONPATH")
        if tree == main:
            return {}
        folders: list[Path] = []
        for python in _pythons(program, env):
            if (python, theirs) not in self._found:
                self._found[python, theirs] = _ask(python, env)
            inside = (each for each in self._found[python, theirs] if each.is_relative_to(main))
            folders += (tree / each.relative_to(main) for each in inside)
        first = [str(folder) for folder in dict.fromkeys(folders) if folder.is_dir()]
        return {"PYTHONPATH": os.pathsep.join(filter(None, [*first, theirs]))} if first else {}


def _top(folder: Path) -> Path:
    return top_around(folder.resolve()) or folder.resolve()


def _pythons(program: str | None, env: Mapping[str, str]) -> list[str]:
    """The one beside the program, as in a virtual environment, and the one on the PATH."""
    path = env.get("PATH", os.defpath)
    found = shutil.which(program, path=path) if program else None
    places = [os.path.dirname(found), path] if found else [path]
    return [python for each in places if (python := shutil.which("python3", path=each))]


def _ask(python: str, env: Mapping[str, str]) -> list[Path]:
    try:
        argv = [python, "-c", _PROBE]
        done = subprocess.run(argv, cwd="/", env=env, input=b"", capture_output=True, timeout=60)
        return [Path(each) for each in json.loads(done.stdout.splitlines()[-1])]
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        return []  # A Python that cannot run this imports nothing from anywhere.
