"""Merging a commit into somebody's checkout: wholly, or not at all."""

import os
from pathlib import Path, PurePosixPath

from pyflow._workspace.git import GitError, attempt, git, names, succeeds
from pyflow.errors import MergeConflict

# A hook that fails or prompts, or a setting meant for a person, must not lose an agent's work.
_SETTINGS = (f"core.hooksPath={os.devnull}", "core.safecrlf=false", "core.ignoreStat=false")
PLAINLY = tuple(word for setting in _SETTINGS for word in ("-c", setting))
_NOBODY = ("-c", "user.name=pyflow", "-c", "user.email=pyflow@localhost")
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or `git am`",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
}


def commit_tree(folder: Path, tree: str, parents: list[str], message: str) -> str:
    author = () if succeeds(folder, "var", "GIT_COMMITTER_IDENT") else _NOBODY
    options = [word for parent in parents for word in ("-p", parent)]
    return git(folder, *author, "commit-tree", tree, *options, "-m", message)


def is_ancestor(folder: Path, commit: str, of: str) -> bool:
    return succeeds(folder, "merge-base", "--is-ancestor", commit, of)


def branch_of(folder: Path) -> str:
    """The ref that is checked out or being rebased, else `HEAD`."""
    for rebase in ("rebase-merge", "rebase-apply"):
        note = folder / git(folder, "rev-parse", "--git-path", f"{rebase}/head-name")
        if note.exists() and (name := os.fsdecode(note.read_bytes()).strip()).startswith("refs/"):
            return name
    return _head(folder)


def merge(source: Path, branch: str, onto: str | None, inside: str) -> None:
    """Merge `branch` into the checkout at `source`, which has to be on `onto` if that is given."""
    top = Path(git(source, "rev-parse", "--show-toplevel"))
    head = _head(top)
    if obstacle := _obstacle(top, head, onto):
        raise GitError(f"{obstacle}, then resume. Nothing was merged; the work is on {branch}")

    def conflict(how: str, paths: set[str]) -> MergeConflict:
        return MergeConflict(
            f"{branch} conflicts {how} {', '.join(sorted(paths))}. "
            "Nothing was merged; the work is on that branch",
            paths=[path.removeprefix(inside) for path in sorted(paths)],
        )

    ours, theirs = git(top, "rev-parse", "HEAD", f"refs/heads/{branch}").split()
    if not is_ancestor(top, ours, theirs):
        tree, conflicts = _merge_tree(top, ours, theirs)
        if conflicts:
            raise conflict("in", conflicts)
        theirs = commit_tree(top, tree, [ours, theirs], f"Merge {branch}")
    try:
        _fast_forward(top, head, theirs)
    except GitError:
        if paths := _in_the_way(top, ours, theirs):
            raise conflict("with uncommitted changes to", paths) from None
        raise


def _head(folder: Path) -> str:
    return git(folder, "symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) or "HEAD"


def _obstacle(top: Path, head: str, onto: str | None) -> str | None:
    state = Path(git(top, "rev-parse", "--absolute-git-dir"))
    for file, operation in _OPERATIONS.items():
        if (state / file).exists():
            return f"a {operation} is under way in {top}. Finish or abort it"
    if onto not in (None, head):
        was, now = (
            "a detached HEAD" if ref == "HEAD" else str(ref).removeprefix("refs/heads/")
            for ref in (onto, head)
        )
        return f"{top} was on {was} when the worktree was opened, and is now on {now}. Switch back"
    return None


def _merge_tree(top: Path, ours: str, theirs: str) -> tuple[str, set[str]]:
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    done = attempt(top, *PLAINLY, "merge-tree", *options, ours, theirs)
    tree, *conflicts = names(os.fsdecode(done.stdout)) or [""]
    if done.returncode and not conflicts:
        said = done.stderr.decode(errors="replace").strip()
        raise GitError(f"cannot merge {theirs} (this needs git 2.38 or later): {said:.300}")
    return tree, set(conflicts)


def _fast_forward(top: Path, head: str, commit: str) -> None:
    # A branch's own options, such as --squash, would make something else of it.
    options = f"--config-env=branch.{head.removeprefix('refs/heads/')}.mergeOptions=NOTHING"
    flags = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
    git(top, *PLAINLY, options, "merge", "--strategy=ort", *flags, commit, env={"NOTHING": ""})


def _in_the_way(top: Path, ours: str, theirs: str) -> set[str]:
    """What is uncommitted where the merge would write, be it a file where a folder goes."""
    changed = set(names(git(top, "diff", "--name-only", "--no-renames", "-z", ours, theirs)))
    needed = {folder for path in changed for folder in _and_above(path)}
    status = git(top, *PLAINLY, "status", "--porcelain", "--no-renames", "--ignored", "-uall", "-z")
    dirty = (entry[3:].rstrip("/") for entry in names(status))
    return {path for path in dirty if path in needed or changed & _and_above(path)}


def _and_above(path: str) -> set[str]:
    return {path, *map(str, PurePosixPath(path).parents)}
