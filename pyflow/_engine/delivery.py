"""The main loop of an attempt: deliver records first, then run the rest live and deliver that."""

import time
from itertools import islice
from typing import Literal

import anyio

from pyflow._engine.dispatch import Dispatcher, placement
from pyflow._engine.effect import LiveCall, PendingCall
from pyflow._engine.flow import MOST_AHEAD, Flow
from pyflow._engine.recorder import Recorder
from pyflow._engine.resume import Resumer
from pyflow._engine.tracking.rewinding import Waits
from pyflow._engine.workload import Chores, Workload
from pyflow._journal import events
from pyflow._sandbox.channel import ChildLost, Joined, Logged
from pyflow._scheduler.scheduler import Scheduler

_TICK = 0.1
# A steady clock moves on only after real work has stalled, or a slow disk could change a schedule.
_STALLED = 2.0

Stop = Literal["ended", "paused", "interrupted", "runaway", "lost"]


class Delivery:
    """Drives one flow until it ends, or has to stop."""

    def __init__(
        self,
        flow: Flow,
        dispatcher: Dispatcher,
        recorder: Recorder,
        scheduler: Scheduler,
        workload: Workload,
        chores: Chores,
        resumer: Resumer,
    ) -> None:
        self.lost: ChildLost | None = None
        self._flow, self._dispatcher, self._recorder = flow, dispatcher, recorder
        self._admission, self._workload, self._clock = (
            scheduler.admission,
            workload,
            scheduler.clock,
        )
        self._matcher, self._controls, self._chores = dispatcher.matcher, workload.controls, chores
        self._resumer, self._next_tick = resumer, 0.0
        self._stale: set[PendingCall] = set()
        """The calls that have a record, and wait for a person's word on it."""
        self._expected, self._forecast = resumer.forecast()
        flow.on_log, flow.on_join, flow.on_cancel = self._log, self._join, self._cancel
        flow.on_dismiss = self._dismiss
        self._controls.on_change = self._steered

    async def run(self) -> Stop:
        stop: Stop = "interrupted"
        failure = None
        async with anyio.create_task_group() as group:
            self._dispatcher.group = self._workload.group = group
            try:
                stop = await self._drive()
            except Exception as error:
                failure = error  # Raised outside, or it would come wrapped in a group.
            finally:
                self._admission.close()
            self._flow.abandon()
            group.cancel_scope.cancel()
        if failure:
            raise failure
        return stop

    async def _drive(self) -> Stop:
        try:
            await self._flow.start(self._matcher, self._expected)
            while self._flow.ending is None and not self._workload.is_ending:
                self._keep_time()
                if call := self._matcher.next_recorded():
                    await self._reuse(call)
                elif calls := self._matcher.take_live():
                    self._forecast.clear()
                    self._dispatcher.explainer.expect(calls)
                    for call in calls:
                        self._go_live(call)
                elif self._dispatcher.finished:
                    await self._deliver(*self._dispatcher.finished.popleft())
                elif stop := await self._idle():
                    return stop
            if self._flow.ending is not None:
                return "ended"
        except ChildLost as error:
            self.lost = None if self._controls.cancelled else error
            self._controls.draining = True
        self._admission.close()
        while self._workload.states["working"] and not self._controls.cancelled:
            await self._wait(None)
            self._keep_time()
        return "lost" if self.lost else "interrupted"

    def _go_live(self, call: PendingCall) -> None:
        """A call that lost a race last time does not get to win while the winner is in doubt."""
        if self._stale and call.record and call.record.status == "cancelled":
            self._stale.add(call)
        else:
            self._dispatcher.dispatch(call)

    async def _reuse(self, call: PendingCall) -> None:
        record = call.record
        assert record is not None
        if record.status == "ok" and (problem := await self._flow.problem(call, record.value)):
            return self._matcher.refuse(call, f"its answer no longer validates ({problem})")
        try:
            if why := await self._resumer.objection(call):
                return self._matcher.refuse(call, why)
        except Waits:
            return self._stale.add(call)
        key = None if call.key == record.key else call.key
        self._recorder.write(events.Reused(id=record.id, **placement(call), key=key))
        if not (
            self._forecast and self._forecast.popleft() is record and self._flow.is_as_expected
        ):
            self._forecast.clear()
        return await self._flow.deliver(call, record, self._forecast, recorded=True)

    def _cancel(self, call: PendingCall) -> None:
        self._dispatcher.cancel(call)
        if call in self._stale:
            self._stale.remove(call)
            self._matcher.give_back(call)

    async def _deliver(self, call: LiveCall, rows: int) -> None:
        # While no request can have a record, nothing comes between the outcomes that are ready.
        ready = (
            ()
            if self._flow.is_ahead or self._matcher.has_spare_records
            else self._dispatcher.finished
        )
        then = list(islice(ready, MOST_AHEAD))
        if await self._recorder.commit(then[-1][1] if then else rows):
            cut_short = self._dispatcher.forget(call)
            await self._flow.deliver(call.pending, call.record, (each.record for each, _ in then))
            if call.pending.is_timeout and cut_short:
                call.note(cancels=tuple(cut_short))

    async def _idle(self) -> Stop | None:
        """Nothing is left to deliver, so start what may start, and wait for news."""
        dispatcher, states = self._dispatcher, self._workload.states
        opens_in = self._admission.admit()
        if dispatcher.finished:
            return None
        # A refusal is held back while anything runs, or a TaskGroup would cancel paid work.
        if dispatcher.has_refusals and not states["working"] and not states["queued"]:
            return None if dispatcher.give_a_refusal() else "runaway"
        if self._needs_a_person():
            self._tick()
            if self._needs_a_person():
                return "paused"
        await self._wait(opens_in)
        return None

    def _needs_a_person(self) -> bool:
        """Whether nothing else can go on. No timeout runs out on a question of pyflow's own."""
        states, has_questions = self._workload.states, self._stale or self._dispatcher.has_waited
        return states["person"] + (states["timer"] if has_questions else 0) == states.total()

    async def _wait(self, opens_in: float | None) -> None:
        """Until there is news, an alarm is due, or admission opens."""
        clock, states = self._clock, self._workload.states
        if await self._workload.has_news():
            return
        waits = [wait for wait in (clock.until_next(), opens_in) if wait is not None]
        only_sleeping = states["working"] + states["timer"] + states["prompt"] == clock.sleepers
        if clock.virtual and only_sleeping and waits:
            clock.skip(min(waits))
        elif not clock.steady:
            await self._workload.sleep(min([*waits, _TICK]))
        elif await self._workload.sleep(_STALLED):
            clock.skip(_STALLED)

    def _keep_time(self) -> None:
        self._clock.ring_due()
        if time.monotonic() >= self._next_tick:
            self._tick()

    def _tick(self) -> None:
        self._next_tick = time.monotonic() + _TICK
        for chore in self._chores.each_tick:
            chore()

    def _log(self, logged: Logged) -> None:
        self._recorder.write(
            events.Logged(text=logged.text, level=logged.level, phase=logged.phase)
        )

    def _join(self, joined: Joined) -> None:
        self._recorder.write(events.Joined(number=joined.number, after=joined.after))

    def _dismiss(self, id: str) -> None:
        if (record := self._recorder.run.records.get(id)) and record.status == "failed":
            self._recorder.write(events.Noted(id=id, dismissed=True))

    def _steered(self) -> None:
        if self._controls.cancelled:
            self._flow.abandon()
        self._workload.wake()
