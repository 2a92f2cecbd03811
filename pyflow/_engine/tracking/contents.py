"""Questions about what files hold, for the rules and the tracker. Everything here blocks."""

from collections.abc import Callable, Collection
from functools import cache, partial

from pyflow._files.holding import holds
from pyflow._files.snapshots import SnapshotStore, Tree
from pyflow._files.states import Change, State, content_of, is_stored, same
from pyflow._journal.file_log import Step, TreeLog
from pyflow._reuse import searches
from pyflow.errors import FlowError


class Contents:
    def __init__(
        self, store: SnapshotStore, on_disk: Callable[[str], Tree], own_sources: Collection[str]
    ) -> None:
        self.own_sources = own_sources
        self.without, self.finds = cache(self._without), cache(self._finds)
        self._store, self._on_disk = store, on_disk

    def read(self, tree: str, path: str, state: State) -> bytes | None:
        """The bytes of a state, from the file if it has them, else from the store."""
        try:
            disk = self._on_disk(tree)
            if is_stored(state) and same(disk.states([path])[path], state):
                return (disk.root / path).read_bytes()
            return self._store.objects.read(content_of(state) or "")
        except (FlowError, OSError, KeyError):
            return None

    def _without(self, state: State, before: State, after: State) -> State:
        return self._store.merged(after, state, before)

    def _finds(self, tree: str, pattern: str, path: str, state: State) -> bool:
        data = self.read(tree, path, state) if pattern else None
        return data is None or searches.is_found(pattern, data)

    def absent_after(self, tree: str, log: TreeLog, edits: Change) -> dict[int, tuple[str, ...]]:
        """`Step.absent`, for the steps of which these edits change it. Merges go by git's word."""
        absent: dict[Step, set[str]] = {}
        for path, (_, now) in edits.items():
            steps = [step for step in log.steps_at.get(path, ()) if step.is_in and not step.merge]
            gone = self._gone(tree, path, steps, now)
            for step in steps:
                paths = absent.setdefault(step, set(step.absent))
                (paths.add if step in gone else paths.discard)(path)
        changed = (step for step, paths in absent.items() if paths != set(step.absent))
        return {step.number: tuple(sorted(absent[step])) for step in changed}

    def _gone(self, tree: str, path: str, steps: list[Step], now: State) -> list[Step]:
        """The last steps of a file, if it holds nothing of what they did, taken together."""
        for first in range(len(steps)):
            net = self._store.compose([{path: step.change[path]} for step in steps[first:]])
            if net and not holds(
                self._store.objects, partial(self.read, tree, path), now, *net[path]
            ):
                return steps[first:]
        return []
