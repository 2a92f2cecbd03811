"""The main loop of an attempt: deliver records first, then run the rest live and deliver that."""

import secrets
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Literal

import anyio
from anyio.abc import TaskGroup

from pyflow._base.protocol import Json, failure_of
from pyflow._engine.context import Abandoned, Context, Job
from pyflow._engine.flow import PendingCall
from pyflow._journal import events
from pyflow._journal.explain import Explainer
from pyflow._journal.fold import Record
from pyflow._journal.matching import Matcher
from pyflow._sandbox.channel import ChildLost, Logged
from pyflow._scheduler.admission import Refusal, Ticket
from pyflow._scheduler.placeholders import Repeats
from pyflow.errors import AgentError, BrakeError, FlowError

_TICK = 0.1
# A steady clock moves on only after real work has stalled, or a slow disk could change a schedule.
_STALLED = 2.0
_MOST_FUTILE_REFUSALS = 100

Stop = Literal["ended", "paused", "interrupted", "runaway", "lost"]


class Delivery:
    """Drives one flow until it ends, or has to stop."""

    def __init__(self, context: Context) -> None:
        self.lost: ChildLost | None = None
        self.brake: BrakeError | None = None
        self.waiting_at_brake = 0
        self._context, self._flow, self._recorder = context, context.flow, context.recorder
        current = [record for record in context.run.records.values() if record.current]
        self._matcher = Matcher[PendingCall](sorted(current, key=lambda record: record.rank))
        self._explainer = Explainer(context.run, self._matcher.is_claimed)
        self._last_old_write = max((each.order for each in current if each.wrote), default=0)
        self._jobs: dict[int, Job] = {}
        self._finished: deque[tuple[Job, int]] = deque()
        self._refused: dict[Job, BrakeError] = {}
        self._cut_short: list[str] = []
        self._futile_refusals = 0
        self._group: TaskGroup
        self._woken = True
        self._sleeper: anyio.CancelScope | None = None
        self._next_tick = 0.0
        self._flow.on_log, self._flow.on_cancel = self._log, self._cancel
        context.wake = self._wake
        context.order.controls.on_change = self._steered

    async def run(self) -> Stop:
        stop: Stop = "interrupted"
        failure = None
        async with anyio.create_task_group() as self._group:
            try:
                stop = await self._drive()
            except Exception as error:
                failure = error  # Raised outside, or it would come wrapped in a group.
            self._flow.abandon()
            self._group.cancel_scope.cancel()
        if failure:
            raise failure
        return stop

    async def _drive(self) -> Stop:
        context = self._context
        try:
            await self._flow.start(self._matcher)
            while self._flow.ending is None and not context.ending:
                self._keep_time()
                if call := self._matcher.next_recorded():
                    await self._reuse(call)
                elif calls := self._matcher.take_live():
                    for call in calls:
                        self._dispatch(call)
                elif self._finished:
                    await self._deliver(*self._finished.popleft())
                elif stop := await self._idle():
                    return stop
            if self._flow.ending is not None:
                return "ended"
        except ChildLost as error:
            self.lost = None if context.order.controls.cancelled else error
            context.order.controls.draining = True
        while context.states["working"] and not context.order.controls.cancelled:
            await self._wait(None)
            self._keep_time()
        return "lost" if self.lost else "interrupted"

    async def _idle(self) -> Stop | None:
        """Nothing is left to deliver, so start what may start, and wait for news."""
        context, states = self._context, self._context.states
        opens_at = context.admission.admit(context.clock.now(), self._brake_on)
        if self._finished:
            return None
        # A refusal is held back while anything runs, or a TaskGroup would cancel paid work.
        if self._refused and not states["working"] and not states["queued"]:
            if self._futile_refusals >= _MOST_FUTILE_REFUSALS:
                return "runaway"
            self._give_refusal(next(iter(self._refused)))
            return None
        if states["person"] == states.total():
            self._tick()
            if states["person"] == states.total():
                return "paused"
        await self._wait(opens_at)
        return None

    # Records

    async def _reuse(self, call: PendingCall) -> None:
        record = call.record
        assert record is not None
        if record.status == "ok" and (problem := await self._flow.problem(call, record.value)):
            self._matcher.refuse(call, f"its answer no longer validates ({problem})")
        else:
            self._recorder.write(events.Reused(id=record.id, **_placement(call)))
            await self._flow.deliver(call, record)

    # Live calls

    def _dispatch(self, call: PendingCall) -> None:
        job = self._jobs[call.number] = Job(self._context, call, self._journal_call(call))
        if call.cancelled:
            return self._finish(job, "cancelled")
        try:
            job.ticket = call.effect.ticket(job, partial(self._decided, job))
        except AgentError as error:
            return self._finish(job, "failed", error=error)
        if job.ticket is None:
            return self._decided(job, None)
        job.set_state("queued")
        return self._context.admission.enter(job.ticket)

    def _journal_call(self, call: PendingCall) -> Record:
        old, earlier = call.record, self._explainer.counterpart(call)
        # A call that a crash caught in flight keeps its id, so that its vendor can pick it up.
        goes_on = old is not None and not old.finished and not old.void
        id = old.id if old and goes_on else secrets.token_hex(6)
        self._recorder.write(
            events.Called(
                id=id,
                kind=call.kind,
                key=call.key,
                access=call.access,
                **_placement(call),
                replaces=old.id if old and not goes_on else None,
                why=self._explainer.why(call, earlier),
                request=call.request,
            )
        )
        if call.access == "read" and earlier and 0 < earlier.order < self._last_old_write:
            self._last_old_write = 0
            self._recorder.say(
                f"`{call.label}` runs again and will see what this run wrote after its first run: "
                "nothing rolls the tree back",
                "warning",
            )
        return self._context.run.records[id]

    def _brake_on(self, ticket: Ticket) -> BrakeError | None:
        return self._context.brakes.refusal(counted=ticket.counted)

    def _decided(self, job: Job, refusal: Refusal | None) -> None:
        if refusal is not None:
            return self._fail(job, refusal)
        job.set_state("working")
        job.scope = anyio.CancelScope()
        self._group.start_soon(self._perform, job, job.scope)
        return None

    async def _perform(self, job: Job, scope: anyio.CancelScope) -> None:
        effect, order = job.call.effect, self._context.order
        with scope:
            try:
                if job.call.cancelled:
                    await anyio.lowlevel.checkpoint()
                if order.dry_run:
                    self._context.part(Repeats).count(job.call.kind, job.call.label)
                async with self._context.gate.hold(job):
                    if job.ticket is None:
                        await job.begin()
                    value = await (effect.dry_run if order.dry_run else effect.perform)(job)
                return self._finish(job, "ok", value=value)
            except (FlowError, BrakeError) as error:
                return self._fail(job, error)
            except Abandoned:
                return self._release(job)
            except Exception as error:
                return self._fail(job, FlowError(f"{job.call.label} failed: {error!r}"))
        return self._finish(job, "cancelled")

    def _fail(self, job: Job, error: FlowError | BrakeError) -> None:
        if not isinstance(error, BrakeError):
            return self._finish(job, "failed", error=error)
        self._release(job)
        self._refused[job] = error
        self._futile_refusals += self.brake is not None
        return None

    def _give_refusal(self, job: Job) -> None:
        if self.brake is None:
            self.brake, self.waiting_at_brake = self._refused[job], len(self._refused)
        self._finish(job, "failed", error=self._refused.pop(job))

    def _cancel(self, call: PendingCall) -> None:
        job = self._jobs.get(call.number)
        if record := job.record if job else call.record:
            self._cut_short.append(record.id)
        if job is None or job.record.finished:
            return
        if job.scope is not None:
            job.scope.cancel()
        elif job in self._refused:
            self._give_refusal(job)  # Or a timeout would hide the brake.
        else:
            self._finish(job, "cancelled")

    def _release(self, job: Job) -> None:
        job.scope = None
        job.set_state(None)
        if job.ticket is not None:
            self._context.admission.leave(job.ticket)
            job.ticket = None

    def _finish(
        self,
        job: Job,
        status: events.Outcome,
        *,
        value: Json = None,
        error: BaseException | None = None,
    ) -> None:
        self._release(job)
        clock = self._context.clock
        self._recorder.write(
            events.Finished(
                id=job.record.id,
                status=status,
                elapsed=round(clock.now(), 6),
                skipped=round(clock.skipped, 6) or None,
                spent=self._context.run.spent,
                error=None if error is None else failure_of(error),
                value=value,
            )
        )
        self._finished.append((job, self._recorder.writer.written))

    async def _deliver(self, job: Job, rows: int) -> None:
        if await self._recorder.commit(rows):
            del self._jobs[job.call.number]
            self._cut_short.clear()
            await self._flow.deliver(job.call, job.record)
            if job.call.is_timeout and self._cut_short:
                job.note(cancels=tuple(self._cut_short))

    # Time, and the world outside

    def _log(self, logged: Logged) -> None:
        self._recorder.write(
            events.Logged(text=logged.text, level=logged.level, phase=logged.phase)
        )

    def _steered(self) -> None:
        if self._context.order.controls.cancelled:
            self._flow.abandon()
        self._wake()

    def _wake(self) -> None:
        self._woken = True
        if self._sleeper is not None:
            self._sleeper.cancel()

    def _keep_time(self) -> None:
        self._context.clock.ring_due()
        if time.monotonic() >= self._next_tick:
            self._tick()

    def _tick(self) -> None:
        self._next_tick = time.monotonic() + _TICK
        if self._context.inbox.take_stop():
            self._context.order.controls.cancel()
        chore: Callable[[], None]
        for chore in self._context.on_tick:
            chore()

    async def _wait(self, opens_at: float | None) -> None:
        """Until there is news, an alarm is due, or admission `opens_at`."""
        clock, states = self._context.clock, self._context.states
        self._woken = False
        await anyio.lowlevel.checkpoint()
        if self._woken:
            return None
        waits = [clock.until_next(), None if opens_at is None else max(0, opens_at - clock.now())]
        soonest = min((wait for wait in waits if wait is not None), default=None)
        only_sleeping = states["working"] + states["timer"] + states["prompt"] == clock.sleepers
        if self._context.virtual and only_sleeping and soonest is not None:
            return clock.skip(soonest)
        pause = _STALLED if clock.steady else _TICK if soonest is None else min(soonest, _TICK)
        with anyio.CancelScope() as self._sleeper:
            await anyio.sleep(pause)
            if clock.steady:
                clock.skip(pause)
        self._sleeper = None
        return None


def _placement(call: PendingCall) -> dict[str, Json]:
    return {
        "label": call.label,
        "phase": call.phase,
        "number": call.number,
        "task": call.task,
        "previous": call.previous,
        "follows": call.follows,
    }
