"""The `post-run` hook: a program that gets each attempt's report, and cannot change it."""

import logging
from pathlib import Path

import anyio

from pyflow._api.reports import RunView
from pyflow._base.protocol import encode
from pyflow._base.text import printable
from pyflow._engine.workload import Controls
from pyflow._scheduler import hook

NAME = "post-run"
SECONDS = 30
_SAID_BYTES = 2000


async def notify(report: RunView, project: Path, controls: Controls) -> None:
    """Run the hook, if there is one. A fault is a warning, and a Ctrl-C or a stop cuts it short."""
    if (script := hook.find(hook.places(project, NAME))) is None:
        return
    problem: str | None = "was interrupted"
    with anyio.CancelScope() as scope:
        controls.on_change = scope.cancel
        problem = hook.defect(script) or await _run(script, report, project)
    if problem:
        logging.getLogger("pyflow").warning("warning: the hook %s %s", script, printable(problem))


async def _run(script: str, report: RunView, project: Path) -> str | None:
    from pyflow._base.process import run_bounded  # psutil is slow to import.

    line = encode(report.to_dict()) + b"\n"
    try:
        done = await run_bounded(
            [script], cwd=project, input=line, timeout=SECONDS, keep=_SAID_BYTES
        )
    except OSError as error:
        return f"could not be started: {error.strerror}. Check its #! line"
    if done.exit_code is None:
        return f"took over {SECONDS} s and was killed"
    said = done.stderr.decode(errors="replace").strip() or "it gave no reason"
    return f"exited with {done.exit_code}: {said}" if done.exit_code else None
