"""`glob`, `read_text` and `write_text`."""

import codecs
import posixpath
from dataclasses import dataclass
from typing import Annotated, Literal

import anyio
from pydantic import AfterValidator

from pyflow._base.protocol import check_size
from pyflow._effects.trees import Trees
from pyflow._engine.changes import Changes
from pyflow._engine.effect import BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._engine.plan import ResolvedConfig
from pyflow._journal.fold import Record
from pyflow._workspace.files import Workspace
from pyflow._workspace.globs import Glob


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


@dataclass
class GlobFiles(Effect):
    trees: Trees
    imagined: ImaginedFiles
    changes: Changes

    class Request(BaseRequest):
        pattern: str
        tree: str | None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            Glob(self.pattern)  # A bad pattern is refused here, before it is journaled.
            identity = {"pattern": self.pattern, "tree": self.tree}
            return Resolved(identity, "read", f"glob {self.pattern}")

    async def perform(self, request: Request, call: LiveCall) -> list[str]:
        workspace = await self.trees.workspace(call, request.tree)
        return await anyio.to_thread.run_sync(workspace.glob, request.pattern)

    async def dry_run(self, request: Request, call: LiveCall) -> list[str]:
        wanted = Glob(request.pattern)
        written = [path for tree, path in self.imagined.texts if tree == request.tree]
        return sorted({*await self.perform(request, call), *filter(wanted.matches, written)})

    def outdated(self, record: Record) -> str | None:
        return "the files that match have changed" if self.changes.altered(record) else None


@dataclass
class ReadText(Effect):
    noun = "file read"

    config: ResolvedConfig
    trees: Trees
    imagined: ImaginedFiles
    changes: Changes

    class Request(BaseRequest):
        path: str
        encoding: _Encoding | None
        tree: str | None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            identity = {"path": _tidy(self.path), "encoding": self.encoding, "tree": self.tree}
            return Resolved(identity, "read", f"read {self.path}")

    async def perform(self, request: Request, call: LiveCall) -> str:
        workspace = await self.trees.workspace(call, request.tree)
        return await anyio.to_thread.run_sync(
            workspace.read, request.path, self.config.grants, request.encoding
        )

    async def dry_run(self, request: Request, call: LiveCall) -> str:
        imagined = self.imagined.texts.get((request.tree, _tidy(request.path)))
        return await self.perform(request, call) if imagined is None else imagined

    def outdated(self, record: Record) -> str | None:
        return "the file changed outside the run" if self.changes.altered(record) else None

    @staticmethod
    def failure_stands(record: Record) -> bool:
        """That a file is missing or unreadable is as good as its text, until the file changes."""
        return record.error is not None and record.error["type"] in ("FileError", "FileMissing")


@dataclass
class WriteText(Effect):
    noun = "file write"

    project: Workspace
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
        await anyio.to_thread.run_sync(
            workspace.write, request.path, request.text, request.encoding
        )

    async def dry_run(self, request: Request, call: LiveCall) -> None:
        self.project.writable(request.path)
        self.imagined.texts[request.tree, _tidy(request.path)] = request.text
