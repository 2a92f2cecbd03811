"""A worktree's folder, and git's record of it. Everything here blocks.

While a folder is being made or removed, git has it locked with a reason of ours. Such a folder
holds no work, and whoever finds one makes it anew.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pyflow._base import atomic
from pyflow._base.git import GitError
from pyflow._files.paths import real
from pyflow._git import strays
from pyflow._git.repository import Repository

NOT_WHOLE = "pyflow is making or removing it"
_NOT_WHOLE_TO_GIT = "initializing"


@dataclass(frozen=True)
class TreeFolder:
    project: Path
    folder: Path
    """Its last two parts are the run's id and the tree's name."""

    def is_whole(self) -> bool:
        """Whether the folder is there, and is neither being made nor being removed."""
        if not self.folder.exists():
            return False
        try:
            reason = (self._state / "locked").read_text(errors="replace").strip()
        except FileNotFoundError:
            return True
        return reason not in (NOT_WHOLE, _NOT_WHOLE_TO_GIT)

    def has_remains(self) -> bool:
        """Whether it has a folder, or a kill cut the removal of that short."""
        return self.folder.exists() or self._state.exists()

    def is_linked(self) -> bool:
        """Whether its `.git` file is right. If not, git there may find the user's own checkout."""
        try:
            return (self.folder / ".git").read_bytes() == self._link_text
        except OSError:
            return False

    def last_place(self) -> Path:
        """Its folder, or the one that it had before the project or `PYFLOW_HOME` moved.

        A copy of a project leaves the original's trees alone.
        """
        with suppress(GitError):
            if not self.folder.exists() and (other := folder_of(self._state)) and other.is_dir():
                is_same = other.parts[-2:] == self.folder.parts[-2:]
                if is_same and not self._is_anothers(other):
                    return other
        return self.folder

    def link(self) -> None:
        """Mend what a move of the project, or the removal of `.git`, has broken."""
        if self.is_linked():
            return
        if not self.folder.is_dir():
            raise GitError(f"the worktree {self.folder} has been removed")
        link = self.folder.resolve() / ".git"
        if link.is_dir() or not self._state.is_dir() or self._is_anothers(self.folder):
            raise GitError(f"{self.folder} is no longer a worktree of this repository")
        # Not `git worktree repair`, which in a copied project would take the original's trees.
        (self._state / "gitdir").write_bytes(bytes(link) + b"\n")
        link.unlink(missing_ok=True)
        link.write_bytes(self._link_text)

    @contextmanager
    def used_by(self, user: strays.User) -> Iterator[None]:
        """What changes in the folder meanwhile is the run's. If that cannot be noted, it is not."""
        tree, began = self._view(self._main), None
        with suppress(OSError):
            began = strays.clock(tree)
        try:
            yield
        finally:
            with suppress(OSError):
                if began:
                    strays.note_use(tree, user, began)

    def _is_anothers(self, folder: Path) -> bool:
        """Whether the folder and another repository each name the other."""
        state = state_of(folder)
        return state is not None and state != self._state and folder_of(state) == real(folder)

    @contextmanager
    def _removing(self) -> Iterator[None]:
        """Remove the folder before the block and git's record after, so a kill leaves a trace."""
        if self._state.is_dir():
            atomic.replace(self._state / "locked", NOT_WHOLE.encode(), durable=False)
        _remove_all(self.folder)
        with suppress(OSError):
            self.folder.parent.rmdir()
        yield
        _remove_all(self._state)

    @cached_property
    def _main(self) -> Repository:
        return Repository.at(self.project)

    def _view(self, main: Repository) -> Repository:
        return replace(main, top=self.folder.resolve(), git_dir=self._state)

    @contextmanager
    def _locked(self) -> Iterator[Repository]:
        with self._main.locked() as main:
            yield self._view(main)

    @property
    def _state(self) -> Path:
        """Where git keeps this tree's HEAD and index."""
        return self._main.common_dir / "worktrees" / self.folder.name

    @property
    def _link_text(self) -> bytes:
        return b"gitdir: " + bytes(self._state) + b"\n"


def state_of(folder: Path) -> Path | None:
    """Where a worktree's `.git` file says that git keeps its HEAD and index."""
    with suppress(OSError):
        named = os.fsdecode((folder / ".git").read_bytes()).removeprefix("gitdir:").strip()
        return real(folder / named)
    return None


def folder_of(state: Path) -> Path | None:
    """The reverse: where git has noted that a worktree is."""
    with suppress(OSError):
        return real(state / os.fsdecode((state / "gitdir").read_bytes()).strip()).parent
    return None


def _remove_all(folder: Path) -> None:
    try:
        if folder.exists():
            shutil.rmtree(folder)
    except PermissionError:  # Some package managers make their folders read-only.
        for parent, inner, _ in os.walk(folder):
            for name in inner:
                if not Path(parent, name).is_symlink():
                    Path(parent, name).chmod(0o700)
        shutil.rmtree(folder)
