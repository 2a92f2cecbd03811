"""The host's end of the pipes. Nothing that the child sends is trusted before it is validated."""

import os
import select
import time
import zlib
from collections import deque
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
    place: str = ""
    checksum: int = 0


class Joined(_Message, tag="join"):
    number: Annotated[int, Meta(lt=0)]
    after: tuple[int, ...]


class Cancelled(_Message, tag="cancel"):
    number: int


class Dismissed(_Message, tag="dismiss"):
    calls: tuple[str, ...]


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


class Next(_Message, tag="next"):
    """Ends a step, if the child goes straight on with the next outcome that was sent ahead."""


class Checked(_Message, tag="checked"):
    problem: str | None


Message = (
    Asked | Joined | Cancelled | Dismissed | Logged | Ended | Loaded | Refused | Checked | Next
)
_decode = json.Decoder(Message).decode


def parse(line: bytes) -> Message:
    try:
        try:
            message: Message = _decode(line)
        except (ValueError, RecursionError):
            message = convert(unpack(line), Message)  # This takes a lone surrogate too.
        if isinstance(message, Asked):
            message.checksum = zlib.crc32(line)
        elif isinstance(message, Ended):
            check_nesting(message.result, "the result")
    except ValueError as error:
        raise ChildLost(f"the flow's process sent a bad message: {error!s:.300}") from None
    return message


class Channel:
    """One exchange at a time: a message out, and all that the child says until it is idle.

    A message with outcomes sent ahead may take it through more steps, which are read in turn.
    """

    def __init__(self, child: Child, cpu_limit: float) -> None:
        self._child = child
        self._cpu_limit = cpu_limit
        self._turn = anyio.Lock(fast_acquire=True)
        self._lost: ChildLost | None = None
        self._partial = bytearray()
        self._messages: list[Message] = []
        self._steps: deque[list[Message]] = deque()
        """Those that have been read whole, and not yet given out."""
        self._owes_a_step = False
        self._yielded = time.monotonic()
        self._spin_wait = SpinWait(child.receive_fd)
        self._poller = select.poll()
        self._poller.register(child.receive_fd, select.POLLIN)
        os.set_blocking(child.send_fd, False)

    def abandon(self) -> None:
        """End the exchange under way, and refuse any other."""
        self._lost = self._lost or ChildLost("the flow was stopped")

    async def exchange(self, message: Json | None) -> list[Message]:
        """With no message, the step that the last one's `Next` has announced."""
        if time.monotonic() - self._yielded > _YIELD_EVERY:
            await anyio.lowlevel.checkpoint()
            self._yielded = time.monotonic()
        if message is None and self._steps and not self._lost:
            return self._steps.popleft()
        async with self._turn:
            if self._lost:
                raise self._lost
            try:
                place = 0
                if message is not None:
                    while self._owes_a_step:
                        await self._read_past(len(self._steps))
                    place = len(self._steps)
                    await self._send(pack(message) + b"\n")
                await self._read_past(place)
                step = self._steps[place]
                del self._steps[place]
                return step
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

    async def _read_past(self, steps: int) -> None:
        look_at, cpu_before = time.monotonic() + _LOOK_EVERY, None
        while len(self._steps) <= steps:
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
            if lines and self._partial:
                lines[0], self._partial = bytes(self._partial + lines[0]), bytearray()
            self._partial += rest
            if len(self._partial) > MAX_LINE:
                raise ChildLost(f"the flow sent a message of over {MAX_LINE >> 20} MiB")
            self._take(lines)

    def _take(self, lines: list[bytes]) -> None:
        for line in lines:
            if line:
                self._messages.append(parse(line))
            else:
                step, self._messages = self._messages, []
                self._owes_a_step = bool(step) and isinstance(step[-1], Next)
                self._steps.append(step)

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
