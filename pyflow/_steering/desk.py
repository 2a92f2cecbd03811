"""An attempt's side of steering: it takes orders from the inbox, and saves the calls' streams."""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from pyflow._engine.effect import Abandoned, LiveCall
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracking.rewinding import Rewinder
from pyflow._engine.workload import Chores, Workload
from pyflow._journal.events import Noted
from pyflow._scheduler.pool import PooledVendor, VendorPool
from pyflow._scheduler.scheduler import Scheduler
from pyflow._steering.helm import Helm
from pyflow._steering.orders import ENDED, Order, Orders
from pyflow._steering.streams import Stream
from pyflow.errors import FlowError

_TakeBack = Callable[..., Awaitable[str | None]]


class Desk:
    def __init__(
        self,
        recorder: Recorder,
        rewinder: Rewinder,
        scheduler: Scheduler,
        pool: VendorPool,
        workload: Workload,
        chores: Chores,
    ) -> None:
        self._recorder, self._run, self._rewinder = recorder, recorder.run, rewinder
        self._scheduler, self._pool, self._workload = scheduler, pool, workload
        self._inbox = Orders(recorder.run_dir)
        self._seen: set[str] = set()
        self._orders: defaultdict[str, deque[Order]] = defaultdict(deque)
        """By call: those that it has yet to obey."""
        self._helms: dict[str, Helm] = {}
        chores.each_tick.append(self._tick)

    @contextmanager
    def helm(self, call: LiveCall, pooled: PooledVendor) -> Iterator[Helm]:
        id = call.record.id
        stream = Stream(self._recorder.run_dir, id, self._recorder.redactor)
        helm = Helm(call, pooled, self._scheduler, stream, self._orders[id], self._carry_out)
        self._helms[id] = helm
        try:
            yield helm
        finally:
            del self._helms[id]
            stream.save(is_over=True)

    def _tick(self) -> None:
        for order in self._inbox.waiting():
            if order.name not in self._seen and order.call in self._run.records:
                self._seen.add(order.name)
                self._receive(order)
        for id in list(self._orders):
            self._draw_attention(id)
        for helm in self._helms.values():
            helm.stream.save()

    def _receive(self, order: Order) -> None:
        helm = self._helms.get(order.call)
        if order.is_among(self._run.records[order.call].steered):
            self._inbox.settle(order)  # A kill came between doing it and saying so.
        elif helm and helm.is_in_turn:
            self._workload.group.start_soon(self._check_first, order)
        else:
            self._orders[order.call].append(order)

    async def _check_first(self, order: Order) -> None:
        """An order that is refused must not cost the call its turn."""
        if refusal := await self._objection(order, self._rewinder.why_not_abandon):
            self._refuse(order, refusal)
        else:
            self._orders[order.call].append(order)
            self._draw_attention(order.call)

    def _draw_attention(self, id: str) -> None:
        record, orders, helm = self._run.records[id], self._orders[id], self._helms.get(id)
        if record.finished:
            for order in self._orders.pop(id):
                self._refuse(order, ENDED)
        elif orders and helm:
            helm.interrupt()
        elif orders and record.used_in == self._run.last.number:
            self._scheduler.admission.call_out(record.number)

    async def _objection(self, order: Order, take_back: _TakeBack) -> str | None:
        """Why the order cannot be carried out. `take_back` does that part of it, or only checks."""
        record, verb = self._run.records[order.call], order.act.act
        pooled = self._pool.existing(record.vendor)
        if verb != "skip" and pooled and pooled.vendor.capabilities.reattaches:
            return (
                f"it has been sent to a worker of {pooled.name}, which can only be stopped. "
                "Skip it, and run it again with `pyflow resume --redo`"
            )
        if verb == "retry" and (brake := self._scheduler.brakes.refusal(counted=True)):
            return str(brake)
        try:
            return (
                None if verb == "tell" else await take_back(record, even_unsure=order.even_unsure)
            )
        except (FlowError, OSError) as error:
            return str(error)

    async def _carry_out(self, order: Order) -> str | None:
        """Called by the call's own task, which has stopped its agent."""
        if refusal := await self._objection(order, self._rewinder.abandon):
            self._refuse(order, refusal)
            return refusal
        recorder = self._recorder
        recorder.write(Noted(id=order.call, steered=order.act))
        if not await recorder.commit(recorder.writer.written):
            raise Abandoned
        self._inbox.settle(order)
        return None

    def _refuse(self, order: Order, why: str) -> None:
        self._inbox.settle(order, why)
        if order.act.at < self._run.last.started:  # Whoever gave it is no longer waiting.
            label = self._run.records[order.call].label
            self._recorder.say(f"cannot {order.act.act} `{label}`: {why}", "warning")
