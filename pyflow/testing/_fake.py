"""A vendor that is a function."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from pyflow.vendors import Capabilities, Emit, Request, Spend


class FakeVendor:
    """Answers each request with `reply(request)`, which may be async and may raise `AgentError`."""

    def __init__(self, reply: Callable[[Request], Any]) -> None:
        self.requests: list[Request] = []
        self.capabilities = Capabilities(
            tools=True, structured=True, simulated=True, virtual_time=True
        )
        self._reply = reply

    async def turn(self, request: Request, emit: Emit) -> str:
        self.requests.append(request)
        answer = self._reply(request)
        if inspect.isawaitable(answer):
            answer = await answer
        emit(Spend(cost_usd=0.0))
        return answer if isinstance(answer, str) else to_json(answer).decode()

    async def release(self, session: str) -> None:
        pass

    async def aclose(self) -> None:
        pass
