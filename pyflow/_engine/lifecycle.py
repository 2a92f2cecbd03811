"""An attempt from its first event to its last: review the past, run the flow, put things away."""

import time
from contextlib import suppress

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from pyflow._base.clock import current_clock
from pyflow._engine import carry_over, ending
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.delivery import Delivery
from pyflow._engine.dispatch import Dispatcher, as_fault
from pyflow._engine.effect import Effects
from pyflow._engine.flow import Flow
from pyflow._engine.moves import finish_what_was_cut_short
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.resume import Review, Reviewer
from pyflow._engine.rewinding import Rewinder
from pyflow._engine.tracker import Tracker
from pyflow._engine.wiring import Parts
from pyflow._engine.workload import Chores, Workload
from pyflow._journal.events import PROJECT, AttemptBegan, AttemptEnded, Header, Raised, now
from pyflow._scheduler.pool import VendorPool
from pyflow._scheduler.scheduler import Scheduler
from pyflow._store import places
from pyflow._store.inbox import Inbox
from pyflow._store.spend_log import SpendLog
from pyflow._workspace import rules
from pyflow.errors import FlowError, UsageError


class Lifecycle:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._options = parts, parts.get(RunOptions)
        self._recorder, self._chores = parts.get(Recorder), parts.get(Chores)
        self._tracker, self._rewinder = parts.get(Tracker), parts.get(Rewinder)
        self._effects = {kind: parts.get(effect) for kind, effect in parts.get(Effects).items()}
        self._run = self._recorder.run

    async def begin(self, header: Header) -> None:
        options, config, recorder = self._options, self._parts.get(ResolvedConfig), self._recorder
        carry_over.note_argument_files(options, config)
        if not options.preview:
            recorder.writer.begin()
        review = await self._review(config) if self._run.attempts else Review()
        if not self._run.id:
            recorder.write(header)
        if not (options.isolated or options.preview):
            with suppress(OSError):  # A project that cannot be written to can still be read.
                places.register(config.project, header.run_id, recorder.run_dir)
        recorder.write(
            AttemptBegan(
                revision=review.revision,
                fingerprint=config.fingerprint(),
                path=config.path,
                args=config.args,
                options=config.flags,
                limits=config.limits.model_dump(),
                key_inputs=config.key_inputs.model_dump(exclude_defaults=True),
                run_again=review.run_again,
                left_behind=review.left_behind,
                rewinds=self._rewinder.rewinds(PROJECT),
                caches=config.caches,
                program={**config.program, "pickle": None},
            )
        )
        if config.rewinds and not self._tracker.has_snapshots and not options.dry_run:
            why = (
                "has snapshots = false" if self._tracker.is_on else "was begun in journal format 1"
            )
            review.warnings.append(f"this run {why}, so it cannot rewind")
        for warning in review.warnings:
            recorder.say(warning, "warning")

    async def _review(self, config: ResolvedConfig) -> Review:
        options, run = self._options, self._run
        if not options.preview:
            try:
                await finish_what_was_cut_short(self._tracker, list(run.files.trees))
            except FlowError as error:
                raise UsageError(f"cannot finish an undo or a restore: {error}") from None
        warnings = await self._tracker.review(resuming=True)
        reviewer = Reviewer(run, self._effects, self._rewinder.rewinds)
        review = await run_sync(reviewer.review, config.fingerprint(), options)
        review.warnings += warnings + carry_over.warnings(options, config, run)
        for chore in self._chores.at_resume:
            review.warnings += await run_sync(chore)
        return review

    async def drive(self, began: float) -> None:
        """Run the flow, and see that the attempt gets its last event however that ends."""
        recorder, end = self._recorder, self._run.last.ending
        outer_clock = current_clock.set(self._parts.get(Scheduler).clock)
        try:
            end = await self._run_the_flow()
        except UsageError as error:
            end = ending.failure("UsageError", str(error))
            raise
        except Exception as error:
            end = ending.of_fault(as_fault(error, recorder.run_dir))
        finally:
            current_clock.reset(outer_clock)
            with anyio.CancelScope(shield=True):
                try:
                    end = await self._wind_down(end)
                except Exception as error:
                    end = ending.of_fault(as_fault(error, recorder.run_dir))
            if unsaved := recorder.writer.spill():
                raised = end.error or Raised("JournalError", "", "")
                advice = f". What did not fit is in {unsaved}, and the resume will take it up"
                end = replace(end, error=replace(raised, message=raised.message + advice))
            recorder.write(replace(end, at=now(), seconds=round(time.monotonic() - began, 3)))

    async def _run_the_flow(self) -> AttemptEnded:
        get, recorder, rewinder = self._parts.get, self._recorder, self._rewinder
        flow, scheduler, workload = get(Flow), get(Scheduler), get(Workload)
        inbox, controls = get(Inbox), self._options.controls
        inbox.take_stop()  # One that was meant for an earlier attempt.
        self._chores.each_tick.append(lambda: controls.cancel() if inbox.take_stop() else None)
        if self._options.preview:
            self._chores.each_tick.clear()
        dispatcher = Dispatcher(
            self._effects, self._options, flow, recorder, scheduler, workload, rewinder
        )
        delivery = Delivery(flow, dispatcher, recorder, scheduler, workload, self._chores, rewinder)
        stop = await delivery.run()
        ended = delivery.lost or flow.ending
        end = ending.of_attempt(stop, ended, dispatcher, recorder, scheduler.brakes, get(Effects))
        if end.returned:
            await rewinder.flow_returned()
        return end

    async def _wind_down(self, end: AttemptEnded) -> AttemptEnded:
        recorder = self._recorder
        for problem in await self._parts.get(VendorPool).aclose():
            recorder.say(problem, "warning")
        self._parts.get(SpendLog).save()
        if not self._options.preview:
            for warning in await self._tracker.review():
                recorder.say(warning, "warning")
            for chore in self._chores.at_exit:
                await run_sync(chore, end.status == "ok")
        self._tracker.store.close()
        stale = rules.stale(self._run, flow_ended=end.returned)
        return replace(end, stale=tuple(stale))
