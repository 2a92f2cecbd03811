"""Telling a worktree's own work from everyone else's. Everything here blocks.

    upstream     the target as the tree last took it in, less the tree's own merges
    foundation   that, with whatever else the tree began with: uncommitted files, or a `base`
    own work     the change from the foundation to the tree's files

A merge and an update both put the own work on the target as it is now. The tree's earlier merges
are there already, so each is added to the start of that change. If that conflicts, one whose work
has been redone is taken out of the target. Where neither can be done it counts as someone else's.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pyflow._git.intakes import Intake, Intakes
from pyflow._git.receipts import Receipt, is_in_history
from pyflow._git.repository import Repository


@dataclass(frozen=True)
class OwnWork:
    repository: Repository
    base: str
    intakes: Intakes
    notes: Path

    @cached_property
    def receipts(self) -> list[Receipt]:
        return Receipt.all_in(self.notes)

    @cached_property
    def upstream(self) -> str:
        return self._upstream_at(self.intakes.current)

    @cached_property
    def foundation(self) -> str:
        return self._founded_on(self.upstream)

    def has_moved(self, tip: str, since: str | None = None) -> bool:
        """Whether the target is another than the tree took in, but for the tree's own merges."""
        since = since or self.intakes.current.tip
        apart = self.repository.git("rev-list", f"{since}...{tip}", "--").split()
        return not {each.merged.commit for each in self.receipts if each.merged}.issuperset(apart)

    def completed(self, files: str) -> str:
        """The tree's files, with the lines of others that an intake should have brought.

        Only where the two sides conflict do the files count as someone's decision.
        """
        if self.intakes.certain == self.intakes.counting:
            return files
        first = self._founded_on(self._upstream_at(self.intakes.all[self.intakes.certain]))
        return self.repository.three_way_for_ours(first, files, self.foundation)

    def put_on(
        self, tip: str, files: str, writes: Collection[str], *, start: str
    ) -> tuple[str, set[str]]:
        """`tip` with the change from `start` to `files`, and the paths that conflict.

        `writes` are the calls whose changes the files hold.
        """
        repository, merges = self.repository, self._merges_in(tip, self.receipts)
        built_on = [each.is_part_of(writes) for each in merges.values()]
        commits = list(merges)
        first_redone = built_on.index(False) if False in built_on else len(commits)
        files = self.completed(files)
        if commits[first_redone:] and (plain := self._by_difference(tip, files, start, commits)):
            return plain, set()
        target, stuck = self._without(tip, commits[first_redone:])
        for commit in commits:
            start, _ = repository.clean_part(f"{commit}^", start, commit, only=stuck.get(commit))
        return repository.three_way(start, target, files)

    def _by_difference(self, tip: str, files: str, start: str, commits: list[str]) -> str | None:
        """`tip` with only what is new in redone work, so that what was removed of it stays out."""
        for commit in commits:
            start, conflicts = self.repository.three_way(f"{commit}^", start, commit)
            if conflicts:
                return None
        merged, conflicts = self.repository.three_way(start, tip, files)
        return None if conflicts else merged

    def _upstream_at(self, intake: Intake) -> str:
        merges = self._merges_in(intake.tip, self.receipts[: intake.merges])
        return self._without(intake.tip, list(merges))[0]

    def _founded_on(self, upstream: str) -> str:
        return self.repository.three_way_for_ours(self.intakes.all[0].tip, upstream, self.base)

    def _merges_in(self, tip: str, receipts: list[Receipt]) -> dict[str, Receipt]:
        made = {each.merged.commit: each for each in receipts if each.merged}
        return {it: each for it, each in made.items() if is_in_history(self.repository, tip, it)}

    def _without(self, tip: str, commits: list[str]) -> tuple[str, dict[str, set[str]]]:
        """`tip` less some commits, and for each the paths where others have built on it."""
        stuck = {}
        for commit in reversed(commits):
            tip, stuck[commit] = self.repository.clean_part(commit, tip, f"{commit}^")
        return tip, stuck
