"""Many things at once. Siblings always finish, because each of them has been paid for."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, Generic, Literal, NoReturn, TypeAlias, TypeVar, overload

from pyflow._sandbox.flow.calls import running_loop
from pyflow._sandbox.flow.causality import current
from pyflow._sandbox.flow.loop import Task
from pyflow.errors import BrakeError

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)


class Outcome(Generic[_T_co]):
    """One slot of a `settle=True` result: a value, or the error that came instead."""

    __slots__ = ("_value", "error")

    def __init__(self, value: Any = None, error: Exception | None = None) -> None:
        self._value: _T_co = value
        self.error = error

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def value(self) -> _T_co:
        """The value. Raises the error, if that is what there was."""
        if self.error is not None:
            raise self.error
        return self._value

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an Outcome is neither true nor false: write `outcome.ok` to ask whether it "
            "succeeded, or `outcome.value` for its answer"
        )

    def __repr__(self) -> str:
        return f"Outcome({self._value!r})" if self.ok else f"Outcome(error={self.error!r})"


@overload
async def parallel(
    awaitables: Iterable[Awaitable[_T]], *, limit: int | None = None, settle: Literal[False] = False
) -> list[_T]: ...
@overload
async def parallel(
    awaitables: Iterable[Awaitable[_T]], *, limit: int | None = None, settle: Literal[True]
) -> list[Outcome[_T]]: ...
async def parallel(
    awaitables: Iterable[Awaitable[Any]], *, limit: int | None = None, settle: bool = False
) -> list[Any]:
    """Await them all, at most `limit` at once, and give their results in order.

    After the last one has ended, the first failure is raised; with `settle=True`, each slot is
    an `Outcome` instead.
    """
    running_loop("parallel")
    if inspect.isawaitable(awaitables) or not isinstance(awaitables, Iterable):
        raise TypeError("parallel() takes a list: write parallel([agent(...), agent(...)])")
    waiting = list(awaitables)
    try:
        for each in waiting:
            if not inspect.isawaitable(each):
                raise TypeError(_not_awaitable(each))
        started = (asyncio.ensure_future(each) for each in waiting)
        return await _Fan(started, limit).results(settle)
    finally:
        for each in waiting:
            if inspect.iscoroutine(each) and inspect.getcoroutinestate(each) == "CORO_CREATED":
                each.close()


def _not_awaitable(given: object) -> str:
    if callable(given):
        return (
            "parallel() takes calls, not functions: write parallel(agent(p) for p in prompts), "
            "with no lambda"
        )
    return (
        f"parallel() takes calls that are not awaited yet, but got {type(given).__name__}: write "
        "parallel(agent(p) for p in prompts), with no await inside"
    )


_I = TypeVar("_I")
_A = TypeVar("_A")
_B = TypeVar("_B")
_C = TypeVar("_C")
_Stage: TypeAlias = Callable[[_A], Awaitable[_B]] | Callable[[_A, _I], Awaitable[_B]]
_AnyStage: TypeAlias = Callable[..., Any]


# fmt: off
@overload
async def pipeline(
    items: Iterable[_I], a: _Stage[_I, _T, _I], /,
    *, limit: int | None = None, settle: Literal[False] = False,
) -> list[_T]: ...
@overload
async def pipeline(
    items: Iterable[_I], a: _Stage[_I, _T, _I], /,
    *, limit: int | None = None, settle: Literal[True],
) -> list[Outcome[_T]]: ...
@overload
async def pipeline(
    items: Iterable[_I], a: _Stage[_I, _A, _I], b: _Stage[_A, _T, _I], /,
    *, limit: int | None = None, settle: Literal[False] = False,
) -> list[_T]: ...
@overload
async def pipeline(
    items: Iterable[_I], a: _Stage[_I, _A, _I], b: _Stage[_A, _T, _I], /,
    *, limit: int | None = None, settle: Literal[True],
) -> list[Outcome[_T]]: ...
@overload
async def pipeline(
    items: Iterable[_I], a: _Stage[_I, _A, _I], b: _Stage[_A, _B, _I], c: _Stage[_B, _T, _I], /,
    *, limit: int | None = None, settle: Literal[False] = False,
) -> list[_T]: ...
@overload
async def pipeline(
    items: Iterable[_I], a: _Stage[_I, _A, _I], b: _Stage[_A, _B, _I], c: _Stage[_B, _T, _I], /,
    *, limit: int | None = None, settle: Literal[True],
) -> list[Outcome[_T]]: ...
@overload
async def pipeline(
    items: Iterable[_I], a: _Stage[_I, _A, _I], b: _Stage[_A, _B, _I], c: _Stage[_B, _C, _I],
    d: _Stage[_C, _T, _I], /, *, limit: int | None = None, settle: Literal[False] = False,
) -> list[_T]: ...
@overload
async def pipeline(
    items: Iterable[_I], a: _Stage[_I, _A, _I], b: _Stage[_A, _B, _I], c: _Stage[_B, _C, _I],
    d: _Stage[_C, _T, _I], /, *, limit: int | None = None, settle: Literal[True],
) -> list[Outcome[_T]]: ...
@overload
async def pipeline(
    items: Iterable[Any], a: _AnyStage, b: _AnyStage, c: _AnyStage, d: _AnyStage, e: _AnyStage, /,
    *more: _AnyStage, limit: int | None = None, settle: bool = False,
) -> list[Any]: ...
# fmt: on
async def pipeline(
    items: Iterable[Any], *stages: _AnyStage, limit: int | None = None, settle: bool = False
) -> list[Any]:
    """Move each item through the stages on its own, at most `limit` items at once.

    A stage takes `(previous)` or `(previous, item)`. Failures are as in `parallel`.
    """
    running_loop("pipeline")
    if isinstance(items, str | bytes):
        raise TypeError("pipeline() takes a list of items, and got one string: write [item]")
    steps = [(stage, _wants_item(stage), _mark(stage, n)) for n, stage in enumerate(stages, 1)]

    async def through(item: Any) -> Any:
        value, strand = item, current()
        outer = strand.began_at
        for stage, wants_item, mark in steps:
            strand.go_to((*outer, *mark))
            value = stage(value, item) if wants_item else stage(value)
            if inspect.isawaitable(value):
                value = await value
        return value

    started = (Task(through(item)) for item in list(items))
    return await _Fan(started, limit).results(settle)


def _mark(stage: _AnyStage, number: int) -> tuple[str, ...]:
    """What a stage adds to its calls' place. A lambda has returned by the time they are made."""
    return () if inspect.iscoroutinefunction(stage) else (f"stage {number}",)


def _wants_item(stage: _AnyStage) -> bool:
    if not callable(stage):
        raise TypeError(
            f"a stage of pipeline() is a function, not {type(stage).__name__}: write "
            "pipeline(items, review, verify), without calling them"
        )
    try:
        parameters = inspect.signature(stage).parameters.values()
    except ValueError:
        return False
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(required) > 2:
        raise TypeError(
            f"the stage {getattr(stage, '__name__', stage)} needs {len(required)} arguments; "
            "a stage takes (previous) or (previous, item)"
        )
    return len(required) == 2


class _Fan:
    """Draws tasks from `source` as room comes free. The caller learns of them only at the end,
    so that a `limit` makes no task depend on the one whose place it took."""

    def __init__(self, source: Iterator[asyncio.Future[Any]], limit: int | None) -> None:
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise ValueError(f"limit={limit!r} must be a whole number of at least 1, or None")
        self._source = source
        self._room = limit or float("inf")
        self._tasks: list[asyncio.Future[Any]] = []
        self._running = 0
        self._ended = asyncio.Semaphore(0)

    def _fill(self) -> None:
        while self._running < self._room and (task := next(self._source, None)) is not None:
            self._running += 1
            self._tasks.append(task)
            task.add_done_callback(self._finished)
        if not self._running:
            self._ended.release()

    def _finished(self, task: asyncio.Future[Any]) -> None:
        self._running -= 1
        if not task.cancelled() and isinstance(task.exception(), BrakeError):
            self._room = 0
        self._fill()

    async def results(self, settle: bool) -> list[Any]:
        self._fill()
        cancellation = None
        while self._running:
            try:
                await self._ended.acquire()
            except asyncio.CancelledError as error:
                cancellation, self._room = error, 0
                for task in self._tasks:
                    task.cancel()
        errors = [_error_of(task) for task in self._tasks]
        for fatal in (cancellation, *errors):
            if fatal is not None and not isinstance(fatal, Exception):
                raise fatal
        if settle:
            return [
                Outcome(error=error) if isinstance(error, Exception) else Outcome(task.result())
                for task, error in zip(self._tasks, errors, strict=True)
            ]
        return [task.result() for task in self._tasks]


def _error_of(task: asyncio.Future[Any]) -> BaseException | None:
    try:
        return task.exception()
    except asyncio.CancelledError as error:
        return error
