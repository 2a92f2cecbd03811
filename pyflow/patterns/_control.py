"""Trying more than once: side by side, one vendor after another, or round after round."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeVar, Unpack, overload

from pyflow import AgentError, BrakeError, FlowError, agent, log
from pyflow.patterns._members import Member, labelled, options_of_each

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from pyflow._sandbox.flow.agents import Options

_T = TypeVar("_T")

_NEVER_BEGAN = ("unavailable", "policy_denied", "policy_fault")
_HALF_DONE = "\n\nAnother agent failed at this task, and may have left part of it done. Look first."


async def race(awaitables: Iterable[Awaitable[_T]]) -> _T:
    """The first of them to succeed. The others are cancelled, and have stopped when this returns.

    One that raises a `FlowError` drops out. If all do, the first one's error is raised.
    """
    if inspect.isawaitable(awaitables):
        raise TypeError("race() takes a list: write race([agent(...), agent(...)])")
    racers = [asyncio.ensure_future(each) for each in awaitables]
    if not racers:
        raise ValueError("race() needs at least one call")
    try:
        while running := [racer for racer in racers if not racer.done()]:
            if any(_decides(racer) for racer in racers):
                break
            await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        first = next(filter(_decides, racers), racers[0])
    finally:
        for racer in racers:
            racer.cancel()
        endings = await asyncio.gather(*racers, return_exceptions=True)
    for ending in endings:
        if isinstance(ending, BrakeError):
            raise ending
    winner = first.result()
    for ending in endings:
        if isinstance(ending, FlowError):
            ending.dismiss()
    return winner


def _decides(racer: asyncio.Future[Any]) -> bool:
    """Whether it won, or met a bug in the flow. A brake leaves the others to run: they are paid."""
    if not racer.done() or racer.cancelled():
        return False
    return not isinstance(racer.exception(), FlowError | BrakeError)


@overload
async def fallback(
    prompt: str, vendors: Sequence[Member], *, schema: None = None, **options: Unpack[Options]
) -> str: ...
@overload
async def fallback(
    prompt: str, vendors: Sequence[Member], *, schema: TypeForm[_T], **options: Unpack[Options]
) -> _T: ...
@overload
async def fallback(
    prompt: str, vendors: Sequence[Member], *, schema: Mapping[str, Any], **options: Unpack[Options]
) -> Any: ...
async def fallback(
    prompt: str, vendors: Sequence[Member], *, schema: Any = None, **options: Unpack[Options]
) -> Any:
    """Like `agent`, with each of `vendors` in turn until one answers. `None` is the default one.

    If all fail, the `AgentError` tells of each, and has the kind of the first that was available.
    """
    failures: list[tuple[str, AgentError]] = []
    warning = ""
    for member in options_of_each(vendors, options, "vendors"):
        name = member.get("vendor") or member.get("role") or "the default vendor"
        if failures:
            log(f"{failures[-1][0]} failed ({failures[-1][1].kind}), so {name} takes over")
            member = labelled(member, prompt, f"({name})")
        try:
            answer = await agent(prompt + warning, schema=schema, **member)
        except AgentError as error:
            if error.kind == "skipped":  # A person wants the work left, whoever would do it.
                _dismiss(failures)
                raise
            failures.append((name, error))
            if member.get("access") == "write" and error.kind not in _NEVER_BEGAN:
                warning = _HALF_DONE
        else:
            _dismiss(failures)
            return answer
    chief = min((error for _, error in failures), key=lambda error: error.kind == "unavailable")
    message = "; ".join(f"{name}: {error}" for name, error in failures)
    combined = AgentError(
        f"no vendor answered. {message}",
        kind=chief.kind,
        raw=chief.raw,
        retry_after=chief.retry_after,
    )
    combined._calls = tuple(id for _, error in failures for id in error._calls)
    raise combined


def _dismiss(failures: list[tuple[str, AgentError]]) -> None:
    for _, failure in failures:
        failure.dismiss()


@dataclass(frozen=True)
class Looped(Generic[_T]):
    """A loop's last value, how many steps it took, and why it stopped."""

    value: _T
    rounds: int
    stopped: Literal["done", "no_progress", "max_rounds"]

    def __bool__(self) -> NoReturn:
        raise TypeError('a loop may stop before it is done: write `result.stopped == "done"`')


async def loop_until(
    step: Callable[[_T], Awaitable[_T]],
    start: _T,
    *,
    done: Callable[[_T], bool | Awaitable[bool]],
    max_rounds: int = 5,
    patience: int = 2,
    key: Callable[[_T], object] = lambda value: value,
) -> Looped[_T]:
    """Repeat `value = await step(value)` until `done(value)`, which is asked of `start` too.

    It gives up after `max_rounds` steps, or after `patience` steps in a row that end on a
    `key(value)` that it has had before.
    """
    for name, bound in ("max_rounds", max_rounds), ("patience", patience):
        if not isinstance(bound, int) or bound < 1:
            raise ValueError(f"{name}={bound!r} must be a whole number of at least 1")
    value, stale = start, 0
    seen: list[object] = []
    while True:
        rounds, answer = len(seen), done(value)
        if await answer if inspect.isawaitable(answer) else answer:
            return Looped(value, rounds, "done")
        # A copy, since a step may change its value in place.
        state = deepcopy(key(value))
        stale = stale + 1 if state in seen else 0
        if stale == patience:
            return Looped(value, rounds, "no_progress")
        if rounds == max_rounds:
            return Looped(value, rounds, "max_rounds")
        seen.append(state)
        value = await step(value)
