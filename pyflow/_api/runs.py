"""Starting, resuming and replaying runs in this process."""

import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pyflow._api import foresight, post_run
from pyflow._api.reports import RunView, view_of
from pyflow._base.config import find_project
from pyflow._effects import EFFECTS
from pyflow._effects.permissions import Permissions
from pyflow._engine import run as engine
from pyflow._engine.config import load_program
from pyflow._engine.dispatch import exceeds
from pyflow._engine.effect import Effect, LiveCall, outcome_of
from pyflow._engine.options import FlowSource, RunOptions
from pyflow._engine.replay import Replay
from pyflow._engine.workload import Controls
from pyflow._files.grants import Grants
from pyflow._journal import events, file
from pyflow._journal.fold import Run
from pyflow._sandbox.launcher import Child, launched
from pyflow._scheduler.scheduler import SharedLimits
from pyflow._store import places
from pyflow._store.indexer import Indexer
from pyflow.errors import NotAllowed, UsageError

__all__ = [
    "Controls",
    "Effect",
    "FlowSource",
    "Grants",
    "LiveCall",
    "RunOptions",
    "SharedLimits",
    "events",
    "exceeds",
    "outcome_of",
]

_Path = str | os.PathLike[str]
Watcher = Callable[[events.Event, RunView], None]
"""Told of each event of the attempt, on the run's own thread."""
Decider = Callable[[RunView], Awaitable[str | None]]
"""Asks a person about a paused run's `stale`. Gives the flag that they chose, or None for later."""


def options_of(
    flow: FlowSource, *, project: _Path | None = None, run_dir: _Path | None = None, **given: Any
) -> RunOptions:
    """Run options from arguments as `pyflow.run` takes them."""
    if isinstance(given.get("redo"), str):
        given["redo"] = [given["redo"]]
    return RunOptions(
        flow=flow,
        project=None if project is None else Path(project),
        run_dir=None if run_dir is None else Path(run_dir),
        **given,
    )


def check_granted(held: Iterable[str], allow: Sequence[str], web: bool | None) -> None:
    """Raise a `UsageError` unless the grants that are `held` cover a call's options."""
    try:
        for error in Permissions.asked("read", allow, web, None).missing(Grants(held)):
            raise error
    except (ValueError, NotAllowed) as error:
        raise UsageError(str(error)) from None


async def start(
    options: RunOptions, watch: Watcher | None = None, decide: Decider | None = None
) -> RunView:
    """Start or resume a run, and wait for its end."""
    observers = list(options.observers)
    if watch is not None:
        observers.append(_observer(watch, options.run_dir))
    indexer = Indexer(options.project, options.run_dir)
    if not (options.hermetic or options.preview):
        observers.append(indexer)
    options = replace(options, observers=observers, price=partial(foresight.priced, options))
    with closing(indexer):
        while True:
            with launched(options.child) as child:
                run, run_dir, project = await engine.attempt(options, child, EFFECTS)
            report = view_of(run, run_dir)
            is_asked = report.status == "paused" and report.stale and not options.controls.draining
            if not (is_asked and decide and (flag := await decide(report)) is not None):
                break
            options = answered(options, run_dir, flag)
    if not (options.hermetic or options.preview or options.dry_run):
        await post_run.notify(report, project, options.controls)
    return report


def answered(options: RunOptions, run_dir: Path, flag: str) -> RunOptions:
    """The options for the attempt that takes up a person's answer."""
    again = replace(options, run_dir=run_dir, redo=(), child=None)
    if flag.endswith("-stale"):
        return replace(again, redo_stale=flag == "--redo-stale", keep_stale=flag == "--keep-stale")
    return replace(again, rewind=flag == "--rewind") if flag else again


def _observer(watch: Watcher, run_dir: Path | None) -> Callable[[events.Event, Run], None]:
    view = None

    def observe(event: events.Event, run: Run) -> None:
        nonlocal view
        if isinstance(event, events.AttemptBegan):
            view = view_of(run, run_dir or places.runs_folder(run.project) / run.id, live=True)
        if view is not None:
            watch(event, view)

    return observe


async def play(replay: Replay, child: Child | None = None) -> RunView:
    with launched(child) as child:
        return view_of(await replay.play(child, EFFECTS), replay.run_dir)


async def replay(
    name: _Path | None,
    *,
    flow: _Path | None = None,
    unconfined: bool = False,
    child: Child | None = None,
) -> RunView:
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
