"""Timers, and `usage()`."""

from pydantic import Field

from pyflow._base.clock import Clock
from pyflow._base.protocol import Json
from pyflow._engine.effect import Abandoned, BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._scheduler.pool import VendorPool


class Timer(Effect):
    is_pause = is_minor = True

    clock: Clock

    class Request(BaseRequest):
        seconds: float = Field(ge=0)
        sleep: bool

        def resolve(self, inputs: KeyInputs) -> Resolved:
            label = f"{'sleep' if self.sleep else 'timeout'} {self.seconds:g} s"
            identity = {"seconds": self.seconds, "sleep": self.sleep}
            return Resolved(identity, "none", label, is_timeout=not self.sleep)

    async def perform(self, request: Request, call: LiveCall) -> None:
        with call.waiting("timer"):
            await self.clock.sleep(request.seconds)
        if call.run_is_ending:
            raise Abandoned  # What it limits may be waiting for a slot that will not come.


class Usage(Effect):
    is_minor = True

    pool: VendorPool

    class Request(BaseRequest):
        def resolve(self, inputs: KeyInputs) -> Resolved:
            return Resolved({}, "none", "usage")

    async def perform(self, request: Request, call: LiveCall) -> Json:
        by_vendor, problems = await self.pool.usage()
        for problem in problems:
            call.say(problem, "warning")
        return by_vendor
