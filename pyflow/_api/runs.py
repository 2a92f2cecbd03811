"""Starting, resuming and replaying runs."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import anyio

from pyflow._config import Limits, find_project
from pyflow._engine import run as engine
from pyflow._engine.launcher import Child, launch
from pyflow._engine.plan import FlowSource, Order, load_program
from pyflow._engine.replay import Replay
from pyflow._journal import file
from pyflow._journal.report import Report
from pyflow._store import places
from pyflow._store.indexer import Indexer
from pyflow.vendors import Vendor

_Path = str | os.PathLike[str]
_launches = itertools.count()


async def run(
    flow: FlowSource,
    *,
    args: Mapping[str, Any] | None = None,
    vendor: str | Vendor | None = None,
    model: str | None = None,
    project: _Path | None = None,
    run_dir: _Path | None = None,
    limits: Limits | None = None,
    allow: Sequence[str] = (),
    redo: Sequence[str] = (),
    commands: Callable[[list[str]], Any] | None = None,
    answers: Callable[[str], Any] | None = None,
    step: bool | None = None,
    dry_run: bool = False,
    parent: str | None = None,
    unconfined: bool | None = None,
) -> Report:
    """Run a flow: a path, a name, or an async function. A `run_dir` that holds a journal resumes.

    A `Vendor` object serves every call. `commands(argv)` and `answers(question)` stand in for
    programs and for people. However the flow ends, the report says; this raises `UsageError`
    only when there was no run, and nothing was spent.
    """
    order = Order(
        flow=flow,
        args=args,
        vendor=vendor,
        model=model,
        project=None if project is None else Path(project),
        run_dir=None if run_dir is None else Path(run_dir),
        limits=limits,
        allow=allow,
        redo=[redo] if isinstance(redo, str) else redo,
        commands=commands,
        answers=answers,
        step=step,
        dry_run=dry_run,
        parent=parent,
        unconfined=unconfined,
    )
    return await start(order)


_P = ParamSpec("_P")
_T = TypeVar("_T")


def _blocking(function: Callable[_P, Any]) -> Callable[_P, Report]:
    @wraps(function, assigned=("__annotations__",))
    def run_sync(*args: _P.args, **kwargs: _P.kwargs) -> Report:
        """`run`, for code that is not async."""
        import asyncio

        report: Report
        if asyncio._get_running_loop() is None:
            report = anyio.run(lambda: function(*args, **kwargs))
        else:  # A notebook: its own loop is running in this thread.
            with anyio.from_thread.start_blocking_portal() as portal:
                report = portal.call(lambda: function(*args, **kwargs))
        return report

    return run_sync


run_sync = _blocking(run)


async def start(order: Order) -> Report:
    """Start or resume a run, and see it to its end."""
    with _child(order.child) as child, closing(Indexer(order.project, order.run_dir)) as indexer:
        if not order.isolated:
            order = replace(order, observers=[*order.observers, indexer])
        return await engine.attempt(order, child)


async def play(replay: Replay, child: Child | None = None) -> Report:
    with _child(child) as child:
        return await replay.play(child)


@contextmanager
def _child(launched: Child | None) -> Iterator[Child]:
    # A process that runs a second flow is likely to run many, so a fork server then pays.
    child = launched or launch(warm=next(_launches) > 0)
    try:
        yield child
    finally:
        child.kill()


async def replay(
    name: _Path | None,
    *,
    flow: _Path | None = None,
    unconfined: bool = False,
    child: Child | None = None,
) -> Report:
    """Replay a run or a journal file: with the flow that it holds, or with `flow`."""
    project = find_project()
    is_file = name is not None and os.path.isfile(name)
    journal = Path(name) if name and is_file else places.find_run(project, name) / file.NAME
    wanted = Replay(
        run=file.read(journal), run_dir=journal.absolute().parent, unconfined=unconfined
    )
    if flow is not None:
        wanted = replace(wanted, program=load_program(flow, project)[0], project=project)
    return await play(wanted, child)
