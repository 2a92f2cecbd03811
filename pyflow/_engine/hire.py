"""One live agent call: cleared by policy and brakes, then as many turns as its answer takes."""

import json
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import anyio

from pyflow._base.protocol import TOO_DEEP, Json
from pyflow._effects.sessions import Thread
from pyflow._effects.worktrees import folder_in
from pyflow._engine.context import Job
from pyflow._scheduler import hook, replies, schemas
from pyflow._scheduler.admission import Refusal
from pyflow._scheduler.turns import Turns
from pyflow.errors import AgentError, FlowError
from pyflow.vendors import Exchange, Request
from pyflow.vendors._schemas import instructions, repair_prompt

if TYPE_CHECKING:
    from pyflow._effects.agent import Agent

_WORTH_ANOTHER_TRY = ("crashed", "stalled", "vendor")


class Hire:
    def __init__(self, agent: "Agent", job: Job) -> None:
        self._agent, self._job, self._context = agent, job, job.context
        self._hired = job.context.roster.get(job.call.request.get("vendor"))
        self._retries = agent.retries
        self._answers: dict[str, None] = {}

    async def answer(self) -> Json:
        request = await self._first_request()
        await self._clear()
        turns = Turns(self._job, self._hired, keeps_session=self._agent.session)
        try:
            return await self._converse(turns, request)
        except AgentError as error:
            # Whatever came back is kept: the first answer may hold most of the work.
            error.raw = "\n\n".join({**self._answers, error.raw: None}).strip("\n")
            raise
        finally:
            await turns.release()

    async def _first_request(self) -> Request:
        agent, job, context = self._agent, self._job, self._context
        settled, prompt = job.call.request, agent.prompt
        if agent.shape is not None:
            if not job.call.checked:
                _checker(json.dumps(agent.shape))  # A bad schema is refused before it is paid for.
            if not self._hired.vendor.capabilities.structured:
                prompt += instructions(agent.shape)
        root, cwd = await folder_in(job, agent.tree, agent.cwd)
        thread = Thread.up_to(agent.after, context)
        cut_short = job.record.session if job.record.vendor == self._hired.name else None
        return Request(
            prompt=prompt,
            id=job.record.id,
            schema=agent.shape,
            access=agent.access,
            vendor=settled.get("vendor") or context.plan.pins.detected,
            model=settled.get("model"),
            effort=settled.get("effort"),
            role=agent.role,
            system="\n\n".join(filter(None, (settled.get("system"), agent.skill_text))) or None,
            skill=agent.skill,
            root=root,
            cwd=cwd,
            label=agent.label,
            phase=job.call.phase,
            retries=agent.retries,
            timeout=agent.timeout,
            idle_timeout=agent.idle_timeout,
            session=cut_short or thread.session_for(self._hired.name, context),
            history=thread.history,
            interrupted=job.record.started is not None,
            parent=job.parent,
        )

    async def _clear(self) -> None:
        """Pass the policy hook and the brakes, and be charged to them."""
        context = self._context
        script = None if context.order.dry_run else hook.find(context.hook_places)
        if script is None:
            return await self._begin()
        # One at a time, so that the counts that the hook sees include every call it has allowed.
        async with context.gate.hook_turn:
            self._check_brakes()
            await hook.consult(script, await self._question(), context.plan.project)
            return await self._begin()

    def _check_brakes(self) -> None:
        context, counted = self._context, self._job.record.started is not None
        parked = self._hired.lane.parked(context.clock.now())
        if refusal := parked or context.brakes.refusal(counted=counted):
            raise _afresh(refusal)

    async def _begin(self) -> None:
        self._check_brakes()
        await self._job.begin(self._hired.name)

    async def _question(self) -> Json:
        context, agent, header = self._context, self._agent, self._context.run.header
        usage, problems = await context.roster.usage()
        for problem in problems:
            context.recorder.say(problem, "warning")
        recent = context.ledger.recent().values()
        return {
            "kind": "follow_up" if agent.after else "hire",
            "caller": {
                "run_id": context.run.id,
                "flow": header.flow,
                "project": str(context.plan.project),
                "parent": header.parent,
                "depth": (header.depth or 0),
            },
            "request": {
                "vendor": self._hired.name,
                "model": self._job.call.request.get("model"),
                "access": agent.access,
                "label": agent.label,
                "prompt_head": agent.prompt[:1000],
                "prompt_chars": len(agent.prompt),
            },
            "usage": usage,
            "counts": {
                "agents": context.run.agents,
                "running": context.agents_running,
                "cost_usd": context.run.spent[0],
                "cost_24h_usd": round(sum(each.cost.usd for each in recent), 9),
                **context.gate.counts(),
            },
        }

    async def _converse(self, turns: Turns, request: Request) -> Json:
        while True:
            try:
                text = await turns.take(request)
            except AgentError as error:
                request = await self._after_failure(error, request, turns)
                continue
            self._hired.lane.succeeded()
            if request.schema is None:
                return text
            value, problem = await self._read(text, request.schema)
            if problem is None:
                return value
            self._answers[text] = None
            if not self._retries:
                raise AgentError(f"the answer does not fit the schema: {problem}", kind="schema")
            self._retries -= 1
            request = replace(
                request,
                prompt=repair_prompt(problem, request.schema),
                turn=request.turn + 1,
                session=turns.session,
                history=[*request.history, Exchange(request.prompt, text)],
                interrupted=False,
            )

    async def _read(self, text: str, schema: Mapping[str, Any]) -> tuple[Json, str | None]:
        first_problem = None
        for value in replies.candidates(text):
            if self._job.call.checked:
                problem = await self._job.problem(value)
            else:
                problem = _checker(json.dumps(schema))(value)
            if problem is None:
                return value, None
            first_problem = first_problem or problem
        return None, f"it {TOO_DEEP}" if replies.is_too_deep(text) else first_problem

    async def _after_failure(self, error: AgentError, request: Request, turns: Turns) -> Request:
        """The request to try next. Raises `error` if there is none."""
        again = replace(request, turn=request.turn + 1)
        if error.kind == "rate_limit":
            await self._wait_out(error)
            return replace(again, session=turns.session, interrupted=turns.session is not None)
        self._hired.lane.accepted()
        if error.kind == "quota":
            raise self._park(error)
        if error.kind not in _WORTH_ANOTHER_TRY or request.access == "write" or not self._retries:
            raise error
        self._job.note(doing=f"trying again after: {error!s:.200}")
        await turns.release(for_good=True)
        await self._context.clock.sleep(min(2 ** (request.retries - self._retries) / 4, 30))
        self._retries -= 1
        return replace(again, session=None, interrupted=False)

    def _park(self, error: AgentError) -> AgentError:
        when = "The vendor did not say when it resets"
        if error.retry_after is not None:
            at = time.localtime(time.time() + min(error.retry_after, 1e9))
            when = f"It resets at {time.strftime('%Y-%m-%d %H:%M %Z', at)}"
        message = f"the quota of {self._hired.name} is used up: {str(error).rstrip('.')}. {when}"
        wait = math.inf if error.retry_after is None else error.retry_after
        parked = AgentError(message, kind="quota", retry_after=error.retry_after)
        self._hired.lane.park(parked, self._context.clock.now() + wait)
        return AgentError(message, kind="quota", raw=error.raw, retry_after=error.retry_after)

    async def _wait_out(self, error: AgentError) -> None:
        """Give the slot back while the vendor cools down, and queue for another."""
        job, context, lane = self._job, self._context, self._hired.lane
        now = context.clock.now()
        lane.rate_limited(now, _afresh(error))
        if lane.exhausts(now, self._agent.timeout):
            raise error
        job.note(doing=f"rate limited: waiting {lane.cool_until - now:.0f} s")
        decided, refusals = anyio.Event(), []

        def decide(refusal: Refusal | None) -> None:
            refusals.append(refusal)
            job.set_state("working")
            decided.set()

        assert job.ticket is not None
        context.admission.leave(job.ticket)
        job.ticket = replace(job.ticket, decide=decide, under_way=True)
        context.admission.enter(job.ticket)
        async with context.gate.aside(job):
            with job.waiting("queued"):
                await decided.wait()
        if refusals[0] is not None:
            raise _afresh(refusals[0])


def _afresh(error: Any) -> Any:
    """A copy of an error that many calls share, for one of them to raise and add to."""
    copy = type(error).__new__(type(error), *error.args)
    vars(copy).update(vars(error))
    return copy


@lru_cache(64)
def _checker(schema: str) -> Callable[[Json], str | None]:
    try:
        return schemas.checker(json.loads(schema))
    except ValueError as error:
        raise FlowError(f"agent(schema=...): {error}") from None
