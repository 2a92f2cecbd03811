"""pyflow on a real pseudo-terminal, and what a person would see there."""

import os
import select
import subprocess
import termios
import time

import pyte

from tests.support.project import PYFLOW


class Terminal:
    def __init__(self, folder, args, *, columns=80, rows=24, env=None, **streams):
        self.raw = b""
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self._stream = pyte.ByteStream(self.screen)
        self._fd, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (rows, columns))
        self.process = subprocess.Popen(
            # The shell opens the terminal by name, which makes it the session's: Ctrl-C then works.
            ["sh", "-c", ': < "$0"; exec "$@"', os.ttyname(theirs), *PYFLOW, *map(str, args)],
            cwd=folder,
            env={**os.environ, "TERM": "xterm-256color", **(env or {})},
            start_new_session=True,
            **{"stdin": theirs, "stdout": theirs, "stderr": theirs} | streams,
        )
        os.close(theirs)

    @property
    def lines(self):
        """All that was shown and not erased, with what has scrolled away."""
        width = range(self.screen.columns)
        gone = ["".join(row[x].data for x in width) for row in self.screen.history.top]
        return "\n".join(row.rstrip() for row in [*gone, *self.screen.display]).rstrip().split("\n")

    @property
    def text(self):
        return "\n".join(self.lines)

    def type(self, keys):
        os.write(self._fd, keys.encode())

    def expect(self, text, times=1):
        self._read_until(lambda: self.text.count(text) >= times)
        assert self.text.count(text) >= times, self.text
        return self

    def finish(self):
        """The exit code."""
        self._read_until(lambda: False)
        return self.process.wait(60)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._fd)

    def _read_until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert select.select([self._fd], [], [], max(0, deadline - time.monotonic()))[0], (
                self.text
            )
            # To the end of what is there, so as not to look at half a frame.
            while select.select([self._fd], [], [], 0.01)[0]:
                try:
                    data = os.read(self._fd, 1 << 16)
                except OSError:
                    return
                if not data:
                    return
                self.raw += data
                self._stream.feed(data)
