"""A project-wide file of JSON lines that is only ever appended to, by any number of processes.

It lies in a dot-folder of `.pyflow/runs/`, which git ignores and agents may not edit. Each line
names its format, since two versions of pyflow may append to one file.
"""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from pyflow._base.atomic import sync, sync_folder
from pyflow._base.os_errors import explained
from pyflow._base.protocol import encode
from pyflow._store.places import make_runs_folder, runs_folder
from pyflow.errors import UsageError

_E = TypeVar("_E")
_FORMAT = 1


class AppendOnlyLog(Generic[_E]):
    def __init__(self, project: Path, name: str, entries: TypeAdapter[_E]) -> None:
        self._entries = entries
        self._project = project
        self.path = runs_folder(project) / ".people" / f"{name}.jsonl"

    def read(self) -> list[_E | None]:
        """Every whole line, oldest first; `None` for one that is damaged."""
        try:
            with self.path.open("rb") as file:
                return [self._entry(line) for line in file if line.endswith(b"\n") and line.strip()]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from None

    @contextmanager
    def writing(self) -> Iterator[Callable[[_E], None]]:
        """Gives a function that appends durably. Nobody else appends until the block is left."""
        with explained(f"write to {self.path}", UsageError):
            make_runs_folder(self._project)
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            fd = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            with open(fd, "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)

                def append(entry: _E) -> None:
                    size = os.fstat(fd).st_size
                    torn = size and os.pread(fd, 1, size - 1) != b"\n"
                    line = encode({"format": _FORMAT, **self._entries.dump_python(entry)})
                    file.write(b"%s%s\n" % (b"\n" if torn else b"", line))
                    file.flush()
                    sync(fd)
                    sync_folder(self.path.parent)

                yield append

    def _entry(self, line: bytes) -> _E | None:
        try:
            entry = json.loads(line)
            if entry["format"] > _FORMAT:
                raise UsageError(
                    f"{self.path} has format {entry['format']}, and this pyflow reads up to "
                    f"format {_FORMAT}. Upgrade pyflow to open it"
                )
            return self._entries.validate_python(entry)
        except (ValueError, TypeError, KeyError, RecursionError):
            return None
