"""What the worktrees of runs that are over have left in a repository. Everything here blocks."""

import re
import shutil
from functools import cached_property
from pathlib import Path

from pyflow._base.git import GitError, top_around
from pyflow._git.checkouts import Checkout
from pyflow._git.receipts import Receipt
from pyflow._git.repository import HEADS, Repository
from pyflow._git.tree_folders import TreeFolder, folder_of

_OWN_BRANCH = re.compile(r"pyflow[/-](?P<run>[^/]+)/(?P<tree>.+)")


class Leftovers:
    def __init__(self, project: Path, *homes: Path) -> None:
        """`homes` are the folders that a project's worktrees may be in, the usual one first."""
        self._project, self._homes = project, homes
        self.applied: dict[str, Checkout] = {}
        """By run, an isolated run's tree whose work has all been put into the project."""

    def folders(self, run: str) -> list[Path]:
        own = self.applied[run].folder.name if run in self.applied else None
        found = {each for home in self._homes for each in _listed(home / run)}
        found.update(each for each in self.elsewhere if each.parent.name == run)
        return sorted(each for each in found if each.name != own)

    @cached_property
    def elsewhere(self) -> set[Path]:
        """The worktrees that it made before the project was moved."""
        states = self._repository.common_dir.glob("worktrees/*") if self._repository else ()
        return {folder for folder in map(folder_of, states) if folder and self._is_ours(folder)}

    def _is_ours(self, folder: Path) -> bool:
        usual = self._homes[0].joinpath(*folder.parts[-2:])
        return TreeFolder(self._project, usual).last_place() == folder

    def folder_with_work(self, run: str) -> Path | None:
        """A worktree that holds work which is not on its branch. A person's ignored files count."""
        if run in self.applied and self.applied[run].by_hand():
            return self.applied[run].folder
        return next((each for each in self.folders(run) if not self._removable(each)), None)

    def unmerged_branch(self, run: str) -> str | None:
        own = self.applied[run].branch if run in self.applied else None
        unmerged = (name for name, merged in self._branches.get(run, ()) if not merged)
        return next((name for name in unmerged if name != own), None)

    def remove_folders(self, run: str) -> None:
        """Remove the run's worktrees whose work is all on their branches."""
        for folder in self.folders(run):
            if checkout := self._removable(folder):
                checkout.abandon()
        if run in self.applied:
            self.applied.pop(run).discard()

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
            TreeFolder(self._project, folder).link()
            ref = Repository.at(folder).head()
            base = repository.git("merge-base", "HEAD", ref)
            branch, project = ref.removeprefix(HEADS), self._project
            checkout = Checkout(project, folder, project, branch, base, None, base, "")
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


def _listed(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        return []
