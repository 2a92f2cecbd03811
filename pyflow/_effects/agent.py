"""`agent`: one call to a vendor.

In order, a live call gets a ticket for admission, is looked up in the cache, passes the policy hook
and takes its turns, while a `Watch` notes the files that it uses.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from pyflow import vendors
from pyflow._base.protocol import Json
from pyflow._effects.agent_request import AgentRequest
from pyflow._effects.caching import AnswerCache
from pyflow._effects.permissions import Permissions
from pyflow._effects.sessions import Thread
from pyflow._effects.trees import Trees
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import Effect, LiveCall, Recalled
from pyflow._engine.tracker import Tracker
from pyflow._engine.watch import INSTRUCTIONS, Watch
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._scheduler import hook, schemas
from pyflow._scheduler.account import Account
from pyflow._scheduler.admission import Refusal, Ticket
from pyflow._scheduler.conversation import Conversation
from pyflow._scheduler.pool import PooledVendor, VendorPool
from pyflow._scheduler.scheduler import Scheduler
from pyflow._store.conversations import Conversations
from pyflow._store.spend_log import SpendLog
from pyflow._workspace import skills
from pyflow.errors import AgentError, FlowError
from pyflow.vendors import Site
from pyflow.vendors._base import may_change_files, unenforced
from pyflow.vendors._schemas import instructions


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
    cache: AnswerCache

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
        asked = vendors.Request(prompt="", **asdict(permissions))
        if options := unenforced(asked, pooled.vendor.capabilities):
            raise AgentError(
                f"{pooled.name} cannot hold an agent to {options[0]}=, so the call was not made. "
                "Use an agent such as claude or codex",
                kind="tool_denied",
            )

    def trees_of(self, record: Record) -> Sequence[str]:
        """Even a call with no tools depends on the files that it names as its inputs."""
        return [record.tree] if record.request.get("inputs") else super().trees_of(record)

    def may_recall(self, request: AgentRequest, call: LiveCall) -> bool:
        record = call.record
        if not (self.cache.is_on and request.cache) or request.session or record.access == "write":
            return False
        can = self.pool.get(record.request.get("vendor")).vendor.capabilities
        # What it read in the earlier attempt is not known, and part of it is paid for.
        goes_on = record.started is not None and (record.session or can.reattaches)
        return not (can.simulated or goes_on)

    async def recall(self, request: AgentRequest, call: LiveCall) -> Recalled | None:
        async def check(value: Json) -> str | None:
            if request.shape is None:
                return None if isinstance(value, str) else "it is not text"
            return await _problem(call, request.shape, value)

        pooled = self.pool.get(call.record.request.get("vendor"))
        skill = self._skill_folder(request, call, pooled.vendor.capabilities)
        return await self.cache.look_up(call, pooled.name, request.shape, skill, check)

    def _skill_folder(
        self, request: AgentRequest, call: LiveCall, can: vendors.Capabilities
    ) -> Path | None:
        """Where the skill's other files are, if the agent can read them and they count."""
        if request.skill is None or request.inputs is not None or not _has_tools(call, can):
            return None
        return skills.locate(request.skill_text or "", request.skill, self.config.project)[1]

    async def perform(self, request: AgentRequest, call: LiveCall) -> Json:
        pooled = self.pool.get(call.record.request.get("vendor"))
        first = await self._first_turn(request, call, pooled)
        can = pooled.vendor.capabilities
        watch = None
        if _has_tools(call, can) or request.inputs:
            watch = self._watch(request, call, can, may_change_files(first))
        async with watch or nullcontext():
            value = await self._converse(
                request, call, pooled, first, watch.hear if watch else None
            )
        await self.cache.keep(call, value, watch)
        return value

    def _watch(
        self, request: AgentRequest, call: LiveCall, can: vendors.Capabilities, may_write: bool
    ) -> Watch:
        opaque = None if can.reports_reads else "its vendor does not report what it reads"
        earlier = self.run.records.get(request.after or "")
        if call.record.session:
            opaque = "it went on from an earlier attempt"
        elif earlier and earlier.prompt is None:
            opaque = "its session began in another run"
        return Watch(
            self.tracker,
            call,
            may_write=may_write,
            simulated=can.simulated,
            opaque=opaque,
            declared=request.inputs,
            inherits=request.after,
            skill=self._skill_folder(request, call, can),
            searches=() if can.simulated else [INSTRUCTIONS],
        )

    async def _converse(
        self,
        request: AgentRequest,
        call: LiveCall,
        pooled: PooledVendor,
        first: vendors.Request,
        on_used: Callable[[vendors.Used], None] | None,
    ) -> Json:
        await self._begin(request, call, pooled)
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
            **asdict(Permissions.of(record)),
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

    async def _begin(self, request: AgentRequest, call: LiveCall, pooled: PooledVendor) -> None:
        """Pass the policy hook and the brakes, count the call, and journal its start."""
        scheduler, ticket = self.scheduler, call.ticket
        assert ticket is not None
        if (script := scheduler.find_hook()) is None:
            scheduler.charge(ticket)
            return await call.begin(pooled.name)
        async with scheduler.hook_turn:
            scheduler.check(ticket)
            question = await self._for_hook(request, call, pooled)
            await hook.consult(script, question, self.config.project)
            scheduler.charge(ticket)
            return await call.begin(pooled.name)

    async def _for_hook(self, request: AgentRequest, call: LiveCall, pooled: PooledVendor) -> Json:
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
                **asdict(Permissions.of(call.record)),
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


def _has_tools(call: LiveCall, can: vendors.Capabilities) -> bool:
    return can.tools and call.record.access != "none"


def _has_acted(run: Run) -> bool:
    """Whether this attempt has called an agent, changed a file or asked a person."""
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
