"""The snapshot store: what the files of a tree held, what changed, and the way back.

    with SnapshotStore.of(project, config) as store:
        tree = store.tree(project)
        before = tree.take()
        ...
        change = store.change(before, tree.take(since=before))
        tree.apply(tree.plan([change], reverse=True).steps)

Everything here blocks and is safe to share between threads, so async code calls it through
`anyio.to_thread.run_sync`. It raises `FileError` or `GitError`, with the cause.
"""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from pyflow._base.config import Config
from pyflow._base.git import prefix_of
from pyflow._base.os_errors import explained
from pyflow._files import listings, patches, plans
from pyflow._files.coverage import Coverage, top_of
from pyflow._files.objects import Objects
from pyflow._files.paths import SNAPSHOTS
from pyflow._files.plans import Applier, Plan
from pyflow._files.runs_folder import runs_folder
from pyflow._files.scanning import Keep, Scan, StatIndex, is_plain
from pyflow._files.states import Change, State, content_id, inverted
from pyflow.errors import FileError

_T = TypeVar("_T")
_MB = 1 << 20
_MOST_IN_MEMORY = 32 * _MB


class SnapshotStore:
    """The snapshots of all of a project's trees and runs. Making this object touches no disk."""

    def __init__(self, folder: Path, *, file_mb: float = 10, store_mb: float = 4096) -> None:
        self.objects = Objects(folder)
        self.listings = listings.Listings(self.objects)
        self.largest_file = int(file_mb * _MB)
        self._most = store_mb * _MB
        self._other_bytes: int | None = None
        """The store's size when it was last measured, less what this object had written."""
        self._trees: dict[tuple[Path, ...], Tree] = {}

    @classmethod
    def of(cls, project: Path, config: Config, within: Path | None = None) -> Self:
        folder = (within or runs_folder(project)) / SNAPSHOTS
        return cls(folder, file_mb=config.snapshot_file_mb, store_mb=config.snapshot_store_mb)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give up the lock that keeps `collect` out. The next write takes it again."""
        self.objects.close()

    def tree(self, root: Path, leave_out: Iterable[Path] = ()) -> "Tree":
        """The project, a worktree or any folder. The same arguments give the same object."""
        key = (root, *leave_out)
        if key not in self._trees:
            self._forget_removed_trees()
            self._trees.setdefault(key, Tree(self, root.resolve(), key[1:]))
        return self._trees[key]

    def _forget_removed_trees(self) -> None:
        """Drop the indexes of removed worktrees, of which a run may go through thousands."""
        for key, tree in list(self._trees.items()):
            if not os.path.exists(tree.root):
                self._trees.pop(key, None)
                with suppress(OSError):
                    tree.index_file.unlink()

    def files(self, snapshot: str) -> dict[str, str]:
        """Every path in a snapshot, with its state. `FileMissing` if the snapshot is not here."""
        return self.listings.files(snapshot)

    def change(self, before: str, after: str) -> Change:
        return self.listings.change(before, after)

    def patch(self, change: Change, project: Path | None = None) -> bytes:
        """What `git apply` takes, in `project` if that lies below the top of its repository."""
        return patches.patch(self.objects, change, (project and prefix_of(project)) or "")

    def compose(self, changes: Sequence[Change]) -> Change:
        """`changes` as one, without what others did to the same files in between."""
        return plans.composed(self.objects, changes)

    def merged(self, base: State, now: State, wanted: State) -> State:
        """`now`, with the change from `base` to `wanted`. As it is, if they cannot be merged."""
        return plans.merged_if_possible(self.objects, base, now, wanted)

    def stat(self, change: Change) -> list[patches.FileStat]:
        return patches.stat(self.objects, change)

    def size(self) -> int:
        return self.objects.size()

    def collect(self, needed: Callable[[], tuple[Iterable[str], Iterable[str]]]) -> int | None:
        """Free all but the content ids and the snapshots that `needed` gives.

        It is asked once no run can add to the store. Gives the bytes freed, or `None` if a run is
        using the store.
        """

        def everything() -> set[str]:
            contents, snapshots = needed()
            return {*contents, *self.listings.needed_by(snapshots)}

        self.listings.forget()
        try:
            return self.objects.keep_only(everything)
        finally:
            self.listings.forget()

    @contextmanager
    def keeping(self, *, bounded: bool = False) -> Iterator[Keep]:
        """Store content in batches. All of it is durable when the block ends."""
        batch: dict[str, bytes] = {}
        size = 0

        def flush() -> None:
            nonlocal size
            if bounded:
                self._check_room()
            self.objects.put_all(batch)
            batch.clear()
            size = 0

        def keep(content: str, data: bytes) -> None:
            nonlocal size
            batch[content] = data
            if (size := size + len(data)) > _MOST_IN_MEMORY:
                flush()

        yield keep
        flush()

    def _check_room(self) -> None:
        # Measuring is slow, so it is done again only when what was written since could matter.
        written = self.objects.written
        if self._other_bytes is None or self._other_bytes + written > self._most:
            self._other_bytes = self.size() - written
        if self._other_bytes + written > self._most:
            raise FileError(
                f"the snapshots in {self.objects.folder} take over {self._most / _MB:g} MB. Free "
                "some with `pyflow gc`, have git ignore large folders, or raise snapshot_store_mb"
            )


class _Taken(Struct):
    began: int
    since: str | None
    snapshot: str


class Tree:
    """A folder whose files are snapshotted, with the rest of its repository, whose top is `top`.

    Paths are relative to `root`. Only those of the rest have a `..`, and only at their start.
    """

    def __init__(self, store: SnapshotStore, root: Path, leave_out: Iterable[Path]) -> None:
        self.root, self.top, self._store = root, top_of(root), store
        self._inside = root.relative_to(self.top).as_posix()
        name = content_id(os.fsencode(f"{root} {store.largest_file}"))
        self.index_file = store.objects.indexes / name
        apart = (place for place in leave_out if not root.is_relative_to(place.resolve()))
        self._coverage = Coverage(self.top, store.objects, apart)
        self._taking, self._applying = threading.Lock(), threading.Lock()
        self._index: StatIndex | None = None
        self._written: listings.Written = {}
        self._openings = 0
        self._latest = _Taken(began=0, since=None, snapshot="")

    def leaves_out(self, path: str) -> bool:
        """Whether it is in one of pyflow's own folders."""
        return self._coverage.leaves_out(self._from_top(path))

    def _from_top(self, path: str) -> str:
        return os.path.normpath(f"{self._inside}/{path}") if self.top != self.root else path

    def _from_root(self, path: str) -> str:
        if self.top == self.root:
            return path
        return "" if path == self._inside else os.path.relpath(f"/{path}", f"/{self._inside}")

    def ignored(self, paths: Collection[str]) -> set[str]:
        covered = {self._from_top(path): path for path in paths}
        ignored = self._coverage.ignored([path for path in covered if is_plain(path)])
        return {covered[path] for path in covered if path in ignored or not is_plain(path)}

    def take(self, since: str | None = None) -> str:
        """Snapshot the tree, and give the snapshot's id. The same files and rules give the same id.

        After a write, `since` is the snapshot from before it, whose ignore rules then still hold.
        Only a snapshot without `since` is refused when the store is over its limit.
        """
        asked = time.monotonic_ns()
        with self._taking, explained(f"take a snapshot of {self.root}"):
            # One that began after this caller asked has seen all that the caller has.
            if self._latest.began <= asked or self._latest.since != since:
                self._latest = _Taken(time.monotonic_ns(), since, self._take(since))
            return self._latest.snapshot

    def _take(self, since: str | None) -> str:
        store = self._store
        store.objects.open()
        if self._index is None or self._openings != store.objects.openings:
            self._written, self._openings = {}, store.objects.openings
            self._index = StatIndex(self.index_file)
        start = None
        if since and store.listings.reaches_beside(since) == (self.top != self.root):
            start = store.listings.covered(since)
            start = replace(start, paths={*map(self._from_top, start.paths)})
        covered = self._coverage.now(start)
        with store.keeping(bounded=since is None) as keep:
            scan = Scan(self.top, store.largest_file, keep, self._index)
            folders = scan.add(covered.paths)
            while folders:
                folders = scan.add(path for f in folders for path in self._coverage.within(f))
            found = _renamed(scan.folders, self._from_root)
            if self.top != self.root:
                found.setdefault("..", {})
            snapshot, written = listings.write(found, covered.rules, keep, self._written)
        self._written = written
        store.listings.remember(dict(written.values()))
        self._index.update(scan)
        return snapshot

    def states(self, paths: Iterable[str], *, store: bool = False) -> dict[str, State]:
        """What `paths` hold now, from their bytes, whether git ignores them or not.

        A folder and a path beyond a link hold no file. A path may begin with `../`, even beyond
        `top`. With `store`, the content is kept.
        """
        paths = list(paths)
        with self._store.keeping() if store else nullcontext() as keep:
            scan = Scan(self.root, self._store.largest_file, keep)
            with explained(f"read the files in {self.root}"):
                scan.add(filter(is_plain, paths))
        found = {path: scan.state(path) if is_plain(path) else None for path in paths}
        if beside := [path[3:] for path in paths if path.startswith("../")]:
            above = self._store.tree(self.root.parent).states(beside, store=store)
            found |= {f"../{path}": state for path, state in above.items()}
        return found

    def plan(self, changes: Sequence[Change], *, reverse: bool = False) -> Plan:
        """How to put `changes` in, in their order; or with `reverse` to take them out, last first.

        Each is merged with what has been done to its files since. No file is touched.
        """
        if reverse:
            changes = [inverted(change) for change in reversed(changes)]
        paths = {path for change in changes for path in change}
        if barred := self._barred(paths):
            return Plan({}, barred, [])
        present = self.states(paths, store=True)
        with explained(f"read the files in {self.root}"):
            changes = [_renamed(change, self._from_top) for change in changes]
            plan = plans.plan(
                self.top, self._store.objects, _renamed(present, self._from_top), changes
            )
        conflicts, unstored = (
            [*map(self._from_root, each)] for each in (plan.conflicts, plan.unstored)
        )
        return Plan(_renamed(plan.steps, self._from_root), conflicts, unstored)

    def apply(self, steps: Change) -> list[str]:
        """Carry out a plan's steps, or what a kill left of them.

        Gives the paths that were left alone because someone has changed them since the plan.
        """
        if barred := self._barred(steps):
            raise FileError(f"{barred[0]} is not a file of {self.root} that pyflow may change")
        with self._applying, explained(f"change the files in {self.root}"):
            applier = Applier(self.top, self._store.objects, self._store.tree(self.top).states)
            return [*map(self._from_root, applier.apply(_renamed(steps, self._from_top)))]

    def _barred(self, paths: Iterable[str]) -> list[str]:
        def is_barred(path: str) -> bool:
            from_top = self._from_top(path)
            is_odd = not is_plain(from_top) or self._from_root(from_top) != path
            return is_odd or ".git" in path.casefold().split("/") or self.leaves_out(path)

        return sorted(filter(is_barred, paths))


def _renamed(by_path: Mapping[str, _T], rename: Callable[[str], str]) -> dict[str, _T]:
    return {rename(path): value for path, value in by_path.items()}
