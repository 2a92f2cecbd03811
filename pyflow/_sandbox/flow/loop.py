"""An event loop with no I/O and no clock of its own: the same deliveries give the same run."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, copy_context
from copy import copy
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pyflow._sandbox.flow import ambient
from pyflow._sandbox.flow.causality import Past, Strand, current
from pyflow._sandbox.flow.link import Call, Link

_T = TypeVar("_T")
_future_numbers = itertools.count()
_task_numbers = itertools.count()

# The futures that the running callback has looked at. Their pasts go only to those that it settles.
_seen_by_callback: list["Future[Any]"] = []


def past_here() -> Past:
    """The running task's past. In a callback, with that of the futures that it looked at."""
    if not _seen_by_callback:
        return current().past

    def look() -> Past:
        copy(current()).enter()
        for future in _seen_by_callback:
            future.observe()
        return current().past

    return copy_context().run(look)


class Future(asyncio.Future[_T]):
    """Hashes by creation order, so that sets of futures iterate alike in every run.

    Whoever takes its result has waited for whoever set it, and so takes in that task's past.
    """

    _past: Past | None = None

    def __init__(self, *, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._number = next(_future_numbers)
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._number

    def set_result(self, result: _T, /) -> None:
        super().set_result(result)
        self._past = past_here()

    def set_exception(self, exception: type | BaseException, /) -> None:
        super().set_exception(exception)
        self._past = past_here()

    def result(self) -> _T:
        self._looked_at()
        return super().result()

    def exception(self) -> BaseException | None:
        self._looked_at()
        return super().exception()

    def __await__(self) -> Generator[Any, None, _T]:
        try:
            return (yield from super().__await__())
        finally:
            self._looked_at()

    def _looked_at(self) -> None:
        if asyncio.current_task(self._loop) is None:
            _seen_by_callback.append(self)
        else:
            self.observe()

    def observe(self) -> None:
        """Let the current task know what this future knows, if it is done."""
        if self._past is not None:
            current().learn(self._past)


class Task(Future[_T], asyncio.Task[_T]):
    """A task with a strand of its own."""

    def __init__(
        self,
        coro: Coroutine[Any, Any, _T],
        *,
        loop: Any = None,
        name: str | None = None,
        context: Context | None = None,
        eager_start: bool | None = None,
        strand: Strand | None = None,
    ) -> None:
        loop = loop or asyncio.get_running_loop()
        self._number = next(_task_numbers)
        self._link: Link = loop.link
        self.strand = strand or _strand_for(coro)
        context = copy_context() if context is None else context.copy()
        context.run(self.strand.enter)
        super(Future, self).__init__(coro, loop=loop, name=name, context=context)
        loop.tasks[self._number] = self

    def cancel(self, msg: Any | None = None) -> bool:
        self._link.troubled = True
        return super().cancel(msg)

    def observe(self) -> None:
        if self.done():
            current().join(self.strand)


def _strand_for(coro: object) -> Strand:
    frame = getattr(coro, "cr_frame", None)
    if frame is None:
        return current().spawn("", ())
    code, given = frame.f_code, frame.f_locals
    # What it closes over is left out: that is often a list which other tasks are still filling.
    arguments = [given[name] for name in given if name not in code.co_freevars]
    return current().spawn(code.co_name, arguments)


class _Timer(asyncio.TimerHandle):
    call: Call | None = None


class Loop(asyncio.AbstractEventLoop):
    """Runs callbacks first in, first out. A timer is a call to the host, like any other."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.tasks: WeakValueDictionary[int, Task[Any]] = WeakValueDictionary()
        self._ready: deque[asyncio.Handle] = deque()
        self.spins = 0
        self._spinners: list[asyncio.Future[None]] = []

    def run_until_idle(self) -> None:
        self._wake_spinners()
        while self._ready or (not self.link.calls and self._wake_spinners()):
            handle = self._ready.popleft()
            if not handle.cancelled():
                if handle._args and isinstance(handle._args[0], Future):
                    _seen_by_callback.append(handle._args[0])
                try:  # noqa: SIM105 - this is the hottest loop in the child.
                    handle._run()
                except (SystemExit, KeyboardInterrupt):
                    pass  # The task that raised it keeps it, like any other error.
                _seen_by_callback.clear()

    def next_delivery(self) -> asyncio.Future[None]:
        """For a task that polls: nothing can change until then."""
        self._spinners.append(asyncio.futures.Future())
        return self._spinners[-1]

    def _wake_spinners(self) -> bool:
        self.spins = 0
        while self._spinners:
            if not (spinner := self._spinners.pop(0)).done():
                spinner.set_result(None)
        return bool(self._ready)

    def create_task(self, coro: Any, **options: Any) -> Task[Any]:
        return Task(coro, loop=self, **options)

    def create_future(self) -> Future[Any]:
        return Future(loop=self)

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_later(  # type: ignore[override]
        self,
        delay: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        timer = _Timer(self.time() + delay, callback, args, self, context)

        def fire(_: object) -> None:
            ambient.clock.advance(0, timer.when())
            self._ready.append(timer)

        if delay <= 0:
            self._ready.append(timer)
        elif delay != float("inf"):
            sleeping = callback is asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]
            request = {"seconds": round(delay, 6), "sleep": sleeping}
            timer.call = self.link.submit("timer", request, fire)
            timer.call.is_timer = True
        return timer

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        return self.call_later(when - self.time(), callback, *args, context=context)

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        if timer.call is not None:
            timer.call.on_outcome = lambda _: None
            self.link.cancel(timer.call)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        self.link.log(
            f"{context['message']}: {error!r}" if error else context["message"], "warning"
        )

    def time(self) -> float:
        return ambient.monotonic()

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False
