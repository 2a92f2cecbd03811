"""An attempt's worktrees on disk: making one, bringing one back, and putting them away.

A resume reuses the call that opened a worktree, so its folder is made again only when a live call
needs it. At the end of an attempt each tree is closed, or set aside if a resume may follow.
"""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio

from pyflow._base.git import GitError
from pyflow._base.protocol import Json
from pyflow._base.text import count
from pyflow._effects.tree_records import (
    RecordedTrees,
    closed_a_tree,
    opened_a_tree,
    state_of_writes,
)
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import LiveCall
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracking.tracker import Tracking
from pyflow._engine.workload import Chores
from pyflow._files.files import Workspace
from pyflow._files.states import alike
from pyflow._git.checkouts import Checkout
from pyflow._git.merging import not_merged
from pyflow._git.programs import Programs, with_output
from pyflow._git.repository import Repository
from pyflow._isolation.own_tree import checkout_of
from pyflow._journal.events import PROJECT, Header
from pyflow._journal.record import Record
from pyflow._store import places
from pyflow.errors import CommandError, FileError, FlowError
from pyflow.vendors import Site

_T = TypeVar("_T")
_REMOVED = (
    "{} was removed, and is made again from its branch and the run's snapshots. Those lack the "
    "files that git ignores"
)


class Trees(RecordedTrees):
    def __init__(
        self,
        options: RunOptions,
        config: ResolvedConfig,
        site: Site,
        project: Workspace,
        recorder: Recorder,
        chores: Chores,
        tracking: Tracking,
    ) -> None:
        super().__init__(recorder.run, site.project)
        self._recorder, self._has_snapshots = recorder, tracking.has_snapshots
        self._is_dry_run, self._protected, self._own = options.dry_run, site.protected, project
        self._copy = config.file.worktrees.copy_
        # Where commands are faked, no real one may run.
        setup = config.file.worktrees.setup if options.commands is None else []
        self.programs = Programs(site.project, setup)
        self._runs_hooks = config.file.worktrees.hooks and options.commands is None
        self._sources = tracking.own_sources
        self._open: dict[str, Checkout] = {}
        self._isolated: Checkout | None = None
        self._opening: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._warned: set[str] = set()
        self._removed: set[Path] = set()
        self._watched: set[str] = set()
        self._told_of_uncommitted = False
        self._one_at_a_time = anyio.Lock()
        chores.at_resume.append(self._warn_of_removals)
        chores.at_exit.append(self._leave)

    async def open(self, tree: str) -> Path:
        return (await self.ready(tree)).root

    async def open_root(self, header: Header) -> None:
        if own := checkout_of(header, self._project):
            self._isolated = own
            return await self._put_on_disk(own, own.base)
        if self._run.attempts:
            raise FlowError("it was a copy, and is gone. To resume in a test, give isolate=False")
        return await self.programs.set_up(Path(header.root or ""))

    async def workspace(self, call: LiveCall, tree: str | None) -> Workspace:
        """The files that a call works on: the project's, or a worktree's."""
        if tree is None or self._is_dry_run:
            return self._own
        may_use_git = call.record.kind in ("agent", "command")
        checkout = await (self.in_step(tree) if may_use_git else self.ready(tree))
        if call.record.access == "write" and not self._has_snapshots:
            self._warn_of_leftovers(tree, call.record.label)
        return Workspace(checkout.root, self._protected, self._project)

    async def folders(self, call: LiveCall, tree: str | None, cwd: str | None) -> tuple[Path, Path]:
        """The top of a call's tree, and the folder that it runs in."""
        workspace = await self.workspace(call, tree)
        if "stash" in (line := shlex.join(call.record.request.get("argv", ()))):
            from pyflow.vendors._acp.tree_rules import objection  # It is slow to import.

            if why := objection(line, workspace.root, workspace.root, self._project):
                raise FlowError(f"`{line}` is refused: {why}")
        if cwd is None:
            return workspace.root, workspace.root
        if not (folder := workspace.locate(cwd)).is_dir():
            raise FileError(f"cwd={cwd!r} is not a folder in the project")
        return workspace.root, folder

    def in_use(self, call: LiveCall) -> AbstractContextManager[None]:
        """Held while a call may change its tree, to tell its ignored files from a person's."""
        record = call.record
        checkout = self._isolated if record.tree == PROJECT else self._open.get(record.tree)
        is_writer = record.kind == "agent" and record.access == "write"
        return checkout.used_by("writer" if is_writer else "program") if checkout else nullcontext()

    async def do(self, action: Callable[[], _T]) -> _T:
        """Run git work in a thread, one piece at a time, so that no thread waits for a lock."""
        async with self._one_at_a_time:
            return await anyio.to_thread.run_sync(action)

    async def create(
        self,
        tree: str,
        parent: str | None,
        name: str,
        base: str | None,
        branch: str | None,
        uncommitted: bool,
    ) -> Checkout:
        source = self._root if parent is None else (await self.ready(parent)).root
        folder = places.worktrees_folder(self._project) / self._run.id / f"{slug(name)}-{tree[:6]}"
        plan = partial(Checkout.plan, self._root, source, folder, base, branch, uncommitted)
        checkout = await self.do(plan)
        if not (uncommitted or base or parent):
            await self.do(partial(self._tell_of_uncommitted, checkout.inside))
        await self.do(checkout.start_over)
        await self._put_on_disk(checkout, checkout.base)
        self._open[tree] = checkout
        return checkout

    async def ready(self, tree: str) -> Checkout:
        """See that a worktree is on disk and whole, as well as those that it came from."""
        if (checkout := self._open.get(tree)) and checkout.is_linked():
            return checkout
        async with self._opening[tree]:
            checkout = self._open.get(tree) or self.checkout(tree)
            if parent := self._run.records[tree].tree:
                await self.ready(parent)
            if tree not in self._open:
                commit = await self.do(lambda: self._last_commit(tree))
                await self._put_on_disk(checkout, commit)
                asked_for = {each.id for each in self._run.last.records}
                await self.do(partial(checkout.uncommit, asked_for))
                self._open[tree] = checkout
            await self.do(checkout.link)
        return checkout

    async def in_step(self, tree: str) -> Checkout:
        """`ready`, for a call that goes by git's state there, which has to agree with the files."""
        checkout = await self.ready(tree)
        await self.do(partial(self._follow, tree))
        return checkout

    async def run_hook(
        self, checkout: Checkout, watch: AbstractAsyncContextManager[object]
    ) -> None:
        """Raise unless the pre-commit hook passes the work as it is. It runs within `watch`."""
        if not (self._runs_hooks and (hook := await self.do(checkout.hook))):
            return
        async with watch:
            result = await self.programs.run("the hook", hook.argv, checkout.folder, hook.env)
        changed = await self.do(partial(checkout.changed_since, hook.files))
        if result.exit_code or changed:
            how = f"changed {', '.join(changed)}" if changed else f"exited with {result.exit_code}"
            told = f"the pre-commit hook {how}. {not_merged(checkout.branch)}"
            raise CommandError(with_output(told, result), result=result)

    async def set_up_again(self, checkout: Checkout) -> None:
        """After an update, which may have changed whatever setup reads."""
        if not self.programs.setup or not await self.do(checkout.clear_outdated_setup):
            return
        succeeded = False
        try:
            await self.programs.set_up(checkout.root)
            succeeded = True
        finally:
            with anyio.CancelScope(shield=True):
                await self.do(partial(checkout.note_setup, succeeded=succeeded))

    async def _put_on_disk(self, checkout: Checkout, commit: str) -> None:
        places.make_room_for(checkout.folder, self._project)
        if not await self.do(lambda: checkout.begin(commit, self._copy)):
            return
        try:
            await self.programs.set_up(checkout.root)
            await self.do(lambda: checkout.finish(was_set_up=bool(self.programs.setup)))
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(GitError):
                await self.do(checkout.abandon)
            raise

    def is_braked(self) -> bool:
        """Whether a limit or a quota has refused a call, which a resume will make again."""
        records = self._run.last.records
        last = {each.task: each.error for each in records if each.prompt is not None}
        out_of_quota = any(error and error.get("kind") == "quota" for error in last.values())
        return out_of_quota or any(each.braked for each in records)

    def _warn_of_leftovers(self, tree: str, label: str) -> None:
        writes = (each for each in self.history(tree) if each.wrote and not each.replaced)
        now = self._run.last.number
        left = (each for each in writes if each.used_in < now and not each.is_merge)
        if tree not in self._warned and (leftover := next(left, None)):
            self._warned.add(tree)
            self._recorder.say(
                f"`{label}` starts in a worktree that holds what `{leftover.label}` wrote in an "
                "earlier attempt. If that was for another item, name each tree: worktree(name)",
                "warning",
            )

    # These block, so they go through `do`.

    def _follow(self, tree: str) -> None:
        self._open[tree].follow(
            state_of_writes(self._run, self.history(tree), were_watched=tree in self._watched)
        )
        self._watched.add(tree)

    def _tell_of_uncommitted(self, inside: str) -> None:
        if self._told_of_uncommitted:
            return
        self._told_of_uncommitted = True
        own = {f"{inside}{path}" for path in (*self._sources, ".pyflow/")}
        if paths := sorted({*Repository.at(self._root).uncommitted(untracked=True)} - own):
            more = f" and {count(len(paths) - 1, 'other')}" if paths[1:] else ""
            self._say(
                f"a worktree leaves out your uncommitted work in {paths[0]}{more}. "
                "Commit it, or use worktree(uncommitted=True)"
            )

    def may_have_lost_work(self, tree: str) -> bool:
        """Whether its folder went without being closed, so that its writes have to be restored."""
        return tree not in self._open and self.checkout(tree).was_removed()

    def needs_repair(self, tree: str) -> bool:
        # Only an attempt that returned shows that the flow no longer has a tree.
        returned = [each.number for each in self._run.attempts if each.ending.returned]
        opening = self._run.records.get(tree)
        if opening is None or opening.used_in < max(returned, default=0):
            return False
        checkout = self.checkout(tree)
        if checkout.was_removed():
            self._removed.add(checkout.folder)
        return checkout.folder in self._removed or checkout.was_disturbed()

    def _warn_of_removals(self) -> list[str]:
        ended = self._ended()
        left_open = (e.id for e in self._run.last.records if opened_a_tree(e) and e.id not in ended)
        checkouts = (self.checkout(tree) for tree in left_open)
        with suppress(GitError):  # The first call in such a tree says what is wrong.
            self._removed.update(each.folder for each in checkouts if each.was_removed())
        return [_REMOVED.format(folder) for folder in sorted(self._removed)]

    def _ended(self) -> dict[str, Record]:
        """The trees that the flow has closed or discarded in the last attempt, with that call."""
        ends = (e for e in self._run.last.records if closed_a_tree(e) and e.value)
        return {each.tree: each for each in ends if "kept" not in each.value}

    def close(self, tree: str) -> dict[str, Json]:
        """Remove its folder, unless work would go with it."""
        checkout = self.checkout(tree)
        try:
            commit, unmerged = self._take_up(tree), False
            if checkout.exists():
                self._rescue(checkout)
                commit, unmerged = checkout.close()
        except GitError as error:
            with suppress(GitError):
                self.set_aside(tree)
            if not checkout.folder.exists():
                raise
            raise GitError(f"the folder {checkout.folder} is kept: {error}") from None
        finally:
            self._open.pop(tree, None)
        if unmerged:
            self._say(f"work that is not merged is on the branch {checkout.branch}")
        return {"commit": commit, "branch": checkout.branch, "unmerged": unmerged}

    def discard(self, tree: str) -> dict[str, Json]:
        checkout = self.checkout(tree)
        commit = self._take_up(tree)
        if checkout.exists():
            edits = self._run.files.tree(tree).edits_at.items()
            edited = [path for path, each in edits if not alike(each[0].was, each[-1].now)]
            self._rescue(checkout)
            commit, notices = checkout.discard(edited)
            for notice in notices:
                self._say(notice)
        self._open.pop(tree, None)
        return {"commit": commit, "branch": checkout.branch, "discarded": True}

    def _rescue(self, checkout: Checkout) -> None:
        if notice := checkout.rescue(places.kept_folder(self._recorder.run_dir)):
            self._say(notice)

    def set_aside(self, tree: str) -> dict[str, Json]:
        """Save its work, and keep the folder: a resume needs the files that git ignores too."""
        checkout = self.checkout(tree)
        commit = self._take_up(tree)
        if self._open.pop(tree, None):
            commit = checkout.save()
        return {"commit": commit, "branch": checkout.branch, "kept": True}

    def _take_up(self, tree: str) -> str:
        """Open a tree if its folder is there, but make none. Gives its last recorded commit."""
        checkout, commit = self.checkout(tree), self._last_commit(tree)
        if tree not in self._open and checkout.is_whole():
            checkout.begin(commit)
            self._open[tree] = checkout
        if tree in self._open and checkout.is_linked():
            self._follow(tree)
        return commit

    def _last_commit(self, tree: str) -> str:
        """The commit to make a worktree again from. Raises if later work is nowhere to be found."""
        checkout = self.checkout(tree)
        # Snapshots know of what came after it was last closed, and that commit does not.
        can_restore = self._has_snapshots and bool(self._run.files.tree(tree).steps)
        if checkout.is_whole() or (can_restore and checkout.was_removed()):
            return checkout.base
        own = [each for each in self.history(tree) if each.tree == tree]
        ends = [each for each in own if closed_a_tree(each)]
        closed = max((each.asked for each in ends), default=0)
        writes = (each for each in own if each.wrote and each.status == "ok" and not each.again)
        if any(each.asked > closed for each in writes) and not (can_restore or checkout.exists()):
            raise GitError(
                f"the folder and the branch of the worktree {checkout.branch} have been "
                "removed, and its work with them. Start a new run"
            )
        commit: str = ends[-1].value["commit"] if ends else checkout.base
        return commit

    def _leave(self, ended_well: bool) -> None:
        """Save the trees that are open. If all went well, no resume needs any tree's folder."""
        trees = [id for id, record in self._run.records.items() if opened_a_tree(record)]
        if self._is_dry_run or not trees:
            return
        ended, is_through = self._ended(), ended_well and not self.is_braked()
        for tree in reversed(trees):
            try:
                if not (is_through or tree in ended):
                    if tree in self._open:
                        self.set_aside(tree)
                elif self.checkout(tree).has_remains():
                    end = self.discard if tree in ended and ended[tree].is_discard else self.close
                    end(tree)
            except (GitError, OSError) as error:
                self._say(str(error), "warning")

    def _say(self, text: str, level: str = "notice") -> None:
        anyio.from_thread.run_sync(self._recorder.say, text, level)


def slug(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name[:200]).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[A-Za-z0-9_]+", plain))[:48].strip("-") or "tree"
