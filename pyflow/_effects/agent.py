"""`agent`: what a call's answer depends on, its claim on admission, and its first turn."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from pydantic import Field

from pyflow import vendors
from pyflow._base.config import Role
from pyflow._base.protocol import Access, Json, check_nesting, check_size
from pyflow._base.text import headline, suggest
from pyflow._effects.permissions import Permissions
from pyflow._effects.sessions import Thread
from pyflow._effects.trees import Trees
from pyflow._engine.effect import BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._engine.plan import ResolvedConfig
from pyflow._engine.tracker import Tracker
from pyflow._engine.watch import INSTRUCTIONS, Watch
from pyflow._journal.fold import Record, Run
from pyflow._scheduler import hook, schemas
from pyflow._scheduler.account import Account
from pyflow._scheduler.admission import Refusal, Ticket
from pyflow._scheduler.conversation import Conversation
from pyflow._scheduler.pool import PooledVendor, VendorPool
from pyflow._scheduler.scheduler import Scheduler
from pyflow._store.conversations import Conversations
from pyflow._store.spend_log import SpendLog
from pyflow._workspace import roles
from pyflow.errors import AgentError, FlowError
from pyflow.vendors import Site, _registry
from pyflow.vendors._base import may_change_files, unenforced
from pyflow.vendors._schemas import instructions

_CLAUDES_ALIASES = ("haiku", "sonnet", "opus")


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


@dataclass
class Agent(Effect):
    Request = AgentRequest
    noun = "agent call"
    uses_files = True
    runs_again = "for a known input"
    is_agent = is_work = True

    run: Run
    config: ResolvedConfig
    site: Site
    scheduler: Scheduler
    pool: VendorPool
    trees: Trees
    tracker: Tracker
    conversations: Conversations
    spend_log: SpendLog

    @staticmethod
    def outcome(record: Record) -> dict[str, Json]:
        return {"answer": "null" if record.value is None else record.value}

    def ticket(
        self, request: AgentRequest, call: LiveCall, decide: Callable[[Refusal | None], None]
    ) -> Ticket:
        record, pending = call.record, call.pending
        named, unusable = record.request.get("vendor"), self.config.vendors.no_default
        if unusable and named == self.config.key_inputs.vendor and not _has_acted(self.run):
            raise unusable
        pooled = self.pool.get(named)
        can = pooled.vendor.capabilities
        self._check_permissions(call, pooled)
        if record.access == "write" and not can.tools:
            raise AgentError(
                f'{pooled.name} has no tools, so it cannot take access="write". Use an agent such '
                "as claude or codex, or ask for the text and write it with write_text",
                kind="tool_denied",
            )
        if pooled.price is None and self.scheduler.brakes.was_unpriced(pooled.name, record):
            self.scheduler.cannot_price(pooled.name)
        spawns, counted = not can.simulated and request.after is None, record.started is not None
        return Ticket(
            pooled.lane, pending.progress, pending.number, spawns, decide, counted, request.timeout
        )

    def _check_permissions(self, call: LiveCall, pooled: PooledVendor) -> None:
        if call.record.request.keys().isdisjoint(("allow", "web", "mcp")):
            return
        permissions = Permissions.of(call.record)
        for error in permissions.missing(self.config.grants):
            if not self.run.header.dry_run:
                raise error
            call.note(denied=str(error), lacks=error.grant)
        asked = vendors.Request(prompt="", **vars(permissions))
        if options := unenforced(asked, pooled.vendor.capabilities):
            raise AgentError(
                f"{pooled.name} cannot hold an agent to {options[0]}=, so the call was not made. "
                "Use an agent such as claude or codex",
                kind="tool_denied",
            )

    async def perform(self, request: AgentRequest, call: LiveCall) -> Json:
        pooled = self.pool.get(call.record.request.get("vendor"))
        first = await self._first_turn(request, call, pooled)
        can = pooled.vendor.capabilities
        if first.access == "none" or not can.tools:
            return await self._converse(request, call, pooled, first, None)
        async with self._watch(request, call, can, may_change_files(first)) as watch:
            return await self._converse(request, call, pooled, first, watch.hear)

    def _watch(
        self, request: AgentRequest, call: LiveCall, can: vendors.Capabilities, may_write: bool
    ) -> Watch:
        opaque = None if can.reports_reads else "its vendor does not report what it reads"
        earlier = self.run.records.get(request.after or "")
        if call.record.session:
            opaque = "it went on from an earlier attempt"
        elif earlier and earlier.prompt is None:
            opaque = "its session began in another run"
        watch = Watch(
            self.tracker, call, may_write=may_write, simulated=can.simulated, opaque=opaque
        )
        watch.inherits = request.after
        if not can.simulated:
            watch.searches[INSTRUCTIONS] = None
        return watch

    async def _converse(
        self,
        request: AgentRequest,
        call: LiveCall,
        pooled: PooledVendor,
        first: vendors.Request,
        on_used: Callable[[vendors.Used], None] | None,
    ) -> Json:
        await self._clear(request, call, pooled)
        advance = partial(self.conversations.advance, call_id=call.record.id)
        account = Account(
            call,
            pooled,
            self.scheduler,
            self.spend_log,
            advance if request.session else None,
            on_used,
        )
        conversation = Conversation(self.scheduler, pooled, call, account)
        check = partial(_problem, call, request.shape or {})
        return await conversation.answer(first, check, keep_session=request.session)

    async def _first_turn(
        self, request: AgentRequest, call: LiveCall, pooled: PooledVendor
    ) -> vendors.Request:
        record, settled, prompt = call.record, call.record.request, request.prompt
        if request.shape is not None:
            if not call.pending.checked:
                _checker(json.dumps(request.shape))  # A bad one is refused before it is paid for.
            if not pooled.vendor.capabilities.structured:
                prompt += instructions(request.shape)
        root, cwd = await self.trees.folders(call, request.tree, request.cwd)
        session, history = record.session if record.vendor == pooled.name else None, []
        if request.after is not None:
            thread = Thread.up_to(request.after, self.run)
            session = session or thread.session_for(pooled.name, self.conversations)
            history = thread.history
        return vendors.Request(
            prompt=prompt,
            id=record.id,
            schema=request.shape,
            **vars(Permissions.of(record)),
            max_cost=request.cost_limit(self.config.key_inputs),
            vendor=settled.get("vendor") or self.config.key_inputs.detected,
            model=settled.get("model"),
            effort=settled.get("effort"),
            role=request.role,
            system="\n\n".join(filter(None, (settled.get("system"), request.skill_text))) or None,
            skill=request.skill,
            root=root,
            cwd=cwd,
            label=request.label,
            phase=record.phase,
            retries=request.retries,
            timeout=request.timeout,
            idle_timeout=request.idle_timeout,
            session=session,
            history=history,
            interrupted=record.started is not None,
            parent=call.as_parent(self.site),
        )

    async def _clear(self, request: AgentRequest, call: LiveCall, pooled: PooledVendor) -> None:
        """Pass the policy hook and the brakes, and be charged to them."""
        scheduler, ticket = self.scheduler, call.ticket
        assert ticket is not None
        if (script := scheduler.find_hook()) is None:
            scheduler.charge(ticket)
            return await call.begin(pooled.name)
        async with scheduler.hook_turn:
            scheduler.check(ticket)
            question = await self._question(request, call, pooled)
            await hook.consult(script, question, self.config.project)
            scheduler.charge(ticket)
            return await call.begin(pooled.name)

    async def _question(self, request: AgentRequest, call: LiveCall, pooled: PooledVendor) -> Json:
        usage, problems = await self.pool.usage()
        for problem in problems:
            call.say(problem, "warning")
        header, recent = self.run.header, self.spend_log.recent().values()
        return {
            "kind": "follow_up" if request.after else "hire",
            "caller": {
                "run_id": header.run_id,
                "flow": header.flow,
                "project": str(self.config.project),
                "parent": header.parent,
                "depth": header.depth or 0,
            },
            "request": {
                "vendor": pooled.name,
                "model": call.record.request.get("model"),
                **vars(Permissions.of(call.record)),
                "max_cost": request.cost_limit(self.config.key_inputs),
                "label": request.label,
                "prompt_head": request.prompt[:1000],
                "prompt_chars": len(request.prompt),
            },
            "usage": usage,
            "counts": {
                **self.scheduler.counts(),
                "cost_24h_usd": round(sum(each.cost.usd for each in recent), 9),
            },
        }


def _has_acted(run: Run) -> bool:
    """Whether this attempt has called an agent, changed a file or troubled a person."""
    return any(
        record.ran_in == run.last.number and (record.wrote or record.vendor or record.question)
        for record in run.last.records
    )


async def _problem(call: LiveCall, schema: Mapping[str, Any], value: Json) -> str | None:
    if call.pending.checked:
        return await call.problem(value)
    return _checker(json.dumps(schema))(value)


@lru_cache(64)
def _checker(schema: str) -> Callable[[Json], str | None]:
    try:
        return schemas.checker(json.loads(schema))
    except ValueError as error:
        raise FlowError(f"agent(schema=...): {error}") from None


@lru_cache(1)
def _no_role() -> Role:
    return Role()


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
