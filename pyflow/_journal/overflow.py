"""Rows that a full disk had no room for. They wait in the temporary folder for a resume.

A file's name has the run's id, and the length of the journal when it was cut off, perhaps in the
middle of a row.
"""

import os
import re
import tempfile
from pathlib import Path

from pyflow._base import atomic

_NAME = re.compile(r"pyflow-unsaved-(?P<run>.+)-(?P<offset>\d+)-\w+\.jsonl")


def put(run_id: str, journal: int, rest: bytes) -> Path:
    prefix = f"pyflow-unsaved-{run_id}-{os.fstat(journal).st_size}-"
    descriptor, name = tempfile.mkstemp(prefix=prefix, suffix=".jsonl")
    with open(descriptor, "wb") as file:
        file.write(rest)
    return Path(name)


def take_up(run_id: str, journal: int) -> None:
    """Append what the journal lacks, if anything. It may be tried again after any failure."""
    for path in Path(tempfile.gettempdir()).glob("pyflow-unsaved-*") if run_id else ():
        named = _NAME.fullmatch(path.name)
        # Anyone can put a file in that folder, and rows are answers.
        if named and named["run"] == run_id and path.lstat().st_uid == os.geteuid():
            _append(path, journal, int(named["offset"]))


def _append(path: Path, journal: int, offset: int) -> None:
    rest = path.read_bytes()
    there = os.pread(journal, len(rest), offset)
    if os.fstat(journal).st_size < offset or not rest.startswith(there):
        return  # The journal has gone on without these rows.
    with open(journal, "ab", closefd=False) as file:
        file.write(rest[len(there) :])
    atomic.sync(journal)
    path.unlink()
