"""Child processes that leave nothing behind.

A `Tree` is a process and all that it starts. It ends whole: when it is stopped, or, through the
one guardian process that each host has, when the host dies.
"""

import errno
import os
import resource
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import anyio
import psutil
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from anyio.lowlevel import RunVar

from pyflow._base import clock, guardian

PIPE_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
_GRACE = 0.25  # long enough for git and its like to remove their lock files
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_MOST_COMMANDS = 256
_command_slots = RunVar[anyio.CapacityLimiter]("command slots")


def command_slots() -> anyio.CapacityLimiter:
    """The limit on commands at once. Open files are the process's, so all its runs share it."""
    if (slots := _command_slots.get(None)) is None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # A command holds four, and agents need the other half.
        room = _MOST_COMMANDS if files == resource.RLIM_INFINITY else files // 10
        _command_slots.set(slots := anyio.CapacityLimiter(max(1, min(room, _MOST_COMMANDS))))
    return slots


def is_shortage(error: OSError) -> bool:
    """Whether this process lacked open files, processes or memory: no fault of a program's."""
    return error.errno in _SHORTAGES


class _Guardian:
    """The host's end of the pipe to its guardian, which starts with the first tree."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watched: dict[str, int] = {}
        self._files: set[str] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, mark: str, leader: int = 0) -> None:
        with self._lock:
            self._watched[mark] = leader
            if self._process and self._process.poll() is None:
                self._say(f"{mark} {leader}")
                return
            self._process = subprocess.Popen(
                [sys.executable, "-P", guardian.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                start_new_session=True,
            )
            for tree in self._watched.items():
                self._say("{} {}".format(*tree))
            for file in self._files:
                self._say(f"touch {file}")

    @contextmanager
    def noting_death(self, file: Path) -> Iterator[None]:
        """If the host dies meanwhile, `file` is touched once all of its trees are dead."""
        name = os.fsencode(file).hex()
        with self._lock:
            self._files.add(name)
            self._say(f"touch {name}")
        try:
            yield
        finally:
            with self._lock:
                self._files.discard(name)
                self._say(f"leave {name}")

    def forget(self, mark: str) -> None:
        with self._lock:
            if self._watched.pop(mark, None) is not None:
                self._say(mark)

    def _say(self, line: str) -> None:
        # If someone killed the guardian, the next `watch` tells a new one everything.
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(f"{line}\n".encode())


_GUARDIAN = _Guardian()
noting_death = _GUARDIAN.noting_death


class Tree:
    """A process with piped stdio, in a session of its own, and everything that it starts."""

    def __init__(self, process: Process, mark: str, older: Collection[int]) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.process = process
        self.stdin: ByteSendStream = process.stdin
        self.stdout: ByteReceiveStream = process.stdout
        self.stderr: ByteReceiveStream = process.stderr
        self._mark = mark
        self._older = older
        self._born = time.monotonic()
        self._killed = False

    @classmethod
    async def start(
        cls, argv: Sequence[str], *, cwd: Path | str, env: Mapping[str, str] | None = None
    ) -> Self:
        """Start `argv` with `env` (by default the host's) and a mark. Raises `OSError`."""
        mark = secrets.token_hex(8)
        # A host that is itself in a tree hands that mark on too.
        marks = f"{os.environ.get(guardian.MARKS, '')} {mark}".lstrip()
        older = frozenset(psutil.pids())
        await anyio.lowlevel.checkpoint()
        try:
            _GUARDIAN.watch(mark)
            with anyio.CancelScope(shield=True):
                process = await anyio.open_process(
                    argv,
                    cwd=cwd,
                    env={**(os.environ if env is None else env), guardian.MARKS: marks},
                    start_new_session=True,
                )
        except BaseException as error:
            guardian.kill(mark, None, older)
            _GUARDIAN.forget(mark)
            if isinstance(error, ValueError):  # a NUL in an argument or a variable
                raise OSError(str(error)) from None
            raise
        _GUARDIAN.watch(mark, process.pid)
        return cls(process, mark, older)

    async def wait(self) -> int:
        """The leader's exit code. `Process.wait` can also wait for whoever holds the pipes."""
        while self.process.returncode is None:
            with anyio.move_on_after(0.1):
                await self.process.wait()
        return self.process.returncode

    async def kill(self, *, grace: float = 0) -> None:
        """End every process, with SIGTERM `grace` seconds ahead. What they wrote stays readable."""
        if self._killed:
            return
        warned: Collection[psutil.Process] = ()
        with anyio.CancelScope(shield=True):
            try:
                if grace:
                    warned = guardian.members(*self._identity())
                    for process in warned:
                        with suppress(psutil.Error):
                            process.terminate()
                    await _gone(warned, within=grace)
            finally:  # asyncio's own cancellation gets through anyio's shield
                killed = guardian.kill(*self._identity(), known=warned)
                self._killed = True
                _GUARDIAN.forget(self._mark)
            await _gone(killed, within=5)

    async def stop(self, *, grace: float = 0) -> None:
        """`kill`, then close the pipes. Any task may call it, at any time, even when cancelled."""
        await self.kill(grace=grace)
        with anyio.move_on_after(5, shield=True), suppress(*PIPE_CLOSED):
            await self.process.aclose()

    def _identity(self) -> tuple[str, int | None, Collection[int]]:
        pid = self.process.pid
        recycled = self.process.returncode is not None and psutil.pid_exists(pid)
        # Skipping older processes makes a quick command cheap, but in time their ids are reused.
        young = time.monotonic() - self._born < 5
        return self._mark, None if recycled else pid, self._older if young else ()


async def _gone(processes: Collection[psutil.Process], *, within: float) -> None:
    with anyio.move_on_after(within):
        while any(map(guardian.alive, processes)):
            await anyio.sleep(0.01)


class Excerpt:
    """The head and the tail of a stream, `keep` bytes in all."""

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._seen = 0
        self._head = bytearray()
        self._tail = bytearray()

    async def drain(self, stream: ByteReceiveStream) -> None:
        """Read `stream` to its end, so that whoever writes it never blocks."""
        with suppress(*PIPE_CLOSED):
            async for chunk in stream:
                self._seen += len(chunk)
                room = self._keep - len(self._head)
                self._head += chunk[:room]
                self._tail += chunk[room:]
                del self._tail[: max(0, len(self._tail) - self._keep)]

    @property
    def clipped(self) -> bool:
        return self._seen > self._keep

    def __bytes__(self) -> bytes:
        if not self.clipped:
            return bytes(self._head)
        marker = f"\n[... cut from {self._seen:,} bytes ...]\n".encode()
        half = (self._keep - len(marker)) // 2
        if half <= 0:
            return bytes(self._head)
        return bytes(self._head[:half] + marker + (self._head + self._tail)[-half:])


@dataclass(frozen=True)
class Finished:
    """How a process ended. With no `exit_code`, it ran out of time and was killed."""

    exit_code: int | None
    stdout: bytes
    stderr: bytes
    clipped: list[str]
    """Those of "stdout" and "stderr" whose middle is left out."""


async def run_bounded(
    argv: Sequence[str],
    *,
    cwd: Path | str,
    env: Mapping[str, str] | None = None,
    input: bytes | None = None,
    timeout: float | None,
    keep: int,
) -> Finished:
    """Run `argv`, keeping at most `keep` bytes of each stream. Raises `OSError` if it cannot start.

    Whatever it leaves running in the background is killed when it exits.
    """
    stdout, stderr, exit_code = Excerpt(keep), Excerpt(keep), None
    tree = await Tree.start(argv, cwd=cwd, env=env)
    try:
        async with anyio.create_task_group() as pipes:
            pipes.start_soon(_feed, tree.stdin, input)
            pipes.start_soon(stdout.drain, tree.stdout)
            pipes.start_soon(stderr.drain, tree.stderr)
            with anyio.move_on_after(timeout) as limit:
                exit_code = await tree.wait()
            if exit_code is None:
                with anyio.move_on_after(clock.grace(anyio.current_time() - limit.deadline)):
                    exit_code = await tree.wait()
            await tree.kill(grace=_GRACE if exit_code is None else 0)
            # A process that escaped the tree could hold the pipes open for ever.
            pipes.cancel_scope.deadline = anyio.current_time() + 2
    finally:
        await tree.stop(grace=_GRACE)
    clipped = [name for name, each in (("stdout", stdout), ("stderr", stderr)) if each.clipped]
    return Finished(exit_code, bytes(stdout), bytes(stderr), clipped)


async def _feed(stdin: ByteSendStream, data: bytes | None) -> None:
    with suppress(*PIPE_CLOSED):
        if data:
            await stdin.send(data)
        await stdin.aclose()
