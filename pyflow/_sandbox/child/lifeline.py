"""The child dies with the host, even in a busy loop.

Its stdin is a pipe that the host holds open and never writes to. When the host ends, however it
ends, the pipe closes and the kernel signals the child. `PR_SET_PDEATHSIG` would not do: it follows
the *thread* that started the child, and a forked child's parent is not the host.
"""

import fcntl
import os
import select
import signal
import sys


def hold() -> None:
    """From now on, die when stdin closes."""
    if sys.platform == "linux":
        fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: os._exit(1))
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
    if select.select([0], [], [], 0)[0]:  # It closed before the signal was armed.
        os._exit(1)
