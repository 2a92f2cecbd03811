"""Merges as single commits: making one, undoing one, and putting in again one that was undone.

Each is worked out in git's object store and then landed whole. Each looks first at what the branch
holds, so doing it again, as after a kill, changes nothing. Everything here blocks.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from pyflow._base import atomic
from pyflow._base.git import GitError, attempt
from pyflow._files.states import status_of
from pyflow._git.landing import InTheWay, Landing, check_way, land, settle
from pyflow._git.receipts import (
    RESTORES,
    REVERTS,
    TAKEN_BACK,
    ChangedPath,
    Merged,
    Receipt,
    has_change,
    is_in_history,
)
from pyflow._git.repository import ABSENT, HEADS, Repository
from pyflow._git.tree_branches import TreeBranch
from pyflow.errors import MergeConflict


def merge(
    repository: Repository, source: TreeBranch, asked: Receipt, message: str, *, current: bool
) -> Merged | None:
    """Add a worktree's work to a locked checkout, or raise having changed nothing there.

    Gives `None` if the branch has all of it already. The same call gets the same answer again.
    With `current`, it refuses a target that has moved since the tree last took it in.
    """
    settle(repository)
    work, outcome, inside = source.own_work(), not_merged(source.branch), source.inside
    ref = _ready_branch(repository, source.onto, outcome)
    old = repository.git("rev-parse", "HEAD")
    for each in work.receipts[-1:]:
        is_same = (each.call, each.work) == (asked.call, asked.work)
        if is_same and each.merged and is_in_history(repository, old, each.merged.commit):
            return each.merged
    if current and work.has_moved(old):
        raise MergeConflict(f"{branch_name(ref)} has moved since the last update. {outcome}")
    tree, conflicts = work.put_on(old, asked.work, asked.writes or (), start=work.foundation)
    if conflicts:
        raise conflict(f"{source.branch} conflicts in", conflicts, inside, outcome)
    file = work.notes / f"{len(work.receipts)}.json"
    if tree == repository.tree_of(old):
        atomic.replace(file, json.dumps(asdict(asked)).encode())
        return None
    try:
        new = repository.commit(tree, [old], message)
        merged = Merged(new, ref, _changes(repository, old, new, inside))
        receipt = json.dumps(asdict(replace(asked, merged=merged)))
        land(repository, Landing(ref, old, new, (str(file.relative_to(repository.notes)), receipt)))
    except InTheWay as error:
        how = f"{source.branch} conflicts with uncommitted changes to"
        raise conflict(how, error.paths, inside, outcome) from None
    except (GitError, OSError) as error:
        if repository.commit_of(ref) != old:
            raise
        raise GitError(f"{str(error).rstrip('.')}. {outcome}") from None
    return merged


def not_merged(branch: str) -> str:
    return f"Nothing was merged; the work is on {branch}"


def take_back(project: Path, merges: Sequence[Merged], *, dry_run: bool = False) -> list[Merged]:
    """Revert those of `merges` that are in their branches, in the order given: all, or none.

    Gives the new commits. A conflict raises `MergeConflict`, and other obstacles `GitError`.
    """
    return _add_commits(project, merges, dry_run, reverts=True) if merges else []


def restore(project: Path, merges: Sequence[Merged], *, dry_run: bool = False) -> list[Merged]:
    """Make new commits of those of `merges` that were taken back. Otherwise like `take_back`."""
    return _add_commits(project, merges, dry_run, reverts=False) if merges else []


def has_other_files(project: Path, merged: Merged) -> bool:
    """Whether a merge's branch has other files now than it had just before that merge."""
    return (
        attempt(project, "diff-tree", "--quiet", f"{merged.commit}^", merged.branch).returncode == 1
    )


def _revert_message(repository: Repository, tip: str | None, merged: Merged) -> str | None:
    if tip is None or not has_change(repository, tip, merged.commit):
        return None
    subject = repository.git("log", "-1", "--format=%s", merged.commit, "--")
    return f'Revert "{subject}"\n\n{REVERTS.format(merged.commit)}\n{TAKEN_BACK}'


def _pick_message(repository: Repository, tip: str | None, merged: Merged) -> str | None:
    commit = merged.commit
    if tip is None or not repository.commit_of(commit):
        lost = "that commit" if tip else f"the branch {branch_name(merged.branch)}"
        raise GitError(f"cannot restore {commit:.12}, for git no longer has {lost}")
    if has_change(repository, tip, commit):
        return None
    message = repository.git("log", "-1", "--format=%B", commit, "--").strip()
    return f"{message}\n\n{RESTORES.format(commit)}"


def _add_commits(
    project: Path, merges: Sequence[Merged], dry_run: bool, *, reverts: bool
) -> list[Merged]:
    doing, needed = ("taking back", _revert_message) if reverts else ("restoring", _pick_message)
    outcome = "Nothing was changed"
    moves: dict[str, Landing] = {}
    made = []
    with Repository.at(project).locked() as repository:
        settle(repository)
        inside = str(project.resolve().relative_to(repository.top))
        for merged in merges:
            ref, so_far = merged.branch, moves.get(merged.branch)
            tip = so_far.new if so_far else repository.commit_of(ref)
            if not (message := needed(repository, tip, merged)) or not tip:
                continue
            sides = f"{merged.commit}^", merged.commit
            start, end = reversed(sides) if reverts else sides
            tree, conflicts = repository.three_way(start, tip, end)
            if conflicts:
                how = f"{doing} the merge {merged.commit:.12} conflicts in"
                raise conflict(how, conflicts, inside, outcome)
            new = repository.commit(tree, [tip], message, sign=not dry_run)
            made.append(Merged(new, ref, _changes(repository, tip, new, inside)))
            moves[ref] = Landing(ref, so_far.old if so_far else tip, new, carries_edits=True)
        try:
            _move_branches(repository, list(moves.values()), outcome, dry_run)
        except InTheWay as error:
            how = "there are uncommitted changes to"
            raise conflict(how, error.paths, inside, outcome) from None
    return made


def _move_branches(
    repository: Repository, moves: Sequence[Landing], outcome: str, dry_run: bool
) -> None:
    """Move each branch, with its checkout if it has one. None moves unless all can."""
    checkouts = {}
    for move in moves:
        if folder := repository.top if move.ref == "HEAD" else repository.checkout_on(move.ref):
            checkout = checkouts[move] = repository.seen_from(folder)
            settle(checkout)
            _ready_branch(checkout, move.ref, outcome)
            check_way(checkout, move)
    if dry_run:
        return
    for move in moves:
        if move in checkouts:
            land(checkouts[move], move)
        else:
            repository.git("update-ref", "-m", "pyflow", move.ref, move.new, move.old)


def _ready_branch(repository: Repository, onto: str | None, outcome: str) -> str:
    """The ref that the checkout is on, unless something forbids a commit there."""
    top, head = repository.top, repository.head()
    if operation := repository.operation():
        raise GitError(
            f"a {operation} is under way in {top}. Finish or abort it, then resume. {outcome}"
        )
    if onto is not None and onto != head:
        raise GitError(
            f"{top} was on {branch_name(onto)} when the worktree was opened, and is now on "
            f"{branch_name(head)}. Switch back, then resume. {outcome}"
        )
    return head


def branch_name(ref: str) -> str:
    return "a detached HEAD" if ref == "HEAD" else ref.removeprefix(HEADS)


def _changes(repository: Repository, old: str, new: str, inside: str) -> list[ChangedPath]:
    changes: list[ChangedPath] = []
    for path, sides in repository.differences(old, new).items():
        before, after = (None if side.mode == ABSENT else side.object for side in sides)
        changes.append({"path": from_project(path, inside), "status": status_of(before, after)})
    return changes


def conflict(how: str, paths: set[str], inside: str, outcome: str) -> MergeConflict:
    named = [from_project(path, inside) for path in sorted(paths)]
    return MergeConflict(f"{how} {', '.join(named)}. {outcome}", paths=named)


def from_project(path: str, inside: str) -> str:
    return os.path.relpath(f"/{path}", f"/{inside}")
