"""A run's worktrees: which there are, bringing one back, and what becomes of them at the end."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import anyio

from pyflow._base.atomic import make_ignored
from pyflow._base.protocol import Json
from pyflow._engine.effect import LiveCall
from pyflow._engine.plan import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.workload import Chores
from pyflow._journal.fold import Record, Run
from pyflow._store import places
from pyflow._workspace.checkouts import Checkout
from pyflow._workspace.files import Workspace
from pyflow._workspace.git import GitError
from pyflow.errors import FileError, FlowError
from pyflow.vendors import Site

_T = TypeVar("_T")


class Trees:
    """An attempt's worktrees. One that an earlier attempt closed comes back when it is needed."""

    def __init__(
        self,
        options: RunOptions,
        site: Site,
        project: Workspace,
        recorder: Recorder,
        chores: Chores,
    ) -> None:
        self._recorder, self._run, self._project = recorder, recorder.run, site.project
        self._is_dry_run, self._protected, self._own = options.dry_run, site.protected, project
        self._open: dict[str, Checkout] = {}
        self._earlier = histories(self._run)
        self._warned: set[str] = set()
        self._one_at_a_time = anyio.Lock()
        chores.at_exit.append(self._leave)

    async def workspace(self, call: LiveCall, tree: str | None) -> Workspace:
        """The files that a call works on: the project's, or a worktree's."""
        if tree is None or self._is_dry_run:
            return self._own
        checkout = self.if_ready(tree) or await self.do(lambda: self.ready(tree))
        if call.record.access == "write":
            self.warn_of_leftovers(tree, call.record.label)
        return Workspace(checkout.root, self._protected)

    async def folders(self, call: LiveCall, tree: str | None, cwd: str | None) -> tuple[Path, Path]:
        """The top of a call's tree, and the folder that it runs in."""
        workspace = await self.workspace(call, tree)
        if cwd is None:
            return workspace.root, workspace.root
        if not (folder := workspace.locate(cwd)).is_dir():
            raise FileError(f"cwd={cwd!r} is not a folder in the project")
        return workspace.root, folder

    async def do(self, action: Callable[[], _T]) -> _T:
        """git's own locks fail where this one waits."""
        async with self._one_at_a_time:
            return await anyio.to_thread.run_sync(action)

    def if_ready(self, tree: str) -> Checkout | None:
        checkout = self._open.get(tree)
        return checkout if checkout and checkout.is_linked() else None

    def is_braked(self) -> bool:
        """Whether a limit or a quota has refused a call, which a resume will make again."""
        records = self._run.last.records
        last = {each.task: each.error for each in records if each.prompt is not None}
        out_of_quota = any(error and error.get("kind") == "quota" for error in last.values())
        return out_of_quota or any(each.braked for each in records)

    def warn_of_leftovers(self, tree: str, label: str) -> None:
        writes = (each for each in self._earlier[tree] if each.wrote and not each.replaced)
        now = self._run.last.number
        left = (each for each in writes if each.used_in < now and each.kind != "worktree.merge")
        if tree not in self._warned and (leftover := next(left, None)):
            self._warned.add(tree)
            self._recorder.say(
                f"`{label}` starts in a worktree that holds what `{leftover.label}` wrote in an "
                "earlier attempt. If that was for another item, name each tree: worktree(name)",
                "warning",
            )

    # These block, so they go through `do`.

    def create(self, tree: str, parent: str | None, name: str, base: str | None) -> Checkout:
        folder = make_ignored(places.worktrees_folder(self._project))
        place = f"{self._run.id}/{slug(name)}-{tree[:6]}"
        source = self._project if parent is None else self.ready(parent).root
        checkout = Checkout.create(self._project, source, folder / place, f"pyflow/{place}", base)
        self._open[tree] = checkout
        return checkout

    def ready(self, tree: str) -> Checkout:
        if tree not in self._open:
            self._open[tree] = self._bring_back(tree)
        if parent := self._run.records[tree].request.get("tree"):
            self.ready(parent)
        self._open[tree].link()
        return self._open[tree]

    def close(self, tree: str) -> dict[str, Json]:
        """Remove its folder, unless work would go with it."""
        try:
            checkout = self.ready(tree)
            commit, unmerged = checkout.close()
        except GitError as error:
            with suppress(GitError):
                self.set_aside(tree)
            if not (folder := checkout_of(self._run, self._project, tree).folder).exists():
                raise
            raise GitError(f"the folder {folder} is kept: {error}") from None
        finally:
            self._open.pop(tree, None)
        if unmerged:
            self._say(f"work that is not merged is on the branch {checkout.branch}")
        return {"commit": commit, "branch": checkout.branch, "unmerged": unmerged}

    def set_aside(self, tree: str) -> dict[str, Json]:
        """Save its work, and keep the folder: a resume needs the files that git ignores too."""
        checkout = self.ready(tree)
        commit = checkout.save()
        del self._open[tree]
        return {"commit": commit, "branch": checkout.branch, "kept": True}

    def _bring_back(self, tree: str) -> Checkout:
        checkout = checkout_of(self._run, self._project, tree)
        own = [each for each in histories(self._run)[tree] if each.request["tree"] == tree]
        ends = [each for each in own if each.kind == "worktree.close" and not each.error]
        closed = max((each.asked for each in ends), default=0)
        writes = (each for each in own if each.wrote and each.status == "ok" and not each.void)
        if not checkout.folder.exists() and any(each.asked > closed for each in writes):
            if not checkout.exists():
                raise GitError(
                    f"the folder and the branch of the worktree {checkout.branch} have been "
                    "removed, and its work with them. Start a new run"
                )
            self._say(
                f"{checkout.folder} was removed, and is made again from its branch. That lacks the "
                "files that git ignores and, if the run was killed, what was not committed",
                "warning",
            )
        make_ignored(places.worktrees_folder(self._project))
        checkout.restore([checkout.base, *(e.value["commit"] for e in ends if e.value)][-1])
        return checkout

    def _leave(self, flow_ended: bool) -> None:
        """Once the flow is through, close the trees whose own close was reused or put off."""
        trees = [id for id, record in self._run.records.items() if _is_a_tree(record)]
        is_through = trees and flow_ended and not self.is_braked()
        for tree in reversed(trees):
            try:
                if is_through and checkout_of(self._run, self._project, tree).folder.exists():
                    self.close(tree)
                elif tree in self._open:
                    self.set_aside(tree)
            except (GitError, OSError) as error:
                self._say(str(error), "warning")

    def _say(self, text: str, level: str = "notice") -> None:
        anyio.from_thread.run_sync(self._recorder.say, text, level)


def checkout_of(run: Run, project: Path, tree: str) -> Checkout:
    """As the journal has it, whether or not it is on disk."""
    record = run.records.get(tree)
    if record is None or not _is_a_tree(record):
        raise FlowError(f"there is no worktree {tree!r:.40} in this run")
    place, parent = record.value, record.request.get("tree")
    source = project if parent is None else checkout_of(run, project, parent).root
    folder = places.worktrees_folder(project) / place["branch"].removeprefix("pyflow/")
    return Checkout(
        project, source, folder, place["branch"], place["base"], place["inside"], place.get("onto")
    )


def histories(run: Run) -> dict[str, list[Record]]:
    """For each tree, the calls in it and the merges into it."""
    calls = defaultdict(list)
    for record in list(run.records.values()):
        if tree := record.request.get("tree"):
            calls[tree].append(record)
            opening = run.records.get(tree) if record.kind == "worktree.merge" else None
            if opening and (parent := opening.request.get("tree")):
                calls[parent].append(record)
    return calls


def slug(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name[:200]).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[A-Za-z0-9_]+", plain))[:48].strip("-") or "tree"


def _is_a_tree(record: Record) -> bool:
    return record.kind == "worktree.open" and record.status == "ok"
