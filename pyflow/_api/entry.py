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
    rewind: bool | None = None,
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
    with launched() as child:
        with _no_collecting():
            from pyflow._api import runs

        options = runs.options_of(
            flow,
            args=args,
            vendor=vendor,
            model=model,
            project=project,
            run_dir=run_dir,
            artifacts=artifacts,
            limits=limits,
            allow=allow,
            redo=redo,
            redo_stale=redo_stale,
            rewind=rewind,
            cache=cache,
            cache_dir=cache_dir,
            cache_read_only=cache_read_only,
            commands=commands,
            answers=answers,
            step=step,
            dry_run=dry_run,
            parent=parent,
            unconfined=unconfined,
            otel=otel,
            child=child,
        )
        return await runs.start(options)


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Imports make many objects and little garbage, so looking for it only slows the start."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _blocking(function: Callable[_P, Coroutine[Any, Any, Report]]) -> Callable[_P, Report]:
    @wraps(function, assigned=("__annotations__",))
    def run_sync(*args: _P.args, **kwargs: _P.kwargs) -> Report:
        """`run`, for code that is not async."""
        if asyncio._get_running_loop() is None:
            return asyncio.run(function(*args, **kwargs))
        # A notebook: its own loop is running in this thread.
        with anyio.from_thread.start_blocking_portal() as portal:
            report: Report = portal.call(lambda: function(*args, **kwargs))
        return report

    return run_sync


run_sync = _blocking(run)
