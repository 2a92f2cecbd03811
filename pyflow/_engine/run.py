"""Starting an attempt: find its journal, load its flow, and hand both to its lifecycle."""

import os
import secrets
import shutil
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from pyflow._base.git import GitError
from pyflow._engine import argument_files, carry_over
from pyflow._engine.config import ResolvedConfig, resolve_config
from pyflow._engine.effect import Effects
from pyflow._engine.flow import Flow
from pyflow._engine.lifecycle import Lifecycle
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.traces import tracing
from pyflow._engine.wiring import parts_of
from pyflow._git.landing import settle_after_a_kill
from pyflow._isolation import own_tree
from pyflow._journal.events import Header
from pyflow._journal.file import NAME, Writer
from pyflow._journal.fold import Run
from pyflow._journal.rows import FORMAT
from pyflow._sandbox.launcher import Child, is_confined
from pyflow._store import lineage, places
from pyflow.errors import UsageError


async def attempt(options: RunOptions, child: Child, kinds: Effects) -> tuple[Run, Path, Path]:
    """Start a run, or resume the one in `options.run_dir`. Gives it, its folder and its project.

    On a `UsageError` nothing was spent.
    """
    began = time.monotonic()
    async with AsyncExitStack() as stack:
        writer = None
        if options.run_dir is not None and os.path.lexists(_reached(options.run_dir) / NAME):
            writer = _open(options.run_dir, stack)
        run = writer.run if writer else Run()
        _check_resumable(options, run)
        project = carry_over.project_of(options, run)
        if not (options.dry_run or options.preview):
            await _settle_a_merge(project)
            if run.header.root and os.path.isdir(run.header.root):
                await _settle_a_merge(run.root_in(project))
        config = resolve_config(options, project, run.last if run.attempts else None)
        header = run.header if run.id else await _new_header(options, config)
        observers = list(options.observers)
        if config.traces and not (options.dry_run or options.preview or options.hermetic):
            observers.append(await stack.enter_async_context(tracing(kinds)))

        typed_in = argument_files.take_in(options, config, run)
        if header.root:
            config.args = await anyio.to_thread.run_sync(
                own_tree.redirected, config.args, project, Path(header.root)
            )
        flow = Flow(child, config.limits, config.key_inputs, kinds)
        loaded = await flow.load(
            config.program,
            config.args,
            typed_in=typed_in,
            seed=header.seed,
            wall=header.at,
            unconfined=config.flags.get("unconfined", False),
        )
        config.args = loaded.args

        is_new = not run.attempts
        if writer is None:
            writer = _open(options.run_dir or places.runs_folder(project) / header.run_id, stack)
            if writer.run.id:
                raise UsageError(f"another run has just begun in {writer.path.parent}")
        run_dir = writer.path.parent
        recorder = Recorder(
            writer, observers, durable=not options.is_throwaway, pretends=options.preview
        )
        lifecycle = Lifecycle(parts_of(options, config, flow, recorder, header, kinds))
        try:
            await lifecycle.begin(header)
            if not is_confined(loaded.confinement):
                recorder.say("the flow runs unconfined: the kernel does not hold it in", "warning")
            await lifecycle.drive(began)
        except UsageError:
            if is_new:
                await anyio.to_thread.run_sync(_forget, options, project, run_dir, header)
            raise
        with suppress(OSError):
            writer.put_back()
            places.keep_out_of_git(run_dir)
        return recorder.run, run_dir, project


async def _settle_a_merge(project: Path) -> None:
    """Settle a merge that a kill cut short, which may have left even the config half-written."""
    try:
        await anyio.to_thread.run_sync(settle_after_a_kill, project)
    except GitError as error:
        raise UsageError(f"cannot settle a merge that was cut short: {error}") from None


def _reached(run_dir: Path) -> Path:
    """Where `run_dir` leads, even if the link to the runs folder has been cleared away."""
    project = places.project_around(run_dir)
    return places.runs_folder(project) / run_dir.resolve().name if project else run_dir


def _open(run_dir: Path, stack: AsyncExitStack) -> Writer:
    try:
        if project := places.project_around(run_dir):
            places.make_runs_folder(project)
        run_dir = Path(os.path.realpath(_reached(run_dir)))
        run_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        places.keep_out_of_git(run_dir)
        writer = Writer(run_dir / NAME)
    except OSError as error:
        raise UsageError(f"cannot keep a journal in {run_dir}: {error.strerror}") from None
    stack.callback(writer.close)
    return writer


def _check_resumable(options: RunOptions, run: Run) -> None:
    if run.id and (options.dry_run or run.header.dry_run) and not options.looks_ahead:
        raise UsageError(
            f"{options.run_dir} holds a run, and a dry run neither resumes nor is resumed"
        )
    if run.id and options.isolate not in (None, bool(run.header.root)):
        was = "was" if run.header.root else "was not"
        raise UsageError(f"{run.id} {was} begun isolated, and cannot change that. Start a new run")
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


async def _new_header(options: RunOptions, config: ResolvedConfig) -> Header:
    parent = "" if options.hermetic else options.parent
    header = Header(
        format=FORMAT,
        run_id=options.run_id or places.new_run_id(),
        flow=config.program["name"],
        seed=options.seed or secrets.token_hex(8),
        project=str(config.project),
        root=str(options.root) if options.root else None,
        dry_run=options.dry_run,
        **lineage.parent_of(config.project, parent, config.limits.max_depth),
    )
    # A test's fake, and an agent that starts a run, expect its work where they are.
    by_default = config.file.isolate and not (options.hermetic or header.parent or options.root)
    if options.dry_run or not (by_default if options.isolate is None else options.isolate):
        return header
    if not config.file.snapshots:
        raise UsageError("an isolated run needs snapshots, and the config has snapshots = false")
    trees = places.worktrees_folder(config.project) / header.run_id
    root, tree = await anyio.to_thread.run_sync(own_tree.plan, config.project, trees)
    return replace(header, root=str(root), tree=tree)


def _forget(options: RunOptions, project: Path, run_dir: Path, header: Header) -> None:
    """Remove a run that came to nothing. A folder that the user named is theirs, and stays."""
    if tree := own_tree.checkout_of(header, project):
        with suppress(GitError):
            tree.abandon()
    place = places.runs_folder(project) / header.run_id
    if options.run_dir is None:
        shutil.rmtree(run_dir, ignore_errors=True)
    else:
        (run_dir / NAME).unlink()
        if place.is_symlink():
            place.unlink()
