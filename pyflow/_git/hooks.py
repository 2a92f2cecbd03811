"""The pre-commit hook, shown a worktree's whole work as `git commit` would show it. This blocks."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from pyflow._base.git import git
from pyflow._git.repository import Repository

_NAME = "pre-commit"


class Hook(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    files: str
    """The git tree that it is to pass, and leave as it is."""


def folder_with_hook(*checkouts: Path) -> Path | None:
    """The hooks folder of the first of these checkouts that has the hook."""
    folders = (top / git(top, "rev-parse", "--git-path", "hooks") for top in checkouts)
    return next((each for each in folders if os.access(each / _NAME, os.X_OK)), None)


def staged(tree: Repository, hooks: Path, head: str, files: str) -> Hook:
    """The hook, in a copy of the tree's git folder that has `files` staged on the commit `head`.

    In the real one, whatever has been committed on the way would be hidden from it.
    """
    copy = tree.git_dir / "pyflow-hook"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(
        tree.git_dir, copy, ignore=shutil.ignore_patterns("modules", "*.lock", "MERGE_*")
    )
    (copy / "commondir").write_bytes(bytes(tree.common_dir) + b"\n")
    env = {"GIT_DIR": str(copy), "GIT_INDEX_FILE": str(copy / "index")}
    tree.git("update-ref", "--no-deref", "HEAD", head, env=env)
    tree.git("read-tree", "--reset", files, env=env)
    tree.git("update-index", "-q", "--refresh", env=env, ok=(0, 1))
    argv = ["git", "-c", f"core.hooksPath={hooks}", "hook", "run", _NAME]
    return Hook(argv, env | {"GIT_EDITOR": ":"}, files)
