"""A worktree's branch: whose commits it has, and keeping it in step with the files. This blocks."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyflow._git.intakes import Intake, Intakes, Writes
from pyflow._git.own_work import OwnWork
from pyflow._git.receipts import TAKEN_BACK, Receipt
from pyflow._git.repository import HEADS, Repository
from pyflow._git.tree_folders import TreeFolder

UNFINISHED = "pyflow: unfinished work, which a resume takes up"


@dataclass(frozen=True)
class TreeBranch(TreeFolder):
    source: Path
    """The tree that it came from, and merges into."""
    branch: str
    base: str
    onto: str | None
    """The ref that the source has to be on for a merge."""
    fork: str | None
    """The last commit that the source had in common with `base`, if that was recorded."""
    inside: str
    """Where the project lies within its repository."""

    def follow(self, writes: Writes) -> None:
        """Note what has become of HEAD, and move it if an intake has left the files or returned."""
        with self._locked() as tree:
            intakes, as_noted = self._intakes(), self._intakes()
            if (heads := tree.heads()) != intakes.heads:
                self._note_move(tree, intakes, heads, writes)
            intakes.all[intakes.in_history].head = heads[0]
            intakes.count_only(writes)
            if intakes.counting != intakes.in_history and self._move(tree, intakes):
                intakes.in_history, heads = intakes.counting, tree.heads()
            intakes.heads, intakes.running = heads, writes.running
            if intakes != as_noted:
                intakes.save(self._notes)

    def _note_move(
        self, tree: Repository, intakes: Intakes, heads: list[str], writes: Writes
    ) -> None:
        earlier = [each for each in intakes.heads if tree.commit_of(each)] or [self.base]
        by = writes.begun if intakes.running is None else intakes.running
        if by and writes.were_watched:
            intakes.own_commits += self._commits(tree, heads[0], *earlier)
        # A merge on top of one that the files lack would not bring what that one did.
        if intakes.counting == intakes.in_history and (tip := self._target()):
            fork = tree.fork_of(tip, *heads)
            if fork and fork != tree.fork_of(tip, *earlier):
                merges = len(Receipt.all_in(self._notes))
                intakes.add(Intake(fork, heads[0], by, merges, by_git=True))

    def _move(self, tree: Repository, intakes: Intakes) -> bool:
        """Put HEAD where it was for the intake that counts, unless that drops someone's commit."""
        head = intakes.current.head
        if tree.head() != self._ref or not tree.commit_of(head):
            return False
        for commit in self._commits(tree, self._ref, head):
            is_own = commit in intakes.own_commits or self._is_of_pyflow(commit)
            if self._is_shared(commit) or not (is_own or tree.commit_of(f"{commit}^2")):
                return False
        tree.git("reset", "--quiet", head, "--")
        return True

    def uncommit(self, merges: Collection[str]) -> None:
        """Take back the commits that pyflow made of the work, but for those of the calls `merges`.

        git in the folder then shows what it would in a fresh run. The files stay as they are.
        """
        kept = {self.base, *(e.work for e in Receipt.all_in(self._notes) if e.call in merges)}
        with self._locked() as tree:
            while (tip := self._tip()) and tip not in kept and self._is_of_pyflow(tip):
                is_busy = tree.head() != self._ref or tree.operation()
                if is_busy or tree.commit_of(f"{tip}^2") or self._is_shared(tip):
                    return
                tree.git("reset", "--quiet", f"{tip}^", "--")

    def _last_commit_of_another(self) -> str | None:
        """The latest commit on the branch that the run is not known to have made."""
        receipts = (it for tree in self._notes.parent.glob("*") for it in Receipt.all_in(tree))
        own = {*self._intakes().own_commits, *(it.merged.commit for it in receipts if it.merged)}
        endings = (self._message, UNFINISHED, TAKEN_BACK)
        for commit in self._commits(self._main, self._ref, self.base) if self._tip() else ():
            if commit not in own and not self._main.message_ends_with(commit, *endings):
                return commit
        return None

    def _commits(self, repository: Repository, tip: str, *others: str) -> list[str]:
        """Those that lead to `tip` and that neither the `others` nor the target have."""
        without = filter(None, (*others, self._target()))
        return repository.git("rev-list", "--first-parent", tip, "--not", *without, "--").split()

    def _is_of_pyflow(self, commit: str) -> bool:
        return self._main.message_ends_with(commit, self._message)

    def _is_shared(self, commit: str) -> bool:
        """Whether it has been pushed, merged or built on."""
        having = self._main.git("for-each-ref", "--format=%(refname)", "--contains", commit)
        return having != self._ref

    def _target(self) -> str | None:
        """The commit that a merge would build on."""
        if self.onto:
            return self._main.commit_of(self.onto)
        return Repository.at(self.source).commit_of("HEAD") if self.source.exists() else None

    def _intakes(self) -> Intakes:
        fork = self.fork or self._main.fork_of(self.base, self._target() or self.base)
        return Intakes.load(self._notes, fork or self.base, self.base)

    def own_work(self) -> OwnWork:
        return OwnWork(self._main, self.base, self._intakes(), self._notes)

    def _remove_stale_locks(self) -> None:
        """Remove the locks that git leaves on this tree's refs if it is killed with the run."""
        common = self._main.common_dir
        for lock in ("HEAD.lock", "ORIG_HEAD.lock", "reftable/tables.list.lock"):
            (self._state / lock).unlink(missing_ok=True)
        with suppress(OSError):
            (common / f"{self._ref}.lock").unlink()
            if not self.folder.exists() and self._closed_at():  # It was deleting the branch.
                (common / "packed-refs.lock").unlink()

    @property
    def _ref(self) -> str:
        return HEADS + self.branch

    @property
    def _owns_branch(self) -> bool:
        """A branch that the flow named is the user's, and is never deleted."""
        return self.branch in _own_branches(self.folder)

    def _tip(self) -> str | None:
        return self._main.commit_of(self._ref)

    def _closed_at(self) -> str | None:
        note = self._notes / "closed"
        return self._main.commit_of(note.read_text()) if note.exists() else None

    @property
    def _notes(self) -> Path:
        """Where its merges, its intakes and its last commit are noted, to outlast its folder."""
        return self._main.notes_of(self.folder.parent.name) / self.folder.name

    @property
    def _message(self) -> str:
        """The message of the commits that pyflow makes in this tree, by which it knows them."""
        return f"pyflow: {self._name}\n\nThe work in {self.folder.parent.name}/{self.folder.name}."

    @property
    def _name(self) -> str:
        return self.folder.name.rpartition("-")[0]


def own_branch(repository: Repository, folder: Path) -> str:
    # git cannot have both a branch `pyflow` and one below that name.
    usual, other = _own_branches(folder)
    return other if repository.commit_of(f"{HEADS}pyflow") else usual


def _own_branches(folder: Path) -> tuple[str, str]:
    place = f"{folder.parent.name}/{folder.name}"
    return f"pyflow/{place}", f"pyflow-{place}"
