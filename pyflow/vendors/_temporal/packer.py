"""Packs a call's tree for a worker. The calls that are waiting at one moment share the work."""

import time
from collections import defaultdict
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from pyflow._git.packing import PackedTree, commit_of, packed, top_of
from pyflow.vendors._base import Request, Site


class Packer:
    """Packs trees. Its methods raise `GitError` with the reason why one cannot be sent."""

    def __init__(self, site: Site) -> None:
        self._private = [*site.protected, *([site.keep] if site.keep else [])]
        self._tops: dict[Path, Path] = {}
        self._locks: defaultdict[Path, anyio.Lock] = defaultdict(anyio.Lock)
        self._latest: dict[Path, tuple[float, str, str]] = {}

    async def top(self, request: Request) -> Path:
        if request.cwd not in self._tops:
            self._tops[request.cwd] = await run_sync(top_of, request.root, request.cwd)
        return self._tops[request.cwd]

    async def pack(self, top: Path, base: str | None = None) -> PackedTree:
        """`top` as it is now, for a worker that has the commit `base`, by default HEAD."""
        asked = time.monotonic()
        async with self._locks[top]:
            # One that was begun after this call asked has every write that the call follows.
            if top not in self._latest or self._latest[top][0] <= asked:
                begun = time.monotonic()
                commits = await run_sync(commit_of, top, self._private)
                self._latest[top] = begun, *commits
            _, head, commit = self._latest[top]
            return await run_sync(packed, top, head, commit, base or head)
