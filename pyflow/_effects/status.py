"""Timers, and `usage()`."""

from pydantic import Field

from pyflow._base.protocol import Json
from pyflow._engine.context import Abandoned, Job
from pyflow._engine.effect import Effect, KeyInputs, Resolved


class Timer(Effect):
    seconds: float = Field(ge=0)
    sleep: bool

    def resolve(self, pins: KeyInputs) -> Resolved:
        label = f"{'sleep' if self.sleep else 'timeout'} {self.seconds:g} s"
        identity = {"seconds": self.seconds, "sleep": self.sleep}
        return Resolved(identity, "none", label, is_timeout=not self.sleep)

    async def perform(self, job: Job) -> None:
        with job.waiting("timer"):
            await job.context.clock.sleep(self.seconds)
        if job.context.ending:
            raise Abandoned  # What it limits may be waiting for a slot that will not come.


class Usage(Effect):
    def resolve(self, pins: KeyInputs) -> Resolved:
        return Resolved({}, "none", "usage")

    async def perform(self, job: Job) -> Json:
        by_vendor, problems = await job.context.roster.usage()
        for problem in problems:
            job.context.recorder.say(problem, "warning")
        return by_vendor
