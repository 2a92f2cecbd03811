"""A worker's end of Temporal: three queues, and the results that the server has yet to take.

The shared queue is polled only while a slot is free. The worker's own queue, for its sessions and
for collecting, and the roll call are polled always, so that silence there means that it is gone.
"""

import asyncio
import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import anyio
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker as Poller

from pyflow._base.text import count, headline
from pyflow._fleet.dispatcher import Dispatcher
from pyflow._fleet.turns import LiveTurn
from pyflow.errors import AgentError
from pyflow.vendors._temporal import wire
from pyflow.vendors._temporal.server import FOR_EVER, LOG, Server
from pyflow.vendors._temporal.wire import Envelope, Fault, Job, Report

_UNBOUNDED = 10_000
_HOLD_SECONDS = 24 * 3600
_LAST_CALL = 3
"""How many heartbeat timeouts a draining worker waits for its results to be collected."""


@dataclass
class _Held:
    """A turn, from when it is taken until the server has its result."""

    turn: LiveTurn
    result: asyncio.Task[Envelope]
    watcher: str
    """The latest activity to watch it."""
    waited: int = 0
    """About how many seconds its result has been ready."""
    copy: Path | None = None
    """Where the result is on disk, once it has had to wait."""


class Worker:
    """Takes turns from Temporal's queues, from `run` until `leave`."""

    def __init__(self, server: Server, dispatcher: Dispatcher, say: Callable[[str], None]) -> None:
        self._server, self._settings, self._dispatcher = server, server.settings, dispatcher
        self._slots, self._say = dispatcher.slots, say
        self._held: dict[str, _Held] = {}
        self._let_go: dict[str, Report] = {}
        """What to say of the turns that were given up on, or asked for before they came."""
        self._draining = asyncio.Event()
        self._hurried = False

    def leave(self) -> None:
        """Take nothing new, and end when the turns in hand have. A second time, stop those."""
        running = [held.turn for held in self._held.values() if not held.result.done()]
        if self._draining.is_set():
            self._hurried = True
            for turn in running:
                turn.stop.cancel()
        elif running:
            self._say(f"Letting {count(len(running), 'call')} finish. Signal again to stop now.")
        self._draining.set()

    async def run(self) -> None:
        client, queue = await self._server.client(), self._settings.queue
        own = wire.own_queue(queue, self._dispatcher.name)
        pollers = [
            self._poller(client, queue, [self._turn], self._slots),
            self._poller(client, wire.roll_call_queue(queue), [self._roll_call]),
            self._poller(client, own, [self._turn, self._collect, self._release]),
        ]
        self._say(
            f"{self._dispatcher.name} serves {queue!r} at {self._settings.address}, "
            f"with {self._settings.vendor} in {count(self._slots, 'slot')}."
        )
        warnings = _Warnings(self._say)
        LOG.addHandler(warnings)
        polling = [asyncio.create_task(poller.run()) for poller in pollers]
        timing = asyncio.create_task(self._dispatcher.keep_time())
        for task in polling:
            task.add_done_callback(lambda _: self._draining.set())
        try:
            while not self._draining.is_set():
                with anyio.move_on_after(1):
                    await self._draining.wait()
                await self._forget_the_delivered()
                await self._dispatcher.release_the_forgotten()
            await asyncio.gather(*(poller.shutdown() for poller in pollers[:2]))
            await self._deliver_the_rest()
            await pollers[2].shutdown()
            await asyncio.gather(*polling)
        except RuntimeError as error:
            message = f"Temporal stopped this worker: {error.__cause__ or error}"
            raise AgentError(message, kind="unavailable") from None
        finally:
            timing.cancel()
            LOG.removeHandler(warnings)

    def _poller(
        self,
        client: Client,
        queue: str,
        activities: Sequence[Callable[..., Any]],
        slots: int = _UNBOUNDED,
    ) -> Poller:
        return Poller(
            client,
            task_queue=queue,
            activities=activities,
            identity=self._dispatcher.name,
            max_concurrent_activities=slots,
            max_concurrent_activity_task_polls=2,
            max_heartbeat_throttle_interval=timedelta(seconds=0.1),
            graceful_shutdown_timeout=FOR_EVER,
        )

    # The activities

    @activity.defn(name=wire.TURN)
    async def _turn(self, sealed: Envelope) -> Envelope:
        id = activity.info().activity_id
        if self._draining.is_set() or id in self._let_go:
            return _at_once(Report(ending="declined"))
        try:
            turn = self._dispatcher.accept(wire.unseal(Job, sealed))
        except AgentError as error:
            return _at_once(Report(ending="failed", fault=Fault(str(error), error.kind)))
        self._held[id] = _Held(turn, asyncio.create_task(self._do(id, turn)), id)
        return await self._watch(self._held[id])

    @activity.defn(name=wire.COLLECT)
    async def _collect(self, id: str) -> Envelope:
        if id in self._held:
            return await self._watch(self._held[id])
        # A server under load can hand out an activity that never arrives, or arrives late.
        return _at_once(self._let_go.setdefault(id, Report(ending="declined")))

    @activity.defn(name=wire.RELEASE)
    async def _release(self, session: str) -> None:
        await asyncio.shield(self._dispatcher.release(session))

    @activity.defn(name=wire.ROLL_CALL)
    async def _roll_call(self, _: str) -> None:
        pass

    async def _do(self, id: str, turn: LiveTurn) -> Envelope:
        sealed = await self._dispatcher.run(turn)
        report = turn.report
        if self._hurried and report.ending == "stopped":
            turn.fail(AgentError("the worker was told to stop", kind="crashed"))
            sealed = wire.seal(report, "the agent's answer and changes")
        label = headline(turn.job.request.label or turn.job.request.prompt)
        why = f": {headline(report.fault.message, 300)}" if report.fault else ""
        self._say(f"{id} `{label}`: {report.ending}{why}")
        return sealed

    async def _watch(self, held: _Held) -> Envelope:
        info = activity.info()
        held.watcher = info.activity_id
        # The coordinator's config set the timeout, and this worker's may differ from it.
        timeout = info.heartbeat_timeout or timedelta(seconds=self._settings.heartbeat_timeout)
        while not held.result.done():
            try:
                await asyncio.wait([held.result], timeout=timeout.total_seconds() / wire.BEATS)
            except asyncio.CancelledError:
                why = activity.cancellation_details()
                if not (why and why.cancel_requested):
                    # The server has given up on this activity, but nobody has on the turn.
                    return held.turn.progress()
                held.turn.stop.cancel()
            if not held.result.done():
                activity.heartbeat(held.turn.progress())
        return held.result.result()

    # Results

    async def _forget_the_delivered(self) -> None:
        """The SDK does not say whether a result arrived, so the server is asked."""
        ready = [id for id, held in self._held.items() if held.result.done()]
        await asyncio.gather(*map(self._forget_if_delivered, ready))

    async def _forget_if_delivered(self, id: str) -> None:
        held, seen = self._held[id], None
        held.waited += 1
        # Ever more rarely, since a coordinator may be away for hours.
        if held.waited.bit_count() != 1 and not self._draining.is_set():
            return
        with suppress(AgentError):
            seen = await self._server.look(held.watcher)
        if seen and seen.stage == "done" and wire.unseal(Report, seen.payload).ending:
            del self._held[id]
            if held.copy:
                shutil.rmtree(held.copy, ignore_errors=True)
        elif held.waited > _HOLD_SECONDS:
            self._give_up(id)
        elif held.copy is None:
            with suppress(OSError):  # It is in memory still.
                held.copy = await anyio.to_thread.run_sync(self._dispatcher.save, held.turn)

    async def _deliver_the_rest(self) -> None:
        if results := [held.result for held in self._held.values()]:
            await asyncio.wait(results)
        with anyio.move_on_after(_LAST_CALL * self._settings.heartbeat_timeout):
            await self._forget_the_delivered()
            while self._held and not self._hurried:
                await anyio.sleep(0.5)
                await self._forget_the_delivered()
        for id in list(self._held):
            self._give_up(id)

    def _give_up(self, id: str) -> None:
        held = self._held.pop(id)
        place = held.copy or self._dispatcher.save(held.turn)
        news = f"the result of {id} was not collected in time. It is kept in {place}"
        self._let_go[id] = Report(ending="failed", fault=Fault(news, "crashed"))
        self._say(news)


def _at_once(report: Report) -> Envelope:
    return wire.seal(report, "the worker's reasons")


class _Warnings(logging.Handler):
    """Temporal's warnings, at most one line a minute: in an outage every poller has some."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say, self._quiet_until = say, 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if record.created >= self._quiet_until:
            self._quiet_until = record.created + 60
            self._say(f"Temporal: {headline(record.getMessage(), 300)}")
