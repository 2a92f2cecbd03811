"""Merges as single commits: making one, taking one back, and putting one in again.

Each is worked out in git's object store and then landed whole. Each looks first at what the branch
holds, so doing it again, as after a kill, changes nothing. Everything here blocks.
"""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from pyflow._base import atomic
from pyflow._workspace.git import GitError
from pyflow._workspace.landing import InTheWay, Landing, check_way, land, settle
from pyflow._workspace.repository import ABSENT, HEADS, Repository
from pyflow._workspace.states import Status, status_of
from pyflow.errors import MergeConflict

_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or `git am`",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
}
# The words of `git revert` and `git cherry-pick -x`, so that a person's commits count like ours.
_REVERTS = "This reverts commit {}."
_RESTORES = "(cherry picked from commit {})"


class ChangedPath(TypedDict):
    path: str
    """From the project's folder."""
    status: Status


@dataclass(frozen=True)
class Merged:
    """The commit that a merge made. Its fields are plain JSON."""

    commit: str
    branch: str
    """As a full ref, or `HEAD` if that was detached."""
    changes: list[ChangedPath]


@dataclass(frozen=True)
class Receipt:
    """Proof that a call merged a tree's work, which outlives a kill that its result did not."""

    call: str
    work: str
    merged: Merged | None

    @classmethod
    def all_in(cls, folder: Path) -> list["Receipt"]:
        """The receipts of one worktree's merges, the latest first."""
        files = sorted(folder.glob("*.json"), key=lambda file: -int(file.stem))
        found: list[dict[str, Any]] = [json.loads(file.read_bytes()) for file in files]
        return [cls(e["call"], e["work"], e["merged"] and Merged(**e["merged"])) for e in found]


@dataclass(frozen=True)
class Work:
    """What a worktree has to merge."""

    branch: str
    base: str
    commit: str
    receipts: Path
    """Where this tree's receipts are kept, among the repository's notes."""


def merge(
    repository: Repository, work: Work, *, onto: str | None, inside: str, message: str, call: str
) -> Merged | None:
    """Add `work` to a locked checkout, which has to be on `onto` if that is given.

    Gives `None` if the branch has all of it already. The same `call` gets the same answer again.
    """
    settle(repository)
    earlier = Receipt.all_in(work.receipts)
    outcome = f"Nothing was merged; the work is on {work.branch}"
    ref = _ready_branch(repository, onto, outcome)
    old = repository.git("rev-parse", "HEAD")
    held = (e for e in earlier if e.merged and _holds(repository, old, e.merged.commit))
    last = next(held, None)
    if last and (last.call, last.work) == (call, work.commit):
        return last.merged
    start = (last and repository.commit_of(last.work)) or work.base
    tree, conflicts = repository.three_way(start, old, work.commit, related=True)
    if conflicts:
        raise _conflict(f"{work.branch} conflicts in", conflicts, inside, outcome)
    file = work.receipts / f"{len(earlier)}.json"
    if tree == repository.tree_of(old):
        atomic.replace(file, json.dumps(asdict(Receipt(call, work.commit, None))).encode())
        return None
    try:
        new = repository.commit(tree, [old], message)
        merged = Merged(new, ref, _changes(repository, old, new, inside))
        text = json.dumps(asdict(Receipt(call, work.commit, merged)))
        land(repository, Landing(ref, old, new, (str(file.relative_to(repository.notes)), text)))
    except InTheWay as error:
        how = f"{work.branch} conflicts with uncommitted changes to"
        raise _conflict(how, error.paths, inside, outcome) from None
    except (GitError, OSError) as error:
        if repository.commit_of(ref) != old:
            raise
        raise GitError(f"{str(error).rstrip('.')}. {outcome}") from None
    return merged


def landed(project: Path, run: str, call: str) -> Merged | None:
    """The commit that a merge call made, even if a kill kept that out of the journal."""
    trees = Repository.at(project).notes_of(run).glob("*")
    return next((e.merged for t in trees for e in Receipt.all_in(t) if e.call == call), None)


def gone(project: Path, merges: Sequence[Merged]) -> list[Merged]:
    """Those of `merges`, given oldest first, that their branches no longer hold in any form.

    One whose files were all changed again by later merges counts as held if those are.
    """
    repository, found = Repository.at(project), list[Merged]()
    tip_of, covered = cache(repository.commit_of), set[tuple[str, str]]()
    for merged in reversed(merges):
        paths, tip = {(merged.branch, e["path"]) for e in merged.changes}, tip_of(merged.branch)
        if paths <= covered or (tip and _holds(repository, tip, merged.commit)):
            covered |= paths
        else:
            found.insert(0, merged)
    return found


def take_back(project: Path, merges: Sequence[Merged], *, dry_run: bool = False) -> list[Merged]:
    """Revert those of `merges` that are in their branches, in the order given: all, or none.

    Gives the new commits. A conflict raises `MergeConflict`, and other obstacles `GitError`.
    """
    return _add_commits(project, merges, _revert, dry_run) if merges else []


def restore(project: Path, merges: Sequence[Merged], *, dry_run: bool = False) -> list[Merged]:
    """Make new commits of those of `merges` that are gone. Otherwise like `take_back`."""
    return _add_commits(project, merges, _pick, dry_run) if merges else []


class _NewCommit(NamedTuple):
    """A commit to make on `parent`, of the change from `start` to `end`."""

    doing: str
    parent: str
    start: str
    end: str
    message: str


def _revert(repository: Repository, tip: str | None, merged: Merged) -> _NewCommit | None:
    commit = merged.commit
    if tip is None or not _holds(repository, tip, commit):
        return None
    subject = repository.git("log", "-1", "--format=%s", commit, "--")
    message = f'Revert "{subject}"\n\n{_REVERTS.format(commit)}'
    return _NewCommit("taking back", tip, commit, f"{commit}^", message)


def _pick(repository: Repository, tip: str | None, merged: Merged) -> _NewCommit | None:
    commit = merged.commit
    if tip is None or not repository.commit_of(commit):
        lost = "that commit" if tip else f"the branch {_branch_name(merged.branch)}"
        raise GitError(f"cannot restore {commit:.12}, for git no longer has {lost}")
    if _holds(repository, tip, commit):
        return None
    message = repository.git("log", "-1", "--format=%B", commit, "--").strip()
    return _NewCommit(
        "restoring", tip, f"{commit}^", commit, f"{message}\n\n{_RESTORES.format(commit)}"
    )


def _add_commits(
    project: Path,
    merges: Sequence[Merged],
    plan: Callable[[Repository, str | None, Merged], _NewCommit | None],
    dry_run: bool,
) -> list[Merged]:
    outcome = "Nothing was changed"
    moves: dict[str, Landing] = {}
    made = []
    with Repository.at(project).locked() as repository:
        settle(repository)
        inside = str(project.resolve().relative_to(repository.top))
        for merged in merges:
            ref, so_far = merged.branch, moves.get(merged.branch)
            tip = so_far.new if so_far else repository.commit_of(ref)
            if not (step := plan(repository, tip, merged)):
                continue
            tree, conflicts = repository.three_way(step.start, step.parent, step.end)
            if conflicts:
                how = f"{step.doing} the merge {merged.commit:.12} conflicts in"
                raise _conflict(how, conflicts, inside, outcome)
            new = repository.commit(tree, [step.parent], step.message, sign=not dry_run)
            made.append(Merged(new, ref, _changes(repository, step.parent, new, inside)))
            moves[ref] = Landing(ref, so_far.old if so_far else step.parent, new)
        try:
            _move_branches(repository, list(moves.values()), outcome, dry_run)
        except InTheWay as error:
            how = "there are uncommitted changes to"
            raise _conflict(how, error.paths, inside, outcome) from None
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


def _holds(repository: Repository, tip: str, commit: str) -> bool:
    """Whether the branch at `tip` has the change that `commit` made.

    Content decides where it can. Where later edits hide the answer, history does.
    """
    if not repository.commit_of(commit):
        return False
    reverts, restores = _REVERTS.format(commit), _RESTORES.format(commit)
    search = ("-1", "--format=%B", "--fixed-strings", f"--grep={reverts}", f"--grep={restores}")
    mention = repository.git("log", *search, f"{commit}..{tip}", "--")
    if reverts in mention:
        again, conflicts = repository.three_way(f"{commit}^", tip, commit)
        return not conflicts and again == repository.tree_of(tip)
    without, conflicts = repository.three_way(commit, tip, f"{commit}^")
    signs = repository.differences(tip, without).keys() - conflicts
    fork = repository.git("merge-base", commit, tip, ok=(0, 1))
    if fork and fork != commit and not mention:
        signs &= repository.differences(fork, tip).keys()  # The rest was so before the merge.
    if signs:
        return True
    # `git cherry` puts a plus before a commit that the branch lacks, even as a rebased copy.
    return bool(conflicts) and (
        bool(mention) or not repository.git("cherry", tip, commit, f"{commit}^").startswith("+")
    )


def operation_in(repository: Repository) -> str | None:
    """What a person has begun in a checkout, and has yet to finish or abort."""
    begun = (name for file, name in _OPERATIONS.items() if (repository.git_dir / file).exists())
    return next(begun, None)


def _ready_branch(repository: Repository, onto: str | None, outcome: str) -> str:
    """The ref that the checkout is on, unless something forbids a commit there."""
    top, head = repository.top, repository.head()
    if operation := operation_in(repository):
        raise GitError(
            f"a {operation} is under way in {top}. Finish or abort it, then resume. {outcome}"
        )
    if onto is not None and onto != head:
        raise GitError(
            f"{top} was on {_branch_name(onto)} when the worktree was opened, and is now on "
            f"{_branch_name(head)}. Switch back, then resume. {outcome}"
        )
    return head


def _branch_name(ref: str) -> str:
    return "a detached HEAD" if ref == "HEAD" else ref.removeprefix(HEADS)


def _changes(repository: Repository, old: str, new: str, inside: str) -> list[ChangedPath]:
    changes: list[ChangedPath] = []
    for path, sides in repository.differences(old, new).items():
        before, after = (None if side.mode == ABSENT else side.object for side in sides)
        changes.append({"path": from_project(path, inside), "status": status_of(before, after)})
    return changes


def _conflict(how: str, paths: set[str], inside: str, outcome: str) -> MergeConflict:
    named = [from_project(path, inside) for path in sorted(paths)]
    return MergeConflict(f"{how} {', '.join(named)}. {outcome}", paths=named)


def from_project(path: str, inside: str) -> str:
    return os.path.relpath(f"/{path}", f"/{inside}")
