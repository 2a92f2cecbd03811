"""`agent`: what a call's answer depends on, and its claim on admission."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic import Field

from pyflow._base.config import Role
from pyflow._base.protocol import Access, Json, check_nesting, check_size
from pyflow._base.text import headline, suggest
from pyflow._engine.context import Job
from pyflow._engine.effect import Effect, KeyInputs, Resolved
from pyflow._engine.hire import Hire
from pyflow._scheduler import schemas
from pyflow._scheduler.admission import Refusal, Ticket
from pyflow.errors import AgentError


class Agent(Effect):
    prompt: str = Field(min_length=1)
    shape: dict[str, Any] | None = Field(alias="schema")
    access: Access = "read"
    vendor: str | None = None
    model: str | None = None
    effort: str | None = None
    role: str | None = None
    system: str | None = None
    skill: str | None = None
    skill_text: str | None = None
    cwd: str | None = None
    label: str | None = None
    retries: int = Field(default=2, ge=0, le=100)
    timeout: float | None = Field(default=3600, gt=0)
    idle_timeout: float | None = Field(default=600, gt=0)
    tree: str | None = None
    session: bool = False
    after: str | None = None

    def resolve(self, pins: KeyInputs) -> Resolved:
        check_size(self.prompt, "the prompt")
        role = self._role(pins)
        vendor = self.vendor or role.vendor or pins.vendor
        serving = vendor or pins.detected
        # A model is named for one vendor, and means nothing to another.
        model = (
            self.model
            or (role.model if role.vendor in (vendor, None) else None)
            or (pins.model if serving == pins.default_vendor else None)
            or pins.models.get(serving or "")
        )
        identity = {
            "prompt": self.prompt,
            "schema": None if self.shape is None else normalised(self.shape),
            "vendor": vendor,
            "model": model,
            "effort": self.effort or role.effort,
            "system": self.system or role.system,
            "skill": self.skill_text,
            "cwd": self.cwd,
            "tree": self.tree,
            "after": self.after,
        }
        return Resolved(identity, self.access, (self.label or headline(self.prompt))[:200])

    def _role(self, pins: KeyInputs) -> Role:
        if self.role is None:
            return _no_role()
        if self.role not in pins.roles:
            close = suggest(self.role, list(pins.roles))
            raise ValueError(
                f"no role {self.role!r}{close}: add [roles.{self.role}] to pyflow.toml"
            )
        return pins.roles[self.role]

    def ticket(self, job: Job, decide: Callable[[Refusal | None], None]) -> Ticket:
        context, call = job.context, job.call
        named = call.request.get("vendor")
        if context.plan.no_vendor and named == context.plan.pins.vendor and not context.has_acted():
            raise context.plan.no_vendor
        hired = context.roster.get(named)
        can = hired.vendor.capabilities
        if self.access == "write" and not can.tools:
            raise AgentError(
                f'{hired.name} has no tools, so it cannot take access="write". Use an agent such '
                "as claude or codex, or ask for the text and write it with write_text",
                kind="tool_denied",
            )
        if hired.price is None:
            context.brakes.recall(hired.name, call.request.get("model"))
        spawns = not can.simulated and self.after is None
        counted = job.record.started is not None
        return Ticket(hired.lane, call.progress, call.number, spawns, decide, counted, self.timeout)

    async def perform(self, job: Job) -> Json:
        return await Hire(self, job).answer()


@lru_cache(1)
def _no_role() -> Role:
    return Role()


def normalised(schema: dict[str, Any]) -> dict[str, Any]:
    check_nesting(schema, "the schema")
    return _normalised(json.dumps(schema))


@lru_cache(256)
def _normalised(text: str) -> dict[str, Any]:
    try:
        return schemas.normalise(json.loads(text))
    except (TypeError, AttributeError) as error:
        raise ValueError(f"the schema is not a valid JSON Schema: {error}") from None
