"""What a flow asks of an agent, and which of that the answer depends on. Pure."""

import json
from functools import lru_cache
from typing import Any

from pydantic import Field

from pyflow._base.config import Role
from pyflow._base.protocol import Access, check_nesting, check_size
from pyflow._base.text import headline, suggest
from pyflow._effects.permissions import Permissions
from pyflow._engine.effect import BaseRequest, KeyInputs, Resolved
from pyflow._reuse import searches
from pyflow._scheduler import schemas
from pyflow._sources import roles
from pyflow.vendors import _registry

_CLAUDES_ALIASES = ("haiku", "sonnet", "opus")
_no_role = lru_cache(1)(Role)


class AgentRequest(BaseRequest):
    prompt: str = Field(min_length=1)
    shape: dict[str, Any] | None = Field(alias="schema")
    access: Access = "read"
    vendor: str | None = None
    model: str | None = None
    effort: str | None = None
    role: str | None = None
    role_file: roles.RoleFile | None = None
    system: str | None = None
    skill: str | None = None
    skill_text: str | None = None
    cwd: str | None = None
    label: str | None = None
    retries: int = Field(default=2, ge=0, le=100)
    timeout: float | None = Field(default=3600, gt=0)
    idle_timeout: float | None = Field(default=600, gt=0)
    allow: list[str] | None = None
    web: bool | None = None
    mcp: list[str] | None = None
    max_cost: float | None = Field(default=None, ge=0)
    inputs: list[str] | None = None
    cache: bool = True
    tree: str | None = None
    session: bool = False
    after: str | None = None

    def resolve(self, inputs: KeyInputs) -> Resolved:
        check_size(self.prompt, "the prompt")
        for glob in self.inputs or ():
            searches.named_by(glob)  # A bad one is refused here, before it is journaled.
        role = self._role(inputs)
        vendor = self.vendor or role.vendor or inputs.vendor
        serving = vendor or inputs.detected
        # A model is named for one vendor, and means nothing to another.
        model = (
            self.model
            or (role.model if role.vendor in (vendor, None) else None)
            or (inputs.model if serving == inputs.default_vendor else None)
            or inputs.models.get(serving or "")
        )
        permissions = self._permissions(role)
        identity = {
            "prompt": self.prompt,
            "schema": None if self.shape is None else normalised(self.shape),
            "vendor": vendor,
            "model": model,
            "effort": self.effort or role.effort,
            "system": self.system or role.system,
            "skill": self.skill_text,
            **permissions.identity(),
            "inputs": self.inputs and sorted({*self.inputs}),
            "cwd": self.cwd,
            "tree": self.tree,
            "after": self.after,
        }
        details = {
            "schema": self.shape and _presentation(json.dumps(self.shape)),
            "the vendor's env": inputs.envs.get(serving or ""),
        }
        label = (self.label or headline(self.prompt))[:200]
        return Resolved(
            identity, permissions.access, label, details={k: v for k, v in details.items() if v}
        )

    def _role(self, inputs: KeyInputs) -> Role:
        if self.role is None:
            return _no_role()
        if file := self.role_file:
            serving = self.vendor or inputs.default_vendor
            is_another = serving != "claude" and serving in _registry.BUILT_IN
            model = None if is_another and file["model"] in _CLAUDES_ALIASES else file["model"]
            return Role(system=file["system"], model=model)
        if self.role not in inputs.roles:
            close = suggest(self.role, list(inputs.roles))
            raise ValueError(
                f"no role {self.role!r}{close}: add [roles.{self.role}] to pyflow.toml, "
                f"or write {roles.FOLDER}/{self.role}.md"
            )
        return inputs.roles[self.role]

    def _permissions(self, role: Role) -> Permissions:
        # A role's or a session's options are for calls of any access, and apply where they can.
        if self.access == "none" and (self.allow or self.web or self.mcp) and not self.session:
            raise ValueError('access="none" gives no tools, so it takes no allow, web or mcp')
        if self.access == "write" and self.allow and not self.session:
            raise ValueError('access="write" may run any command: allow= is for access="read"')
        asked = Permissions.asked(
            self.access,
            role.allow if self.allow is None else self.allow,
            role.web if self.web is None else self.web,
            role.mcp if self.mcp is None else self.mcp,
        )
        file = self.role_file
        return asked.narrowed(file["tools"], file["disallowed"]) if file else asked

    def cost_limit(self, inputs: KeyInputs) -> float | None:
        return self._role(inputs).max_cost if self.max_cost is None else self.max_cost


def normalised(schema: dict[str, Any]) -> dict[str, Any]:
    check_nesting(schema, "the schema")
    return _normalised(json.dumps(schema))


@lru_cache(256)
def _presentation(text: str) -> str:
    return schemas.presentation(json.loads(text))


@lru_cache(256)
def _normalised(text: str) -> dict[str, Any]:
    try:
        return schemas.normalise(json.loads(text))
    except (TypeError, AttributeError) as error:
        raise ValueError(f"the schema is not a valid JSON Schema: {error}") from None
