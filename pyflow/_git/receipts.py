"""The merges that worktrees have made, and whether their branches still have them. This blocks."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypedDict

from pyflow._files.states import Status
from pyflow._git.repository import Repository

# The words of `git revert` and `git cherry-pick -x`, so that a person's commits count like ours.
REVERTS = "This reverts commit {}."
RESTORES = "(cherry picked from commit {})"
TAKEN_BACK = "It was taken back by pyflow."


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
    writes: list[str] | None = None
    """The calls whose changes the work held, if that is known."""

    @classmethod
    def all_in(cls, folder: Path) -> list["Receipt"]:
        """The receipts of one worktree's merges, the oldest first."""
        files = sorted(folder.glob("*.json"), key=lambda file: int(file.stem))
        found = [json.loads(file.read_bytes()) for file in files]
        return [cls(**it | {"merged": it["merged"] and Merged(**it["merged"])}) for it in found]

    def is_part_of(self, writes: Collection[str]) -> bool:
        """Whether work that holds these `writes` goes on from this one's, and redoes none of it."""
        return self.writes is not None and set(self.writes).issubset(writes)


def landed(project: Path, run: str, call: str) -> Merged | None:
    """The commit that a merge call made, even if a kill kept that out of the journal."""
    trees = Repository.at(project).notes_of(run).glob("*")
    receipts = (each for tree in trees for each in reversed(Receipt.all_in(tree)))
    return next((each.merged for each in receipts if each.call == call), None)


def gone(project: Path, merges: Sequence[Merged]) -> list[Merged]:
    """Those of `merges`, given oldest first, that are no longer in their branches' history.

    One whose files were all changed again by later merges counts as there if those are.
    """
    repository, found = Repository.at(project), list[Merged]()
    tip_of, covered = cache(repository.commit_of), set[tuple[str, str]]()
    for merged in reversed(merges):
        paths, tip = {(merged.branch, e["path"]) for e in merged.changes}, tip_of(merged.branch)
        if paths <= covered or (tip and is_in_history(repository, tip, merged.commit)):
            covered |= paths
        else:
            found.insert(0, merged)
    return found


def is_in_history(repository: Repository, tip: str, commit: str) -> bool:
    """Whether the branch at `tip` has a merge, or a rewritten copy. A person's revert leaves it."""
    if repository.is_ancestor(commit, tip):
        return TAKEN_BACK not in _last_mention(repository, tip, commit)
    return has_change(repository, tip, commit)


def has_change(repository: Repository, tip: str, commit: str) -> bool:
    """Whether the files at `tip` have the change that `commit` made.

    Content decides where it can. Where later edits hide the answer, history does.
    """
    if not repository.commit_of(commit):
        return False
    mention = _last_mention(repository, tip, commit)
    if REVERTS.format(commit) in mention:
        again, conflicts = repository.three_way(f"{commit}^", tip, commit)
        return not conflicts and again == repository.tree_of(tip)
    without, conflicts = repository.three_way(commit, tip, f"{commit}^")
    signs = repository.differences(tip, without).keys() - conflicts
    fork = repository.fork_of(commit, tip)
    if fork and fork != commit and not mention:
        signs &= repository.differences(fork, tip).keys()  # The rest was so before the merge.
    if signs:
        return True
    # `git cherry` puts a plus before a commit that the branch lacks, even as a rebased copy.
    return bool(conflicts) and (
        bool(mention) or not repository.git("cherry", tip, commit, f"{commit}^").startswith("+")
    )


def _last_mention(repository: Repository, tip: str, commit: str) -> str:
    """The message of the last commit that reverts or restores `commit`."""
    words = [f"--grep={each.format(commit)}" for each in (REVERTS, RESTORES)]
    search = ("-1", "--format=%B", "--fixed-strings", *words)
    return repository.git("log", *search, f"{commit}..{tip}", "--")
