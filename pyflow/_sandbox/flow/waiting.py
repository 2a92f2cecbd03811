"""asyncio's ways of waiting, made to keep one order and to carry causality.

Waiting for a task, a queue item or an event takes in the past of whoever it came from. Waiting
for a lock or a semaphore takes in nothing: who got there first is luck, and no dependency.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import wraps
from typing import Any

from pyflow._sandbox.flow.causality import Past, current
from pyflow._sandbox.flow.loop import Future, Loop, Task, past_here

_gather = asyncio.gather
_wait = asyncio.wait
_sleep = asyncio.sleep
_MOST_SPINS = 10_000


def observe(futures: Iterable[object]) -> None:
    for future in futures:
        if isinstance(future, Future):
            future.observe()


class _Gathering(Future[list[Any]]):
    """The result of `gather`: it knows what its finished children know."""

    def __init__(self, inner: asyncio.Future[list[Any]], children: list[Any]) -> None:
        super().__init__()
        self._inner, self._children = inner, children
        inner.add_done_callback(self._copy)

    def _copy(self, inner: asyncio.Future[list[Any]]) -> None:
        if error := inner.exception():
            self.set_exception(error)
        else:
            self.set_result(inner.result())

    def cancel(self, msg: Any | None = None) -> bool:
        return self._inner.cancel(msg)

    def observe(self) -> None:
        observe(self._children)


def gather(*awaitables: Awaitable[Any], return_exceptions: bool = False) -> Future[list[Any]]:
    started = {id(each): each for each in awaitables}
    futures = {key: asyncio.ensure_future(each) for key, each in started.items()}
    children = [futures[id(each)] for each in awaitables]
    inner: Any = _gather(*children, return_exceptions=return_exceptions)
    return _Gathering(inner, children)


async def wait(futures: Iterable[Any], **options: Any) -> tuple[set[Any], set[Any]]:
    done, pending = await _wait(futures, **options)
    observe(done)
    return done, pending


async def wait_for(awaitable: Awaitable[Any], timeout: float | None) -> Any:
    # As from Python 3.12 on. In 3.11 it starts a task, which would change that task's identity.
    async with asyncio.timeout(timeout):
        return await awaitable


async def sleep(delay: float, result: Any = None) -> Any:
    """`while not task.done(): await sleep(0)` has to let the host have its turn."""
    loop = asyncio.get_running_loop()
    if delay <= 0 and isinstance(loop, Loop) and loop.link.calls:
        loop.spins += 1
        if loop.spins > _MOST_SPINS:
            await loop.next_delivery()
    return await _sleep(delay, result)


class as_completed:
    """Starts its awaitables in the order given, where asyncio's starts them in a set's order."""

    def __init__(self, awaitables: Iterable[Any], *, timeout: float | None = None) -> None:
        futures = [asyncio.ensure_future(each) for each in dict.fromkeys(awaitables)]
        self._left = self._unfinished = len(futures)
        self._finished: deque[asyncio.Future[Any]] = deque()
        self._arrivals = asyncio.Semaphore(0)
        self._expired = False
        self._timer = None
        for future in futures:
            future.add_done_callback(self._arrive)
        if futures and timeout is not None:
            self._timer = asyncio.get_running_loop().call_later(timeout, self._expire)

    def _arrive(self, future: asyncio.Future[Any]) -> None:
        if not self._expired:
            self._finished.append(future)
            self._arrivals.release()
            self._unfinished -= 1
            if self._timer and not self._unfinished:
                self._timer.cancel()

    def _expire(self) -> None:
        self._expired = True
        for _ in range(self._unfinished):
            self._arrivals.release()

    async def _next(self) -> asyncio.Future[Any]:
        await self._arrivals.acquire()
        if not self._finished:
            raise TimeoutError
        observe([self._finished[0]])
        return self._finished.popleft()

    async def _next_result(self) -> Any:
        return (await self._next()).result()

    def __iter__(self) -> "as_completed":
        return self

    __aiter__ = __iter__

    def __next__(self) -> Coroutine[Any, Any, Any]:
        if not self._left:
            raise StopIteration
        self._left -= 1
        return self._next_result()

    async def __anext__(self) -> asyncio.Future[Any]:
        if not self._left:
            raise StopAsyncIteration
        self._left -= 1
        return await self._next()


def _learn(pasts: Iterable[Past]) -> None:
    for past in pasts:
        current().learn(past)


def _around(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a method with the decorated function, which gets the original first."""
    original = getattr(owner, name)

    def replace(wrapper: Callable[..., Any]) -> None:
        @wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, method)

    return replace


def _patch_task_groups() -> None:
    @_around(asyncio.TaskGroup, "create_task")
    def _(original: Any, group: Any, coro: Any, **options: Any) -> Any:
        task = original(group, coro, **options)
        vars(group).setdefault("started", []).append(task)
        return task

    @_around(asyncio.TaskGroup, "__aexit__")
    async def _(original: Any, group: Any, *exception: Any) -> Any:
        try:
            return await original(group, *exception)
        finally:
            observe(vars(group).pop("started", ()))


def _patch_queues() -> None:
    # Pasts are kept by item and not in a line of their own, for the sake of priority queues.
    @_around(asyncio.Queue, "put_nowait")
    def _(original: Any, queue: Any, item: Any) -> None:
        original(queue, item)
        pasts = vars(queue).setdefault("pasts", {})
        pasts.setdefault(id(item), deque()).append(past_here())

    @_around(asyncio.Queue, "get_nowait")
    def _(original: Any, queue: Any) -> Any:
        item = original(queue)
        pasts = queue.pasts[id(item)]
        current().learn(pasts.pop() if isinstance(queue, asyncio.LifoQueue) else pasts.popleft())
        if not pasts:
            del queue.pasts[id(item)]
        return item

    @_around(asyncio.Queue, "task_done")
    def _(original: Any, queue: Any) -> None:
        original(queue)
        vars(queue).setdefault("workers", {})[current().line] = past_here()

    @_around(asyncio.Queue, "join")
    async def _(original: Any, queue: Any) -> None:
        await original(queue)
        _learn(vars(queue).get("workers", {}).values())


def _patch_signals() -> None:
    def signal(original: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        vars(source).setdefault("senders", {})[current().line] = past_here()
        return original(source, *args, **kwargs)

    async def receive(original: Any, source: Any, *args: Any) -> Any:
        result = await original(source, *args)
        _learn(vars(source).get("senders", {}).values())
        return result

    _around(asyncio.Event, "set")(signal)
    _around(asyncio.Event, "wait")(receive)
    _around(asyncio.Condition, "notify")(signal)
    _around(asyncio.Condition, "wait")(receive)
    _around(asyncio.Condition, "wait_for")(receive)
    _around(asyncio.Barrier, "wait")(receive)
    _around(asyncio.Barrier, "wait")(signal)


class _PlainFutures:
    """Replaces the loop inside locks and queues, whose own futures must carry no past."""

    @staticmethod
    def create_future() -> asyncio.Future[Any]:
        return asyncio.futures.Future()


def install() -> None:
    """Patch asyncio, for good: this process runs one flow and nothing else."""
    for replacement in (gather, wait, wait_for, sleep, as_completed):
        for module in (asyncio, asyncio.tasks):
            setattr(module, replacement.__name__, replacement)
    vars(asyncio).update(Future=Future, Task=Task)
    asyncio.mixins._LoopBoundMixin._get_loop = lambda _: _PlainFutures  # type: ignore[attr-defined]
    _patch_task_groups()
    _patch_queues()
    _patch_signals()
