"""Every clock and every source of randomness, rewired to the run's own.

This runs before the preload, so that a library's `from time import time` gets the patched one too.
"""

import datetime
import os
import posix
import random
import sys
import time
from collections.abc import Callable
from typing import Any

from pyflow._sandbox.child import slots
from pyflow._sandbox.flow import ambient


class _Builtin:
    """Like the C function it replaces, it does not become a method when a class holds it."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.__name__ = self.__qualname__ = name
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<built-in function {self.__name__}>"


def install() -> None:
    _patch_time()
    _patch_datetime()
    _patch_random()
    _patch_uuid()


def _patch(module: object, name: str, function: Callable[..., Any]) -> None:
    setattr(module, name, _Builtin(name, function))


def _patch_time() -> None:
    def clock(name: str, read: Callable[..., float]) -> None:
        _patch(time, name, read)
        _patch(time, f"{name}_ns", lambda *args: round(read(*args) * 1e6) * 1000)

    def now_by_default(name: str) -> None:
        convert = getattr(time, name)
        _patch(time, name, lambda at=None: convert(ambient.wall() if at is None else at))

    clock("time", ambient.wall)
    for name in ("monotonic", "perf_counter", "process_time", "thread_time"):
        clock(name, ambient.monotonic)
    clock(
        "clock_gettime",
        lambda which: ambient.wall() if which == time.CLOCK_REALTIME else ambient.monotonic(),
    )
    for name in ("gmtime", "localtime", "ctime"):
        now_by_default(name)
    asctime, strftime = time.asctime, time.strftime
    _patch(time, "asctime", lambda at=None: asctime(at or time.localtime()))
    _patch(time, "strftime", lambda form, at=None: strftime(form, at or time.localtime()))


def _patch_datetime() -> None:
    def now(cls: Any, tz: datetime.tzinfo | None = None) -> Any:
        return cls.fromtimestamp(ambient.wall(), tz)

    def utcnow(cls: Any) -> Any:
        return now(cls, datetime.UTC).replace(tzinfo=None)

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(ambient.wall())

    slots.replace(datetime.datetime, "now", classmethod(now))
    slots.replace(datetime.datetime, "utcnow", classmethod(utcnow))
    slots.replace(datetime.date, "today", classmethod(today))


def _patch_random() -> None:
    def from_stream(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(ambient.stream(), name)(*args, **kwargs)

    for name in random.__all__:
        if isinstance(getattr(getattr(random, name), "__self__", None), random.Random):
            _patch(random, name, from_stream(name))

    seed_with = random.Random.seed

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed_with(self, ambient.stream().getrandbits(128) if a is None else a, version)

    random.Random.seed = seed  # type: ignore[method-assign]
    # `SystemRandom`, `secrets` and `uuid4` all draw on these.
    for module, name in ((os, "urandom"), (posix, "urandom"), (random, "_urandom")):
        _patch(module, name, from_stream("randbytes"))


def _patch_uuid() -> None:
    sys.modules["_uuid"] = None  # type: ignore[assignment]  # It reads the real clock.
    import uuid

    _patch(uuid, "getnode", lambda: 1 << 40)  # The multicast bit: no real network card has it.
