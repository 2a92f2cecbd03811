"""Starts the process that a flow runs in, and ends it.

The child is a fresh interpreter, or a fork of a clean one, and never a fork of the host, which
holds secrets and a hash seed of its own. Imports here are light, so that the command line can call
`launch` first and let the child boot while the host loads the rest.
"""

import atexit
import importlib.util
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_PACKAGES = """
    pyflow pydantic pydantic_core annotated_types typing_extensions typing_inspection
    RestrictedPython cloudpickle tzdata
"""
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONTZPATH": "",
    "LC_ALL": "C",
    "TZ": "UTC0",
}
# Some builds of Python cannot start without these. The child forgets them before a flow loads.
_INHERITED = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME")
_TAIL_BYTES = 2000
_launches = itertools.count()


class Child(ABC):
    """One flow's process. The host writes to `send_fd` and reads from `receive_fd`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._killed = False
        self._ended = False
        self._exit_code: int | None = None
        self._cpu_seconds = 0.0
        self._tail = b""
        with ExitStack() as theirs, ExitStack() as ours:
            # In this order, the last two are clear of 0 to 2 even in a host that has closed those.
            life, self._life_fd = _pipe(theirs, ours)
            stderr_fd, stderr = _pipe(ours, theirs)
            read_fd, self.send_fd = _pipe(theirs, ours)
            self.receive_fd, write_fd = _pipe(ours, theirs)
            self._start(life, stderr, read_fd, write_fd)
            ours.pop_all()
        self._listener = threading.Thread(target=self._listen, args=[stderr_fd], daemon=True)
        self._listener.start()

    @property
    @abstractmethod
    def pid(self) -> int: ...

    def kill(self) -> None:
        """End the process, reap it and close the pipes. Calling it again does nothing."""
        with self._lock:
            if not self._killed:
                self._killed = True
                self._end()
                os.close(self.send_fd)
                os.close(self.receive_fd)

    def last_words(self) -> str:
        """Why the process died, as far as is known. Call it once `receive_fd` has ended."""
        # Its pipes close as it exits, so this gives a dying process the time to finish.
        self._listener.join(1)
        with self._lock:
            self._end()
        if self._exit_code is None:
            cause = "exit code unknown"
        elif self._exit_code >= 0:
            cause = f"exit code {self._exit_code}"
        else:
            cause = f"killed by {_signal_name(-self._exit_code)}"
        said = self._tail.decode(errors="replace").strip()
        return f"{cause}; its last output:\n{said}" if said else cause

    def cpu_seconds(self) -> float:
        """The CPU time used so far; once the process is gone, the last that was seen."""
        import psutil

        if not self._ended and self.pid:
            with suppress(psutil.NoSuchProcess):
                times = psutil.Process(self.pid).cpu_times()
                self._cpu_seconds = times.user + times.system
        return self._cpu_seconds

    @abstractmethod
    def _start(self, life: int, stderr: int, read_fd: int, write_fd: int) -> None: ...

    @abstractmethod
    def _reap(self) -> int | None:
        """Kill the process if it lives, and give its exit code."""

    def _end(self) -> None:
        if not self._ended:
            self._ended = True
            self._exit_code = self._reap()
            os.close(self._life_fd)

    def _listen(self, stderr_fd: int) -> None:
        while chunk := os.read(stderr_fd, 1 << 16):
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
        os.close(stderr_fd)


def launch(*, warm: bool = False) -> Child:
    """Start a child, without waiting for it to boot. A `warm` one comes from the fork server."""
    return _Forked() if warm else _Fresh()


@contextmanager
def launched(child: Child | None = None) -> Iterator[Child]:
    """`child`, or a new one, which is killed on the way out."""
    # A process that runs a second flow is likely to run many, so a fork server then pays.
    child = child or launch(warm=next(_launches) > 0)
    try:
        yield child
    finally:
        child.kill()


def is_confined(means: list[str]) -> bool:
    """Whether one of the means by which a child has confined itself is enough on its own."""
    return "seccomp" in means or "seatbelt" in means


class _Fresh(Child):
    @property
    def pid(self) -> int:
        return self._process.pid

    def _start(self, life: int, stderr: int, read_fd: int, write_fd: int) -> None:
        self._process = _spawn(life, stderr, read_fd, write_fd)

    def _reap(self) -> int:
        self._process.kill()
        return self._process.wait()


class _Forked(Child):
    """See `pyflow._sandbox.child.forkserver` for the other end."""

    _pid: int | None = None

    @property
    def pid(self) -> int:
        """Waits for a server that is still booting. Zero if the server died before it forked."""
        with self._lock:
            if self._pid is None:
                self._pid = self._next_number() or 0
            return self._pid

    def _start(self, life: int, stderr: int, read_fd: int, write_fd: int) -> None:
        self._news, theirs = socket.socketpair()
        with theirs:
            _server.request([life, stderr, read_fd, write_fd, theirs.fileno()])

    def _reap(self) -> int | None:
        with self._news:
            with suppress(OSError):
                self._news.shutdown(socket.SHUT_WR)
            # With the server dead there is no answer, and closing the lifeline does the killing.
            return self._next_number() if self.pid else None

    def _next_number(self) -> int | None:
        line = b""
        with suppress(OSError):
            while (byte := self._news.recv(1)) not in (b"", b"\n"):
                line += byte
        return int(line) if line else None


class _ForkServer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._control: socket.socket | None = None
        self._resources = ExitStack()

    def request(self, descriptors: list[int]) -> None:
        with self._lock:
            if self._control:
                with suppress(ConnectionError):
                    socket.send_fds(self._control, [b"F"], descriptors)
                    return
            self.stop()
            self._control = self._start(stderr=descriptors[1])
            socket.send_fds(self._control, [b"F"], descriptors)

    def stop(self) -> None:
        self._control = None
        self._resources.close()

    def _start(self, stderr: int) -> socket.socket:
        """If it cannot boot, its reasons become the last words of the run that asked for it."""
        with ExitStack() as theirs:
            life, _ = _pipe(theirs, self._resources)
            control, far_end = socket.socketpair()
            self._resources.enter_context(control)
            process = _spawn(life, stderr, theirs.enter_context(far_end).fileno())
        self._resources.callback(process.wait)
        self._resources.callback(process.kill)
        return control


def _spawn(life: int, stderr: int, *descriptors: int) -> "subprocess.Popen[bytes]":
    folders = {name: _folder_of(name) for name in _PACKAGES.split()}
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if sys.pycache_prefix:
        environment["PYTHONPYCACHEPREFIX"] = os.path.abspath(sys.pycache_prefix)
    return subprocess.Popen(
        [
            sys.executable,
            "-SPB" if sys.dont_write_bytecode else "-SP",
            os.path.join(folders["pyflow"], "pyflow", "_sandbox", "child", "__main__.py"),
            ",".join(map(str, descriptors)),
            *(f"{name}={folder}" for name, folder in folders.items()),
        ],
        stdin=life,
        stdout=stderr,
        stderr=stderr,
        pass_fds=descriptors,
        cwd="/",
        env=environment | _ENVIRONMENT,
        start_new_session=True,
    )


def _folder_of(package: str) -> str:
    """The folder that the host would import `package` from. If none, the child will say so."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return ""
    folder = os.path.dirname(os.path.abspath(spec.origin))
    return os.path.dirname(folder) if spec.submodule_search_locations else folder


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    read_fd, write_fd = os.pipe()
    reader.callback(os.close, read_fd)
    writer.callback(os.close, write_fd)
    return read_fd, write_fd


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


_server = _ForkServer()
atexit.register(_server.stop)
