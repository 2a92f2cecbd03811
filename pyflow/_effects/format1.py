"""How a run of format 1 tells that files have changed. Its journal holds no file's state.

When an attempt that wrote comes to an end, it notes digests of what `read_text` and `glob` would
give then. A later difference is someone else's. These rules are released, so they stay as they are.
"""

import hashlib
import os
import time
from contextlib import suppress
from functools import cached_property

import anyio

from pyflow._base.protocol import Json, encode
from pyflow._base.text import count
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracker import Tracking
from pyflow._engine.workload import Chores
from pyflow._journal.events import FilesSeen
from pyflow._journal.record import Record
from pyflow._journal.revisions import counting
from pyflow._workspace.files import Workspace
from pyflow.errors import FlowError

_PROBES = {"read_text": "path", "glob": "pattern"}
_LISTING = "listing"


class Format1:
    def __init__(
        self, recorder: Recorder, project: Workspace, tracking: Tracking, chores: Chores
    ) -> None:
        self._recorder, self._run, self._project = recorder, recorder.run, project
        self._own_sources = tracking.own_sources
        self.applies = not self._run.knows_its_files
        if self.applies:
            chores.at_resume.append(self._warnings)
            chores.at_exit.append(self._note_digests)

    def altered(self, record: Record) -> bool:
        """Whether someone else has changed what this `read_text` or `glob` saw."""
        if not (self.applies and _is_probe(record)):
            return False
        now = self._look(record)
        if now == ({"error": record.error["message"]} if record.error else record.value):
            return False
        if (written_until := self._written_until(record, self._last_writes)) is None:
            return True
        noted = self._run.digests
        is_noted = noted and noted.at >= written_until and _name(record) in noted.seen
        return bool(noted and is_noted and noted.seen[_name(record)] != _digest(now))

    @cached_property
    def anything_changed(self) -> bool:
        noted = self._run.digests
        if noted and noted.at >= max(self._last_writes.values(), default=0):
            listed = noted.seen.get(_LISTING)
            if listed and listed != _digest(self._listing()):
                return True
        return bool(self._touched)

    def _warnings(self) -> list[str]:
        answered = (each for each in counting(self._run) if each.prompt and each.status == "ok")
        if not any(each.access != "none" for each in answered) or not (touched := self._touched):
            return []
        some = ", ".join(touched[:3]) + (", …" if len(touched) > 3 else "")
        return [
            f"{count(len(touched), 'file')} changed outside the run ({some}). Agents' earlier "
            "answers are kept; ask again with --redo LABEL"
        ]

    @cached_property
    def _touched(self) -> list[str]:
        since, touched = max([self._run.last.started, *self._last_writes.values()]), []
        for path in self._listing():
            with suppress(OSError):
                if os.lstat(self._project.root / path).st_ctime > since:
                    touched.append(path)
        return touched

    def _note_digests(self, ended_ok: bool) -> None:
        records, before = counting(self._run), self._run.digests or FilesSeen(at=0, seen={})
        seen, stopped, writes = {}, time.time(), self._ends_of_writes()
        for record in filter(_is_probe, records):
            if (until := self._written_until(record, writes)) is not None:
                name = _name(record)
                still_good = before.at >= until and name in before.seen
                seen[name] = before.seen[name] if still_good else _digest(self._look(record))
        if any(r.kind == "command" and r.value and r.value["exit_code"] for r in records):
            seen[_LISTING] = _digest(self._listing())
        if seen:
            anyio.from_thread.run_sync(self._recorder.write, FilesSeen(seen=seen, stopped=stopped))

    def _listing(self) -> list[str]:
        root = self._project.root
        own = os.path.relpath(self._recorder.run_dir, root) + "/"
        try:
            paths = [path for path in self._project.listing() if not path.startswith(own)]
        except FlowError:
            return []
        return [p for p in paths if p not in self._own_sources and os.path.lexists(root / p)]

    def _look(self, record: Record) -> Json:
        request = record.request
        try:
            if record.kind == "glob":
                return self._project.glob(request["pattern"])
            return self._project.read(request["path"], encoding=request.get("encoding"))
        except FlowError as error:
            return {"error": str(error)}

    def _written_until(self, record: Record, writes: dict[str | None, float]) -> float | None:
        """When the run last could have changed what `record` saw; `None` if not since it looked."""
        if record.kind == "glob":
            until = max(writes.values(), default=0.0)
        else:
            until = max(writes.get(None, 0.0), writes.get(self._real(record), 0.0))
        return until if until > (record.started or 0) else None

    @cached_property
    def _last_writes(self) -> dict[str | None, float]:
        return self._ends_of_writes()

    def _ends_of_writes(self) -> dict[str | None, float]:
        """When each path was last written. `None` stands for writes that may change any file."""
        ends: dict[str | None, float] = {}
        for write in self._run.records.values():
            if write.wrote and ("tree" not in write.request or write.kind == "worktree.merge"):
                attempt = self._run.attempts[write.ran_in - 1]
                end = write.ended or attempt.stopped or attempt.last_heard
                if write.ended is None and attempt is self._run.last and not attempt.stopped:
                    end = time.time()
                path = self._real(write) if write.kind == "write_text" else None
                ends[path] = max(ends.get(path, 0.0), end)
        return ends

    def _real(self, record: Record) -> str:
        path: str = record.request["path"]
        return os.path.realpath(self._project.root / path.replace("\0", ""))


def _is_probe(record: Record) -> bool:
    looked = record.status in ("ok", "failed")
    return record.kind in _PROBES and looked and "tree" not in record.request


def _name(record: Record) -> str:
    name, encoding = record.request[_PROBES[record.kind]], record.request.get("encoding")
    return f"{record.kind}:{encoding} {name}" if encoding else f"{record.kind} {name}"


def _digest(value: Json) -> str:
    return hashlib.sha256(encode(value)).hexdigest()[:16]
