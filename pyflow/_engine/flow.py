"""The flow as the host sees it: something that takes outcomes, and makes calls with keys."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import Any

from pydantic import ValidationError

from pyflow._base.config import Limits
from pyflow._base.protocol import Json, Program
from pyflow._engine.effect import Effects, KeyInputs, PendingCall
from pyflow._journal.matching import Call, Matcher, key_of, what_of
from pyflow._journal.record import Record
from pyflow._sandbox import channel
from pyflow._sandbox.channel import (
    Asked,
    Cancelled,
    Checked,
    ChildLost,
    Dismissed,
    Ended,
    Joined,
    Loaded,
    Logged,
    Next,
    Refused,
)
from pyflow._sandbox.launcher import Child
from pyflow.errors import UsageError

MOST_AHEAD = 256


class Flow:
    """Feeds each step's calls and cancellations to a `Matcher`."""

    def __init__(
        self,
        child: Child,
        limits: Limits,
        inputs: KeyInputs,
        effects: Effects,
        *,
        redact: Callable[[Json], Json] | None = None,
    ) -> None:
        self.ending: Ended | None = None
        self._early_logs: list[Logged] = []
        self.on_log: Callable[[Logged], None] = self._early_logs.append
        self.on_join: Callable[[Joined], None] = lambda joined: None
        self.on_cancel: Callable[[PendingCall], None] = lambda call: None
        self.on_dismiss: Callable[[str], None] = lambda id: None
        self._channel = channel.Channel(child, limits.step_cpu_seconds)
        self._limits, self._inputs, self._effects, self._redact = limits, inputs, effects, redact
        self._matcher: Matcher[PendingCall]
        self._calls: dict[int, PendingCall] = {}
        self._ahead: deque[Record] = deque()
        """Outcomes that were sent ahead. The child has taken the first."""
        self._most_ahead = 1
        self._expected: Sequence[int] = ()
        self.is_as_expected = True
        """Whether each request so far is the one that the last attempt had at its number."""

    async def load(
        self,
        program: Program,
        args: dict[str, Json],
        *,
        typed_in: Collection[str] = (),
        seed: str,
        wall: float,
        unconfined: bool,
    ) -> Loaded:
        """Confine the child, compile the flow and validate its arguments, or raise `UsageError`."""
        message = {
            "op": "load",
            "program": program,
            "args": args,
            "typed_in": list(typed_in),
            "seed": seed,
            "wall": wall,
            "limits": self._limits.model_dump(),
            "roles": list(self._inputs.roles),
            "checkout": self._inputs.checkout,
            "unconfined": unconfined,
            "policy": channel.POLICY,
        }
        try:
            replies = await self._channel.exchange(message)
        except ChildLost as error:
            raise UsageError(f"the flow could not be loaded: {error}") from None
        for reply in replies:
            if isinstance(reply, Logged):
                self.on_log(reply)
            elif isinstance(reply, Loaded):
                return reply
            elif isinstance(reply, Refused):
                raise UsageError(reply.message)
        raise UsageError("the flow could not be loaded: its process gave no answer")

    async def start(self, matcher: Matcher[PendingCall], expected: Sequence[int] = ()) -> None:
        """`expected` has the checksum of each request of the last attempt, by its number."""
        self._matcher, self._expected = matcher, expected
        for logged in self._early_logs:
            self.on_log(logged)
        await self._step({"op": "start", "expected": expected})

    @property
    def is_ahead(self) -> bool:
        return bool(self._ahead)

    async def deliver(
        self,
        call: PendingCall,
        record: Record,
        then: Iterable[Record] = (),
        *,
        recorded: bool = False,
    ) -> None:
        """`then` are the outcomes that will come next, unless the flow does something unforeseen.

        Some are sent ahead, so that the child need not wait. Each still has to be delivered.
        """
        del self._calls[call.number]
        self._matcher.delivered(call)
        if self._ahead:
            if self._ahead.popleft() is not record:
                raise ChildLost("the flow's process has taken an outcome out of turn")
            return await self._step(None)
        message = _outcome(record, call)
        if ahead := list(islice(then, self._most_ahead)):
            outcomes = [_outcome(each, each) for each in ahead]
            message |= {"then": outcomes, "recorded": recorded}
            self._ahead, self._most_ahead = deque(ahead), min(2 * len(ahead), MOST_AHEAD)
        return await self._step(message)

    async def problem(self, call: Call, value: Json) -> str | None:
        """Why the flow would not accept `value` for `call`."""
        is_checked_already = self._ahead and self._ahead[0] is call.record
        if not call.checked or call.cancelled or is_checked_already:
            return None
        message = {"op": "check", "number": call.number, "value": value}
        for reply in await self._channel.exchange(message):
            if isinstance(reply, Checked):
                return reply.problem
        raise ChildLost("the flow's process did not answer a check")

    def abandon(self) -> None:
        self._channel.abandon()

    async def _step(self, message: Json) -> None:
        outbound = deque([message])
        while outbound:
            made, cancelled = [], []
            replies = await self._channel.exchange(outbound.popleft())
            if self._ahead and not (replies and isinstance(replies[-1], Next)):
                self._ahead.clear()
                self._most_ahead = 1
            for reply in replies:
                if isinstance(reply, Asked):
                    try:
                        made.append(self._resolve(reply))
                    except ValueError as error:
                        outbound.append(_bounce(reply, error))
                elif isinstance(reply, Joined):
                    self.on_join(reply)
                elif isinstance(reply, Cancelled):
                    cancelled.append(reply.number)
                elif isinstance(reply, Logged):
                    self.on_log(reply)
                elif isinstance(reply, Dismissed):
                    for id in reply.calls:
                        self.on_dismiss(id)
                elif isinstance(reply, Ended):
                    self.ending = reply
            if made:
                self._matcher.request(made)
            for number in cancelled:
                if call := self._calls.get(number):
                    self._matcher.cancel(call)
                    self.on_cancel(call)

    def _resolve(self, asked: Asked) -> PendingCall:
        if asked.kind not in self._effects or asked.number in self._calls:
            raise ChildLost(f"the flow's process made a call that cannot be: {asked.kind:.40}")
        self.is_as_expected &= asked.checksum in self._expected[asked.number : asked.number + 1]
        arguments = self._effects[asked.kind].Request.model_validate(asked.request)
        identity, access, label, is_timeout, details = arguments.resolve(self._inputs)
        # An option that is not set is not in the key, so that a new option changes no old key.
        request = {name: value for name, value in identity.items() if value is not None}
        if self._redact:
            request = self._redact(request)
        call = self._calls[asked.number] = PendingCall(
            number=asked.number,
            kind=asked.kind,
            key=key_of(asked.kind, request, access, asked.writes),
            request=request,
            access=access,
            label=label,
            phase=asked.phase,
            task=asked.task,
            place=asked.place,
            checksum=asked.checksum,
            line=asked.line,
            previous=asked.previous,
            progress=asked.progress,
            latest_write=asked.latest,
            after=asked.after,
            checked=asked.checked,
            is_timeout=is_timeout,
            details=details,
            arguments=arguments,
        )
        return call


def _outcome(record: Record, call: Call | Record) -> dict[str, Json]:
    tells_of_failure = record.kind == "command" and record.value and record.value["exit_code"]
    return {
        "op": "deliver",
        "number": call.number,
        "id": record.id,
        "what": what_of(call.key),
        "write": call.access == "write" or record.wrote,
        "status": "failed" if tells_of_failure else record.status,
        "value": record.value,
        "error": record.error,
        "wall": record.wall,
        "elapsed": record.elapsed,
        "spent": record.spent,
    }


def _bounce(asked: Asked, error: ValueError) -> dict[str, Any]:
    """The outcome of a request that makes no sense. It needs no row: it is the same every time."""
    problem = str(error)
    if isinstance(error, ValidationError):
        problem = "; ".join(
            f"{each['loc'][0]}={each['input']!r:.80}: {each['msg'].removeprefix('Value error, ')}"
            for each in error.errors()
        )
    return {
        "op": "deliver",
        "number": asked.number,
        "status": "failed",
        "error": {"type": "ValueError", "message": f"{asked.kind}(): {problem}"},
        "wall": 0,
        "elapsed": 0,
        "spent": (0, 0, 0),
    }
