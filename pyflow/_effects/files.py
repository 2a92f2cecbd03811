"""`glob`, `read_text` and `write_text`: a flow's own use of files.

Each knows exactly which paths it touches, so it takes no snapshot and looks at those paths alone.
"""

import codecs
import os
import posixpath
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Literal

import anyio
from pydantic import AfterValidator

from pyflow._base.protocol import check_size
from pyflow._effects.format1 import Format1
from pyflow._effects.trees import Trees
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._engine.tracker import Tracker
from pyflow._journal import events
from pyflow._journal.events import Inputs, Search
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._journal.revisions import counting
from pyflow._workspace import rules
from pyflow._workspace.files import Workspace
from pyflow._workspace.globs import Glob
from pyflow._workspace.paths import links_to
from pyflow._workspace.states import State, content_id, content_of, state_of
from pyflow.errors import FileError

_USUAL_CODECS = ("utf-8", "utf-8-sig", "utf-16", "latin-1")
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
    is_chore = uses_files = only_looks = True

    run: Run
    trees: Trees
    imagined: ImaginedFiles
    tracker: Tracker
    format1: Format1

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
            call.inputs = Inputs(tree=tree, since=self.tracker.clock, searches=(search,))
            self.tracker.log(tree)
        return await anyio.to_thread.run_sync(workspace.glob, request.pattern)

    def __post_init__(self) -> None:
        self.tracker.suspects.append(self._listing_changes)
        self._now_ignored: dict[str, str] = {}
        """By call, a file that it listed and that is still there, but would be listed no more."""

    def _listing_changes(self, tree: str, root: Path) -> dict[str, State]:
        """The paths that earlier globs would now list or drop, with the states that they had."""
        matching = cache(Workspace(root).glob)
        then: dict[str, State] = {}
        for record in counting(self.run):
            is_here = record.inputs and record.inputs.tree == tree
            if record.kind == "glob" and record.status == "ok" and is_here:
                listed, now = set(record.value), set(matching(record.request["pattern"]))
                then |= dict.fromkeys(now - listed) | dict.fromkeys(listed - now, _SOME_FILE)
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
        return "the files that match have changed" if self.format1.altered(record) else None


class ReadText(Effect):
    noun = "file read"
    is_chore = uses_files = only_looks = True

    config: ResolvedConfig
    trees: Trees
    imagined: ImaginedFiles
    tracker: Tracker
    format1: Format1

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
            return await anyio.to_thread.run_sync(read)
        async with tracker.locks[tree]:
            # Before the read, so that an edit in between makes it run again and is never missed.
            files = await tracker.look_at(tree, _names(workspace, request.path))
            call.inputs = Inputs(tree=tree, since=tracker.clock, files=files)
            return await anyio.to_thread.run_sync(read)

    async def dry_run(self, request: Request, call: LiveCall) -> str:
        imagined = self.imagined.texts.get((request.tree, _tidy(request.path)))
        return await self.perform(request, call) if imagined is None else imagined

    def outdated(self, record: Record) -> str | None:
        return "the file changed outside the run" if self.format1.altered(record) else None

    @staticmethod
    def failure_stands(record: Record) -> bool:
        """A missing or unreadable file is an answer like any other, until the file changes."""
        return record.error is not None and record.error["type"] in ("FileError", "FileMissing")


class WriteText(Effect):
    noun = "file write"
    uses_files = True

    run: Run
    project: Workspace
    tracker: Tracker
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
        write = partial(workspace.write, request.path, request.text, request.encoding)
        tracker, tree, id = self.tracker, call.record.tree, call.record.id
        if not tracker.is_on:
            return await anyio.to_thread.run_sync(write)
        path = workspace.writable(request.path).relative_to(workspace.root).as_posix()
        with anyio.CancelScope(shield=True):
            async with tracker.locks[tree]:
                await tracker.look_at(tree, [path], store=tracker.has_snapshots)
                tracker.write(events.Claimed(tree=tree, call=id, paths=(path,), reach="alone"))
                try:
                    await tracker.commit()
                    await anyio.to_thread.run_sync(write, partial(self._keep_edits, tree, path))
                finally:
                    await tracker.look_at(tree, [path], store=tracker.has_snapshots)
                    await tracker.close_claim(tree, id)
        return None

    def _keep_edits(self, tree: str, path: str, data: bytes) -> bytes:
        """`data`, with the outside edits to the file that no `read_text` of this attempt saw."""
        log, tracker = self.tracker.log(tree), self.tracker
        if not log.edits_at.get(path) or log.known[path] is None:
            return data
        reads = [
            (each.inputs, each.value)
            for each in self.run.last.records
            if each.kind == "read_text" and each.inputs and each.inputs.tree == tree
            if path in each.inputs.files
        ]
        seen_until = max((inputs.since for inputs, _ in reads), default=0)
        # What was only read is in no snapshot, but the journal has its text.
        texts = {content_of(inputs.files[path]): text for inputs, text in reads}
        for was, now in rules.unseen_edits(log.edits_at[path], seen_until):
            base, edited = (tracker.content(tree, path, state) for state in (was, now))
            if base is None and (text := texts.get(content_of(was))) is not None:
                base = _encoded_as(text, content_of(was))
            merged = None
            if edited == data or (base is not None and edited is not None):
                merged = tracker.store.objects.merge(base or b"", data, edited or b"")
            if merged is None:
                raise FileError(
                    f"{path} was edited outside the run, and the new text conflicts with that. "
                    "Nothing was written. Take the edit out, or have the flow read the file again"
                )
            data = merged
        return data

    async def dry_run(self, request: Request, call: LiveCall) -> None:
        self.project.writable(request.path)
        self.imagined.texts[request.tree, _tidy(request.path)] = request.text


def _names(workspace: Workspace, path: str) -> list[str]:
    """A file from the top of its tree: where its name leads, and the links on the way."""
    root = workspace.root
    return [workspace.locate(path).relative_to(root).as_posix(), *links_to(root / path, root)]


def _encoded_as(text: str, content: str | None) -> bytes | None:
    """The bytes with this content id, if they are `text` in a usual encoding and line end."""
    ends = (text, text.replace("\n", "\r\n"))
    forms = (each.encode(codec, "replace") for codec in _USUAL_CODECS for each in ends)
    return next((data for data in forms if content_id(data) == content), None)
