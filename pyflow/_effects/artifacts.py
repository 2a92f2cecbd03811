"""`artifact`: a file for people, which lies with the run and not among the project's files.

The journal holds the text. The folders only show it, so they catch up when an attempt ends:
a reused call writes nothing, and a resume may no longer ask for what an earlier attempt made.
"""

from contextlib import suppress
from pathlib import Path

import anyio

from pyflow._base import atomic
from pyflow._base.os_errors import explained
from pyflow._base.protocol import Json, check_size
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.workload import Chores
from pyflow._journal.record import Record
from pyflow._store import places
from pyflow.errors import FileError


class Artifact(Effect):
    noun = "artifact"

    options: RunOptions
    config: ResolvedConfig
    recorder: Recorder
    chores: Chores

    class Request(BaseRequest):
        name: str
        text: str

        def resolve(self, inputs: KeyInputs) -> Resolved:
            name = self.name
            if not _is_file_name(name):
                raise ValueError(f"{name!r:.80} is not a plain file name, such as 'report.md'")
            check_size(self.text, "the text")
            return Resolved({"name": name, "text": self.text}, "none", f"artifact {name}")

    def __post_init__(self) -> None:
        if not self.options.dry_run:
            self.chores.at_exit.append(self._match_the_journal)

    async def perform(self, request: Request, call: LiveCall) -> None:
        await anyio.to_thread.run_sync(self._put, request.name, request.text)

    async def dry_run(self, request: Request, call: LiveCall) -> None:
        pass

    @staticmethod
    def outcome(record: Record) -> dict[str, Json]:
        return {}

    def _match_the_journal(self, flow_ended: bool) -> None:
        run = self.recorder.run
        texts = dict.fromkeys(filter(None, map(_name_of, run.records.values())))
        for record in sorted(run.last.records, key=lambda record: record.number):
            if name := _name_of(record):
                texts[name] = record.request["text"]
        for name, text in texts.items():
            try:
                self._put(name, text)
            except FileError as error:
                anyio.from_thread.run_sync(self.recorder.say, str(error), "warning")

    def _put(self, name: str, text: str | None) -> None:
        """Write an artifact in each of its folders, or with `None` remove it."""
        folders = places.artifacts_folder(self.recorder.run_dir), self.config.artifacts
        hide = self.recorder.redactor.hide
        for path in (folder / name for folder in folders if folder):
            with explained(f"write the artifact {path}"):
                if text is None:
                    path.unlink(missing_ok=True)
                elif not _holds(path, data := hide(text).encode(errors="backslashreplace")):
                    atomic.replace(path, data, durable=False)


def _name_of(record: Record) -> str | None:
    is_one = record.kind == "artifact" and record.status == "ok"
    # The name is checked again because a journal may come from anywhere.
    return record.request["name"] if is_one and _is_file_name(record.request["name"]) else None


def _is_file_name(name: str) -> bool:
    return name[:1] not in ("", ".") and name.isprintable() and not {"/", "\\"} & set(name)


def _holds(path: Path, data: bytes) -> bool:
    with suppress(FileNotFoundError):
        return path.read_bytes() == data
    return False
