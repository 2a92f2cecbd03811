"""Taking a turn at a vendor, watched for silence and for time. Runs and workers both use this."""

import math
from functools import partial

import anyio

from pyflow._base.clock import Alarm, Clock
from pyflow._base.protocol import MAX_TEXT, check_size
from pyflow.errors import AgentError, BrakeError
from pyflow.vendors._base import Emit, Event, Request, SessionLost, Text, Vendor


class TurnRunner:
    """One call's turns. Together they get the request's `timeout`."""

    def __init__(self, name: str, vendor: Vendor, clock: Clock) -> None:
        self.was_cut_off = False
        """Whether the last turn was stopped from this side."""
        self._name, self._vendor, self._clock = name, vendor, clock
        self._worked = self._heard_at = 0.0
        self._streamed: list[str] = []
        self._room = MAX_TEXT
        self._own_fault: Exception | None = None
        self._stopping: tuple[Alarm, AgentError] | None = None
        self._alarm: Alarm | None = None
        self._scope = anyio.CancelScope()

    def stop(self, error: AgentError, *, within: float) -> None:
        """End the turn with `error`, unless it ends by itself within so many seconds."""
        if self._stopping is None:
            alarm = self._clock.call_at(self._clock.now() + within, self._scope.cancel)
            self._stopping = alarm, error
        if not within:
            self._scope.cancel()

    async def take(self, request: Request, emit: Emit) -> str:
        """The turn's text. What goes wrong at the vendor is an `AgentError`, or `SessionLost`."""
        began = self._heard_at = self._clock.now()
        self._streamed, self._room, self.was_cut_off = [], MAX_TEXT, False
        try:
            return _checked(await self._watched(request, began, partial(self._hear, emit)))
        except AgentError as error:
            error.raw = (error.raw or "".join(self._streamed))[:MAX_TEXT]
            raise
        except SessionLost:
            raise
        except (Exception, BrakeError) as error:
            if self._own_fault is not None:
                raise self._own_fault from None
            message = f"the vendor {self._name} failed: {type(error).__name__}: {error}"
            raise AgentError(message, kind="vendor", raw="".join(self._streamed)) from error
        finally:
            self._worked += self._clock.now() - began

    async def _watched(self, request: Request, began: float, emit: Emit) -> object:
        due = began + (request.timeout or math.inf) - self._worked
        patience = request.idle_timeout or math.inf
        try:
            with anyio.CancelScope() as self._scope:
                self._look_at_the_clock(due, patience)
                return await self._vendor.turn(request, emit)
        except anyio.get_cancelled_exc_class():
            self.was_cut_off = True
            raise
        finally:
            if self._alarm is not None:
                self._alarm.cancel()
                self._alarm = None
            if self._stopping is not None:
                self._stopping[0].cancel()
        self.was_cut_off = True
        if self._stopping is not None:
            raise self._stopping[1]
        if due <= self._heard_at + patience:
            raise AgentError(f"no answer within timeout={request.timeout:g}", kind="timeout")
        raise AgentError(f"no sign of life for idle_timeout={patience:g}", kind="stalled")

    def _look_at_the_clock(self, due: float, patience: float) -> None:
        next_look = min(due, self._heard_at + patience)
        if next_look <= self._clock.now() + 1e-6:
            self._scope.cancel()
        elif next_look < math.inf:
            look = partial(self._look_at_the_clock, due, patience)
            self._alarm = self._clock.call_at(next_look, look)

    def _hear(self, emit: Emit, event: Event) -> None:
        self._heard_at = self._clock.now()
        if isinstance(event, Text) and self._room > 0:
            self._streamed.append(event.text)
            self._room -= len(event.text)
        try:
            emit(event)
        except Exception as error:
            self._own_fault = error  # It passes through the vendor, who is not to blame.
            raise


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"its turn() gave {type(text).__name__}, not text")
    try:
        check_size(text, "the answer")
    except ValueError as error:
        raise AgentError(str(error), kind="too_long", raw=text) from None
    return text
