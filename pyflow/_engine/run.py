"""One attempt, from an order to a report. This module only wires the parts together."""

import os
import secrets
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from pyflow._base.atomic import make_ignored
from pyflow._base.clock import current_clock
from pyflow._base.config import find_project
from pyflow._effects.trees import Trees
from pyflow._engine import ending, resume
from pyflow._engine.changes import Changes
from pyflow._engine.context import Context
from pyflow._engine.delivery import Delivery
from pyflow._engine.flow import Flow
from pyflow._engine.plan import ResolvedConfig, RunOptions, resolve_config
from pyflow._engine.recorder import Recorder
from pyflow._journal.events import AttemptBegan, FilesSeen, Header, Raised, now
from pyflow._journal.file import NAME, Writer
from pyflow._journal.fold import Run
from pyflow._journal.rows import FORMAT
from pyflow._sandbox.launcher import Child, is_walled
from pyflow._store import lineage, places
from pyflow._workspace.files import Workspace
from pyflow.errors import UsageError


async def attempt(order: RunOptions, child: Child) -> tuple[Run, Path]:
    """Start a run, or resume the one in `order.run_dir`. On a `UsageError` nothing was spent."""
    began = time.monotonic()
    with ExitStack() as stack:
        writer = None
        if order.run_dir is not None and os.path.lexists(order.run_dir / NAME):
            writer = _open(order.run_dir, stack)
        run = writer.run if writer else Run()
        _check_resumable(order, run)
        project = _project_of(order, run)
        plan = resolve_config(order, project, run.last if run.attempts else None)
        header = run.header if run.id else _new_header(order, plan)

        flow = Flow(child, plan.limits, plan.pins)
        loaded = await flow.load(
            plan.program,
            plan.args,
            typed_in=order.typed_args,
            seed=header.seed,
            wall=header.at,
            unconfined=plan.options.get("unconfined", False),
        )
        plan.args = loaded.args

        run_dir = (order.run_dir or places.runs_folder(project) / header.run_id).absolute()
        is_new = not run.attempts
        if writer is None:
            writer = _open(run_dir, stack, plan.project)
            if writer.run.id:
                raise UsageError(f"another run has just begun in {run_dir}")
        recorder = Recorder(writer, order.observers, durable=not order.is_throwaway)
        _begin(order, plan, recorder, header, run_dir)
        if not is_walled(loaded.walls):
            recorder.say("the flow runs with no kernel wall around it", "warning")

        context = Context(order, plan, flow, recorder, run_dir)
        try:
            await _drive(context, began)
        except UsageError:
            if is_new:
                _forget(order, project, run_dir, header.run_id)
            raise
        return recorder.run, run_dir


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


def _check_resumable(order: RunOptions, run: Run) -> None:
    if run.id and (order.dry_run or run.header.dry_run):
        raise UsageError(
            f"{order.run_dir} holds a run, and a dry run neither resumes nor is resumed"
        )
    if run.unknown:
        raise UsageError(
            f"{order.run_dir} holds rows that a later pyflow wrote (line {run.unknown[0]}). "
            "Upgrade pyflow to resume it"
        )
    if run.header.exported:
        raise UsageError(f"{order.run_dir} holds an exported journal, which can only be replayed")
    if order.redo and not run.attempts:
        raise UsageError("--redo applies to a run that is resumed, and this one is new")


def _project_of(order: RunOptions, run: Run) -> Path:
    if order.project is not None:
        if not order.project.is_dir():
            raise UsageError(f"the project {order.project} is not a folder")
        return order.project.resolve()
    if run.id and order.run_dir is not None:
        # By where the run lies, if that tells: the project may have moved since.
        above = order.run_dir.resolve().parents
        if len(above) > 2 and above[0] == places.runs_folder(above[2]):
            return above[2]
        if os.path.isdir(run.header.project or ""):
            return run.project
    return find_project()


def _new_header(order: RunOptions, plan: ResolvedConfig) -> Header:
    parent = "" if order.isolated else order.parent
    return Header(
        format=FORMAT,
        run_id=order.run_id or places.new_run_id(),
        flow=plan.program["name"],
        seed=order.seed or secrets.token_hex(8),
        project=str(plan.project),
        dry_run=order.dry_run,
        **lineage.parent_of(plan.project, parent, plan.limits.max_depth),
    )


def _begin(
    order: RunOptions, plan: ResolvedConfig, recorder: Recorder, header: Header, run_dir: Path
) -> None:
    run, review, seen = recorder.run, resume.Review(), None
    if run.attempts:
        changes = _changes(order, plan, run, run_dir)
        review = resume.review(changes, plan.fingerprint(), order.redo)
        seen = changes.snapshot() if run.last.stopped is None else None
    recorder.writer.begin()
    if not run.id:
        recorder.write(header)
    if not order.isolated:
        with suppress(OSError):  # A project that cannot be written to can still be read.
            places.register(plan.project, run.id, run_dir)
    recorder.write(
        AttemptBegan(
            revision=review.revision,
            fingerprint=plan.fingerprint(),
            path=plan.path,
            args=plan.args,
            options=plan.options,
            limits=plan.limits.model_dump(),
            pins=plan.pins.model_dump(exclude_defaults=True),
            void=review.void,
            retired=review.retired,
            program={**plan.program, "pickle": None},
        )
    )
    if seen:
        recorder.write(FilesSeen(seen=seen))
    for warning in review.warnings:
        recorder.say(warning, "warning")


def _changes(order: RunOptions, plan: ResolvedConfig, run: Run, run_dir: Path) -> Changes:
    sources = [module["file"] for module in plan.program["modules"].values()]
    return Changes(run, run_dir, Workspace(plan.project), sources, user=not order.isolated)


async def _drive(context: Context, began: float) -> None:
    """Run the flow, and see that the attempt gets its last row however that ends."""
    recorder = context.recorder
    context.inbox.take_stop()  # One that was meant for an earlier attempt.
    context.on_tick += [context.ledger.save, recorder.writer.heartbeat]
    if context.run.last.number > 1:
        context.part(Trees)  # It tidies up after earlier attempts too, whatever this one calls.
    delivery = Delivery(context)
    end = context.run.last.ending
    outer_clock = current_clock.set(context.clock)
    try:
        end = ending.of_attempt(await delivery.run(), delivery, context)
    except Exception as error:
        end = ending.failure(type(error).__name__, str(error))
        raise
    finally:
        current_clock.reset(outer_clock)
        with anyio.CancelScope(shield=True):
            await _wind_down(context)
        if unsaved := recorder.writer.spill():
            raised = end.error or Raised("JournalError", "", "")
            advice = f". First append {unsaved} to the journal: it did not fit"
            end = replace(end, error=replace(raised, message=raised.message + advice))
        recorder.write(replace(end, at=now(), seconds=round(time.monotonic() - began, 3)))


async def _wind_down(context: Context) -> None:
    recorder = context.recorder
    for problem in await context.roster.aclose():
        recorder.say(problem, "warning")
    for chore in context.on_exit:
        await anyio.to_thread.run_sync(chore)
    context.ledger.save()
    context.run.last.stopped = time.time()
    if not context.order.dry_run:
        changes = _changes(context.order, context.plan, context.run, context.run_dir)
        if seen := changes.snapshot():
            recorder.write(FilesSeen(seen=seen, stopped=context.run.last.stopped))


def _forget(order: RunOptions, project: Path, run_dir: Path, run_id: str) -> None:
    """Remove a run that came to nothing. A folder that the user named is theirs, and stays."""
    place = places.runs_folder(project) / run_id
    if order.run_dir is None:
        shutil.rmtree(run_dir, ignore_errors=True)
    else:
        (run_dir / NAME).unlink()
        if place.is_symlink():
            place.unlink()
