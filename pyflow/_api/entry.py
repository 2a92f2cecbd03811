"""`pyflow.run` and `pyflow.run_sync`. The flow's process boots while they load the engine."""

from __future__ import annotations

import asyncio
import gc
import os
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec

import anyio

from pyflow._sandbox.launcher import launched

if TYPE_CHECKING:
    from pyflow._api.reports import Report
    from pyflow._base.config import Limits
    from pyflow._engine.options import FlowSource
    from pyflow.vendors import Vendor

_Path = str | os.PathLike[str]
_P = ParamSpec("_P")


async def run(
    flow: FlowSource,
    *,
    args: Mapping[str, Any] | None = None,
    vendor: str | Vendor | None = None,
    model: str | None = None,
    project: _Path | None = None,
    run_dir: _Path | None = None,
    artifacts: _Path | None = None,
    limits: Limits | None = None,
    allow: Sequence[str] = (),
    redo: Sequence[str] = (),
    redo_stale: bool = False,
    keep_stale: bool = False,
    rewind: bool | None = None,
    isolate: bool | None = None,
    cache: bool | None = None,
    cache_dir: _Path | None = None,
    cache_read_only: bool | None = None,
    commands: Callable[[list[str]], Any] | None = None,
    answers: Callable[[str], Any] | None = None,
    step: bool | None = None,
    dry_run: bool = False,
    parent: str | None = None,
    unconfined: bool | None = None,
    otel: bool | None = None,
) -> Report:
    """Run a flow: a path, a name, or an async function. A `run_dir` that holds a journal resumes.

    A `Vendor` object serves every call. `commands(argv)` and `answers(question)` take the place
    of programs and people. However the flow ends, the report says; this raises `UsageError`
    only when there was no run, and nothing was spent. `artifacts` is a folder to copy them to.
    """
    arguments = dict(locals())
    with launched() as child:
        with _collecting_seldom():
            from pyflow._api import runs

        return await runs.start(runs.options_of(**arguments, child=child))


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Imports and runs make many objects and little garbage, so looking for it is mostly waste."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], 50_000))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _blocking(function: Callable[_P, Coroutine[Any, Any, Report]]) -> Callable[_P, Report]:
    @wraps(function, assigned=("__annotations__",))
    def run_sync(*args: _P.args, **kwargs: _P.kwargs) -> Report:
        """`run`, for code that is not async."""
        if asyncio._get_running_loop() is None:
            with _collecting_seldom():
                return asyncio.run(function(*args, **kwargs))
        # A notebook: its own loop is running in this thread.
        with anyio.from_thread.start_blocking_portal() as portal:
            report: Report = portal.call(lambda: function(*args, **kwargs))
        return report

    return run_sync


run_sync = _blocking(run)
