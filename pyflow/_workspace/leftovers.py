"""What the worktrees of runs that are over have left in a repository. Everything here blocks."""

import re
import shutil
from functools import cached_property
from pathlib import Path

from pyflow._workspace.checkouts import Checkout
from pyflow._workspace.git import GitError, top_around
from pyflow._workspace.merging import Receipt
from pyflow._workspace.repository import HEADS, Repository

_OWN_BRANCH = re.compile(r"pyflow[/-](?P<run>[^/]+)/(?P<tree>.+)")


class Leftovers:
    def __init__(self, project: Path, worktrees: Path) -> None:
        self._project, self._worktrees = project, worktrees

    def folders(self, run: str) -> list[Path]:
        try:
            return sorted((self._worktrees / run).iterdir())
        except FileNotFoundError:
            return []

    def folder_with_work(self, run: str) -> Path | None:
        """A worktree that holds work which is not on its branch. Ignored files do not count."""
        return next((each for each in self.folders(run) if not self._removable(each)), None)

    def unmerged_branch(self, run: str) -> str | None:
        return next((name for name, merged in self._branches.get(run, ()) if not merged), None)

    def remove_folders(self, run: str) -> None:
        """Remove the run's worktrees whose work is all on their branches."""
        for folder in self.folders(run):
            if checkout := self._removable(folder):
                checkout.abandon()

    def forget(self, run: str) -> None:
        """Delete the run's merged branches, and the notes that were kept of its trees."""
        if self._repository and (run in self._branches or self._repository.notes_of(run).exists()):
            with self._repository.locked() as repository:
                for name, is_merged in self._branches.get(run, ()):
                    if is_merged and not repository.checkout_on(HEADS + name):
                        repository.git("update-ref", "-d", HEADS + name)
                shutil.rmtree(repository.notes_of(run), ignore_errors=True)

    def _removable(self, folder: Path) -> Checkout | None:
        """The folder as a worktree, if all its work is on its branch."""
        if not (repository := self._repository) or not (folder / ".git").is_file():
            return None
        try:
            ref = Repository.at(folder).head()
            base = repository.git("merge-base", "HEAD", ref)
            branch, project = ref.removeprefix(HEADS), self._project
            checkout = Checkout(project, folder, project, branch, base, "", None)
            return checkout if ref != "HEAD" and checkout.is_removable() else None
        except GitError:
            return None

    @cached_property
    def _repository(self) -> Repository | None:
        return Repository.at(self._project) if top_around(self._project) else None

    @cached_property
    def _branches(self) -> dict[str, list[tuple[str, bool]]]:
        """By run, each branch and whether it is merged: into HEAD, or by a merge of pyflow's."""
        found: dict[str, list[tuple[str, bool]]] = {}
        if not (repository := self._repository):
            return found
        listing = ("--format=%(objectname) %(refname:lstrip=2)", f"{HEADS}pyflow*/**")
        for line in repository.git("for-each-ref", *listing).splitlines():
            tip, name = line.split(" ", 1)
            if own := _OWN_BRANCH.fullmatch(name):
                receipts = Receipt.all_in(repository.notes_of(own["run"]) / own["tree"])
                merged = any(e.work == tip for e in receipts) or repository.is_ancestor(tip, "HEAD")
                found.setdefault(own["run"], []).append((name, merged))
        return found
