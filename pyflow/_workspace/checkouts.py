"""One git worktree, from its planning to its removal.

`plan` decides its folder and branch, `begin` and `finish` put it on disk, `merge` brings its work
into the tree that it came from, and `save`, `close` or `discard` ends its use. Each step blocks,
and may be taken again after a kill.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pyflow._base import atomic
from pyflow._workspace import furnishing, merging
from pyflow._workspace.git import GitError, git, git_bytes, succeeds
from pyflow._workspace.landing import settle
from pyflow._workspace.merging import Merged, Receipt, Work
from pyflow._workspace.repository import HEADS, Repository
from pyflow._workspace.tree_folders import NOT_WHOLE, TreeFolder

_UNFINISHED = "pyflow: unfinished work, which a resume takes up"


@dataclass(frozen=True)
class Checkout(TreeFolder):
    source: Path
    """The tree that it came from, and merges into."""
    branch: str
    base: str
    inside: str
    """Where the project lies within its repository."""
    onto: str | None
    """The ref that the source has to be on for a merge."""

    @property
    def root(self) -> Path:
        return self.folder / self.inside

    @classmethod
    def plan(
        cls, project: Path, source: Path, folder: Path, base: str | None, branch: str | None = None
    ) -> "Checkout":
        """Decide all about a new worktree, and change nothing."""
        repository = Repository.at(source) if succeeds(source, "rev-parse") else None
        if not repository or not (commit := repository.commit_of(base or "HEAD")):
            raise GitError(
                f"worktree(base={base!r}): there is no such commit"
                if base and repository
                else f"worktree() needs a git repository with a commit in it, and {source} is none"
            )
        inside = git(source, "rev-parse", "--show-prefix")
        if inside and succeeds(source, "check-ignore", "--no-index", f"../{source.resolve().name}"):
            raise GitError(
                f"git ignores {source}, so work in a worktree could not be kept. "
                "Stop ignoring it, or make it a repository of its own"
            )
        if branch is None:
            # git cannot have both a branch `pyflow` and one below that name.
            usual, other = _own_branches(folder)
            branch = other if repository.commit_of(f"{HEADS}pyflow") else usual
        elif not _is_branch_name(source, branch):
            raise GitError(f"worktree(branch={branch!r}): git does not allow that name")
        elif tip := repository.commit_of(HEADS + branch):
            if base is not None and tip != commit:
                raise GitError(
                    f"the branch {branch} exists, and is not at {base}. Leave out `base`"
                )
            commit = tip
        onto = repository.branch() if source == project else None
        return cls(project, folder, source, branch, commit, inside, onto)

    # On disk

    def exists(self) -> bool:
        """Whether its work is anywhere: in its folder, on its branch, or as it was closed."""
        return self.is_whole() or self._tip() is not None or self._closed_at() is not None

    def was_removed(self) -> bool:
        """Whether its folder is gone, though pyflow never closed it."""
        return not self.is_whole() and not (self._notes / "closed").exists()

    def was_disturbed(self) -> bool:
        """Whether the branch that it left has since been moved, or deleted without being merged."""
        if self.is_whole() or not (note := self._notes / "kept").exists():
            return False
        tip, left = self._tip(), note.read_text()
        if tip or not self._main.commit_of(left):
            return tip != left
        target = self.onto or "HEAD"
        merged, conflicts = self._main.three_way(self.base, target, left, related=True)
        is_squashed = not conflicts and merged == self._main.tree_of(target)
        return not (is_squashed or self._is_merged(left))

    def begin(self, commit: str, copy: Iterable[str] = ()) -> bool:
        """See that it is on disk: as it is, else as its branch has it, else at `commit`.

        Gives whether the folder is new. If so, it counts only once `finish` is called.
        """
        with self._main.locked() as main:
            self._remove_stale_locks()
            if is_new := not self.is_whole():
                self._make(main, self._closed_at() or main.commit_of(commit) or self.base, copy)
            else:
                self.link()
                settle(self._view(main))
                (self._state / "index.lock").unlink(missing_ok=True)
                self._reopen(self._view(main))
            self.root.mkdir(parents=True, exist_ok=True)
        return is_new

    def finish(self, *, was_set_up: bool) -> None:
        with self._locked() as tree:
            if was_set_up:
                furnishing.note_setup(tree)
            (self._state / "locked").unlink()
            self._reopen(tree)

    def uncommit(self, merges: Collection[str]) -> None:
        """Take back the commits that pyflow made of the work, but for those of the calls `merges`.

        git in the folder then shows what it would in a fresh run. The files stay as they are.
        """
        kept = {self.base, *(e.work for e in Receipt.all_in(self._notes) if e.call in merges)}
        with self._locked() as tree:
            while (tip := self._tip()) and tip not in kept:
                is_ours = tree.git("cat-file", "commit", tip).endswith(self._message)
                if not is_ours or tree.head() != self._ref or merging.operation_in(tree):
                    return
                if tree.git("for-each-ref", "--format=%(refname)", "--contains", tip) != self._ref:
                    return  # It has been pushed, merged or built on.
                tree.git("reset", "--quiet", f"{tip}^", "--")

    def start_over(self) -> None:
        """Remove what a kill left of making it, since that may have begun at another commit."""
        if self._owns_branch and self._tip():
            with self._main.locked() as main, self._removing():
                self._remove_stale_locks()
                main.git("update-ref", "-d", self._ref)

    def abandon(self) -> None:
        """Remove a folder that has no work of its own, and its branch if that holds nothing."""
        with self._main.locked() as main:
            self._abandon(main)

    def _make(self, main: Repository, commit: str, copy: Iterable[str]) -> None:
        with self._removing():
            other = main.checkout_on(self._ref)
        if other:
            raise GitError(
                f"the branch {self.branch} is checked out in {other}, so a worktree cannot have "
                "it. Switch to another branch there, then resume"
            )
        try:
            if self._tip() in (None, self.base):
                main.git("update-ref", self._ref, commit)
            options = ("--quiet", "--force", "--no-checkout", "--lock", "--reason", NOT_WHOLE)
            main.git("worktree", "add", *options, str(self.folder), self.branch)
            furnishing.check_out(self._view(main), main)
            furnishing.copy_in(self._view(main), self.project, self.inside, copy)
        except (GitError, OSError):
            self._abandon(main)
            raise

    def _abandon(self, main: Repository) -> None:
        with self._removing():
            if self._owns_branch and self._tip() == self.base:
                main.git("update-ref", "-d", self._ref)

    def _remove_stale_locks(self) -> None:
        """Remove the locks that git leaves on this tree's refs if it is killed with the run."""
        common = self._main.common_dir
        (self._state / "HEAD.lock").unlink(missing_ok=True)
        with suppress(OSError):
            (common / f"{self._ref}.lock").unlink()
            if not self.folder.exists() and self._closed_at():  # It was deleting the branch.
                (common / "packed-refs.lock").unlink()

    # Its work

    def diff(self) -> str:
        plain = ("--no-color", "--no-ext-diff", "--src-prefix=a/", "--dst-prefix=b/")
        sides = self.base, self._latest_work()
        patch = git_bytes(self.project, "diff", "--no-relative", *plain, *sides, "--")
        return patch.decode(errors="replace")

    def changed_paths(self) -> list[str]:
        paths = self._main.differences(self.base, self._latest_work())
        return sorted(merging.from_project(path, self.inside) for path in paths)

    def _latest_work(self) -> str:
        return self._whole_work(self._view(self._main)) if self.is_whole() else self._last_commit()

    def merge(self, call: str, message: str | None = None) -> Merged | None:
        """Merge into the source as one commit, or raise having changed nothing there."""
        with self._locked() as tree:
            work = Work(self.branch, self.base, self._commit(tree), self._notes)
            return merging.merge(
                tree.seen_from(self.source),
                work,
                onto=self.onto,
                inside=self.inside,
                message=message or self._summary(tree),
                call=call,
            )

    def save(self) -> str:
        """Put the work on the branch, in a commit that `begin` takes back."""
        with self._locked() as tree:
            self.link()
            self._check_head(tree)
            return self._put_on_branch(tree, self._work(tree), _UNFINISHED, sign=False)

    def unsave(self) -> None:
        """Take back the commit that `save` made, so that others can follow on the branch."""
        if self.is_whole():
            self.begin(self.base)

    def changed_since_saved(self) -> bool:
        tree = self._view(self._main)
        return self.is_whole() and self._work(tree) != tree.tree_of(self._ref)

    def is_removable(self) -> bool:
        """Whether its folder can be removed without losing work."""
        tree = self._view(self._main)
        is_ours = self.is_linked()
        return is_ours and (not self.is_whole() or self._whole_work(tree) == tree.tree_of("HEAD"))

    def close(self) -> tuple[str, bool]:
        """Remove the folder. Gives the last commit, and whether its branch is kept as unmerged."""
        with self._locked() as tree:
            commit = self._commit(tree) if self.is_whole() else self._last_commit()
            unmerged = not self._is_merged(commit)
            self._end(tree, commit, keep_branch=unmerged or not self._owns_branch)
        return commit, unmerged

    def discard(self) -> str:
        """Remove the folder and take the work off its branch. Gives a commit that holds it."""
        with self._locked() as tree:
            commit = self._closed_at() or self._last_commit()
            with suppress(GitError):  # What git cannot commit is not wanted either.
                if self.is_whole():
                    commit = tree.commit(self._work(tree), [commit], _UNFINISHED, sign=False)
            self._end(tree, commit, keep_branch=False)
        return commit

    def _end(self, tree: Repository, commit: str, *, keep_branch: bool) -> None:
        main = replace(self._main, lock=tree.lock)
        self._remove_stale_locks()
        atomic.replace(self._notes / "closed", commit.encode(), durable=False)
        if keep_branch:
            atomic.replace(self._notes / "kept", commit.encode(), durable=False)
        with self._removing():
            if not keep_branch and not main.checkout_on(self._ref):
                (self._notes / "kept").unlink(missing_ok=True)
                move = ("-d", self._ref) if self._owns_branch else (self._ref, self.base)
                main.git("update-ref", *move, ok=(0, 1))  # At worst a spare branch is left.

    def _commit(self, tree: Repository) -> str:
        commit = self._put_on_branch(tree, self._whole_work(tree), self._message, sign=True)
        tree.git("reset", "--quiet", commit, "--")
        return commit

    def _put_on_branch(self, tree: Repository, work: str, message: str, *, sign: bool) -> str:
        """Commit `work` on this tree's branch, even if an agent has switched to another."""
        commit = tree.git("rev-parse", "HEAD")
        if work != tree.tree_of(commit):
            commit = tree.commit(work, [commit], message, sign=sign)
        tree.git("update-ref", self._ref, commit)
        return commit

    def _summary(self, tree: Repository) -> str:
        """A merge's message, with the subjects of the commits that were made in the tree."""
        listing = ("--reverse", "--first-parent", "--format=* %s", f"{self.base}..{self._ref}")
        subjects = tree.git("log", "--invert-grep", "--grep=^pyflow: ", *listing, "--")
        return f"pyflow: {self._name}\n\n{subjects}"

    def _work(self, tree: Repository) -> str:
        self.link()
        return furnishing.work_in(tree, self.base)

    def _whole_work(self, tree: Repository) -> str:
        """The work as a git tree, or an error if that would leave any out."""
        work = self._work(tree)
        self._check_head(tree)
        furnishing.check_inner_repositories(tree, self.base, work)
        return work

    def _check_head(self, tree: Repository) -> None:
        if self._tip() in (None, self.base) or tree.is_ancestor(self._ref, "HEAD"):
            return
        raise GitError(
            f"HEAD in {self.folder} has left commits behind on {self.branch}. "
            "Switch back to that branch there, then resume"
        )

    # Its branch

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

    def _last_commit(self) -> str:
        return self._tip() or self._closed_at() or self.base

    def _reopen(self, tree: Repository) -> None:
        """Mark it as open, and take back the commit that `save` made."""
        for note in ("closed", "kept"):
            (self._notes / note).unlink(missing_ok=True)
        tip = self._tip()
        if tip and tree.git("cat-file", "commit", tip).endswith(f"\n\n{_UNFINISHED}"):
            tree.git("update-ref", self._ref, f"{tip}^")

    def _is_merged(self, commit: str) -> bool:
        """Whether nothing would be lost with its branch."""
        main = self._main
        merged = [self.base, *(each.work for each in Receipt.all_in(self._notes))]
        trees = map(main.tree_of, filter(main.commit_of, merged))
        if commit in merged or main.tree_of(commit) in trees:
            return True
        if self.onto is None and self.source.exists():
            return Repository.at(self.source).is_ancestor(commit, "HEAD")
        return main.is_ancestor(commit, self.onto or "HEAD")

    @property
    def _notes(self) -> Path:
        """Where its merges' receipts and its last commit are noted, to outlast its folder."""
        return self._main.notes_of(self.folder.parent.name) / self.folder.name

    @property
    def _message(self) -> str:
        """The message of the commits that pyflow makes in this tree, by which it knows them."""
        return f"pyflow: {self._name}\n\nThe work in {self.folder.parent.name}/{self.folder.name}."

    @property
    def _name(self) -> str:
        return self.folder.name.rpartition("-")[0]


def _is_branch_name(folder: Path, name: str) -> bool:
    return bool(name) and git(folder, "check-ref-format", "--branch", name, ok=(0, 128)) == name


def _own_branches(folder: Path) -> tuple[str, str]:
    place = f"{folder.parent.name}/{folder.name}"
    return f"pyflow/{place}", f"pyflow-{place}"
