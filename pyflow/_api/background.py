"""Runs in other processes: starting one that outlives this process, awaiting or stopping one."""

import math
import os
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import psutil

from pyflow._api import history, reports
from pyflow._api.reports import RunView, view_of
from pyflow._base.guardian import MARKS
from pyflow._base.os_errors import explained
from pyflow._journal import file
from pyflow._journal.events import Started
from pyflow._store import places
from pyflow._store.inbox import Inbox
from pyflow.errors import UsageError

OUTPUT = "output.log"
# The outer shell exits at once, so the run is nobody's child. The inner one tells how it exited.
_ORPHAN = ("/bin/sh", "-c", '("$@" >&2; echo $?) &', "pyflow-detached")
# That there is no vendor shows only at the first agent call, so that is worth a short wait.
_FIRST_CALL_SECONDS = 1.0
_STOP_SECONDS = 60


def start_detached(
    project: Path, argv: Sequence[str], run_dir: Path | None = None, *, cwd: Path | None = None
) -> RunView:
    """Start `pyflow run ...` or `pyflow resume ...` in `cwd`, and return once it has begun.

    `argv` starts with `run` or `resume`. `run_dir` is the folder of the run that it resumes, or
    its `--run-dir`. This blocks, and raises the `UsageError` of a command that exits with 2.
    """
    verb, *rest = argv
    run_id = places.new_run_id()
    with explained(f"keep a run in {run_dir or project}", UsageError):
        run_dir = (run_dir or places.make_runs_folder(project) / run_id).absolute()
        is_new = not run_dir.exists()
        run_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        log = open(run_dir / OUTPUT, "a+b", opener=partial(os.open, mode=0o600))  # noqa: SIM115
    if verb == "run":
        rest = ["--run-id", run_id, "--run-dir", str(run_dir), *rest]
    with log:
        try:
            return _start([verb, *rest], cwd or project, run_dir, log)
        except UsageError:
            with suppress(OSError):
                if not (run_dir / file.NAME).exists():
                    (run_dir / OUTPUT).unlink()
                if is_new:
                    run_dir.rmdir()
            raise


def _start(argv: list[str], cwd: Path, run_dir: Path, log: IO[bytes]) -> RunView:
    reader = file.Reader(run_dir / file.NAME)
    earlier = len(reader.catch_up().attempts) if reader.path.exists() else 0
    said_from = log.seek(0, os.SEEK_END)
    try:
        shell = subprocess.Popen(
            [*_ORPHAN, sys.executable, "-P", "-m", "pyflow", *argv],
            cwd=cwd,
            env={name: value for name, value in os.environ.items() if name != MARKS},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot start the run: {error}") from None
    with shell:
        assert shell.stdout is not None
        exit_code = _watch(reader, earlier, shell.stdout)
    if exit_code != "2" and reader.path.exists():
        live = file.is_live(reader.path)
        if len(reader.catch_up().attempts) > earlier:
            return view_of(reader.run, run_dir, live=live)
    log.seek(said_from)
    said = f"\n{log.read().decode(errors='replace').strip()}"
    if exit_code != "2":
        raise UsageError(f"the run's process exited with {exit_code} before it began{said[-2000:]}")
    raise UsageError(said.rpartition("\npyflow: ")[2].strip())


def _watch(reader: file.Reader, earlier: int, exit_code: IO[bytes]) -> str | None:
    """Wait until an attempt after the `earlier` ones is under way, or give the process's code."""
    run, patience = reader.run, None
    while not select.select([exit_code], [], [], 0.02)[0]:
        with suppress(UsageError):  # No journal yet, or none any more: the exit code will tell.
            for event in reader.events():
                if len(run.attempts) > earlier and isinstance(event, Started) and event.vendor:
                    return None
        if len(run.attempts) > earlier and not run.last.end:
            patience = patience or time.monotonic() + _FIRST_CALL_SECONDS
            if time.monotonic() > patience:
                return None
    return exit_code.readline().decode().strip() or "a signal"


def only_running(project: Path) -> Path:
    """The folder of the one run that is running. Its child runs do not count."""
    running = [run for run in history.list_runs(project, limit=100).runs if run.status == "running"]
    ids = {run.id for run in running}
    running = [run for run in running if run.parent not in ids]
    if not running:
        raise UsageError("no run of this project is running")
    if len(running) > 1:
        names = ", ".join(run.id for run in running)
        raise UsageError(f"{len(running)} runs are running. Name one: {names}")
    return Path(running[0].folder)


def wait(run_dir: Path, seconds: float | None) -> RunView:
    """A run's report once its process has let go of it, or as it stands after `seconds`."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    while file.is_live(run_dir / file.NAME) and time.monotonic() < deadline:
        time.sleep(0.1)
    return reports.report(run_dir)


def request_stop(run_dir: Path) -> None:
    """Ask a live run to stop, and do not wait for it."""
    Inbox(run_dir).request_stop()


def kill(run_dir: Path) -> RunView:
    """End a live run's process at once, as a crash would. It can be resumed."""
    journal = (run_dir / file.NAME).resolve()
    writers = [each for each in psutil.process_iter(["open_files"]) if _writes(each, journal)]
    if not writers:
        raise UsageError(f"no process that can be seen from here is writing {journal}")
    for process in writers:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return wait(run_dir, _STOP_SECONDS)


def _writes(process: psutil.Process, path: Path) -> bool:
    # Only Linux tells how a file was opened, and a process that just reads it must be spared.
    opened = process.info["open_files"] or []
    return any(each.path == str(path) and getattr(each, "mode", "r") != "r" for each in opened)


def stop(run_dir: Path) -> RunView:
    """Cancel a live run's calls, and wait for it to end. It can be resumed."""
    journal, inbox = run_dir / file.NAME, Inbox(run_dir)
    with explained(f"stop the run in {run_dir}", UsageError):
        if not file.is_live(journal):
            report = reports.report(run_dir)
            raise UsageError(f"run {report.run_id} is not running: its status is {report.status}")
        deadline = time.monotonic() + _STOP_SECONDS
        while file.is_live(journal):
            if time.monotonic() > deadline:
                raise UsageError(
                    f"the run in {run_dir} was asked to stop, and has not in {_STOP_SECONDS} s. "
                    "If its process is suspended, continue it or kill it: it can be resumed"
                )
            inbox.request_stop()  # Each time: an attempt that is just beginning drops old ones.
            time.sleep(0.05)
        inbox.take_stop()
    return reports.report(run_dir)
