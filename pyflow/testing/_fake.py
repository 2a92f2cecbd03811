"""A vendor that is a function, or a table of rules."""

import copy
import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import anyio

from pyflow._base import clock
from pyflow._base.text import fits, headline
from pyflow.errors import AgentError
from pyflow.vendors import Capabilities, Emit, Request, Spend, Text, Used


@dataclass(frozen=True)
class Reply:
    """An answer or an `AgentError`, with what it costs and how long it takes in virtual time.

    `cost_usd=None` is a cost that is not known. `reads` are the files that the agent looked at, and
    `writes` gives files their new content, or `None` to delete them. Paths start at its `cwd`.
    """

    answer: Any
    _: KW_ONLY
    cost_usd: float | None = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    reads: Sequence[str] = ()
    writes: Mapping[str, str | bytes | None] | None = None


class Script:
    """Answers to give one after another, a turn each. The last is given from then on."""

    def __init__(self, first: Any, /, *later: Any) -> None:
        self.answers = (first, *later)


class FakeVendor:
    """Answers each request with `reply(request)`, which may be async and may raise `AgentError`.

    `reply` may instead map patterns to answers, and the first that matches is used: a string is a
    glob for the label or the whole prompt, and a compiled pattern is searched for in them. An
    answer is text, data for the schema, an `AgentError`, a function, a `Reply` or a `Script`.

    `reports_reads` says that replies name all that they read and write, so that no call is opaque.
    """

    def __init__(
        self,
        reply: Callable[[Request], Any] | Mapping[Any, Any] | Script,
        *,
        reports_reads: bool = False,
    ) -> None:
        if not (callable(reply) or isinstance(reply, Mapping | Script)):
            raise TypeError(
                "FakeVendor takes a function of the request, or answers by pattern: "
                f"for one answer to every call, write FakeVendor({{'*': {reply!r:.60}}})"
            )
        self.requests: list[Request] = []
        self.capabilities = Capabilities(
            tools=True,
            structured=True,
            simulated=True,
            virtual_time=True,
            reports_reads=reports_reads,
            enforces=frozenset(("allow", "web", "mcp")),
        )
        self._reply = reply
        self._turns = Counter[Script]()
        self._prompts: dict[str, str] = {}
        """What the flow asked in each call. In a repair, `request.prompt` is the complaint."""
        self._mistakes: list[Exception] = []
        """What went wrong in the test's own code. The flow sees only a vendor that failed."""

    async def turn(self, request: Request, emit: Emit) -> str:
        self.requests.append(request)
        if not request.turn:
            self._prompts[request.id] = request.prompt
        try:
            answer = self._rule_for(request) if isinstance(self._reply, Mapping) else self._reply
            reply = await self._settled(answer, request)
            answer = reply.answer
            text = answer if isinstance(answer, str | Exception) else _as_json(answer)
            _use_files(reply, request, emit)
        except Exception as error:
            if not isinstance(error, AgentError):
                self._mistakes.append(error)
            raise
        if reply.seconds:
            await clock.sleep(reply.seconds)
        emit(Spend(input=reply.input_tokens, output=reply.output_tokens, cost_usd=reply.cost_usd))
        if isinstance(text, Exception):
            raise copy.copy(text)  # One error may answer many calls, and each adds to its own.
        if request.max_cost is not None:
            emit(Text(text))  # Past its limit, the turn is stopped here.
            await anyio.lowlevel.checkpoint()
        return text

    def _rule_for(self, request: Request) -> Any:
        assert isinstance(self._reply, Mapping)
        prompt = self._prompts.get(request.id, request.prompt)
        for pattern, answer in self._reply.items():
            if matches(pattern, request.label, prompt):
                return answer
        patterns = ", ".join(repr(getattr(each, "pattern", each)) for each in self._reply)
        raise AssertionError(
            f"FakeVendor has no answer for the call with label={request.label!r} and the prompt "
            f"{headline(prompt, 200)!r}. Its patterns: {patterns}"
        )

    async def _settled(self, answer: Any, request: Request) -> Reply:
        while True:
            if isinstance(answer, Script):
                self._turns[answer] += 1
                answer = answer.answers[min(self._turns[answer], len(answer.answers)) - 1]
            elif callable(answer):
                answer = answer(request)
            elif inspect.isawaitable(answer):
                answer = await answer
            elif isinstance(answer, Reply):
                inner = await self._settled(answer.answer, request)
                reads, writes = inner.reads or answer.reads, inner.writes or answer.writes
                return replace(answer, answer=inner.answer, reads=reads, writes=writes)
            else:
                return Reply(answer)

    async def release(self, session: str) -> None:
        pass

    async def aclose(self) -> None:
        pass


def _use_files(reply: Reply, request: Request, emit: Emit) -> None:
    if isinstance(reply.reads, str):
        raise TypeError(f"reads= takes a list of paths: write reads=[{reply.reads!r}]")
    if reply.writes and request.access != "write":
        raise AssertionError(
            f"the reply to the call with label={request.label!r} writes files, "
            f'and that call has access="{request.access}"'
        )
    for path in reply.reads:
        emit(Used("read", request.cwd / path))
    for path, content in (reply.writes or {}).items():
        file = request.cwd / path
        if not file.resolve().is_relative_to(request.root.resolve()):
            raise AssertionError(f"a reply writes {path}, which is outside {request.root}")
        emit(Used("edit", file))  # First, so that the run can keep what the file holds now.
        if content is None:
            file.unlink(missing_ok=True)
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)


def _as_json(answer: object) -> str:
    from pydantic_core import to_json

    return to_json(answer).decode()


def restart_scripts(vendor: object) -> None:
    """Start a fake's scripts again."""
    if isinstance(vendor, FakeVendor):
        vendor._turns.clear()


def matches(pattern: str | re.Pattern[str], *texts: str | None) -> bool:
    """Whether one of `texts` is `pattern`, fits it as a glob, or holds it as a compiled pattern."""
    if isinstance(pattern, re.Pattern):
        return any(pattern.search(text) for text in texts if text)
    return any(fits(text, pattern) for text in texts if text)
