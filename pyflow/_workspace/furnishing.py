"""What a new worktree needs besides its commit's files, and how that is kept out of its work."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from pyflow._base import atomic
from pyflow._workspace.git import GitError, git, ignored, joined, names
from pyflow._workspace.repository import ABSENT, LINK, PLAINLY, SUBMODULE, Repository, TreeEntry
from pyflow._workspace.scanning import parents

_COPIED, _SET_UP = "pyflow-copied", "pyflow-set-up"
_NEVER_COPIED = {".git", ".pyflow"}


def check_out(tree: Repository, main: Repository) -> None:
    """Fill a worktree's empty folder, with the submodules that the `main` checkout has."""
    if (keys := main.git_dir / "git-crypt").is_dir():  # It looks in the checkout's own git folder.
        shutil.copytree(keys, tree.git_dir / keys.name)
    tree.git("reset", "--quiet", "--hard")
    for path, entry in entries(tree).items():
        local, folder = main.top / path, tree.top / path
        if entry.mode != SUBMODULE or not (local / ".git").exists() or not folder.is_dir():
            continue
        clone = ("clone", "--quiet", "--no-checkout", "--origin=origin", "--", str(local), path)
        tree.git("-c", "protocol.file.allow=always", *clone)
        inner = tree.seen_from(folder)
        if not inner.commit_of(entry.object):
            raise GitError(
                f"the submodule {local} lacks the commit {entry.object:.12}. "
                "Run `git submodule update --recursive`, then resume"
            )
        inner.git("update-ref", "--no-deref", "HEAD", entry.object)
        check_out(inner, main.seen_from(local))


def copy_in(tree: Repository, project: Path, inside: str, patterns: Iterable[str]) -> None:
    """Copy the files and folders that match. What the worktree has already is left as it is."""
    copied = []
    for source in sorted({path for pattern in patterns for path in project.glob(pattern)}):
        name = source.relative_to(project)
        target = tree.top / inside / name
        if _NEVER_COPIED & set(name.parts) or target.resolve() != target or not source.exists():
            continue
        for each in _missing(source, target):
            origin = project / each.relative_to(tree.top / inside)
            each.parent.mkdir(parents=True, exist_ok=True)
            if origin.is_dir():
                shutil.copytree(origin, each, symlinks=True)
            else:
                shutil.copy2(origin, each)
            copied.append(str(each.relative_to(tree.top)))
    if copied:
        atomic.replace(tree.git_dir / _COPIED, json.dumps(copied).encode())


def _missing(source: Path, target: Path) -> Iterator[Path]:
    if not os.path.lexists(target):
        yield target
    elif source.is_dir() and target.is_dir() and not target.is_symlink():
        for child in source.iterdir():
            if child.name not in _NEVER_COPIED and child.exists():
                yield from _missing(child, target / child.name)


def note_setup(tree: Repository) -> None:
    """Note what the setup commands changed in a new worktree, to keep that out of its work."""
    differences = tree.differences("HEAD", work_in(tree, "HEAD"))
    atomic.replace(tree.git_dir / _SET_UP, json.dumps(differences).encode())


def work_in(tree: Repository, base: str) -> str:
    """The folder as a git tree, without copied files and what setup made. It stages nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": shutil.copy2(tree.git_dir / "index", f"{scratch}/index")}
        tree.git("add", "--all", "--sparse", env=index)
        whole = tree.git("write-tree", env=index)
        if not (put_back := _not_work(tree, base, whole, entries(tree, index))):
            return whole
        lines = (f"{entry.mode} {entry.object}\t{path}" for path, entry in put_back.items())
        tree.git("update-index", "-z", "--index-info", env=index, input=joined(lines))
        return tree.git("write-tree", env=index)


def check_inner_repositories(tree: Repository, base: str, work: str) -> None:
    """Raise if a submodule or nested repository has work that the worktree's commit would lose."""
    for entry in names(tree.git("ls-tree", "-rz", work)):
        if entry.startswith(SUBMODULE) and _holds_work(tree, base, path := entry.split("\t", 1)[1]):
            raise GitError(
                f"the work in {tree.top / path} cannot be committed, for that is a submodule or a "
                "repository of its own. Push it, move it out or remove the `.git` of a repository "
                "that is not wanted, then resume"
            )


def _holds_work(tree: Repository, base: str, path: str) -> bool:
    inner = tree.top / path
    if not (inner / ".git").exists():
        return inner.is_dir() and any(inner.iterdir())
    listing = ("config", "--file", ".gitmodules", "-z", "--get-regexp", r"\.path$")
    declared = [each.partition("\n")[2] for each in names(tree.git(*listing, ok=(0, 1)))]
    pinned = tree.git("rev-parse", "-q", "--verify", f"{base}:{path}", ok=(0, 1))
    unpushed = ("--ignore-missing", "HEAD", "--branches", "--not", "--remotes", *pinned.split())
    return bool(
        (path not in declared and not pinned)
        or git(inner, *PLAINLY, "status", "--porcelain", "-unormal", "--ignore-submodules=none")
        or git(inner, "rev-list", "-1", *unpushed)
    )


def entries(tree: Repository, env: dict[str, str] | None = None) -> dict[str, TreeEntry]:
    """What the index has at each path."""
    lines = (line.split("\t", 1) for line in names(tree.git("ls-files", "--stage", "-z", env=env)))
    return {path: TreeEntry(*fields.split()[:2]) for fields, path in lines}


def _not_work(
    tree: Repository, base: str, whole: str, now: dict[str, TreeEntry]
) -> dict[str, TreeEntry]:
    """For each path that has to stay out of the work, what to record in its place."""
    put_back = {}
    for path, (before, after) in dict(_noted(tree, _SET_UP)).items():
        if now.get(path) == (None if after[0] == ABSENT else tuple(after)):
            put_back[path] = TreeEntry(*before)
    copied = set(_noted(tree, _COPIED))
    added = {p: e for p, e in tree.differences(base, whole).items() if e[0].mode == ABSENT}
    links = [
        p for p, (_, new) in added.items() if new.mode == LINK and not (tree.top / p).is_file()
    ]
    unwanted = copied | _ignored_as_folders(tree, links)
    for path, (absent, _) in added.items():
        if not unwanted.isdisjoint([path, *parents(path)]):
            put_back[path] = absent
    return put_back


def _noted(tree: Repository, name: str) -> Any:
    file = tree.git_dir / name
    return json.loads(file.read_bytes()) if file.exists() else ()


def _ignored_as_folders(tree: Repository, links: list[str]) -> set[str]:
    """The links that git would ignore if they were folders, such as a linked `node_modules`."""
    if not links:
        return set()
    with tempfile.TemporaryDirectory() as scratch:
        for link in links:
            Path(scratch, link).mkdir(parents=True)
            for rules in (folder / ".gitignore" for folder in PurePosixPath(link).parents):
                if (tree.top / rules).is_file():
                    shutil.copyfile(tree.top / rules, Path(scratch, rules))
        env = {"GIT_DIR": str(tree.git_dir), "GIT_WORK_TREE": scratch}
        return ignored(Path(scratch), links, env, *PLAINLY)
