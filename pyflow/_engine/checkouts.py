"""A git worktree's life. Each step blocks, and may be taken again after a crash."""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyflow._git import GitError, attempt, git, names, succeeds
from pyflow.errors import MergeConflict

# A hook that fails or prompts must not be able to lose an agent's work.
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
_NOBODY = ("-c", "user.name=pyflow", "-c", "user.email=pyflow@localhost")


@dataclass(frozen=True)
class Checkout:
    source: Path
    """The tree that it came from, and merges into."""
    folder: Path
    branch: str
    base: str
    inside: str
    """Where the project lies within its repository."""

    @property
    def root(self) -> Path:
        return self.folder / self.inside

    @classmethod
    def create(cls, source: Path, folder: Path, branch: str, base: str | None) -> "Checkout":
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
        checkout = cls(source, folder, branch, found.stdout.decode().strip(), inside)
        checkout.restore(checkout.base)
        return checkout

    def restore(self, commit: str) -> None:
        """See that it is on disk: as it is, else as its branch has it, else at `commit`."""
        if not (self.folder / ".git").exists():
            has_branch = succeeds(self.source, "show-ref", "--verify", f"refs/heads/{self.branch}")
            start = (self.branch,) if has_branch else ("--no-track", "-b", self.branch, commit)
            git(self.source, *_NO_HOOKS, "worktree", "add", "--force", str(self.folder), *start)
        self.root.mkdir(parents=True, exist_ok=True)

    def diff(self) -> str:
        # With an index of its own, so that looking stages nothing.
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            real = self.folder / git(self.folder, "rev-parse", "--git-path", "index")
            shutil.copy2(real, index["GIT_INDEX_FILE"])
            git(self.folder, "add", "--all", env=index)
            plain = ("--no-color", "--no-ext-diff", "--src-prefix=a/", "--dst-prefix=b/")
            patch = git(self.folder, "diff", "--cached", *plain, self.base, env=index)
        return os.fsencode(patch).decode(errors="replace") + "\n" if patch else ""

    def merge(self) -> None:
        """Merge into the source, or raise `MergeConflict` having changed nothing there."""
        theirs, ours = self._commit(), git(self.source, "rev-parse", "HEAD")
        if self._is_merged(theirs):
            return
        if not succeeds(self.source, "merge-base", "--is-ancestor", ours, theirs):
            theirs = self._merge_commit(ours, theirs)
        top = Path(git(self.source, "rev-parse", "--show-toplevel"))
        forward = ("merge", "--ff-only", "--no-autostash", "--no-overwrite-ignore", theirs)
        if (done := attempt(top, *_NO_HOOKS, *forward)).returncode:
            changed = names(git(top, "diff", "--name-only", "--no-renames", "-z", ours, theirs))
            status = git(top, "status", "--porcelain", "--no-renames", "--ignored", "-uall", "-z")
            if in_the_way := sorted({entry[3:] for entry in names(status)}.intersection(changed)):
                raise self._conflict(in_the_way, "with uncommitted changes to")
            raise GitError(f"cannot merge {self.branch}: {done.stderr.decode(errors='replace')}")

    def _merge_commit(self, ours: str, theirs: str) -> str:
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        done = attempt(self.folder, "merge-tree", *options, ours, theirs)
        tree, *conflicts = names(os.fsdecode(done.stdout)) or [""]
        if done.returncode == 1 and tree:
            raise self._conflict(sorted(set(conflicts)), "in")
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise GitError(
                f"cannot merge {self.branch} (this needs git 2.38 or later): {said:.300}"
            )
        parents, message = ("-p", ours, "-p", theirs), f"Merge {self.branch}"
        return git(self.folder, *self._author(), "commit-tree", tree, *parents, "-m", message)

    def _conflict(self, paths: list[str], how: str) -> MergeConflict:
        return MergeConflict(
            f"{self.branch} conflicts {how} {', '.join(paths)}. "
            "Nothing was merged; the work is on that branch",
            paths=[path.removeprefix(self.inside) for path in paths],
        )

    def close(self) -> tuple[str, bool]:
        """Remove the folder. Gives the last commit, and whether its branch is kept as unmerged."""
        commit = self._commit()
        unmerged = commit != self.base and not self._is_merged(commit)
        git(self.source, "worktree", "remove", "--force", str(self.folder))
        if not unmerged:
            attempt(self.source, "branch", "-D", self.branch)
        with suppress(OSError):
            self.folder.parent.rmdir()
        return commit, unmerged

    def _commit(self) -> str:
        git(self.folder, "add", "--all")
        if not succeeds(self.folder, "diff", "--cached", "--quiet"):
            message = f"pyflow: {self.folder.name.rpartition('-')[0]}"
            git(self.folder, *_NO_HOOKS, *self._author(), "commit", "--no-gpg-sign", "-m", message)
        commit = git(self.folder, "rev-parse", "HEAD")
        # An agent may have switched branches or detached. The work belongs on ours all the same.
        git(self.folder, "update-ref", f"refs/heads/{self.branch}", commit)
        return commit

    def _is_merged(self, commit: str) -> bool:
        return succeeds(self.source, "merge-base", "--is-ancestor", commit, "HEAD")

    def _author(self) -> tuple[str, ...]:
        return () if succeeds(self.folder, "var", "GIT_COMMITTER_IDENT") else _NOBODY
