"""A git worktree's life. Each step blocks, and may be taken again after a crash."""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pyflow._workspace import merging
from pyflow._workspace.git import GitError, attempt, git, names, succeeds
from pyflow._workspace.merging import PLAINLY, commit_tree, is_ancestor

_UNFINISHED = "pyflow: unfinished work, which a resume takes up"
_SUBMODULE = "160000 "


@dataclass(frozen=True)
class Checkout:
    project: Path
    source: Path
    """The tree that it came from, and merges into."""
    folder: Path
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
    def create(
        cls, project: Path, source: Path, folder: Path, branch: str, base: str | None
    ) -> "Checkout":
        found = attempt(
            source, "rev-parse", "--verify", "--end-of-options", f"{base or 'HEAD'}^{{commit}}"
        )
        if found.returncode:
            raise GitError(
                f"worktree(base={base!r}): there is no such commit"
                if base
                else f"worktree() needs a git repository with a commit in it, and {source} is none"
            )
        inside = git(source, "rev-parse", "--show-prefix")
        if inside and succeeds(source, "check-ignore", "--no-index", f"../{source.resolve().name}"):
            raise GitError(
                f"git ignores {source}, so work in a worktree could not be kept. "
                "Stop ignoring it, or make it a repository of its own"
            )
        onto = merging.branch_of(source) if source == project else None
        checkout = cls(project, source, folder, branch, found.stdout.decode().strip(), inside, onto)
        checkout.restore(checkout.base)
        return checkout

    # On disk

    def exists(self) -> bool:
        """As a folder, or at least as a branch."""
        return self.folder.exists() or self._tip() is not None

    def restore(self, commit: str) -> None:
        """See that it is on disk: as it is, else as its branch has it, else at `commit`."""
        tip = self._tip()
        if not self.folder.exists():
            shutil.rmtree(self._state, ignore_errors=True)
            start = (self.branch,) if tip else ("--no-track", "-b", self.branch, commit)
            git(self.project, *PLAINLY, "worktree", "add", "--force", str(self.folder), *start)
        self.link()
        if tip and self._is_unfinished(tip):
            self._point_at(f"{tip}^")
        self.root.mkdir(parents=True, exist_ok=True)

    def is_linked(self) -> bool:
        """If it is not, git in the folder finds another repository: most likely the user's."""
        try:
            return (self.folder / ".git").read_bytes() == self._link_text
        except OSError:
            return False

    def link(self) -> None:
        """Mend what a move of the project, or the removal of `.git`, has broken."""
        if self.is_linked():
            return
        if not self.folder.is_dir():
            raise GitError(f"the worktree {self.folder} has been removed")
        link = self.folder.resolve() / ".git"
        if link.is_dir() or not self._state.is_dir():
            raise GitError(f"{self.folder} is no longer a worktree of this repository")
        # Not `git worktree repair`, which in a copied project would take the original's trees.
        (self._state / "gitdir").write_bytes(bytes(link) + b"\n")
        link.unlink(missing_ok=True)
        link.write_bytes(self._link_text)

    @cached_property
    def _state(self) -> Path:
        """Where git keeps this tree's HEAD and index."""
        common = self.project / git(self.project, "rev-parse", "--git-common-dir")
        return common.resolve() / "worktrees" / self.folder.name

    @property
    def _link_text(self) -> bytes:
        return b"gitdir: " + bytes(self._state) + b"\n"

    # Its work

    def diff(self) -> str:
        work = self._whole_work() if self.folder.exists() else self._ref
        plain = ("--no-color", "--no-ext-diff", "--src-prefix=a/", "--dst-prefix=b/")
        patch = git(self.project, "diff", "--no-relative", *plain, self.base, work, "--")
        return os.fsencode(patch).decode(errors="replace") + "\n" if patch else ""

    def merge(self) -> None:
        """Merge into the source, or raise having changed nothing there."""
        if not self._is_merged(self._commit()):
            merging.merge(self.source, self.branch, self.onto, self.inside)

    def save(self) -> str:
        """Put the work on the branch, in a commit that `restore` takes back."""
        self.link()
        self._check_head()
        return self._put_on_branch(self._snapshot(), _UNFINISHED)

    def changed_since_saved(self) -> bool:
        return self.folder.exists() and self._snapshot() != self._tree_of(self._ref)

    def close(self) -> tuple[str, bool]:
        """Remove the folder. Gives the last commit, and whether its branch is kept as unmerged."""
        commit = self._commit()
        unmerged = commit != self.base and not self._is_merged(commit)
        git(self.project, *PLAINLY, "worktree", "remove", "--force", str(self.folder))
        if not unmerged:
            attempt(self.project, *PLAINLY, "branch", "-D", self.branch)
        with suppress(OSError):
            self.folder.parent.rmdir()
        return commit, unmerged

    def _commit(self) -> str:
        message = f"pyflow: {self.folder.name.rpartition('-')[0]}"
        commit = self._put_on_branch(self._whole_work(), message)
        self._git("reset", "--quiet", commit, "--")
        return commit

    def _put_on_branch(self, tree: str, message: str) -> str:
        """An agent may have switched branches or detached. The work goes on ours all the same."""
        commit = self._git("rev-parse", "HEAD")
        if tree != self._tree_of(commit):
            commit = commit_tree(self.folder, tree, [commit], message)
        self._point_at(commit)
        return commit

    def _snapshot(self) -> str:
        """The folder as a git tree, made with an index of its own so that nothing is staged."""
        self.link()
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": shutil.copy2(self._state / "index", f"{scratch}/index")}
            git(self.folder, *PLAINLY, "add", "--all", "--sparse", env=index)
            return git(self.folder, *PLAINLY, "write-tree", env=index)

    def _whole_work(self) -> str:
        """A snapshot that leaves no work out."""
        tree = self._snapshot()
        self._check_head()
        for entry in names(self._git("ls-tree", "-rz", tree)):
            if entry.startswith(_SUBMODULE) and self._holds_work(path := entry.partition("\t")[2]):
                raise GitError(
                    f"the work in {self.folder / path} cannot be committed, for that is a "
                    "submodule or a repository of its own. Push it, move it out or remove the "
                    "`.git` of a repository that is not wanted, then resume"
                )
        return tree

    def _holds_work(self, path: str) -> bool:
        """Whether a repository within the tree has anything that would go with the folder."""
        inner = self.folder / path
        if not (inner / ".git").exists():
            return inner.is_dir() and any(inner.iterdir())
        listing = ("config", "--file", ".gitmodules", "-z", "--get-regexp", r"\.path$")
        declared = [
            each.partition("\n")[2] for each in names(git(self.folder, *listing, ok=(0, 1)))
        ]
        pinned = git(self.folder, "rev-parse", "-q", "--verify", f"{self.base}:{path}", ok=(0, 1))
        unpushed = ("--ignore-missing", "HEAD", "--branches", "--not", "--remotes", *pinned.split())
        return bool(
            path not in declared
            or git(inner, *PLAINLY, "status", "--porcelain", "-unormal", "--ignore-submodules=none")
            or git(inner, "rev-list", "-1", *unpushed)
        )

    def _check_head(self) -> None:
        tip = self._tip()
        if tip in (None, self.base) or is_ancestor(self.folder, self._ref, "HEAD"):
            return
        raise GitError(
            f"HEAD in {self.folder} has left commits behind on {self.branch}. "
            "Switch back to that branch there, then resume"
        )

    # Its branch

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.branch}"

    def _tip(self) -> str | None:
        found = attempt(self.project, "rev-parse", "--verify", self._ref)
        return found.stdout.decode()[:-1] or None

    def _point_at(self, commit: str) -> None:
        self._git("update-ref", self._ref, commit)

    def _is_unfinished(self, commit: str) -> bool:
        return self._git("cat-file", "commit", commit).endswith(f"\n\n{_UNFINISHED}")

    def _is_merged(self, commit: str) -> bool:
        return is_ancestor(self.source, commit, self.onto or "HEAD")

    def _tree_of(self, commit: str) -> str:
        return self._git("rev-parse", f"{commit}^{{tree}}")

    def _git(self, *args: str) -> str:
        return git(self.folder, *PLAINLY, *args)
