"""One attempt, from its options to its last event. This module only wires the parts together."""

import os
import secrets
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from pyflow._base.atomic import make_ignored
from pyflow._base.clock import Clock, current_clock
from pyflow._base.faults import internal_error
from pyflow._engine import carry_over, ending, resume
from pyflow._engine.changes import Changes
from pyflow._engine.delivery import Delivery
from pyflow._engine.dispatch import Dispatcher
from pyflow._engine.effect import Effect, Effects, Parts
from pyflow._engine.flow import Flow
from pyflow._engine.plan import ResolvedConfig, RunOptions, resolve_config
from pyflow._engine.recorder import Recorder
from pyflow._engine.workload import Chores, Workload
from pyflow._journal.events import AttemptBegan, FilesSeen, Header, Raised, now
from pyflow._journal.file import NAME, Writer
from pyflow._journal.fold import Run
from pyflow._journal.rows import FORMAT
from pyflow._sandbox.launcher import Child, is_walled
from pyflow._scheduler import hook
from pyflow._scheduler.brakes import loosened
from pyflow._scheduler.pool import VendorPool
from pyflow._scheduler.scheduler import Scheduler
from pyflow._store import lineage, places
from pyflow._store.conversations import Conversations
from pyflow._store.inbox import Inbox
from pyflow._store.spend_log import SpendLog
from pyflow._workspace.files import Workspace
from pyflow._workspace.git import GitError
from pyflow._workspace.landing import put_right
from pyflow._workspace.paths import protected
from pyflow.errors import UsageError
from pyflow.vendors import Site


async def attempt(options: RunOptions, child: Child, kinds: Effects) -> tuple[Run, Path]:
    """Start a run, or resume the one in `options.run_dir`. On a `UsageError` nothing was spent."""
    began = time.monotonic()
    with ExitStack() as stack:
        writer = None
        if options.run_dir is not None and os.path.lexists(options.run_dir / NAME):
            writer = _open(options.run_dir, stack)
        run = writer.run if writer else Run()
        _check_resumable(options, run)
        project = carry_over.project_of(options, run)
        if not options.dry_run:
            await _put_right(project)
        config = resolve_config(options, project, run.last if run.attempts else None)
        header = run.header if run.id else _new_header(options, config)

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
        recorder = Recorder(writer, options.observers, durable=not options.is_throwaway)
        parts = _parts(options, config, flow, recorder, header, kinds)
        effects = {kind: parts.get(effect) for kind, effect in kinds.items()}
        await _begin(parts, effects, header)
        if not is_walled(loaded.walls):
            recorder.say("the flow runs with no kernel wall around it", "warning")

        try:
            await _drive(parts, effects, began)
        except UsageError:
            if is_new:
                _forget(options, project, run_dir, header.run_id)
            raise
        return recorder.run, run_dir


async def _put_right(project: Path) -> None:
    """First of all, since a merge that was killed may have left any file half-written."""
    try:
        await anyio.to_thread.run_sync(put_right, project)
    except GitError as error:
        raise UsageError(f"cannot put right a merge that was cut short: {error}") from None


def _open(run_dir: Path, stack: ExitStack, project: Path | None = None) -> Writer:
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
    if options.redo and not run.attempts:
        raise UsageError("--redo applies to a run that is resumed, and this one is new")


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


def _parts(
    options: RunOptions,
    config: ResolvedConfig,
    flow: Flow,
    recorder: Recorder,
    header: Header,
    kinds: Effects,
) -> Parts:
    """What the attempt's effects may ask for."""
    run, run_dir, project, fake = recorder.run, recorder.run_dir, config.project, options.fake
    workload = Workload(options.controls, recorder.writer)
    virtual = bool(fake and fake.capabilities.virtual_time)
    steady = virtual and options.seed is not None
    clock = Clock(run.elapsed, wake=workload.wake, virtual=virtual, steady=steady)
    scheduler = Scheduler(
        loosened(config.limits) if options.dry_run else config.limits,
        run,
        clock,
        wake=workload.wake,
        hook_places=[] if options.dry_run else hook.places(project, user=not options.isolated),
        shared=options.shared,
    )
    apart = options.isolated or options.dry_run
    stores = run_dir if apart else places.runs_folder(project)
    spend_log = SpendLog(None if apart else stores / ".spend")
    site = Site(
        project=project,
        protected=protected(project, run_dir),
        env={} if options.isolated else {lineage.VARIABLE: header.run_id},
        keep=run_dir / "kept",
    )
    return Parts(
        *(options, config, flow, recorder, run, workload, clock, scheduler, spend_log, site),
        VendorPool(config.vendors, site, fake, spend_log, scheduler.capacity),
        Workspace(project, site.protected),
        Conversations(stores / ".sessions"),
        Inbox(run_dir),
        kinds,
        Chores([spend_log.save, recorder.writer.heartbeat]),
    )


async def _begin(parts: Parts, effects: dict[str, Effect], header: Header) -> None:
    options, config, recorder = (
        parts.get(RunOptions),
        parts.get(ResolvedConfig),
        parts.get(Recorder),
    )
    run, run_dir, review, seen = recorder.run, recorder.run_dir, resume.Review(), None
    carry_over.note_argument_files(options, config)
    if run.attempts:
        changes = parts.get(Changes)
        review = await anyio.to_thread.run_sync(
            resume.review, changes, effects, config.fingerprint(), options.redo
        )
        review.warnings += carry_over.warnings(options, config, run)
        if run.last.stopped is None:
            seen = await anyio.to_thread.run_sync(changes.snapshot)
    recorder.writer.begin()
    if not run.id:
        recorder.write(header)
    if not options.isolated:
        with suppress(OSError):  # A project that cannot be written to can still be read.
            places.register(config.project, run.id, run_dir)
    recorder.write(
        AttemptBegan(
            revision=review.revision,
            fingerprint=config.fingerprint(),
            path=config.path,
            args=config.args,
            options=config.flags,
            limits=config.limits.model_dump(),
            pins=config.key_inputs.model_dump(exclude_defaults=True),
            void=review.void,
            retired=review.retired,
            program={**config.program, "pickle": None},
        )
    )
    if seen:
        recorder.write(FilesSeen(seen=seen))
    for warning in review.warnings:
        recorder.say(warning, "warning")


async def _drive(parts: Parts, effects: dict[str, Effect], began: float) -> None:
    """Run the flow, and see that the attempt gets its last event however that ends."""
    flow, recorder, scheduler = parts.get(Flow), parts.get(Recorder), parts.get(Scheduler)
    options, workload, inbox = parts.get(RunOptions), parts.get(Workload), parts.get(Inbox)
    inbox.take_stop()  # One that was meant for an earlier attempt.
    chores = parts.get(Chores)
    chores.each_tick.append(lambda: options.controls.cancel() if inbox.take_stop() else None)
    dispatcher = Dispatcher(effects, options, flow, recorder, scheduler, workload)
    delivery = Delivery(flow, dispatcher, recorder, scheduler, workload, scheduler.clock, chores)
    end = recorder.run.last.ending
    outer_clock = current_clock.set(scheduler.clock)
    try:
        stop = await delivery.run()
        last_word = delivery.lost or flow.ending
        kinds = parts.get(Effects)
        end = ending.of_attempt(stop, last_word, dispatcher, recorder, scheduler.brakes, kinds)
    except UsageError as error:
        end = ending.failure("UsageError", str(error))
        raise
    except Exception as error:
        end = ending.failure("InternalError", str(internal_error(error, recorder.run_dir)))
    finally:
        current_clock.reset(outer_clock)
        with anyio.CancelScope(shield=True):
            await _wind_down(parts, end.status == "ok")
        if unsaved := recorder.writer.spill():
            raised = end.error or Raised("JournalError", "", "")
            advice = f". What did not fit is in {unsaved}, and the resume will take it up"
            end = replace(end, error=replace(raised, message=raised.message + advice))
        recorder.write(replace(end, at=now(), seconds=round(time.monotonic() - began, 3)))


async def _wind_down(parts: Parts, ended_well: bool) -> None:
    recorder, run = parts.get(Recorder), parts.get(Run)
    for problem in await parts.get(VendorPool).aclose():
        recorder.say(problem, "warning")
    for chore in parts.get(Chores).at_exit:
        await anyio.to_thread.run_sync(chore, ended_well)
    parts.get(SpendLog).save()
    run.last.stopped = time.time()
    if not parts.get(RunOptions).dry_run:
        changes = Changes(recorder, parts.get(ResolvedConfig))
        if seen := await anyio.to_thread.run_sync(changes.snapshot):
            recorder.write(FilesSeen(seen=seen, stopped=run.last.stopped))


def _forget(options: RunOptions, project: Path, run_dir: Path, run_id: str) -> None:
    """Remove a run that came to nothing. A folder that the user named is theirs, and stays."""
    place = places.runs_folder(project) / run_id
    if options.run_dir is None:
        shutil.rmtree(run_dir, ignore_errors=True)
    else:
        (run_dir / NAME).unlink()
        if place.is_symlink():
            place.unlink()
