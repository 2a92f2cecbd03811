"""A preloaded child that never runs a flow itself, and forks a copy for each run.

A request is one byte with five descriptors: the run's lifeline, stderr and two pipes, and a socket
of its own for news. On that socket the server writes the pid; when the host shuts its end, the
server kills the process, reaps it and writes its exit code. Only the parent of a process can signal
it with no fear that its pid has passed to another.
"""

import os
import selectors
import signal
import socket
from contextlib import suppress

from pyflow._sandbox.child import lifeline


def fork_on_request(control_fd: int) -> list[int]:
    """Serve for ever. Returns only in a forked process, with the pipes to read and to write."""
    # The server booted with the first run's stderr, which has to close when that run ends.
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A host that ignores it passes that on.
    control = socket.socket(fileno=control_fd)
    selector = selectors.PollSelector()
    selector.register(control, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fileobj is not control:
                selector.unregister(key.fd)
                os.kill(key.data, signal.SIGKILL)
                _tell(key.fd, os.waitstatus_to_exitcode(os.waitpid(key.data, 0)[1]))
                os.close(key.fd)
                continue
            request, descriptors, _, _ = socket.recv_fds(control, 1, 5)
            if not request:
                os._exit(0)
            life, stderr, read_fd, write_fd, news = descriptors
            if pid := os.fork():
                for fd in (life, stderr, read_fd, write_fd):
                    os.close(fd)
                _tell(news, pid)
                selector.register(news, selectors.EVENT_READ, pid)
                continue
            for standard, fd in enumerate((life, stderr, stderr)):
                os.dup2(fd, standard)
            selector.unregister(control)
            others = (other.fd for other in selector.get_map().values())
            for fd in (control.detach(), life, stderr, news, *others):
                os.close(fd)
            lifeline.hold()
            return [read_fd, write_fd]


def _tell(news: int, number: int) -> None:
    with suppress(OSError):  # The host may have stopped listening.
        os.write(news, b"%d\n" % number)
