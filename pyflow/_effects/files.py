"""`glob`, `read_text` and `write_text`: a flow's own use of files.

Each knows exactly which paths it touches, so it takes no snapshot and looks at those paths alone.
"""

import codecs
import os
import posixpath
from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from itertools import filterfalse
from pathlib import Path
from typing import Annotated, Literal

import anyio
from anyio.to_thread import run_sync
from pydantic import AfterValidator

from pyflow._base.protocol import Json, check_size, encode
from pyflow._effects.overwriting import Overwriting
from pyflow._effects.trees import Trees
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._engine.tracking.tracker import Tracker
from pyflow._files.files import Workspace
from pyflow._files.globs import Glob
from pyflow._files.paths import links_to
from pyflow._files.states import State, content_id, state_of
from pyflow._journal import events
from pyflow._journal.events import Inputs, Search
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow.errors import FlowError

_SOME_FILE = state_of("644", "unread", stored=False)


class ImaginedFiles:
    """What a dry run would have written, by tree and path."""

    def __init__(self) -> None:
        self.texts: dict[tuple[str | None, str], str] = {}


def _tidy(path: str) -> str:
    # `a/../b` is not `b` when `a` is a link, so such a path is left as it is.
    return path if ".." in path else posixpath.normpath(path)


def _codec_name(encoding: str) -> str:
    """Python's own name for it, so that another spelling makes the same key."""
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError(f"Python has no text encoding {encoding!r:.80}") from None
    return codecs.lookup(encoding).name


_Encoding = Annotated[str, AfterValidator(_codec_name)]


class GlobFiles(Effect):
    is_minor = uses_files = only_looks = True

    run: Run
    project: Workspace
    trees: Trees
    imagined: ImaginedFiles
    tracker: Tracker

    class Request(BaseRequest):
        pattern: str
        tree: str | None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            Glob(self.pattern)  # A bad pattern is refused here, before it is journaled.
            identity = {"pattern": self.pattern, "tree": self.tree}
            return Resolved(identity, "read", f"glob {self.pattern}")

    async def perform(self, request: Request, call: LiveCall) -> list[str]:
        workspace = await self.trees.workspace(call, request.tree)
        if self.tracker.is_on:
            tree, pattern = call.record.tree, request.pattern
            search = Search("", pattern.removeprefix(f"{workspace.root}/"))
            call.inputs = Inputs(tree=tree, moment=self.tracker.moment, searches=(search,))
            self.tracker.log(tree)
        return await run_sync(workspace.glob, request.pattern)

    def __post_init__(self) -> None:
        self.tracker.listed.append(self._listing_changes)
        self._now_ignored: dict[str, str] = {}
        """By call, a file that it listed and that is still there, but would be listed no more."""

    def _listing_changes(self, tree: str, root: Path) -> dict[str, State]:
        """The paths that earlier globs would now list or drop, with the states that they had."""
        matching = cache(Workspace(root).glob)
        then: dict[str, State] = {}
        for record in self.run.records.values():
            is_here = record.counts and record.inputs and record.inputs.tree == tree
            if (
                record.kind == "glob"
                and record.status == "ok"
                and is_here
                and not _digest_in(record)
            ):
                listed, now = set(record.value), set(matching(record.request["pattern"]))
                new = filterfalse(self.tracker.on_disk(tree).leaves_out, now - listed)
                then |= dict.fromkeys(new) | dict.fromkeys(listed - now, _SOME_FILE)
                if hidden := [path for path in listed - now if os.path.lexists(root / path)]:
                    self._now_ignored[record.id] = min(hidden)
        return then

    async def dry_run(self, request: Request, call: LiveCall) -> list[str]:
        wanted = Glob(request.pattern)
        written = [path for tree, path in self.imagined.texts if tree == request.tree]
        return sorted({*await self.perform(request, call), *filter(wanted.matches, written)})

    def outdated(self, record: Record) -> str | None:
        if path := self._now_ignored.get(record.id):
            log = self.tracker.log(record.tree)
            if not any(each.endswith(".gitignore") for each in log.steps_at):
                return f"git now ignores {path}"
        if _differs(record, lambda: self.project.glob(record.request["pattern"])):
            return "the files that match have changed"
        return None


class ReadText(Effect):
    noun = "file read"
    is_minor = uses_files = only_looks = True

    config: ResolvedConfig
    project: Workspace
    trees: Trees
    imagined: ImaginedFiles
    tracker: Tracker

    class Request(BaseRequest):
        path: str
        encoding: _Encoding | None
        tree: str | None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            identity = {"path": _tidy(self.path), "encoding": self.encoding, "tree": self.tree}
            return Resolved(identity, "read", f"read {self.path}")

    async def perform(self, request: Request, call: LiveCall) -> str:
        workspace = await self.trees.workspace(call, request.tree)
        read = partial(workspace.read, request.path, self.config.grants, request.encoding)
        tracker, tree = self.tracker, call.record.tree
        if not tracker.is_on:
            return await run_sync(read)
        async with tracker.locks[tree]:
            # Before the read, so that an edit in between makes it run again and is never missed.
            files = tracker.look_at(tree, _names(workspace, request.path))
            call.inputs = Inputs(tree=tree, moment=tracker.moment, files=files)
            return await run_sync(read)

    async def dry_run(self, request: Request, call: LiveCall) -> str:
        imagined = self.imagined.texts.get((request.tree, _tidy(request.path)))
        return await self.perform(request, call) if imagined is None else imagined

    def outdated(self, record: Record) -> str | None:
        path, encoding = record.request["path"], record.request.get("encoding")
        is_other = _differs(record, partial(self.project.read, path, encoding=encoding))
        return f"{path} changed" if is_other else None


class WriteText(Effect):
    noun = "file write"
    uses_files = True

    project: Workspace
    tracker: Tracker
    overwriting: Overwriting
    trees: Trees
    imagined: ImaginedFiles

    class Request(BaseRequest):
        path: str
        text: str
        encoding: _Encoding | None
        tree: str | None
        access: Literal["write"]

        def resolve(self, inputs: KeyInputs) -> Resolved:
            check_size(self.text, "the text")
            identity = {"path": _tidy(self.path), "text": self.text, "tree": self.tree}
            return Resolved(identity | {"encoding": self.encoding}, "write", f"write {self.path}")

    async def perform(self, request: Request, call: LiveCall) -> None:
        workspace = await self.trees.workspace(call, request.tree)
        tracker, tree, id = self.tracker, call.record.tree, call.record.id
        path = workspace.writable(request.path).relative_to(workspace.root).as_posix()
        with anyio.CancelScope(shield=True):
            async with tracker.locks[tree]:
                data = await run_sync(
                    workspace.encoded, request.path, request.text, request.encoding
                )
                data = await self.overwriting.keeping_the_rest(call.record, workspace, path, data)
                tracker.write(
                    events.Claimed(tree=tree, call=id, paths=(path,), content=content_id(data))
                )
                try:
                    await tracker.commit()
                    with self.trees.in_use(call):
                        await run_sync(workspace.write, request.path, data)
                finally:
                    tracker.look_at(tree, [path], store=True)
                    await tracker.close_claim(tree, id)

    async def dry_run(self, request: Request, call: LiveCall) -> None:
        self.project.writable(request.path)
        self.imagined.texts[request.tree, _tidy(request.path)] = request.text


def _names(workspace: Workspace, path: str) -> list[str]:
    """A file from the top of its tree: where its name leads, and the links on the way."""
    root = workspace.root
    return [workspace.locate(path).relative_to(root).as_posix(), *links_to(root / path, root)]


def _digest_in(record: Record) -> str | None:
    return record.inputs.digest if record.inputs else None


def _differs(record: Record, look: Callable[[], Json]) -> bool:
    """For a read that has only a digest to go by: whether it would give something else now."""
    if (digest := _digest_in(record)) is None:
        return False
    try:
        now = look()
    except FlowError as error:
        now = {"error": str(error)}
    return now != record.value and not sha256(encode(now)).hexdigest().startswith(digest)
