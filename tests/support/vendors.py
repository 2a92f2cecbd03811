"""A vendor for engine tests: scripted like a fake, with a hand on everything that it emits."""

import inspect
import json

from pyflow._base import clock
from pyflow.vendors import Capabilities, Spend


class Scripted:
    """`reply(request, emit)` gives the answer. `latency(request)` passes on the run's clock."""

    def __init__(self, reply=None, *, latency=None, cost=0.0, **capabilities):
        fake = {"tools": True, "structured": True, "simulated": True, "virtual_time": True}
        self.capabilities = Capabilities(**fake | capabilities)
        self.reply = reply or (lambda request, emit: f"re: {request.prompt}")
        self.latency, self.cost = latency, cost
        self.requests, self.released, self.cancelled = [], [], []
        self.running = self.most_at_once = 0

    @property
    def prompts(self):
        return [request.prompt for request in self.requests]

    async def turn(self, request, emit):
        self.requests.append(request)
        self.running += 1
        self.most_at_once = max(self.most_at_once, self.running)
        try:
            if self.latency:
                await clock.sleep(self.latency(request))
            answer = self.reply(request, emit)
            answer = await answer if inspect.isawaitable(answer) else answer
        except BaseException as error:
            if not isinstance(error, Exception):
                self.cancelled.append(request.prompt)
            raise
        finally:
            self.running -= 1
        if self.cost is not None:
            emit(Spend(input=10, output=5, cost_usd=self.cost))
        return answer if isinstance(answer, str) else json.dumps(answer)

    async def release(self, session):
        self.released.append(session)

    async def aclose(self):
        pass


def fail(kind, message="it broke", **details):
    from pyflow import AgentError

    raise AgentError(message, kind=kind, **details)


def by_prompt(**seconds):
    """A latency for each prompt; 1 s for those not named."""
    return lambda request: seconds.get(request.prompt, 1)
