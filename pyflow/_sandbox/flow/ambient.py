"""The time and the randomness that a flow sees. The standard library is patched to read them."""

from collections.abc import Callable
from contextvars import ContextVar
from random import Random


class _Clock:
    """Stands still between deliveries, each of which carries the time it was recorded at."""

    wall = 0.0
    elapsed = 0.0

    def advance(self, wall: float, elapsed: float) -> None:
        self.wall = max(self.wall, wall)
        self.elapsed = max(self.elapsed, elapsed)


clock = _Clock()
_before_any_task = Random(0)
task_stream: ContextVar[Callable[[], Random]] = ContextVar(
    "task_stream", default=lambda: _before_any_task
)


def wall() -> float:
    """Unix time as of the last delivery."""
    return clock.wall


def monotonic() -> float:
    """Seconds that the run had been going at the last delivery, pauses between attempts aside."""
    return clock.elapsed


def stream() -> Random:
    """The current task's own random numbers."""
    return task_stream.get()()
