"""A change that git has prepared in a folder of its own, for a merge or from a worker's patch.

git alone stops where it fails, with some files changed. So it writes to `new`, and the change goes
into the tree as any other does: by a plan that can be applied again, or reversed, after a kill.
Everything here blocks.
"""

import json
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pyflow._base import atomic
from pyflow._files.plans import Applier
from pyflow._files.scanning import Keep, Scan, parents
from pyflow._files.spelling import Spelling
from pyflow._files.states import Change, State, between, inverted


class Staged:
    def __init__(self, folder: Path, root: Path) -> None:
        self.new = folder / "new"
        """Where the files are prepared. A planned path that has none here is removed."""
        self._root, self._plan, self._contents = root, folder / "plan", folder / "contents"

    def start(self) -> None:
        self.drop_contents()
        self.new.mkdir(parents=True)
        self._contents.mkdir()

    def plan(self, paths: Collection[str]) -> Change:
        """Keep both versions of these paths, and write down the change between them."""

        def keep(id: str, content: bytes) -> None:
            atomic.replace(self._contents / id, content, mode=0o600)

        prepared, spelling = _states(self.new, paths, keep), Spelling(self._root)
        removed = [path for path in paths if prepared[path] is None]
        vacated = {each for path in removed for each in (path, *parents(path))}
        after: dict[str, State] = dict.fromkeys(map(spelling.of, removed))
        for path, state in prepared.items():
            if state:
                is_renamed = spelling.first_difference(path) in vacated
                after[path if is_renamed else spelling.of(path)] = state
        change = between(_states(self._root, after, keep), after)
        atomic.replace(self._plan, json.dumps(change).encode())
        return change

    @property
    def change(self) -> Change:
        """It is empty until it has been planned."""
        planned = json.loads(self._plan.read_bytes()) if self._plan.exists() else {}
        return {path: (before, after) for path, (before, after) in planned.items()}

    def has_not_begun(self) -> bool:
        """Whether the files are all as they were when it was planned."""
        before = {path: state for path, (state, _) in self.change.items()}
        return not between(before, _states(self._root, before))

    def apply(self) -> list[str]:
        """Gives the paths that were left alone, since someone has changed them meanwhile."""
        return self._carry_out(self.change)

    def take_back(self) -> None:
        self._carry_out(inverted(self.change))

    def drop_contents(self) -> None:
        for folder in (self.new, self._contents):
            shutil.rmtree(folder, ignore_errors=True)

    def read_all(self, ids: Iterable[str]) -> Mapping[str, bytes]:
        return {id: (self._contents / id).read_bytes() for id in ids}

    def _carry_out(self, change: Change) -> list[str]:
        return Applier(self._root, self, lambda paths: _states(self._root, paths)).apply(change)


def _states(root: Path, paths: Iterable[str], keep: Keep | None = None) -> dict[str, State]:
    paths, scan = list(paths), Scan(root, sys.maxsize, keep)
    scan.add(paths)
    return {path: scan.state(path) for path in paths}
