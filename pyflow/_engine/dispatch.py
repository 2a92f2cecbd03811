"""Live calls: each is journaled, admitted, carried out by its effect, and its outcome journaled."""

import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import get_args

import anyio
from anyio.abc import TaskGroup

from pyflow._base.faults import InternalError, internal_error
from pyflow._base.protocol import Access, Json, failure_of
from pyflow._engine.effect import Abandoned, Effect, LiveCall, PendingCall
from pyflow._engine.flow import Flow
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.resume import Resumer, matcher_for
from pyflow._engine.tracking.rewinding import MoveFailed, Rewinder, Waits
from pyflow._engine.workload import Workload
from pyflow._journal import events
from pyflow._journal.events import PROJECT
from pyflow._journal.explain import Explainer
from pyflow._journal.matching import Call
from pyflow._journal.record import Record
from pyflow._sandbox.channel import ChildLost
from pyflow._scheduler.admission import Refusal
from pyflow._scheduler.placeholders import Repeats
from pyflow._scheduler.scheduler import Scheduler
from pyflow.errors import AgentError, BrakeError, FlowError, NotAllowed
from pyflow.vendors._base import SessionLost

_MOST_FUTILE_REFUSALS = 100

_Work = Callable[[Effect, LiveCall], Awaitable[None]]


class Dispatcher:
    def __init__(
        self,
        effects: dict[str, Effect],
        options: RunOptions,
        flow: Flow,
        recorder: Recorder,
        scheduler: Scheduler,
        workload: Workload,
        rewinder: Rewinder,
        resumer: Resumer,
    ) -> None:
        self.matcher = matcher_for(recorder.run)
        self.group: TaskGroup
        self.finished: deque[tuple[LiveCall, int]] = deque()
        """Calls to deliver, each with the number of rows that have to be on disk first."""
        self.brake: BrakeError | None = None
        self.waiting_at_brake = 0
        self.has_waited = False
        """Whether a call waits for a person to say what becomes of a write."""
        self.fault: InternalError | MoveFailed | None = None
        self._effects, self._options, self._flow = effects, options, flow
        self._recorder, self._scheduler, self._workload = recorder, scheduler, workload
        self.explainer = Explainer(recorder.run, self.matcher.is_claimed)
        self._calls: dict[int, LiveCall] = {}
        self._scopes: dict[LiveCall, anyio.CancelScope] = {}
        self._refused: dict[LiveCall, BrakeError] = {}
        self._cut_short: list[str] = []
        self._futile_refusals = 0
        self._repeats, self._rewinder, self._resumer = Repeats(), rewinder, resumer

    def dispatch(self, pending: PendingCall) -> None:
        record, effect = self._journal(pending), self._effects[pending.kind]
        call = LiveCall(pending, record, self._recorder, self._workload, self._validate)
        self._calls[pending.number] = call
        if pending.cancelled:
            return self._finish(call, "cancelled")
        if self._options.preview:
            return self._start(call, self._foresee)
        try:
            if self._options.max_access != "write":
                _check_access(effect, pending, self._options.max_access)
            call.ticket = effect.ticket(pending.arguments, call, partial(self._decided, call))
        except (AgentError, NotAllowed) as error:
            return self._finish(call, "failed", error=error)
        if call.ticket is None:
            return self._decided(call, None)
        if effect.may_recall(pending.arguments, call):
            return self._start(call, self._recall)
        return self._queue(call)

    def _queue(self, call: LiveCall) -> None:
        assert call.ticket is not None
        call.set_state("queued")
        self._scheduler.admission.enter(call.ticket)

    def _journal(self, call: PendingCall) -> Record:
        old, earlier = call.record, self.explainer.counterpart(call)
        # A call that a crash caught in flight keeps its id, so that its vendor can pick it up.
        goes_on = old is not None and (old.superseded or not (old.finished or old.again))
        id = old.id if old and goes_on else self._new_id(call)
        self._recorder.write(
            events.Called(
                id=id,
                kind=call.kind,
                key=call.key,
                access=call.access,
                **placement(call),
                replaces=old.id if old and not goes_on else None,
                stands_for=earlier.id if earlier and earlier is not old else None,
                why=self.explainer.why(call, earlier),
                request=call.request,
                details=call.details,
            )
        )
        return self._recorder.run.records[id]

    def _new_id(self, call: PendingCall) -> str:
        episodes = self._options.episodes
        return (episodes and episodes.claim(call.key)) or secrets.token_hex(6)

    def _decided(self, call: LiveCall, refusal: Refusal | None) -> None:
        if refusal is not None:
            return self._fail(call, refusal)
        return self._start(call, self._carry_out)

    def _start(self, call: LiveCall, work: _Work) -> None:
        call.set_state("working")
        scope = self._scopes[call] = anyio.CancelScope()
        self.group.start_soon(self._see_through, call, scope, work, name="pyflow call")

    async def _see_through(self, call: LiveCall, scope: anyio.CancelScope, work: _Work) -> None:
        with scope:
            try:
                if call.pending.cancelled:
                    await anyio.lowlevel.checkpoint()
                return await work(self._effects[call.pending.kind], call)
            except (FlowError, BrakeError) as error:
                return self._fail(call, error)
            except OSError as error:
                return self._fail(call, FlowError(f"{call.record.label} failed: {error}"))
            except Waits:
                self.has_waited = True
                return self._release(call)
            except Abandoned:
                return self._release(call)
            except Exception as error:
                # The call stays open for a resume, and those that are running are not wasted.
                self.fault = self.fault or as_fault(error, self._recorder.run_dir)
                self._workload.controls.drain()
                return self._release(call)
        return self._finish(call, "cancelled")

    async def _recall(self, effect: Effect, call: LiveCall) -> None:
        await self._prepare(effect.trees_of(call.record))
        if recalled := await effect.recall(call.pending.arguments, call):
            return self._finish(call, "ok", value=recalled.value, hit=recalled.hit)
        await anyio.lowlevel.checkpoint_if_cancelled()
        del self._scopes[call]
        return self._queue(call)

    async def _foresee(self, effect: Effect, call: LiveCall) -> None:
        """For a preview: go on with an answer that the cache has, or with a look at the files."""
        arguments, trees = call.pending.arguments, effect.trees_of(call.record)
        await self._prepare(trees)
        with suppress(AgentError):  # Its vendor cannot be used here.
            may_hit = self._are_as_on_disk(trees) and effect.may_recall(arguments, call)
            if may_hit and (recalled := await effect.recall(arguments, call)):
                return self._finish(call, "ok", value=recalled.value, hit=recalled.hit)
        return await self._carry_out(effect, call)

    def _are_as_on_disk(self, trees: Sequence[str]) -> bool:
        return all(tree == PROJECT and not self._rewinder.has_pretended(tree) for tree in trees)

    async def _carry_out(self, effect: Effect, call: LiveCall) -> None:
        around = self._options.around
        try:
            if around is None:
                value = await self._perform(effect, call)
            else:
                async with around(effect, call):
                    value = await self._perform(effect, call)
        finally:
            self._workload.calls_done += not effect.only_looks
        self._finish(call, "ok", value=value)

    async def _prepare(self, trees: Sequence[str]) -> None:
        for tree in trees:
            if tree not in self._rewinder.ready:
                await self._rewinder.prepare(tree)

    async def _perform(self, effect: Effect, call: LiveCall) -> Json:
        pending, dry_run = call.pending, self._options.dry_run
        if dry_run and not effect.is_agent:  # Agent calls have a limit of their own.
            self._repeats.count(pending.kind, pending.label)
        rewinder, trees = self._rewinder, effect.trees_of(call.record)
        await self._prepare(trees)
        if call.record.steps:
            await rewinder.go_on(call.record)
        if effect.lands_its_tree and not dry_run:
            await self._resumer.judge_tree(call.record.tree)
            if opening := self._recorder.run.records.get(call.record.tree):
                await rewinder.reopen(opening)
        if self._options.preview and not (effect.only_looks and self._are_as_on_disk(trees)):
            raise Abandoned
        if call.ticket is None:
            await call.begin()
        try:
            return await (effect.dry_run if dry_run else effect.perform)(pending.arguments, call)
        except SessionLost:  # Its next agent would not know of the half that is in the files.
            call.note(session="")
            await rewinder.go_on(call.record)
            return await effect.perform(pending.arguments, call)

    async def _validate(self, call: Call, value: Json) -> str | None:
        try:
            with anyio.CancelScope(shield=True):
                return await self._flow.problem(call, value)
        except ChildLost:
            pass  # It is paid for, so keep it. A resume will check it.
        return None

    def _fail(self, call: LiveCall, error: FlowError | BrakeError) -> None:
        if not isinstance(error, BrakeError):
            return self._finish(call, "failed", error=error)
        self._release(call)
        self._refused[call] = error
        self._futile_refusals += self.brake is not None
        return None

    @property
    def has_refusals(self) -> bool:
        return bool(self._refused)

    def give_a_refusal(self) -> bool:
        """Let a brake's error through to the flow. False once it has shrugged off too many."""
        if self._futile_refusals >= _MOST_FUTILE_REFUSALS:
            return False
        self._give_refusal(next(iter(self._refused)))
        return True

    def _give_refusal(self, call: LiveCall) -> None:
        if self.brake is None:
            self.brake, self.waiting_at_brake = self._refused[call], len(self._refused)
        self._finish(call, "failed", error=self._refused.pop(call))

    def cancel(self, pending: PendingCall) -> None:
        call = self._calls.get(pending.number)
        if record := call.record if call else pending.record:
            self._cut_short.append(record.id)
        if call is None or call.record.finished:
            return
        if call in self._scopes:
            self._scopes[call].cancel()
        elif call in self._refused:
            self._give_refusal(call)  # Or a timeout would hide the brake.
        else:
            self._finish(call, "cancelled")

    def forget(self, call: LiveCall) -> list[str]:
        """`call` is about to be delivered. Gives a list that fills with the calls it cancels."""
        del self._calls[call.pending.number]
        self._cut_short.clear()
        return self._cut_short

    def _release(self, call: LiveCall) -> None:
        self._scopes.pop(call, None)
        call.set_state(None)
        if call.ticket is not None:
            self._scheduler.admission.leave(call.ticket)
            call.ticket = None

    def _finish(
        self,
        call: LiveCall,
        status: events.Outcome,
        *,
        value: Json = None,
        error: BaseException | None = None,
        hit: events.Hit | None = None,
    ) -> None:
        self._release(call)
        clock, recorder = self._scheduler.clock, self._recorder
        recorder.write(
            events.Finished(
                id=call.record.id,
                status=status,
                elapsed=round(clock.now(), 6),
                skipped=round(clock.skipped, 6) or None,
                spent=recorder.run.spent,
                error=None if error is None else failure_of(error),
                value=value,
                inputs=call.inputs,
                hit=hit,
            )
        )
        self.finished.append((call, recorder.writer.written))


def as_fault(error: Exception, run_dir: Path) -> InternalError | MoveFailed:
    """An error that is no call's failure, and ends the attempt."""
    return error if isinstance(error, MoveFailed) else internal_error(error, run_dir)


def exceeds(access: Access, most: Access) -> bool:
    return get_args(Access).index(access) > get_args(Access).index(most)


def _check_access(effect: Effect, call: PendingCall, most: Access) -> None:
    if effect.is_bound_by_access and exceeds(call.access, most):
        message = f'`{call.label}` needs access="{call.access}", and this run has "{most}"'
        raise AgentError(message, kind="tool_denied") if effect.is_agent else NotAllowed(message)


def placement(call: PendingCall) -> dict[str, Json]:
    """Where a call stands in its attempt, as the fields of its event."""
    return {
        "label": call.label,
        "phase": call.phase,
        "number": call.number,
        "task": call.task,
        "place": call.place,
        "checksum": call.checksum,
        "previous": call.previous,
        "after": call.after,
    }
