"""The official SDK's JSON-RPC connection, over an agent's pipes."""

import json
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from pyflow._base.process import PIPE_CLOSED, Tree
from pyflow.vendors._acp.wire import dig

__all__ = ["Connection", "Pipes", "RequestError"]

# The longest answer allowed, in one message, with every character escaped.
_LONGEST_LINE = 100 << 20


def _part_of_sdk(name: str) -> ModuleType:
    """`acp.NAME`, without the second that `acp` itself takes to build models that go unused.

    The package is entered under another name, so that `import acp` still gives all of it.
    """
    alias = f"{__name__}_sdk"
    if alias not in sys.modules:
        sys.modules[alias] = ModuleType(alias)
        spec = find_spec("acp")
        assert spec and spec.submodule_search_locations
        sys.modules[alias].__path__ = spec.submodule_search_locations
    return import_module(f"{alias}.{name}")


if TYPE_CHECKING:
    from acp.connection import Connection
    from acp.exceptions import RequestError
else:
    Connection = _part_of_sdk("connection").Connection
    RequestError = _part_of_sdk("exceptions").RequestError


class Pipes:
    """The SDK's transport: a message a line. The SDK's own skips junk, and a turn would hang."""

    def __init__(self, tree: Tree, end: Callable[[str], None]) -> None:
        self._stdin = tree.stdin
        self._stdout = BufferedByteReceiveStream(tree.stdout)
        self._end = end

    async def send(self, message: dict[str, Any]) -> None:
        try:
            await self._stdin.send(json.dumps(message).encode() + b"\n")
        except PIPE_CLOSED:
            # The SDK fails every waiting request when the link ends and closes it.
            self._end("")

    async def receive(self) -> dict[str, Any] | None:
        line = b""
        try:
            while not line.strip():
                line = await self._stdout.receive_until(b"\n", _LONGEST_LINE)
            message = json.loads(line)
            if not _is_rpc(message):
                raise ValueError
        except anyio.DelimiterNotFound:
            self._end(f"wrote a line of over {_LONGEST_LINE >> 20} MiB")
        except (anyio.IncompleteRead, *PIPE_CLOSED):
            self._end("")
        except (ValueError, RecursionError):
            self._end(f"wrote something that is not ACP: {line[:200].decode(errors='replace')!r}")
        else:
            if "method" in message or message["id"] is not None:
                return dict(message)
            # There is no telling which request will now never be answered.
            self._end(f"could not read a message: {dig(message, 'error', 'message')}")
        return None

    async def close(self) -> None:
        """The link closes the pipes."""


def _is_rpc(message: object) -> bool:
    if not isinstance(message, dict):
        return False
    if "method" in message:
        return isinstance(message["method"], str)
    return "id" in message and ("result" in message or isinstance(message.get("error"), dict))
