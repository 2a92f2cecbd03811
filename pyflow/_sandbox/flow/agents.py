"""Calling agents: one call at a time, or several in one conversation."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypedDict, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from pyflow._base.protocol import Access, check_size
from pyflow._base.text import suggest
from pyflow._sandbox.flow import mistakes
from pyflow._sandbox.flow.calls import Pending, call, current_tree, running_loop
from pyflow._sandbox.flow.causality import Past, current
from pyflow._sandbox.flow.shapes import Shape

_T = TypeVar("_T")


class Options(TypedDict, total=False):
    """What `agent` takes besides a prompt and a schema."""

    access: Access
    vendor: str | None
    model: str | None
    effort: str | None
    role: str | None
    system: str | None
    skill: str | None
    cwd: str | None
    label: str | None
    retries: int
    timeout: float | None
    idle_timeout: float | None
    allow: Sequence[str] | None
    web: bool | None
    mcp: Sequence[str] | None
    max_cost: float | None
    inputs: Sequence[str] | None
    cache: bool


@overload
async def agent(prompt: str, *, schema: None = None, **options: Unpack[Options]) -> str: ...
@overload
async def agent(prompt: str, *, schema: TypeForm[_T], **options: Unpack[Options]) -> _T: ...
@overload
async def agent(prompt: str, *, schema: Mapping[str, Any], **options: Unpack[Options]) -> Any: ...
async def agent(
    prompt: str,
    *,
    schema: Any = None,
    access: Access = "read",
    vendor: str | None = None,
    model: str | None = None,
    effort: str | None = None,
    role: str | None = None,
    system: str | None = None,
    skill: str | None = None,
    cwd: str | None = None,
    label: str | None = None,
    retries: int = 2,
    timeout: float | None = 3600,
    idle_timeout: float | None = 600,
    allow: Sequence[str] | None = None,
    web: bool | None = None,
    mcp: Sequence[str] | None = None,
    max_cost: float | None = None,
    inputs: Sequence[str] | None = None,
    cache: bool = True,
) -> Any:
    """Have an agent answer `prompt`: with text, or with a validated value of `schema`.

    `access` sets what the agent may do and what its answer depends on. A call that fails raises
    `AgentError`; it never gives `None`. A read call may also run the commands in `allow`, and use
    the `web`, if the run holds those grants.
    """
    given = dict(locals())
    options = {name: given[name] for name, usual in _DEFAULTS if given[name] is not usual}
    shape = Shape.of(schema)
    pending = await _submit(prompt, shape, options)
    return shape.take(await pending.value())


_DEFAULTS = [each for each in (agent.__kwdefaults__ or {}).items() if each[0] != "schema"]
"""The host has the same, so an option that is left at its default need not be sent."""


async def _submit(prompt: str, shape: Shape, request: dict[str, Any]) -> Pending:
    mistakes.check_text(prompt, "the prompt")
    check_size(prompt, "the prompt")
    if request.get("cwd") is not None:
        request["cwd"] = str(request["cwd"])
    for name in ("allow", "mcp", "inputs"):
        if isinstance(one := request.get(name), str):
            raise TypeError(f"{name}= takes a list: write {name}=[{one!r}]")
    if request.get("skill") is not None:
        request["skill_text"] = await call("skill", name=request["skill"])
    role = request.get("role")
    if isinstance(role, str) and role not in running_loop("agent").link.roles:
        request["role_file"] = await call("role", name=role)
    request.setdefault("tree", current_tree.get())
    return Pending("agent", {"prompt": prompt, "schema": shape.schema, **request}, shape.check)


class Session:
    """One conversation with an agent. `id` lets a later run go on with it."""

    def __init__(self, id: str, last_call: str | None, options: Options) -> None:
        self.id = id
        self._last_call = last_call
        self._options = {**options, "tree": current_tree.get()}
        self._turn = asyncio.Lock()
        self._past = Past()

    @overload
    async def send(
        self, prompt: str, *, schema: None = None, **options: Unpack[Options]
    ) -> str: ...
    @overload
    async def send(
        self, prompt: str, *, schema: TypeForm[_T], **options: Unpack[Options]
    ) -> _T: ...
    @overload
    async def send(
        self, prompt: str, *, schema: Mapping[str, Any], **options: Unpack[Options]
    ) -> Any: ...
    async def send(self, prompt: str, *, schema: Any = None, **options: Unpack[Options]) -> Any:
        """Like `agent`, as the conversation's next turn. `options` override the session's."""
        _check_options("send", options)
        shape = Shape.of(schema)
        async with self._turn:
            current().learn(self._past)
            request = {**self._options, **options, "session": True, "after": self._last_call}
            pending = await _submit(prompt, shape, request)
            try:
                return shape.take(await pending.value())
            finally:
                self._last_call = pending.outcome.get("id") or self._last_call
                self._past = current().past


_sessions: dict[str, Session] = {}


@asynccontextmanager
async def session(id: str | None = None, **options: Unpack[Options]) -> AsyncIterator[Session]:
    """Several calls in one conversation: a new one, or the one that had this `id` before."""
    _check_options("session", options)
    opened = await call("session.open", id=id)
    conversation = Session(opened["id"], opened["last_call"], options)
    if earlier := _sessions.get(conversation.id):
        # This very run has had it, so what the host stored may be from before an edit.
        conversation._last_call, conversation._past = earlier._last_call, earlier._past
    _sessions[conversation.id] = conversation
    try:
        yield conversation
    finally:
        await call("session.close", id=opened["id"], last_call=conversation._last_call)


def _check_options(primitive: str, options: Options) -> None:
    known = list(Options.__annotations__)
    for name in options.keys() - known:
        raise TypeError(
            f"{primitive}() has no option {name!r}{suggest(name, known)}. "
            f"It takes: {', '.join(known)}"
        )
