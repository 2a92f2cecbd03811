"""The `post-run` hook: a program that gets each attempt's report, and cannot change it."""

import logging
from pathlib import Path

import anyio

from pyflow._api.reports import RunView
from pyflow._base.text import printable
from pyflow._engine.workload import Controls
from pyflow._scheduler import hook

NAME = "post-run"
SECONDS = 30


async def notify(report: RunView, project: Path, controls: Controls) -> None:
    """Run the hook, if there is one. A fault is a warning, and a Ctrl-C or a stop cuts it short."""
    if (script := hook.find(hook.places(project, NAME))) is None:
        return
    ending: int | str = "was interrupted"
    with anyio.CancelScope() as scope:
        controls.on_change = scope.cancel
        ending, said = await hook.run(script, report.to_dict(), project, SECONDS)
    if ending:
        if isinstance(ending, int):
            ending = f"exited with {ending}: {said.strip() or 'it gave no reason'}"
        logging.getLogger("pyflow").warning("warning: the hook %s %s", script, printable(ending))
