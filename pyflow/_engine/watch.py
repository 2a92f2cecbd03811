"""One live call's use of its tree: what it read, and what it changed.

Before the work, a `Watch` takes a snapshot and journals a *claim* on what the call may change.
During it, the vendor reports each use of a tool. Afterwards, a second look turns the differences
into the call's steps, and the reports into its `Inputs`.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

import anyio
from anyio.to_thread import run_sync

from pyflow._engine.effect import LiveCall
from pyflow._engine.tracker import Tracker
from pyflow._journal import events
from pyflow._journal.events import PROJECT, Inputs, Reach, Search
from pyflow._journal.file_log import Claim
from pyflow._workspace import rules
from pyflow._workspace.paths import links_to, real
from pyflow._workspace.searches import covers, named_by
from pyflow._workspace.states import State
from pyflow.errors import FlowError
from pyflow.vendors import Used

INSTRUCTIONS = Search("", "**/{AGENTS,CLAUDE,GEMINI,QWEN}.md", "", skips_ignored=True)
"""The files that agents load unasked."""
_MOST_INPUTS = 2000
_BEYOND_THE_FILES = {"history": "git's history", "web": "the web", "mcp": "an MCP server"}
_NO_SNAPSHOTS = (
    "snapshots = false, so this run's changes cannot be shown, taken back or restored, "
    "and it may not notice that files have changed"
)
_IGNORED = "`{label}` edited {path}, which git ignores, so that cannot be shown or taken back"
_SIDE_BY_SIDE = (
    "the run {run} ran commands in this checkout at the same time, so a change may count as both "
    "runs', and undoing either takes it back. A worktree keeps them apart"
)


class Watch:
    """Held around a call's work. The vendor's reports go to `hear`.

    `simulated`  it takes no snapshot, and has to name a file before it changes it
    `opaque`     why it may use files that it does not report
    `declared`   globs that the author says it depends on, in place of what it is seen to use
    `skill`      a folder that is an input as a whole, so reads there need no noting
    `searches`   those that it makes without reporting them
    """

    def __init__(
        self,
        tracker: Tracker,
        call: LiveCall,
        *,
        may_write: bool,
        simulated: bool,
        opaque: str | None,
        declared: Sequence[str] | None = None,
        skill: Path | None = None,
        searches: Sequence[Search] = (),
        leaves_droppings: bool = False,
        inherits: str | None = None,
        history: str | None = None,
    ) -> None:
        self.began = time.time_ns()
        self.snapshot: str | None = None
        self._tracker, self._call, self._tree = tracker, call, call.record.tree
        self._may_write, self._simulated = may_write, simulated
        self._opaque, self._skill, self._leaves_droppings = opaque, skill, leaves_droppings
        self._inherits, self._history = inherits, history
        self._declared = None if declared is None else tuple(map(named_by, declared))
        self._declared_files: dict[str, State] = {}
        self._searches = dict.fromkeys(searches)
        self._beyond: str | None = None
        self._files: dict[str, State] = {}
        self._read: dict[str, None] = {}
        self._edited: dict[str, tuple[State, State]] = {}
        """The files that someone edited between the snapshot and the call's first read of them."""
        self._links: dict[str, None] = {}
        self._since = 0

    @property
    def _root(self) -> Path:
        return self._tracker.on_disk(self._tree).root

    async def __aenter__(self) -> Self:
        tracker, tree = self._tracker, self._tree
        if not tracker.is_on:
            return self
        if tracker.has_snapshots and not self._simulated:
            try:
                self.snapshot = await tracker.look(tree)
            except FlowError as error:
                if self._may_write:
                    raise
                self._call.say(f"cannot tell what calls read: {error}", "warning")
        if self._declared:
            await self._look_at_declared()
        elif self._skill:
            self._searches |= {Search(path, "**", ""): None for path in self._within(self._skill)}
        self._since = tracker.clock
        if self.snapshot is None and not self._simulated:
            self._opaque = self._opaque or "ran with no snapshot"
        if self.snapshot and (self._may_write or self._leaves_droppings):
            reach: Reach = "anything" if self._opaque else "named"
            self._claim(reach=reach if self._may_write else "droppings")
            if self._may_write:
                await tracker.commit()
        elif self._may_write and self._opaque and not tracker.log(tree).is_blind:
            self._claim(reach="unseen")
        return self

    async def _look_at_declared(self) -> None:
        """A file that is named outright counts even if git ignores it."""
        root = self._root
        named = [each.path for each in self._declared or () if each.glob == "**"]
        links = [link for path in named for link in links_to(root / path, root)]
        named = [form for path in named for form in self._within(root / path) or [path]]
        if files := [*links, *(path for path in named if not os.path.isdir(root / path))]:
            async with self._tracker.locks[self._tree]:
                self._declared_files = await self._tracker.look_at(self._tree, files)

    def hear(self, used: Used) -> None:
        if not self._tracker.is_on:
            return
        looks = used.how != "edit" and used.path
        if looks and self._skill and real(looks).is_relative_to(self._skill):
            return
        paths = self._within(used.path) if used.path else []
        if used.path:
            self._go_through(links_to(used.path, self._root))
        if used.how in ("command", "other") or (used.how == "mcp" and self._may_write):
            self._turn_opaque(f"ran {used.detail}" if used.how == "command" else used.detail)
        if used.how in _BEYOND_THE_FILES:
            self._beyond = self._beyond or f"used {_BEYOND_THE_FILES[used.how]}"
        elif used.path and not paths:
            self._beyond = self._beyond or f"read {used.path}, outside the tree"
        elif used.how in ("list", "search"):
            is_list = used.how == "list"
            glob, pattern = (used.detail or "*", None) if is_list else ("**", used.detail)
            self._searches |= {Search(p, glob, pattern, used.skips_ignored): None for p in paths}
        elif used.how in ("read", "edit"):
            self._use(paths, edits=used.how == "edit" and self._may_write)

    def _within(self, path: Path) -> list[str]:
        """A path from the top of the tree: as named, and where it leads if that is elsewhere."""
        root = self._root
        named, place = Path(os.path.normpath(path)), real(path)
        if not place.is_relative_to(root):
            return []
        forms = [each.relative_to(root) for each in (named, place) if each.is_relative_to(root)]
        return list(dict.fromkeys("/".join(form.parts) for form in forms))

    def _go_through(self, links: list[str]) -> None:
        self._links.update(dict.fromkeys(links))
        if self._simulated and links:
            self._use(links, edits=False)

    def _use(self, paths: list[str], *, edits: bool) -> None:
        if self.snapshot and not edits:
            self._note_edits(self.snapshot, [path for path in paths if path not in self._read])
        self._read.update(dict.fromkeys(paths))
        if self._simulated:
            for path, state in self._tracker.glance(self._tree, paths, store=edits).items():
                self._files.setdefault(path, state)
        claim = self._tracker.log(self._tree).claims.get(self._call.record.id)
        if edits and (self.snapshot or self._simulated) and not (claim and claim.paths >= {*paths}):
            self._claim(paths=tuple(paths))

    def _note_edits(self, snapshot: str, paths: list[str]) -> None:
        """An edit may be taken out again before the next look, though the answer rests on it."""
        tracker, disk = self._tracker, self._tracker.on_disk(self._tree)
        for path in paths:
            with suppress(OSError, FlowError):  # The look after the call says what is wrong.
                is_touched = (disk.root / path).lstat().st_ctime_ns >= self.began
                if is_touched and (was := tracker.files_in(snapshot).get(path)):
                    change = {path: (was, disk.states([path], store=True)[path])}
                    self._edited |= rules.attribute(tracker.log(self._tree), change, ()).outside

    def _turn_opaque(self, why: str) -> None:
        if self._opaque is None and self._may_write:
            self._claim(reach="anything" if self.snapshot else "unseen")
        self._opaque = self._opaque or why[:200] or "used a tool"

    def _claim(self, paths: tuple[str, ...] = (), reach: Reach | None = None) -> None:
        id = self._call.record.id
        self._tracker.write(events.Claimed(tree=self._tree, call=id, paths=paths, reach=reach))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        tracker, call = self._tracker, self._call
        if not tracker.is_on:
            return
        if self.snapshot or call.record.id in tracker.log(self._tree).claims:
            with anyio.CancelScope(shield=True):
                try:
                    await self._close()
                except FlowError as problem:
                    # The answer is paid for. The claim stays open, for a later look to settle.
                    call.say(
                        f"cannot yet tell what `{call.record.label}` did: {problem}", "warning"
                    )
                    self._opaque = self._opaque or "ran with no snapshot"
        elif self._may_write and not (tracker.has_snapshots or self._simulated):
            call.say(_NO_SNAPSHOTS, "warning")
            tracker.add_step(self._tree, (call.record.id,), {}, unknown=True)
        if call.record.access == "read":
            self._warn_if_it_wrote()
        call.inputs = self._inputs()

    def _warn_if_it_wrote(self) -> None:
        record = self._call.record
        if paths := sorted({path for step in record.steps for path in step.change}):
            self._call.say(
                f"`{record.label}` is a read call, but {rules.why_changed(paths)}, so it counts "
                "as a write. If those are caches, add them to .gitignore",
                "warning",
            )

    async def _close(self) -> None:
        tracker, tree, id = self._tracker, self._tree, self._call.record.id
        claim = tracker.log(tree).claims.get(id)
        if claim and self.snapshot:
            await tracker.look(tree)
        if self.snapshot and (self._read or self._links or self._searches or self._declared):
            await run_sync(self._find_states, self.snapshot)
        if self._edited:
            await tracker.catch_up(tree, self._edited)
            self._files |= {path: seen for path, (_, seen) in self._edited.items()}
        if claim is None:
            return
        async with tracker.locks[tree]:
            if not self.snapshot:
                await tracker.look_at(tree, claim.paths, store=True)
            await tracker.close_claim(tree, id)
        if self.snapshot:
            await self._warn_of_limits_to_undo(claim)

    async def _warn_of_limits_to_undo(self, claim: Claim) -> None:
        record, root = self._call.record, self._root
        for path in sorted(claim.paths - self._files.keys()):
            with suppress(OSError):  # An edit that was refused, or that failed, is claimed too.
                if real(file := root / path) == file and file.stat().st_mtime >= record.asked:
                    self._call.say(_IGNORED.format(label=record.label, path=path), "warning")
        if claim.reach == "anything" and self._tree == PROJECT and record.steps:
            for run in (await run_sync(self._tracker.neighbours.since, record.asked)).ran_commands:
                self._call.say(_SIDE_BY_SIDE.format(run=run), "warning")

    def _find_states(self, snapshot: str) -> None:
        files, root = self._tracker.files_in(snapshot), self._root
        written = {path for step in self._call.record.steps for path in step.change}
        self._follow_links_in(snapshot)
        self._files |= {link: files[link] for link in self._links if link in files}
        for path in self._read:
            if path in files or path in written:
                self._files[path] = files.get(path)
            elif os.path.isdir(root / path):
                self._searches[Search(path, "*")] = None
            elif os.path.lexists(root / path):
                self._beyond = self._beyond or f"read {path}, which snapshots do not cover"
            else:
                self._files[path] = None

    def _follow_links_in(self, snapshot: str) -> None:
        """A link among the files that count whole, as CLAUDE.md often is, stands for its target."""
        files, root = self._tracker.files_in(snapshot), self._root
        searches = self._searches if self._declared is None else self._declared
        whole = [search for search in searches if search.pattern == ""]
        found = self._files if self._declared is None else self._declared_files
        for link in self._tracker.links_in(snapshot) if whole else ():
            if any(covers(search, link) for search in whole):
                way = (*links_to(root / link, root), *self._within(root / link))
                found |= {path: files[path] for path in way if path in files}

    def _inputs(self) -> Inputs:
        if self._declared is not None:
            return Inputs(
                tree=self._tree,
                since=self._since,
                files=self._declared_files,
                searches=self._declared,
                inherits=self._inherits,
            )
        if len(self._files) + len(self._searches) > _MOST_INPUTS:
            self._files, self._searches = {}, {}
            self._opaque = self._opaque or f"used over {_MOST_INPUTS:,} files"
        return Inputs(
            tree=self._tree,
            since=self._since,
            files=self._files,
            searches=tuple(self._searches),
            opaque=self._opaque,
            beyond=self._beyond,
            history=self._history,
            inherits=self._inherits,
        )
