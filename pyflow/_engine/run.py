"""Starting an attempt: find its journal, load its flow, and hand both to its lifecycle."""

import os
import secrets
import shutil
import time
from contextlib import AsyncExitStack
from pathlib import Path

import anyio

from pyflow._base.atomic import make_ignored
from pyflow._engine import carry_over
from pyflow._engine.config import ResolvedConfig, resolve_config
from pyflow._engine.effect import Effects
from pyflow._engine.flow import Flow
from pyflow._engine.lifecycle import Lifecycle
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.traces import tracing
from pyflow._engine.wiring import parts_of
from pyflow._journal.events import Header
from pyflow._journal.file import NAME, Writer
from pyflow._journal.fold import Run
from pyflow._journal.rows import FORMAT
from pyflow._sandbox.launcher import Child, is_confined
from pyflow._store import lineage, places
from pyflow._workspace.git import GitError
from pyflow._workspace.landing import put_right
from pyflow.errors import UsageError


async def attempt(options: RunOptions, child: Child, kinds: Effects) -> tuple[Run, Path, Path]:
    """Start a run, or resume the one in `options.run_dir`. Gives it, its folder and its project.

    On a `UsageError` nothing was spent.
    """
    began = time.monotonic()
    async with AsyncExitStack() as stack:
        writer = None
        if options.run_dir is not None and os.path.lexists(options.run_dir / NAME):
            writer = _open(options.run_dir, stack)
        run = writer.run if writer else Run()
        _check_resumable(options, run)
        project = carry_over.project_of(options, run)
        if not (options.dry_run or options.preview):
            await _put_right(project)
        config = resolve_config(options, project, run.last if run.attempts else None)
        header = run.header if run.id else _new_header(options, config)
        observers = list(options.observers)
        if config.traces and not (options.dry_run or options.preview or options.isolated):
            observers.append(await stack.enter_async_context(tracing(kinds)))

        flow = Flow(child, config.limits, config.key_inputs, kinds)
        loaded = await flow.load(
            config.program,
            config.args,
            typed_in=options.typed_args,
            seed=header.seed,
            wall=header.at,
            unconfined=config.flags.get("unconfined", False),
        )
        config.args = loaded.args

        run_dir = (options.run_dir or places.runs_folder(project) / header.run_id).absolute()
        is_new = not run.attempts
        if writer is None:
            writer = _open(run_dir, stack, config.project)
            if writer.run.id:
                raise UsageError(f"another run has just begun in {run_dir}")
        recorder = Recorder(
            writer, observers, durable=not options.is_throwaway, pretends=options.preview
        )
        lifecycle = Lifecycle(parts_of(options, config, flow, recorder, header, kinds))
        await lifecycle.begin(header)
        if not is_confined(loaded.confinement):
            recorder.say("the flow runs unconfined: the kernel does not hold it in", "warning")

        try:
            await lifecycle.drive(began)
        except UsageError:
            if is_new:
                _forget(options, project, run_dir, header.run_id)
            raise
        return recorder.run, run_dir, project


async def _put_right(project: Path) -> None:
    """Settle a merge that a kill cut short, which may have left even the config half-written."""
    try:
        await anyio.to_thread.run_sync(put_right, project)
    except GitError as error:
        raise UsageError(f"cannot put right a merge that was cut short: {error}") from None


def _open(run_dir: Path, stack: AsyncExitStack, project: Path | None = None) -> Writer:
    try:
        if project is not None and run_dir.parent == places.runs_folder(project):
            make_ignored(run_dir.parent)
        run_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        writer = Writer(run_dir / NAME)
    except OSError as error:
        raise UsageError(f"cannot keep a journal in {run_dir}: {error.strerror}") from None
    stack.callback(writer.close)
    return writer


def _check_resumable(options: RunOptions, run: Run) -> None:
    if run.id and (options.dry_run or run.header.dry_run):
        raise UsageError(
            f"{options.run_dir} holds a run, and a dry run neither resumes nor is resumed"
        )
    if run.unknown:
        raise UsageError(
            f"{options.run_dir} holds rows that a later pyflow wrote (line {run.unknown[0]}). "
            "Upgrade pyflow to resume it"
        )
    if run.header.exported:
        raise UsageError(f"{options.run_dir} holds an exported journal, which can only be replayed")
    if (options.redo or options.preview) and not run.attempts:
        flag = "--redo" if options.redo else "a preview"
        raise UsageError(f"{flag} applies to a run that is resumed, and this one is new")


def _new_header(options: RunOptions, config: ResolvedConfig) -> Header:
    parent = "" if options.isolated else options.parent
    return Header(
        format=FORMAT,
        run_id=options.run_id or places.new_run_id(),
        flow=config.program["name"],
        seed=options.seed or secrets.token_hex(8),
        project=str(config.project),
        dry_run=options.dry_run,
        **lineage.parent_of(config.project, parent, config.limits.max_depth),
    )


def _forget(options: RunOptions, project: Path, run_dir: Path, run_id: str) -> None:
    """Remove a run that came to nothing. A folder that the user named is theirs, and stays."""
    place = places.runs_folder(project) / run_id
    if options.run_dir is None:
        shutil.rmtree(run_dir, ignore_errors=True)
    else:
        (run_dir / NAME).unlink()
        if place.is_symlink():
            place.unlink()
