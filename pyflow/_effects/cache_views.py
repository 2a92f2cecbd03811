"""Views of the trees that the cache compares its entries with.

Walking a tree is slow, so many look-ups share one view, as do calls that end together.
"""

import threading
import time

from anyio.to_thread import run_sync

from pyflow._engine.tracker import Tracker
from pyflow._engine.watch import INSTRUCTIONS
from pyflow._engine.workload import Workload
from pyflow._journal.events import Inputs
from pyflow._workspace.fingerprints import SnapshotFiles, TreeView, Unsure

_VIEW_SECONDS = 1.0
"""How long one look at a tree serves for searches, while the run does nothing but get hits."""


class Views:
    def __init__(self, tracker: Tracker, workload: Workload) -> None:
        self._tracker, self._workload = tracker, workload
        self._latest: dict[str, tuple[TreeView, tuple[int, int], float]] = {}
        self._fresh: tuple[TreeView, tuple[str, str], int] | None = None
        self._walking = threading.Lock()
        self._covered: SnapshotFiles | None = None
        self._matches: dict[tuple[str, str], bool] = {}

    def at_hand(self, tree: str) -> TreeView | None:
        """The last view, if it is recent and the run has done nothing since to outdate it."""
        view, as_of, until = self._latest.get(tree, (None, None, 0))
        holds = as_of == (self._workload.calls_done, self._tracker.clock)
        return view if holds and time.monotonic() < until else None

    async def take(self, tree: str) -> tuple[TreeView, int]:
        """A new view, and its time by the file log's clock."""
        tracker = self._tracker
        if not tracker.has_snapshots:
            raise Unsure("snapshots are off")
        done = self._workload.calls_done
        snapshot = await tracker.look(tree)
        as_of = done, tracker.clock
        view = await run_sync(self._of, tree, snapshot)
        # A view holds a whole snapshot, so those of worktrees that are done with have to go.
        self._latest = {each: it for each, it in self._latest.items() if self.at_hand(each)}
        self._latest[tree] = view, as_of, time.monotonic() + _VIEW_SECONDS
        return view, as_of[1]

    def fresh(self, tree: str, snapshot: str) -> TreeView:
        """A view for storing an answer: one that began after it was asked for. This blocks."""
        asked = time.monotonic_ns()
        with self._walking:
            view, of, began = self._fresh or (None, None, 0)
            if view is None or of != (tree, snapshot) or began <= asked:
                began, view = time.monotonic_ns(), self._of(tree, snapshot)
                view.fingerprint(Inputs(searches=(INSTRUCTIONS,)))  # This walks the whole tree.
                self._fresh = view, (tree, snapshot), began
            return view

    def _of(self, tree: str, snapshot: str) -> TreeView:
        covered, disk = self._covered, self._tracker.on_disk(tree)
        if covered is None or covered.snapshot != snapshot:
            covered = self._covered = SnapshotFiles(snapshot, self._tracker.files_in(snapshot))
        return TreeView(disk.root, covered, disk.leaves_out, self._matches)
