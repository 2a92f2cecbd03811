"""An attempt from its first event to its last: review the past, run the flow, put things away."""

import re
import time
from contextlib import closing, suppress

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
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.resume import Resumer
from pyflow._engine.tracking.moves import finish_what_was_cut_short
from pyflow._engine.tracking.rewinding import Rewinder, Waits
from pyflow._engine.tracking.tracker import Tracker
from pyflow._engine.wiring import Parts
from pyflow._engine.workload import Chores, Workload
from pyflow._journal.events import PROJECT, AttemptBegan, AttemptEnded, Header, Looked, Raised, now
from pyflow._reuse import redo, rules
from pyflow._scheduler.pool import VendorPool
from pyflow._scheduler.scheduler import Scheduler
from pyflow._store import places
from pyflow._store.inbox import Inbox
from pyflow._store.spend_log import SpendLog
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
        if not options.preview:
            recorder.writer.begin()
        if header.root:
            await self._open_root(header)
        again, warnings = await self._review(config) if self._run.attempts else ({}, [])
        if not self._run.id:
            recorder.write(header)
        if not (options.hermetic or options.preview):
            with suppress(OSError):  # A project that cannot be written to can still be read.
                places.register(config.project, header.run_id, recorder.run_dir)
        recorder.write(
            AttemptBegan(
                path=config.path,
                args=config.args,
                options=config.flags,
                limits=config.limits.model_dump(),
                key_inputs=config.key_inputs.model_dump(exclude_defaults=True),
                again=again,
                caches=config.caches,
                program={**config.program, "pickle": None},
            )
        )
        if header.root:
            recorder.say(f"isolated in {header.root}: it goes by your files as they first were")
        for warning in warnings:
            recorder.say(warning, "warning")
        await self._look_before_any_write(config)

    async def _look_before_any_write(self, config: ResolvedConfig) -> None:
        """`write_text` has to know of an edit that is made before any call has taken a snapshot."""
        options, modules = self._options, config.program["modules"].values()
        is_real = self._tracker.has_snapshots and not (options.hermetic or options.preview)
        is_first = is_real and len(self._run.attempts) == 1
        if is_first and any(re.search("write_text|subflow", each["source"]) for each in modules):
            with suppress(FlowError):  # The first call that needs one says what is wrong.
                await self._tracker.look(PROJECT)

    async def _open_root(self, header: Header) -> None:
        """Get an isolated run's files ready. If its tree was removed, its writes come back."""
        if self._run.attempts and not self._tracker.is_on_disk(PROJECT):
            if self._options.preview:
                raise UsageError(f"the run's tree {header.root} is gone. A resume makes it again")
            self._tracker.write(Looked(tree=PROJECT, missing=True))
        try:
            if not self._options.preview:
                await self._parts.get(self._parts.get(Effects).worktrees).open_root(header)
        except FlowError as error:
            raise UsageError(f"cannot make the run's tree: {error}") from None

    async def _review(self, config: ResolvedConfig) -> tuple[dict[str, str], list[str]]:
        """For a resume: the records that run again, each with its reason, and any warnings."""
        moment = self._run.files.moment
        warnings = await self._look_at_the_files()
        carry_over.drop_outdated_answers(self._options, config, self._run, moment)
        return await self._to_run_again(), warnings + await self._warnings(config)

    async def _look_at_the_files(self) -> list[str]:
        if self._options.preview and any(log.moving for log in self._run.files.trees.values()):
            raise UsageError(
                "some files were left half taken back or restored, so what comes next cannot be "
                "foreseen. `pyflow resume` or `pyflow undo` first finishes that"
            )
        try:
            if not self._options.preview:
                await finish_what_was_cut_short(self._tracker, list(self._run.files.trees))
        except FlowError as error:
            raise UsageError(f"cannot finish an undo or a restore: {error}") from None
        try:
            return await self._tracker.review(resuming=True)
        except FlowError as error:
            raise UsageError(f"cannot tell what has changed: {error}") from None

    async def _to_run_again(self) -> dict[str, str]:
        """The records that run again, whatever a look at their inputs would say."""
        self._run.forget_unstarted()
        for id in self._parts.get(Inbox).answered() & self._run.records.keys():
            self._run.records[id].is_in_inbox = True
        redone, failed = redo.redone(self._run, self._options.redo), rules.to_run_again(self._run)
        await self._parts.get(Resumer).look_ahead(failed | redone)
        return failed | await run_sync(self._outdated) | redone

    def _outdated(self) -> dict[str, str]:
        return {
            record.id: why
            for record in self._run.records.values()
            if record.counts and record.status in ("ok", "failed") and record.kind in self._effects
            if (why := self._effects[record.kind].outdated(record))
        }

    async def _warnings(self, config: ResolvedConfig) -> list[str]:
        said = carry_over.warnings(self._options, config, self._run)
        if lines := ", ".join(map(str, self._run.damaged[:20])):
            said.append(
                f"the journal is damaged at line {lines}: what was recorded there runs again"
            )
        for chore in self._chores.at_resume:
            said += await run_sync(chore)
        return said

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
        flow, scheduler, workload, resumer = get(Flow), get(Scheduler), get(Workload), get(Resumer)
        inbox, controls = get(Inbox), self._options.controls
        inbox.take_stop()  # One that was meant for an earlier attempt.
        self._chores.each_tick.append(lambda: controls.cancel() if inbox.take_stop() else None)
        if self._options.preview:
            self._chores.each_tick.clear()
        dispatcher = Dispatcher(
            self._effects, self._options, flow, recorder, scheduler, workload, rewinder, resumer
        )
        delivery = Delivery(flow, dispatcher, recorder, scheduler, workload, self._chores, resumer)
        stop = await delivery.run()
        ended = delivery.lost or flow.ending
        end = ending.of_attempt(stop, ended, dispatcher, recorder, scheduler.brakes)
        if end.returned:
            rewinder.questions.clear()  # They were about calls that the flow has done without.
            try:
                await rewinder.flow_returned()
            except Waits:
                end = AttemptEnded(status="paused", finished=False)
        end = replace(end, stale=resumer.questions())
        if self._options.preview:
            resumer.foresee()
        if price := self._options.price:
            end = await price(self._run, get(ResolvedConfig).project, end)
        return end

    async def _wind_down(self, end: AttemptEnded) -> AttemptEnded:
        recorder = self._recorder
        for problem in await self._parts.get(VendorPool).aclose():
            recorder.say(problem, "warning")
        self._parts.get(SpendLog).save()
        with closing(self._tracker):
            if not self._options.preview:
                end = await self._judged(end)
                for chore in self._chores.at_exit:
                    await run_sync(chore, end.status == "ok")
        return end

    async def _judged(self, end: AttemptEnded) -> AttemptEnded:
        """`end`, with the calls that edits have made untrue while the flow ran."""
        try:
            await self._tracker.review()
        except FlowError as error:
            self._recorder.say(f"cannot tell what has changed: {error}", "warning")
            return replace(end, status="partial") if end.returned else end
        resumer = self._parts.get(Resumer)
        stale = (*resumer.stale_now(), *resumer.built_on_reverted_merges()) if end.returned else ()
        return replace(end, status="partial", stale=stale) if stale else end
