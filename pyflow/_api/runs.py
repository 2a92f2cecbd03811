"""Starting, resuming and replaying runs."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pyflow._base.config import find_project
from pyflow._engine import run as engine
from pyflow._engine.plan import RunOptions, load_program
from pyflow._engine.replay import Replay
from pyflow._journal import file
from pyflow._journal.report import Report
from pyflow._sandbox.launcher import Child, launched
from pyflow._store import places
from pyflow._store.indexer import Indexer

_Path = str | os.PathLike[str]


async def start(order: RunOptions) -> Report:
    """Start or resume a run, and see it to its end."""
    with launched(order.child) as child, closing(Indexer(order.project, order.run_dir)) as indexer:
        if not order.isolated:
            order = replace(order, observers=[*order.observers, indexer])
        return await engine.attempt(order, child)


async def play(replay: Replay, child: Child | None = None) -> Report:
    with launched(child) as child:
        return await replay.play(child)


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
