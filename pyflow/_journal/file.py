"""The journal on disk: one writer who holds a lock, and any number of readers who need none."""

import fcntl
import os
import re
import time
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from pyflow._base import atomic
from pyflow._journal import overflow
from pyflow._journal.events import Event, Header
from pyflow._journal.fold import Run
from pyflow._journal.rows import FORMAT, Unusable, from_line, to_line
from pyflow.errors import UsageError

NAME = "journal.jsonl"
_RESERVE_BYTES = 1 << 20


class Reader:
    """Folds a journal, and on each `catch_up` whatever has been added since."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._start_over()

    def _start_over(self) -> None:
        self.run = Run()
        self.offset = 0
        self._line = 1
        self.old_format: int | None = None
        self.upgraded: list[tuple[int, bytes]] = []
        """The lines of a journal in an old format, as they are in the present one."""

    def catch_up(self) -> Run:
        for _ in self.events():
            pass
        return self.run

    def events(self) -> Iterator[Event]:
        """Each new event, once it is in the fold. A last row that is not whole is left."""
        try:
            with self.path.open("rb") as file:
                if self.old_format and os.fstat(file.fileno()).st_size != self.offset:
                    self._start_over()  # It has been upgraded, or is still being written.
                file.seek(self.offset)
                run, lines = self.run, self._lines(file)
                for number, line in lines if self.offset else self._up_to_date(lines):
                    if isinstance(event := from_line(line), Event):
                        run.apply_stored(event)
                        yield event
                    else:
                        (run.unknown if event is Unusable.UNKNOWN else run.damaged).append(number)
        except OSError as error:
            raise UsageError(f"cannot read the journal {self.path}: {error.strerror}") from None

    def _lines(self, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
        for read in file:
            line, is_whole = read.removeprefix(BOM_UTF8), read.endswith(b"\n")
            if not is_whole and from_line(line) is Unusable.DAMAGED:
                return
            self.offset += len(read)
            number, self._line = self._line, self._line + is_whole
            if line.strip():
                yield number, line

    def _up_to_date(self, lines: Iterator[tuple[int, bytes]]) -> Iterable[tuple[int, bytes]]:
        if (first := next(lines, None)) is None:
            return ()
        if (format := self._format_of(first[1])) == FORMAT:
            return chain([first], lines)
        from pyflow._journal.upgrade import upgraded

        self.old_format, self.upgraded = format, upgraded([first, *lines])
        return self.upgraded

    def _format_of(self, line: bytes) -> int:
        # Looked for in the raw line, since a later format may seal its rows in another way.
        found = re.search(rb'"format": ?(\d{1,9})\b', line[:4096])
        if found and int(found[1]) > FORMAT:
            raise UsageError(
                f"{self.path} has journal format {int(found[1])}, and this pyflow reads up to "
                f"format {FORMAT}. Upgrade pyflow to open it"
            )
        if not isinstance(header := from_line(line), Header):
            raise UsageError(f"{self.path}, line 1: not a pyflow journal, or its header is damaged")
        return header.format


def read(path: Path) -> Run:
    """The fold of a journal that has at least one attempt in it."""
    run = Reader(path).catch_up()
    if not run.attempts:
        raise UsageError(f"{path} holds no attempt: the run ended before it began")
    return run


def is_live(path: Path) -> bool:
    """Whether a process is writing this journal. Raises `OSError` if that cannot be seen."""
    with path.open("rb") as file:
        return not keep_writers_out(file.fileno())


def keep_writers_out(journal: int) -> bool:
    """Lock an open journal until it is closed. False if a process is writing it already."""
    try:
        fcntl.flock(journal, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Writer:
    """Appends rows. A failure to write is kept in `fault`, and the rows wait for another try."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fault: OSError | None = None
        self.written = self.synced = 0
        self._backlog = b""
        self._reserve = path.with_name(".reserve")
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            self._lock()
            self._reader = Reader(path)
            self._reader.catch_up()
            self.last_alive = os.fstat(self._fd).st_mtime_ns
            """When the last process that wrote it is known to have lived."""
            overflow.take_up(self._reader.run.id, self._fd)
            self.run = self._reader.catch_up()
        except BaseException:
            os.close(self._fd)
            raise

    def _lock(self) -> None:
        # A reader holds the lock for an instant to see whether the run is live.
        for _ in range(25):
            with suppress(BlockingIOError):
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(self._fd), self.path.stat()):
                    return
                break  # Another process has upgraded it meanwhile, and has the new file.
            time.sleep(0.02)
        raise UsageError(
            f"the run in {self.path.parent} is still running. Wait for it, or `pyflow stop` it"
        )

    def begin(self) -> None:
        """Drop a torn last row, and set room aside for the calls under way when a disk fills."""
        sound_bytes = self._upgrade() if self._reader.old_format else self._reader.offset
        os.ftruncate(self._fd, sound_bytes)
        if sound_bytes and os.pread(self._fd, 1, sound_bytes - 1) != b"\n":
            self._backlog = b"\n"
        with suppress(OSError):
            try:
                with self._reserve.open("wb") as file:
                    if hasattr(os, "posix_fallocate"):
                        os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)
                    else:
                        file.write(bytes(_RESERVE_BYTES))
            except OSError:
                self._reserve.unlink()
        atomic.sync_folder(self.path.parent)
        atomic.sync_folder(self.path.parent.parent)

    def _upgrade(self) -> int:
        """Put the journal in the present format, with the original beside it. Gives its size."""
        data = b"".join(line for _, line in self._reader.upgraded)
        original = self.path.with_suffix(f".format{self._reader.old_format}.jsonl")
        draft = self.path.with_name(".upgraded")
        try:
            atomic.replace(original, self.path.read_bytes(), mode=0o600)
            atomic.replace(draft, data, mode=0o600)
            old, self._fd = self._fd, os.open(draft, os.O_RDWR | os.O_APPEND)
            with open(old, "rb"):  # Both are locked while the one takes the other's place.
                fcntl.flock(self._fd, fcntl.LOCK_EX)
                draft.replace(self.path)
        except OSError as error:
            raise UsageError(
                f"cannot upgrade {self.path} to format {FORMAT}: {error.strerror}. It is unchanged"
            ) from None
        return len(data)

    def append(self, event: Event) -> None:
        self._backlog += to_line(event)
        self.written += 1
        self._flush()

    def _flush(self) -> None:
        while self._backlog:
            try:
                self._backlog = self._backlog[os.write(self._fd, self._backlog) :]
            except OSError as error:
                self.fault = self.fault or error
                try:
                    self._reserve.unlink()
                except OSError:
                    return

    def sync(self) -> None:
        """Make every row so far durable. May be called from a thread."""
        written = self.written
        try:
            atomic.sync(self._fd, data_only=True)
            self.synced = max(self.synced, written)
        except OSError as error:
            self.fault = self.fault or error

    def heartbeat(self) -> None:
        """Leave a sign of life, by which a resume can tell when this process was killed."""
        with suppress(OSError):
            os.utime(self._fd)

    def spill(self) -> Path | None:
        """Put the rows that still do not fit in a file elsewhere, if there are any and it can."""
        self._flush()
        if self._backlog:
            with suppress(OSError):
                return overflow.put(self.run.id, self._fd, self._backlog)
        return None

    def put_back(self) -> None:
        """Write the journal afresh if its file was removed meanwhile, as by `git clean -x`."""
        if not os.fstat(self._fd).st_nlink:
            with open(self._fd, "rb", closefd=False) as rows:
                rows.seek(0)
                atomic.replace(self.path, rows.read(), mode=0o600)

    def close(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()
        self._flush()
        self.sync()
        os.close(self._fd)
