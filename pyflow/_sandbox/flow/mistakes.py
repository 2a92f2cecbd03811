"""Errors as a flow's author needs them: the flow's own lines, and the right form of a slip."""

import asyncio
import contextlib
import gc
import os
import re
import traceback
from collections.abc import Iterator
from types import CoroutineType
from typing import Any

import pyflow
from pyflow._base.text import suggest
from pyflow.errors import CommandError

_AWAIT = "An `await` is missing: write `answer = await agent(...)`"
_PRINTED_COROUTINE = re.compile(r"<coroutine object (\S+) at 0x[0-9a-f]+>")
_NAMES_A_COROUTINE = r"'coroutine'|\bcoroutine (object|found)|<class 'coroutine'>|not coroutine"
_INSIDES = tuple(package.__path__[0] + os.sep for package in (pyflow, asyncio))
_SHIPPED = os.path.join(_INSIDES[0], "_shipped")


def check_text(text: object, what: str) -> None:
    """Refuse to pay for a text that is none, or that has a forgotten `await` formatted into it."""
    if isinstance(text, CoroutineType):
        raise TypeError(f"{what} is a call to {text.__name__}(), not its result. {_AWAIT}")
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, not {type(text).__name__}")
    # Source code under review may hold the same words, so look for the coroutine itself.
    if printed := {found[0] for found in _PRINTED_COROUTINE.finditer(text)}:
        for each in gc.get_objects():
            if isinstance(each, CoroutineType) and repr(each) in printed:
                raise TypeError(
                    f"{what} holds a call to {each.__name__}(), not its result. {_AWAIT}"
                )


def never_awaited(name: str, place: str) -> str:
    return f"{place}: {name}() was called but never awaited. {_AWAIT}"


def _hint(message: str) -> str | None:
    if re.search(_NAMES_A_COROUTINE, message):
        return _AWAIT
    if re.match(r"parallel\(\) takes 1 positional", message):
        return "Give it one list: parallel([agent(...), agent(...)])"
    if re.match(r"agent\(\) takes 1 positional", message):
        return "Name every option: agent(prompt, schema=..., label=...)"
    found = re.match(r"(\w+)\(\) got an unexpected keyword argument '(\w+)'", message)
    if found and (function := vars(pyflow).get(found[1])):
        known = list(getattr(function, "__kwdefaults__", None) or ())
        close = "" if "Did you mean" in message else suggest(found[2], known)
        return f"Its options are: {', '.join(known) or 'none'}{close}"
    return None


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error


def _own_frames_only(summary: traceback.TracebackException) -> None:
    summary.stack[:] = [
        frame
        for frame in summary.stack
        if frame.filename.startswith(_SHIPPED)
        or not frame.filename.startswith((*_INSIDES, contextlib.__file__))
    ]
    for other in (summary.__cause__, summary.__context__, *(summary.exceptions or ())):
        if other is not None:
            _own_frames_only(other)


def describe(error: BaseException) -> dict[str, Any]:
    """The report's `error`, the `kind` of each pyflow error in it, and its commands' ids."""
    summary = traceback.TracebackException.from_exception(error)
    _own_frames_only(summary)
    leaves = list(_leaves(error))
    first, causes = leaves[0], [*leaves, *(leaf.__cause__ for leaf in leaves)]
    message = str(first)
    if isinstance(first, MemoryError):
        message = "the flow ran out of memory; raise memory_mb under [limits] if it needs more"
    elif isinstance(first, TypeError | AttributeError | ValueError) and (hint := _hint(message)):
        message = f"{message}. {hint}"
    if len(leaves) > 1:
        message += f" (and {len(leaves) - 1} more)"
    return {
        "type": type(first).__name__,
        "message": message[:20_000],
        "traceback": "".join(summary.format())[-100_000:],
        "kinds": sorted({str(getattr(leaf, "kind", "")) for leaf in leaves}),
        "calls": sorted({id for x in causes if isinstance(x, CommandError) for id in x._calls}),
    }


def waiting_at(task: asyncio.Task[Any]) -> str:
    """The flow's own line at which `task` waits."""
    place = ""
    step: object = task.get_coro()
    while frame := getattr(step, "cr_frame", None):
        if not frame.f_code.co_filename.startswith(_INSIDES):
            place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        step = getattr(step, "cr_await", None)
    return place
