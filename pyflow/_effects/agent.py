"""`agent`: one call to a vendor.

In order, a live call gets a ticket for admission, is looked up in the cache, passes the policy hook
and takes its turns, while a `Watch` notes the files that it uses.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import asdict

from pyflow import vendors
from pyflow._base.protocol import Json
from pyflow._effects.agent_request import AgentRequest
from pyflow._effects.caching import AnswerCache, Lookup
from pyflow._effects.permissions import Permissions
from pyflow._effects.sessions import Thread
from pyflow._effects.trees import Trees
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import Effect, LiveCall, Recalled
from pyflow._engine.options import RunOptions
from pyflow._engine.tracking.reads import INSTRUCTIONS, Reads
from pyflow._engine.tracking.tracker import Tracker
from pyflow._engine.tracking.watch import Watch
from pyflow._estimates.in_flight import Expense
from pyflow._estimates.prices import Basis, Prices
from pyflow._files.call_patches import apply_change
from pyflow._journal.events import Reach
from pyflow._journal.fold import Run
from pyflow._journal.record import Cost, Record
from pyflow._scheduler import hook, schemas
from pyflow._scheduler.account import Account
from pyflow._scheduler.admission import Refusal, Ticket
from pyflow._scheduler.conversation import Conversation
from pyflow._scheduler.pool import PooledVendor, VendorPool
from pyflow._scheduler.scheduler import Scheduler
from pyflow._sources import skills
from pyflow._steering.desk import Desk
from pyflow._steering.helm import Helm, Stopped, raise_if_skipped
from pyflow._store.conversations import Conversations
from pyflow._store.spend_log import SpendLog
from pyflow.errors import FlowError
from pyflow.vendors import Site
from pyflow.vendors._base import check_fits, may_change_files
from pyflow.vendors._schemas import instructions


class Agent(Effect):
    Request = AgentRequest
    noun = "agent call"
    uses_files = True
    is_agent = is_work = True

    run: Run
    options: RunOptions
    config: ResolvedConfig
    site: Site
    scheduler: Scheduler
    pool: VendorPool
    trees: Trees
    tracker: Tracker
    conversations: Conversations
    spend_log: SpendLog
    cache: AnswerCache
    desk: Desk

    @staticmethod
    def outcome(record: Record) -> dict[str, Json]:
        return {"answer": "null" if record.value is None else record.value}

    def ticket(
        self, request: AgentRequest, call: LiveCall, decide: Callable[[Refusal | None], None]
    ) -> Ticket:
        record, pending = call.record, call.pending
        raise_if_skipped(record)
        named, unusable = record.request.get("vendor"), self.config.vendors.no_default
        if unusable and named == self.config.key_inputs.vendor and not _has_acted(self.run):
            raise unusable
        pooled = self.pool.get(named)
        can = pooled.vendor.capabilities
        self._check_permissions(call, pooled)
        if record.session and not can.reattaches and self._may_remember_old_files(record):
            call.note(session="")  # It starts afresh.
        if pooled.price is None and self.scheduler.brakes.was_unpriced(pooled.name, record):
            self.scheduler.cannot_price(pooled.name)
        spawns, counted = not can.simulated and request.after is None, record.started is not None
        ticket = Ticket(
            pooled.lane, pending.progress, pending.number, spawns, decide, counted, request.timeout
        )
        if self.scheduler.in_flight:
            basis = Basis.of(record, self.run, pooled.name)
            ticket.expense = Expense(record, basis, self._prices.usual.get(basis))
        return ticket

    def _may_remember_old_files(self, record: Record) -> bool:
        """Whether it is a read call whose tree has been edited since it began."""
        edited = self.tracker.log(record.tree).edited_since(record.began_at)
        is_a_plain_read = record.access == "read" and not record.steps
        return is_a_plain_read and not edited.issubset(self.tracker.settings.own_sources)

    @cached_property
    def _prices(self) -> Prices:
        return Prices(self.run, None if self.options.hermetic else self.config.project)

    def _check_permissions(self, call: LiveCall, pooled: PooledVendor) -> None:
        record = call.record
        if record.access != "write" and record.request.keys().isdisjoint(("allow", "web", "mcp")):
            return
        permissions = Permissions.of(record)
        for error in permissions.missing(self.config.grants):
            if not self.run.header.dry_run:
                raise error
            call.note(denied=str(error), lacks=error.grant)
        asked = vendors.Request(prompt="", **asdict(permissions))
        check_fits(asked, pooled.name, pooled.vendor.capabilities)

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
        return not (can.simulated or goes_on or record.steered)

    async def recall(self, request: AgentRequest, call: LiveCall) -> Recalled | None:
        async def check(value: Json) -> str | None:
            if request.shape is None:
                return None if isinstance(value, str) else "it is not text"
            return await _problem(call, request.shape, value)

        pooled = self.pool.get(call.record.request.get("vendor"))
        can = pooled.vendor.capabilities
        skill = self._skill_folder(request, call, can)
        lookup = Lookup(pooled.name, request.shape, _has_tools(call, can), skill, check)
        return await self.cache.look_up(call, lookup)

    def _skill_folder(
        self, request: AgentRequest, call: LiveCall, can: vendors.Capabilities
    ) -> Path | None:
        """Where the skill's other files are, if the agent can read them and they count."""
        if request.skill is None or request.inputs is not None or not _has_tools(call, can):
            return None
        return skills.locate(request.skill_text or "", request.skill, self.config.project)[1]

    async def perform(self, request: AgentRequest, call: LiveCall) -> Json:
        pooled = self.pool.get(call.record.request.get("vendor"))
        if episodes := self.options.episodes:
            old = episodes.answer_to(call.record)
            if old and await self._play_again(old, request, call, pooled.vendor.capabilities):
                return episodes.use(old)
            episodes.pass_over(call.record)
        advance = partial(self.conversations.advance, call_id=call.record.id)
        account = Account(
            call, pooled, self.scheduler, self.spend_log, advance if request.session else None
        )

        async def call_off() -> None:
            """Stop the turn that an earlier attempt has left running, by taking it cancelled."""
            account.begin_turn(turn := await self._first_turn(request, call, pooled))
            with anyio.CancelScope() as scope:
                scope.cancel()
                await pooled.vendor.turn(turn, account.hear)

        with self.desk.helm(call, pooled) as helm:
            if pooled.vendor.capabilities.reattaches and call.record.started is not None:
                helm.call_off = call_off
            while True:
                await helm.get_ready()
                with suppress(Stopped):
                    return await self._work(request, call, pooled, account, helm)

    async def _play_again(
        self, old: Record, request: AgentRequest, call: LiveCall, can: vendors.Capabilities
    ) -> bool:
        """Make the change that a test's old journal has, if its answer and its patch still fit."""
        if request.shape is not None and await _problem(call, request.shape, old.value):
            return False
        if not old.patch:
            await call.begin()
            return True
        root, _ = await self.trees.folders(call, request.tree, None)
        if not await run_sync(partial(apply_change, old.patch, root, "--check")):
            return False
        async with (watch := self._watch(request, call, can, may_write=True)):
            await call.begin()
            for path in old.patch.changes:
                watch.hear(vendors.Used("edit", root / path))
            return await run_sync(apply_change, old.patch, root)

    async def _work(
        self,
        request: AgentRequest,
        call: LiveCall,
        pooled: PooledVendor,
        account: Account,
        helm: Helm,
    ) -> Json:
        """From the files as they are to an answer. A call that is retried does this again."""
        first = await self._first_turn(request, call, pooled)
        can = pooled.vendor.capabilities
        watch = None
        if _has_tools(call, can) or request.inputs:
            watch = self._watch(request, call, can, may_change_files(first))
        elif can.reports_reads and not can.simulated and self.tracker.is_on_disk(call.record.tree):
            # Even with no tools, an agent takes its model from its settings. No snapshot is needed.
            watch = Watch(self.tracker, call, Reads(), reach=None, simulated=True)
        async with watch or nullcontext():
            if call.record.status != "running":
                await self._begin(request, call, pooled)
                self.spend_log.add(pooled.name, 1, Cost())
            account.on_used = watch.hear if watch else None
            for used in _read_before(call.record, first.root) if watch and first.session else ():
                account.hear(used)
            conversation = Conversation(self.scheduler, pooled, call, account, helm.hear)
            check = partial(_problem, call, request.shape or {})
            with self.trees.in_use(call):
                value = await helm.answer(conversation, first, check, keep_session=request.session)
        self.scheduler.answered(call.ticket)
        if not call.record.steered:
            await self.cache.keep(call, value, watch)
        elif call.record.miss:
            call.note(unstored="it was steered")
        return value

    def _watch(
        self, request: AgentRequest, call: LiveCall, can: vendors.Capabilities, may_write: bool
    ) -> Watch:
        opaque = None if can.reports_reads else "its vendor does not report what it reads"
        earlier = self.run.records.get(request.after or "")
        if call.record.session and not can.reattaches:
            opaque = "it went on from an earlier attempt"
        elif earlier and earlier.prompt is None:
            opaque = "its session began in another run"
        reads = Reads(
            opaque=opaque,
            declared=request.inputs,
            inherits=request.after,
            skill=self._skill_folder(request, call, can),
            searches=() if can.simulated else [INSTRUCTIONS],
        )
        reach: Reach = "named" if can.reports_reads else "anything"
        return Watch(
            self.tracker,
            call,
            reads,
            reach=reach if may_write else None,
            simulated=can.simulated,
            on_a_copy=can.reattaches,
        )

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
            needs_session=any(step.by == (record.id,) for step in record.steps),
            parent=call.as_parent(self.site),
        )

    async def _begin(self, request: AgentRequest, call: LiveCall, pooled: PooledVendor) -> None:
        """Pass the policy hook and the brakes, count the call, and journal its start."""
        scheduler, ticket = self.scheduler, call.ticket
        assert ticket is not None
        script = hook.find(scheduler.hook_places)
        async with scheduler.hook_turn if script else nullcontext():
            if script:
                scheduler.check(ticket)
                question = await self._for_hook(request, call, pooled)
                await hook.consult(script, question, self.config.project)
            scheduler.charge(ticket)
            await call.begin(pooled.name)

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


def _read_before(record: Record, root: Path) -> list[vendors.Used]:
    """The files that a call had read or edited when it was cut short."""
    tools = (each for each in record.tools if each.kind in ("read", "edit"))
    return [vendors.Used("read", root / path) for each in tools for path in each.paths]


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
