"""The inputs that snapshots do not see, as a resume judges them. Everything here blocks.

These are git's revisions, the searches that begin in an ignored folder or outside the repository,
and such of an agent's own rules as lie there. Ignored files that a search only came across do not
count: the run's own tests and builds rewrite those.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pyflow._base.protocol import Json
from pyflow._files.snapshots import Tree
from pyflow._journal.events import PROJECT, Found, Inputs, Search
from pyflow._journal.fold import Run
from pyflow._reuse import history
from pyflow._reuse.fingerprints import Marks, View, differing, digest, summary, what_differs
from pyflow._reuse.searches import Unsure, is_outside, is_the_agents_own, name_of

_RUNS_BRANCH = re.compile(r"refs/heads/pyflow[/-].*")


def record(view: View, inputs: Inputs, skill: Path | None) -> tuple[Found, ...]:
    """What a call's searches, and its skill's folder, come to where snapshots do not see."""
    searches = list(inputs.searches)
    if skill and is_outside(folder := name_of(view.root, skill)):
        searches.append(Search(folder, "**", ""))
    unseen = (search for search in searches if _goes_unseen(view, search))
    return tuple(summary(search, marks_of(view, search, inputs.files)) for search in unseen)


def _goes_unseen(view: View, search: Search) -> bool:
    if is_outside(search.path) or not view.files:
        return is_outside(search.path)
    if search.kind:
        return search.kind == "upward"
    return search.path not in view.files and search.path not in view.folders


def is_unseen(view: View, search: Search, path: str) -> bool:
    if "__pycache__" in path.split("/"):
        return False
    if is_outside(path):
        # An agent rewrites its user's settings at a click, which is no reason to pay again.
        return path.endswith(".md") or not is_the_agents_own(search, path)
    return is_outside(search.path) or not (path in view.files or path in view.folders)


def marks_of(view: View, search: Search, read: Collection[str]) -> Marks:
    kinds = view.scope(search, read).kinds
    unseen = {path: kind for path, kind in kinds.items() if is_unseen(view, search, path)}
    return view.matching(search, view.marks(search, unseen))


class Unseen:
    """For one tree, whose snapshot now has `files`."""

    def __init__(self, disk: Tree, files: Mapping[str, str] | None, run: Run) -> None:
        self._view, self._run = View(disk.root, files or {}, disk.leaves_out), run

    def changed(self, inputs: Inputs) -> list[str]:
        """The paths and the revisions that are no longer as the call found them."""
        changed = []
        for then in inputs.found:
            try:
                changed += what_differs(then, marks_of(self._view, then.search, inputs.files))
            except (Unsure, OSError):
                changed.append(f"{then.search.path}/")
        was, now = inputs.revisions, self._view.revisions(tuple(inputs.revisions))
        for name in differing(was, now):
            is_a_trees = inputs.tree != PROJECT and name in history.OF_A_CHECKOUT
            is_own = is_a_trees or _RUNS_BRANCH.fullmatch(name)
            if not (is_own or self._is_the_runs_move(was.get(name), now.get(name))):
                changed.append(name)
        return changed

    def digest(self, inputs: Inputs) -> str:
        """Of all that `changed` looks at, to tell whether it changes again."""
        now: list[Json] = [self._view.revisions(tuple(inputs.revisions))]
        for then in inputs.found:
            with suppress(Unsure, OSError):
                now.append(sorted(marks_of(self._view, then.search, inputs.files).items()))
        return digest(now)

    def _is_the_runs_move(self, was: str | None, now: str | None) -> bool:
        """Whether the run's commits lead from the one to the other, or began a new branch."""
        if was is None or now is None:
            return (was or now) in self._moves
        return now in self._moves.get(was, ())

    @cached_property
    def _moves(self) -> dict[str, set[str]]:
        """For each value that the run moved a revision from or to, all that its moves connect."""
        merges = (step.merge["commit"] for step in self._run.files.steps.values() if step.merge)
        inputs = (record.inputs for record in self._run.records.values() if record.inputs)
        moves = [pair for each in inputs for pair in each.moved]
        connected: dict[str, set[str]] = {}
        for pair in (*moves, *history.with_parents(self._view.root, merges)):
            group = {*pair}.union(*(connected.get(end, ()) for end in pair))
            connected |= dict.fromkeys(group, group)
        return connected
