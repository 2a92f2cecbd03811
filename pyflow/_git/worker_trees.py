"""A worker's worktrees, each showing exactly what a coordinator sent. Everything here blocks.

They lie outside the worker's checkout, so that an agent which looks upward finds none of its
files. Agents tie a session to a path, so a tree has its conversation's name; when that is over, a
tree that was only read is renamed for the next one, and git rewrites just the files that differ.
While a tree holds changes that exist nowhere else, it is locked, and git will not remove it.
"""

import fcntl
import os
import secrets
import shutil
import threading
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

from pyflow._base.git import GitError, attempt, git, git_bytes, succeeds
from pyflow._files.patches import apply_patch, is_applied
from pyflow._git.packing import PackedTree

_PLAIN = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.sparseCheckout=false")
_ALIVE = "alive"


class WorkerTrees:
    def __init__(self, repository: Path, folder: Path) -> None:
        """`folder` is this worker's own. Those of other workers on the machine lie beside it."""
        self.repository, self.folder = repository, folder
        self.nowhere = folder / "nowhere"
        """An empty folder, for a call that needs no tree."""
        self._lock = threading.Lock()  # git does not guard its list of worktrees.
        self._spare: list[Path] = []
        self._written: set[str] = set()
        self._whole: set[str] = set()
        self.nowhere.mkdir(parents=True, mode=0o700)
        # Locked before it has its name, or a worker starting now might take this one for dead.
        self._alive = (folder / "starting").open("w")
        fcntl.flock(self._alive, fcntl.LOCK_EX)
        (folder / "starting").rename(folder / _ALIVE)

    def has(self, commit: str) -> bool:
        """Whether all of `commit` is here: its files and its history."""
        with self._lock:
            if commit not in self._whole and succeeds(
                self.repository, "rev-list", "--quiet", "--objects", commit, "--not", "--all"
            ):
                self._whole.add(commit)
        return commit in self._whole

    def receive(self, sent: PackedTree) -> bool:
        """Take in what came with `sent`, and say whether that was enough."""
        if not self.has(sent.commit) and sent.pack:
            attempt(self.repository, "unpack-objects", "-q", input=b64decode(sent.pack))
        return self.has(sent.commit)

    def nearest(self, sent: PackedTree) -> str | None:
        return next(filter(self.has, sent.landmarks), None)

    def check_out(self, name: str, sent: PackedTree, unfinished: bytes = b"") -> Path:
        """The tree `name`, at the coordinator's HEAD, with its changes still uncommitted."""
        tree = self.folder / name
        with self._lock:
            is_new = not tree.exists()
            if is_new and self._spare:
                git(self.repository, "worktree", "move", str(self._spare.pop()), str(tree))
            elif is_new:
                add = ("worktree", "add", "--detach", "--no-checkout", str(tree), sent.commit)
                git(self.repository, *_PLAIN, *add)
        git(tree, *_PLAIN, "checkout", "--quiet", "--force", "--detach", sent.commit)
        # Within a conversation, ignored files such as installed packages stay.
        git(tree, "clean", "-ffdqx" if is_new else "-ffdq")
        if sent.commit != sent.head:
            git(tree, *_PLAIN, "reset", "--quiet", "--intent-to-add", sent.head)
        if unfinished:
            try:
                apply_patch(tree, unfinished)
            except GitError as error:
                if not is_applied(tree, unfinished):
                    raise GitError(f"its unfinished changes no longer apply: {error}") from None
        return tree

    def lock(self, name: str, call: str) -> None:
        with self._lock:
            self._written.add(name)
            # It is locked still if its last changes could not be sent.
            attempt(self.repository, "worktree", "unlock", str(self.folder / name))
            git(self.repository, "worktree", "lock", "--reason", call, str(self.folder / name))

    def unlock(self, name: str) -> None:
        with self._lock:
            attempt(self.repository, "worktree", "unlock", str(self.folder / name))

    def patch(self, name: str, sent: PackedTree) -> bytes:
        """All that differs from `sent`, whatever the agent has staged or committed."""
        tree = self.folder / name
        git(tree, *_PLAIN, "read-tree", "--reset", sent.commit)
        git(tree, *_PLAIN, "add", "--all")
        patch = git_bytes(tree, "diff-index", "--cached", "--patch", "--binary", sent.commit)
        if b"\nnew file mode 160000\n" in patch:
            raise GitError("the agent made a repository within this one, which no patch can hold")
        return patch

    def vacate(self, name: str) -> None:
        tree = self.folder / name
        with self._lock:
            if name in self._written:
                # Some process that the agent started may be writing there still.
                self._written.remove(name)
                self._remove(tree)
            elif tree.exists():
                spare = tree.with_name(f"spare-{secrets.token_hex(4)}")
                git(self.repository, "worktree", "move", str(tree), str(spare))
                self._spare.append(spare)

    def sweep(self) -> list[Path]:
        """Clear up after the workers that have ended. Gives what they left for a person."""
        left = []
        for mark in self.folder.parent.glob(f"*/{_ALIVE}"):
            with suppress(OSError), mark.open() as file, self._lock:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(mark.with_name(self.nowhere.name), ignore_errors=True)
                for tree in mark.parent.glob("*/.git"):
                    self._remove(tree.parent)
                if rest := [path for path in mark.parent.iterdir() if path != mark]:
                    left += rest
                else:
                    shutil.rmtree(mark.parent)
        return left

    def close(self) -> list[Path]:
        self._alive.close()
        return self.sweep()

    def _remove(self, tree: Path) -> None:
        attempt(self.repository, "worktree", "remove", "--force", str(tree))
