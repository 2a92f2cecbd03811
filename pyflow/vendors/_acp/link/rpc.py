"""JSON-RPC messages over an agent's pipes, one on each line."""

import json
from collections.abc import Callable
from typing import Any

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from pyflow._base.process import PIPE_CLOSED, Tree
from pyflow.vendors._acp.wire import dig

# The longest answer allowed, in one message, with every character escaped.
_LONGEST_LINE = 100 << 20


class Pipes:
    """A transport for the SDK's connection.

    A line that is no message goes to `stray`. A damaged message ends the link, with the cause given
    to `end`: the SDK's own transport skips one, and a turn would hang or lose part of its answer.
    """

    def __init__(
        self, tree: Tree, end: Callable[[str], None], stray: Callable[[str], None]
    ) -> None:
        self._stdin = tree.stdin
        self._stdout = BufferedByteReceiveStream(tree.stdout)
        self._end, self._stray = end, stray

    async def send(self, message: dict[str, Any]) -> None:
        try:
            await self._stdin.send(json.dumps(message).encode() + b"\n")
        except PIPE_CLOSED:
            # The SDK fails every waiting request when the link ends and closes it.
            self._end("")

    async def receive(self) -> dict[str, Any] | None:
        try:
            message = None
            while message is None:
                message = self._read(await self._stdout.receive_until(b"\n", _LONGEST_LINE))
        except anyio.DelimiterNotFound:
            self._end(f"wrote a line of over {_LONGEST_LINE >> 20} MiB")
        except (anyio.IncompleteRead, *PIPE_CLOSED):
            self._end("")
        except ValueError as error:
            self._end(f"wrote a damaged message: {error}")
        else:
            if "method" in message or message["id"] is not None:
                return message
            # There is no telling which request will now never be answered.
            self._end(f"could not read a message: {dig(message, 'error', 'message')}")
        return None

    def _read(self, line: bytes) -> dict[str, Any] | None:
        """The message on a line, if it has one."""
        if message := _message(line):
            return message
        # What was printed without a line end stands before the next message.
        start = line.find(b'{"jsonrpc"')
        if start > 0 and (message := _message(line[start:])):
            line = line[:start]
        elif b'"jsonrpc"' in line:
            raise ValueError(repr(line[:200].decode(errors="replace")))
        if text := line[:1000].decode(errors="replace").strip():
            self._stray(text)
        return message

    async def close(self) -> None:
        """The link closes the pipes."""


def _message(line: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    match value:
        case {"method": str()} | {"id": _, "result": _} | {"id": _, "error": dict()}:
            return dict(value)
    return None
