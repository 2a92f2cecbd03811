"""One agent process and the JSON-RPC connection to it.

A single task owns the process from start to end, so that callers can come and go. Whatever goes
wrong with the process ends that task, and each request then waiting fails with the cause.
"""

import asyncio
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, TypeVar

import anyio
from pydantic import ValidationError

from pyflow._base.process import PIPE_CLOSED, Tree
from pyflow._base.text import headline
from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors._acp.link.rpc import Pipes
from pyflow.vendors._acp.link.sdk import Connection, RequestError
from pyflow.vendors._acp.wire import Greeting, Message, dig

_M = TypeVar("_M", bound=Message)
_STDERR_KEPT = 4000
_STRAYS_SHOWN = 10
_EXIT_GRACE = 3
_HELLO = {
    "protocolVersion": 1,
    "clientInfo": {"name": "pyflow", "version": version("pyflow-agents")},
    # Without these, an agent may put its warnings and its housekeeping in the answer.
    "clientCapabilities": {"session": {"notices": {}, "compaction": {}}},
}
SIGNED_OUT, NOT_FOUND = -32000, -32002
CANCELLED = {"outcome": {"outcome": "cancelled"}}


class Refusal(Exception):
    """The agent answered a request with an error. `sign_in` is how it says to sign in."""

    def __init__(self, code: object, message: str, data: object = None, sign_in: str = "") -> None:
        words = [message, dig(data, "message"), dig(data, "details")]
        super().__init__(": ".join(word for word in words if word and isinstance(word, str)))
        self.code, self.data, self.sign_in = code, data, sign_in


class Listener(Protocol):
    def on_update(self, update: Any) -> None: ...
    def on_permission(self, params: Any) -> Mapping[str, Any]: ...
    def on_extension(self, method: str, params: Any) -> None: ...
    def on_stderr(self, line: str) -> None: ...


class Link:
    """An agent's process, started at once. `listeners` get their sessions' messages, by id."""

    def __init__(
        self, name: str, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], patience: float
    ) -> None:
        self.name = name
        self.greeting: Greeting | None = None
        self.listeners: dict[str, Listener] = {}
        self.served: set[str] = set()
        """The sessions that it has opened and not closed."""
        self.notices: deque[str] = deque(maxlen=20)
        """Warnings that no call has passed on yet. They may come before a session has a name."""
        self.users = 0
        self.retired = False
        """It takes no new turn, and is stopped when its last user leaves."""
        self._patience = patience
        self._cause = ""
        self._stderr = b""
        self._strays = 0
        self._last_stray = ""
        self._connection: Connection | None = None
        self._greeted, self._ending = asyncio.Event(), asyncio.Event()
        self._life = asyncio.create_task(self._live(argv, cwd, env))

    @property
    def usable(self) -> bool:
        return not (self.retired or self._ending.is_set())

    @property
    def closes_sessions(self) -> bool:
        return self.offers("sessionCapabilities", "close")

    def offers(self, *capability: str) -> bool:
        found = self.greeting and dig(self.greeting.agent_capabilities, *capability)
        return found is not None and found is not False

    async def ready(self) -> None:
        await self._greeted.wait()
        if self.greeting is None:
            raise await self._failure()

    async def request(self, method: str, reply: type[_M], **params: Any) -> _M:
        """Raises `Refusal`, or `AgentError` if the process fails. Only a prompt may take long."""
        assert self._connection and self.greeting
        try:
            with anyio.fail_after(None if method == "session/prompt" else self._patience):
                return reply.model_validate(await self._connection.send_request(method, params))
        except RequestError as error:
            ways = "; ".join(way.description or way.name for way in self.greeting.auth_methods)
            raise Refusal(error.code, str(error), error.data, ways) from None
        except ConnectionError:
            raise await self._failure() from None
        except TimeoutError:
            self.retired = True
            raise self._error(self._no_answer(method), "stalled") from None
        except ValidationError as error:
            raise self._error(f"broke the protocol in its answer to {method}: {error}") from None

    async def notify(self, method: str, **params: Any) -> None:
        assert self._connection
        with suppress(ConnectionError):
            await self._connection.send_notification(method, params)

    async def stop(self) -> None:
        self._end("was stopped")
        await asyncio.shield(self._life)

    @staticmethod
    async def stop_all(links: Iterable["Link"]) -> None:
        """Stop them side by side, even if the caller is cancelled."""
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*(link.stop() for link in links))

    def _end(self, cause: str) -> None:
        if not self._ending.is_set():
            self._cause = cause
            self._ending.set()

    async def _live(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        try:
            tree = await Tree.start(argv, cwd=cwd, env=env)
        except OSError as error:
            self._end(f"could not be started: {error}")
            self._greeted.set()
            return
        try:
            async with anyio.create_task_group() as chores:
                chores.start_soon(self._read_stderr, tree)
                chores.start_soon(self._watch, tree)
                chores.start_soon(self._greet, tree)
                await self._ending.wait()
                # A closed stdin lets an agent save its sessions; a signal may not.
                with anyio.move_on_after(_EXIT_GRACE if self.greeting else 0.5):
                    with suppress(*PIPE_CLOSED):
                        await tree.stdin.aclose()
                    code = await tree.wait()
                    how = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
                    self._cause = self._cause or how
                    await anyio.sleep(0.02)  # for its last words on stderr
                chores.cancel_scope.cancel()
        finally:
            self._end("was stopped")
            self._greeted.set()
            await tree.stop()
            if self._connection:
                await self._connection.close()

    async def _greet(self, tree: Tree) -> None:
        self._connection = Connection(self._handle, Pipes(tree, self._end, self._on_stray))
        try:
            with anyio.fail_after(self._patience):
                reply = await self._connection.send_request("initialize", _HELLO)
            greeting = Greeting.model_validate(reply)
        except TimeoutError:
            self._end(self._no_answer("initialize"))
        except ConnectionError:
            self._end("")
        except (RequestError, ValidationError) as error:
            self._end(f"failed the handshake: {headline(str(error), 300)}")
        else:
            if greeting.protocol_version == _HELLO["protocolVersion"]:
                self.greeting = greeting
                self._greeted.set()
            else:
                self._end(f"speaks version {greeting.protocol_version} of ACP, and pyflow 1")

    async def _watch(self, tree: Tree) -> None:
        await tree.wait()
        # Its children may hold stdout open. With them gone, the reader gets to the end.
        await tree.kill()
        await anyio.sleep(_EXIT_GRACE)
        self._end("")

    async def _read_stderr(self, tree: Tree) -> None:
        unfinished = b""
        with suppress(*PIPE_CLOSED):
            async for chunk in tree.stderr:
                self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]
                lines, _, unfinished = (unfinished[-_STDERR_KEPT:] + chunk).rpartition(b"\n")
                text = lines.decode(errors="replace")
                for session, listener in self.listeners.items():
                    for line in text.splitlines() if session in text else ():
                        if session in line:
                            listener.on_stderr(line)

    def _on_stray(self, line: str) -> None:
        self._strays, self._last_stray = self._strays + 1, line
        if self._strays <= _STRAYS_SHOWN:
            self.notices.append(f"{self.name} printed: {headline(line, 400)}")
        elif self._strays == _STRAYS_SHOWN + 1:
            self.notices.append(f"{self.name} printed more, which is not shown")

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Any:
        listener = self.listeners.get(str(dig(params, "sessionId")))
        if method == "session/request_permission":
            return listener.on_permission(params) if listener else CANCELLED
        if method == "session/update":
            update = dig(params, "update")
            if dig(update, "sessionUpdate") == "notice" and dig(update, "severity") != "info":
                words = (self.name, dig(update, "title"), dig(update, "description"))
                self.notices.append(headline(": ".join(map(str, filter(None, words))), 400))
            if listener:
                listener.on_update(update)
        elif listener and is_notification:
            listener.on_extension(method, params)
        if is_notification:
            return None
        raise RequestError.method_not_found(method)

    def _no_answer(self, method: str) -> str:
        return f"did not answer {method} in {self._patience:g} s (start_timeout)"

    async def _failure(self) -> AgentError:
        self._end("")
        await asyncio.shield(self._life)
        cause = self._cause or "closed its stdout"
        return self._error(cause, "crashed" if self.greeting else "unavailable")

    def _error(self, what: str, kind: ErrorKind = "vendor") -> AgentError:
        stderr = self._stderr.decode(errors="replace").strip()
        last_words = f"; its stderr ends: {' '.join(stderr.split())[-300:]}" if stderr else ""
        if self._last_stray and not self.greeting:
            last_words += f"; it printed what is not ACP: {headline(self._last_stray, 300)}"
        return AgentError(f"{self.name} {headline(what, 400)}{last_words}", kind=kind, raw=stderr)
