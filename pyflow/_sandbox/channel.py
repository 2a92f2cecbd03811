"""The host's end of the pipes. Nothing that the child sends is trusted before it is validated."""

import os
import select
import time
from typing import Annotated, Any, Literal

import anyio
from msgspec import Meta, Struct, convert, json

from pyflow._base.protocol import MAX_LINE, Json, SpinWait, check_nesting, pack, unpack
from pyflow._sandbox.launcher import Child
from pyflow.errors import FlowError

POLICY = True
"""Whether the child applies its compile policy. Only the test of confinement turns it off."""

# Most steps take microseconds. Waiting that long in place is cheaper than a turn of the loop.
_BLOCK_MS = 1
_YIELD_EVERY = 0.005
_LOOK_EVERY = 0.1


class ChildLost(FlowError):
    """The flow's process died, broke the protocol, or was stopped by a guard."""


class _Message(Struct, tag_field="op", forbid_unknown_fields=True):
    pass


class Asked(_Message, tag="call"):
    number: int
    kind: str
    request: dict[str, Any]
    checked: bool
    phase: str | None
    task: str
    line: Annotated[tuple[int, ...], Meta(min_length=1)]
    previous: str
    progress: int
    writes: Annotated[str, Meta(pattern=r"^[0-9a-f]{0,64}\Z")]
    after: int
    latest: str
    failures: tuple[str, ...]


class Joined(_Message, tag="join"):
    number: Annotated[int, Meta(lt=0)]
    after: tuple[int, ...]


class Cancelled(_Message, tag="cancel"):
    number: int


class Logged(_Message, tag="log"):
    text: str
    level: Literal["info", "warning"]
    phase: str | None


class Raised(Struct):
    type: str
    message: str
    traceback: str
    kinds: list[str]
    calls: tuple[str, ...] = ()


class Ended(_Message, tag="end"):
    result: Any = None
    error: Raised | None = None


class Loaded(_Message, tag="loaded"):
    args: dict[str, Any]
    confinement: list[str]


class Refused(_Message, tag="refused"):
    message: str


class Checked(_Message, tag="checked"):
    problem: str | None


Message = Asked | Joined | Cancelled | Logged | Ended | Loaded | Refused | Checked
_decode = json.Decoder(Message).decode


def parse(line: bytes) -> Message:
    try:
        try:
            message: Message = _decode(line)
        except (ValueError, RecursionError):
            message = convert(unpack(line), Message)  # This takes a lone surrogate too.
        if isinstance(message, Ended):
            check_nesting(message.result, "the result")
    except ValueError as error:
        raise ChildLost(f"the flow's process sent a bad message: {error!s:.300}") from None
    return message


class Channel:
    """One exchange at a time: a message out, and all that the child says until it is idle."""

    def __init__(self, child: Child, cpu_limit: float) -> None:
        self._child = child
        self._cpu_limit = cpu_limit
        self._turn = anyio.Lock(fast_acquire=True)
        self._lost: ChildLost | None = None
        self._yielded = time.monotonic()
        self._spin_wait = SpinWait(child.receive_fd)
        self._poller = select.poll()
        self._poller.register(child.receive_fd, select.POLLIN)
        os.set_blocking(child.send_fd, False)

    def abandon(self) -> None:
        """End the exchange under way, and refuse any other."""
        self._lost = self._lost or ChildLost("the flow was stopped")

    async def exchange(self, message: Json) -> list[Message]:
        if time.monotonic() - self._yielded > _YIELD_EVERY:
            await anyio.lowlevel.checkpoint()
            self._yielded = time.monotonic()
        async with self._turn:
            if self._lost:
                raise self._lost
            try:
                await self._send(pack(message) + b"\n")
                return await self._receive()
            except BaseException as error:
                # Half an exchange cannot be taken up again.
                self._lost = error if isinstance(error, ChildLost) else self._lost
                self.abandon()
                raise

    async def _send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._child.send_fd, rest) :]
            except BlockingIOError:
                with anyio.move_on_after(_LOOK_EVERY):
                    await anyio.wait_writable(self._child.send_fd)
                if self._lost:
                    raise self._lost from None
            except OSError:
                raise self._died() from None

    async def _receive(self) -> list[Message]:
        messages: list[Message] = []
        partial = bytearray()
        look_at, cpu_before = time.monotonic() + _LOOK_EVERY, None
        while True:
            if not (readable := self._spin_wait.poll() or self._poller.poll(_BLOCK_MS)):
                with anyio.move_on_after(_LOOK_EVERY):
                    await anyio.wait_readable(self._child.receive_fd)
            if time.monotonic() > look_at:
                await anyio.lowlevel.checkpoint()
                look_at, cpu_before = time.monotonic() + _LOOK_EVERY, self._watch(cpu_before)
            if not readable:
                continue
            chunk = os.read(self._child.receive_fd, 1 << 16)
            if not chunk:
                raise self._died()
            *lines, rest = chunk.split(b"\n")
            if lines and partial:
                lines[0], partial = bytes(partial + lines[0]), bytearray()
            partial += rest
            if len(partial) > MAX_LINE:
                raise ChildLost(f"the flow sent a message of over {MAX_LINE >> 20} MiB")
            for line in lines:
                if not line:
                    return messages
                messages.append(parse(line))

    def _watch(self, cpu_before: float | None) -> float:
        """The child's CPU time when this step was first seen to be slow."""
        if self._lost:
            raise self._lost
        cpu = self._child.cpu_seconds()
        if cpu_before is not None and cpu - cpu_before > self._cpu_limit:
            raise ChildLost(
                f"the flow computed for over {self._cpu_limit:g} s without waiting for a call. "
                "Look for an endless loop, or raise step_cpu_seconds under [limits]"
            )
        return cpu if cpu_before is None else cpu_before

    def _died(self) -> ChildLost:
        return ChildLost(f"the flow's process died: {self._child.last_words()}")
