"""stderr during a run. One thread does all the writing, so a reader who stalls holds up no run.

Lines scroll by as usual. On a terminal a view is drawn under them, and the cursor is then put back
on the empty row above the view. So each frame begins with "erase from here down", and neither a
resize nor a stray Enter leaves a piece of an old frame behind.
"""

import io
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import TextIO

from pyflow._base.faults import internal_error
from pyflow._cli import styles
from pyflow._cli.styles import Line

View = Callable[[int, int], list[Line]]
"""Gives the lines to draw in so many columns and rows."""

_FRAME_SECONDS = 0.1
_PATIENCE_SECONDS = 2.0
_ERASE, _NO_WRAP, _WRAP = "\r\x1b[J", "\x1b[?7l", "\x1b[?7h"


class Screen:
    def __init__(self) -> None:
        self.stream: TextIO = sys.stderr
        self.is_live = styles.is_capable(self.stream)
        self.hide: Callable[[str], str] = str
        """Takes the run's secrets out of a text."""
        self._colour = styles.has_colour(self.stream)
        self._queue: deque[tuple[Line, str] | threading.Event] = deque()
        self._held: list[Line] | None = None
        self._view: View | None = None
        self._unfinished = ""
        self._drawn = ""
        self._moved_at = time.monotonic()
        self._stalled = False
        self._wake = threading.Event()
        threading.Thread(target=self._write_forever, name="pyflow stderr", daemon=True).start()

    def say(self, *line: styles.Piece) -> None:
        """A line of our own, which a terminal gets broken between words."""
        line = self._hidden(line)
        for row in styles.wrap(line, styles.size_of(self.stream)[0]) if self.is_live else [line]:
            self.quote(*row)

    def quote(self, *line: styles.Piece) -> None:
        """A line as it is."""
        line = self._hidden(line)
        if self._held is None:
            self._queue.append((line, "\n"))
        else:
            self._held.append(line)

    def _hidden(self, line: Line) -> tuple[styles.Piece, ...]:
        hide = self.hide
        return tuple(hide(x) if isinstance(x, str) else (hide(x[0]), x[1]) for x in line)

    def put(self, *line: styles.Piece, end: str = "\n") -> None:
        """Write at once, even while other lines are held."""
        self._queue.append((line, end))
        self._wake.set()

    @contextmanager
    def showing(self, view: View) -> Iterator[None]:
        """Keep `view` under the lines. What libraries write to stderr takes its turn with them."""
        self._view = view
        try:
            with redirect_stderr(_Stderr(self)):
                yield
        finally:
            self._view = None
            if self._unfinished:
                self.take("\n")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Take the view away and keep new lines back, while a person has the terminal."""
        self._held = []
        try:
            yield
        finally:
            held, self._held = self._held, None
            for line in held:
                self.quote(*line)

    def take(self, text: str) -> None:
        """Another writer's text. A line that it redraws, like a download's bar, joins the view."""
        *done, self._unfinished = (
            line.rstrip("\r").rpartition("\r")[2] for line in (self._unfinished + text).split("\n")
        )
        for line in done:
            self.quote(line)

    def flush(self) -> None:
        """Wait until all is written, for as long as somebody is reading."""
        written, self._moved_at = threading.Event(), time.monotonic()
        self._queue.append(written)
        self._wake.set()
        while not written.wait(0.05) and not self._stalled:
            self._stalled = time.monotonic() - self._moved_at > _PATIENCE_SECONDS

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """With the view off the terminal."""
        view, self._view = self._view, None
        self.flush()
        try:
            yield
        finally:
            self._view = view

    def is_in_front(self) -> bool:
        """False for a job that the shell has put in the background."""
        try:
            return os.tcgetpgrp(self.stream.fileno()) in (os.getpgrp(), 0)
        except (OSError, ValueError):
            return True

    def _write_forever(self) -> None:
        while True:
            self._wake.wait(_FRAME_SECONDS)
            self._wake.clear()
            queued = [self._queue.popleft() for _ in range(len(self._queue))]
            lines = [each for each in queued if isinstance(each, tuple)]
            text = "".join(styles.render(line, colour=self._colour) + end for line, end in lines)
            frame = self._frame()
            if text or frame != self._drawn:
                with suppress(OSError, ValueError):  # Nobody is listening any more.
                    self._write((_ERASE if self._drawn else "") + text + frame)
                self._drawn = frame
            for each in queued:
                if isinstance(each, threading.Event):
                    each.set()

    def _frame(self) -> str:
        view = self._view
        if view is None or self._held is not None or not self.is_in_front():
            return ""
        columns, rows = styles.size_of(self.stream)
        foreign = [[self._unfinished]] if self._unfinished else []
        try:
            lines = [*foreign, *view(columns, rows - 2 - len(foreign))][: rows - 1]
        except Exception as error:
            self._view = None
            fault = internal_error(error)
            self.say(("warning: ", "yellow"), f"the live view failed; the run goes on: {fault}")
            return ""
        drawn = "".join(
            f"\n{styles.render(styles.fit(x, columns), colour=self._colour)}" for x in lines
        )
        return drawn and f"{_NO_WRAP}{drawn}{_WRAP}\r\x1b[{len(lines)}A"

    def _write(self, text: str) -> None:
        # Not through the stream: a thread that is stuck in it would hold its lock at exit.
        fd, data = self.stream.fileno(), memoryview(text.encode(self.stream.encoding, "replace"))
        while data:
            try:
                data = data[os.write(fd, data[:8192]) :]
                self._moved_at, self._stalled = time.monotonic(), False
            except BlockingIOError:
                select.select([], [fd], [])


class _Stderr(io.TextIOBase):
    """Replaces `sys.stderr` while there is a view."""

    encoding = "utf-8"

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def write(self, text: str) -> int:
        self._screen.take(text)
        return len(text)

    def isatty(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._screen.stream.fileno()
