"""What has changed in the project since the last attempt, other than by the run's own doing.

A file that differs from what the run read is news only if the run did not change it. So when an
attempt that wrote comes to an end, it notes how those files look. After a crash there is no such
note, and modification times decide.
"""

import hashlib
import os
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from pyflow._base.protocol import Json, encode
from pyflow._engine.plan import ResolvedConfig
from pyflow._engine.recorder import Recorder
from pyflow._journal.events import FilesSeen
from pyflow._journal.file import NAME
from pyflow._journal.fold import Record
from pyflow._journal.revisions import counting
from pyflow._workspace.files import Workspace
from pyflow.errors import FlowError

_T = TypeVar("_T")

# How long an agent may go on writing after the last sign of a host that was killed.
_LAST_GASP = 0.5
_PROBES = {"read_text": "path", "glob": "pattern"}
_LISTING = "listing"


class Changes:
    def __init__(self, recorder: Recorder, config: ResolvedConfig) -> None:
        self.run, self.run_dir = recorder.run, recorder.run_dir
        self.project = Workspace(config.project)
        sources = [module["file"] for module in config.program["modules"].values()]
        self._not_news = {*sources, "pyflow.toml"}
        self._cache: dict[object, Any] = {}
        self._writes = [record for record in self.run.records.values() if record.wrote]
        self._alive_until = (self.run_dir / NAME).stat().st_mtime + _LAST_GASP

    def altered(self, record: Record) -> bool:
        """Whether someone else has changed what this `read_text` or `glob` saw."""
        if not _is_probe(record):
            return False
        now = self._look(record)
        if now == _seen_by(record):
            return False
        written_until = self._written_until(record)
        if written_until is None:
            return True
        files = self.run.files
        if files and files.at >= written_until and _name(record) in files.seen:
            return bool(files.seen[_name(record)] != _digest(now))
        paths = [record.request.get("path", "")]
        if record.kind == "glob":
            paths = list({*(record.value or ())} ^ {*(now if isinstance(now, list) else ())})
        return any(self._modified(path) > written_until for path in paths)

    def acted_on(self, record: Record) -> bool:
        """Whether a write follows from this failure."""
        return record.id in self._followed

    @cached_property
    def _followed(self) -> set[str]:
        return {id for write in self._writes if write.current for id in write.follows}

    @cached_property
    def touched(self) -> list[str]:
        """The files that were changed after the run last could have."""
        since = max([self.run.last.started, *map(self._end_of, self._writes)])
        touched = []
        for path in self._listing:
            with suppress(OSError):
                if os.lstat(self.project.root / path).st_ctime > since:
                    touched.append(path)
        return touched

    @cached_property
    def anywhere(self) -> bool:
        """Whether any file has been changed, added or removed."""
        files, last_write = self.run.files, max(map(self._end_of, self._writes), default=0)
        listed = files and files.seen.get(_LISTING)
        fresh = files and files.at >= last_write
        return bool(self.touched or (listed and fresh and listed != _digest(self._listing)))

    def snapshot(self) -> dict[str, str] | None:
        """How the files that the run read look now, if the last such note does not say."""
        records, before = counting(self.run), self.run.files or FilesSeen(at=0, seen={})
        seen = {}
        for record in filter(_is_probe, records):
            until, name = self._written_until(record), _name(record)
            if until is not None:
                still_good = before.at >= until and name in before.seen
                seen[name] = before.seen[name] if still_good else _digest(self._look(record))
        if any(r.kind == "command" and r.value and r.value["exit_code"] for r in records):
            seen[_LISTING] = _digest(self._listing)
        return seen or None

    @cached_property
    def _listing(self) -> list[str]:
        own = os.path.relpath(self.run_dir, self.project.root) + "/"
        try:
            paths = self.project.listing()
        except FlowError:
            return []
        return [
            path
            for path in paths
            if path not in self._not_news
            and not path.startswith(own)
            and os.path.lexists(self.project.root / path)
        ]

    def _look(self, record: Record) -> Json:
        if (name := _name(record)) not in self._cache:
            read = partial(self.project.read, encoding=record.request.get("encoding"))
            look = self.project.glob if record.kind == "glob" else read
            try:
                self._cache[name] = look(record.request[_PROBES[record.kind]])
            except FlowError as error:
                self._cache[name] = {"error": str(error)}
        return self._cache[name]

    def _written_until(self, record: Record) -> float | None:
        """When the run last could have changed what `record` saw; `None` if not since it looked."""
        by_path = self._last_write_by_path
        if record.kind == "glob":
            until = max(by_path.values(), default=0.0)
        else:
            until = max(by_path.get(None, 0.0), by_path.get(self._real(record), 0.0))
        return until if until > (record.started or 0) else None

    @cached_property
    def _last_write_by_path(self) -> dict[str | None, float]:
        """Under `None`, the writes that could have changed any file."""
        ends: dict[str | None, float] = {}
        for write in self._writes:
            if "tree" not in write.request or write.kind == "worktree.merge":
                path = self._real(write) if write.kind == "write_text" else None
                ends[path] = max(ends.get(path, 0.0), self._end_of(write))
        return ends

    def _end_of(self, write: Record) -> float:
        if write.ended is not None:
            return write.ended
        attempt = self.run.attempts[write.ran_in - 1]
        if attempt.stopped is not None:
            return attempt.stopped
        return self._alive_until if attempt is self.run.last else attempt.last_heard

    def _real(self, record: Record) -> str:
        path: str = record.request["path"]
        return os.path.realpath(self.project.root / path.replace("\0", ""))

    def _modified(self, path: str) -> float:
        """For a file that is gone, when its folder was."""
        place = self.project.root / path
        return next(
            os.stat(each).st_mtime for each in (place, *place.parents) if os.path.exists(each)
        )


def _is_probe(record: Record) -> bool:
    looked = record.status in ("ok", "failed")
    return record.kind in _PROBES and looked and "tree" not in record.request


def _name(record: Record) -> str:
    name, encoding = record.request[_PROBES[record.kind]], record.request.get("encoding")
    return f"{record.kind}:{encoding} {name}" if encoding else f"{record.kind} {name}"


def _seen_by(record: Record) -> Json:
    return {"error": record.error["message"]} if record.error else record.value


def _digest(value: Json) -> str:
    return hashlib.sha256(encode(value)).hexdigest()[:16]
