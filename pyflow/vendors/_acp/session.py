"""One conversation in one process: opening it, setting it up for a call, and prompting it."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import anyio
from pydantic import ValidationError

from pyflow._base.text import headline, suggest
from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors._acp.link import CANCELLED, NOT_FOUND, SIGNED_OUT, Link, Refusal
from pyflow.vendors._acp.outcome.meter import Meter
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.turn import Turn
from pyflow.vendors._acp.wire import (
    Message,
    Option,
    PermissionRequest,
    Reply,
    SessionState,
    UsageUpdate,
    dig,
)
from pyflow.vendors._base import Notice, Request

CANCEL_GRACE = 5.0
# By ACP's category: what a flow calls it, and the failure when it cannot be had.
_SETTINGS: dict[str, tuple[str, ErrorKind]] = {
    "model": ("model", "model_refused"),
    "thought_level": ("effort", "model_refused"),
    "mode": ("mode", "tool_denied"),
}


class Unlisted(AgentError):
    """The agent does not list the model, though it may take it at start-up."""


class Session:
    def __init__(self, link: Link, id: str, cwd: str, profile: Profile, *, fresh: bool) -> None:
        self.link, self.id, self.cwd = link, id, cwd
        self.blank = fresh
        """Nothing has been said in it."""
        self._lacks_title = fresh
        self.options: Mapping[str, Any] = {}
        """The options that it was opened with, which cannot change while it is open."""
        self.remembers = not fresh
        """It is known to hold the conversation so far."""
        self.system: str | None = ""
        """The system text that it holds, or `None` if that is unknown."""
        self._profile = profile
        self._state = SessionState()
        self._replaced: dict[str, str] = {}
        self._meter = Meter(profile, fresh=fresh)
        self._turn: Turn | None = None
        link.listeners[id] = self

    @classmethod
    async def new(cls, link: Link, profile: Profile, params: Mapping[str, Any]) -> Self:
        state = await link.request("session/new", SessionState, **params)
        if not state.session_id:
            raise Refusal(None, "session/new gave no session id")
        session = cls(link, state.session_id, params["cwd"], profile, fresh=True)
        session._opened(state)
        return session

    @classmethod
    async def reopen(cls, link: Link, profile: Profile, params: Mapping[str, Any], id: str) -> Self:
        """`session/load` replays the conversation as updates, which no turn is there to hear."""
        if link.offers("sessionCapabilities", "resume"):
            method = "session/resume"
        elif link.offers("loadSession"):
            method = "session/load"
        else:
            raise Refusal(None, "it can neither resume nor load a session")
        session = cls(link, id, params["cwd"], profile, fresh=False)
        try:
            session._opened(await link.request(method, SessionState, sessionId=id, **params))
        except BaseException as error:
            del link.listeners[id]
            if not (isinstance(error, Refusal) and profile.locks_sessions):
                raise
            state = await link.request("session/fork", SessionState, sessionId=id, **params)
            session = cls(link, state.session_id, params["cwd"], profile, fresh=False)
            session._opened(state)
            session._lacks_title = True
        return session

    def _opened(self, state: SessionState) -> None:
        self._state = state
        self.link.served.add(self.id)

    async def close(self) -> None:
        """Free it, with any command that it still runs. An agent that will not is retired."""
        self.link.listeners.pop(self.id, None)
        if self.link.usable and self.link.closes_sessions:
            self.link.served.discard(self.id)
            with anyio.move_on_after(3 * CANCEL_GRACE) as wait, suppress(Refusal, AgentError):
                await self.link.request("session/close", Message, sessionId=self.id)
            self.link.retired |= wait.cancelled_caught

    def option(self, category: str) -> Option | None:
        """A setting, whether the agent offers it as a config option or in the older way."""
        for option in self._state.config_options:
            if (option.category or option.id) == category:
                return option
        older = {"mode": self._state.modes, "model": self._state.models}.get(category)
        noun = category.title()
        if not isinstance(listed := dig(older, f"available{noun}s"), list):
            return None
        values = [{"value": str(dig(each, "id") or dig(each, "modelId"))} for each in listed]
        current = dig(older, f"current{noun}Id")
        return Option.model_validate({"id": "", "currentValue": current, "options": values})

    async def configure(self, request: Request, *, started_with_model: bool) -> None:
        """The model goes first: the efforts and modes on offer depend on it."""
        if self._lacks_title and self.link.offers("sessionCapabilities", "title"):
            # Otherwise codex shows the prompt to a second model to make up a title. That call is
            # paid, is not reported, and has tools under the user's own permissions.
            await self.link.request("session/set_title", Message, sessionId=self.id, title="pyflow")
            self._lacks_title = False
        if self.option("model") or not started_with_model:
            await self._choose("model", request.model)
        await self._choose("thought_level", request.effort)
        await self._choose("mode", self._profile.modes.get(request.access))

    async def _choose(self, category: str, wanted: str | None) -> None:
        option = self.option(category)
        if wanted is None:
            # Undo what an earlier call of this conversation chose.
            if option and (before := self._replaced.pop(category, None)) in option.values:
                await self._set(category, option, str(before))
            return
        noun, kind = _SETTINGS[category]
        values = option.values if option else []
        value = _match(wanted, values)
        if value is None and category == "model" and self._profile.any_model:
            value = wanted
        if option is None or value is None:
            listed = headline(", ".join(values), 400)
            offer = f"it has {listed}" if values else "it offers no choice"
            message = f"{self.link.name} has no {noun} {wanted!r}{suggest(wanted, values)}; {offer}"
            raise (Unlisted if category == "model" else AgentError)(message, kind=kind)
        self._replaced.setdefault(category, option.current_value)
        # An agent may have changed its own mode since it last said.
        if value != option.current_value or category == "mode":
            await self._set(category, option, value)

    async def _set(self, category: str, option: Option, value: str) -> None:
        noun, kind = _SETTINGS[category]
        try:
            if option.id:
                choice = {"sessionId": self.id, "configId": option.id, "value": value}
                state = await self.link.request("session/set_config_option", SessionState, **choice)
                self._state.config_options = state.config_options or self._state.config_options
                now = self.option(category)
                if state.config_options and now and now.current_value != value:
                    raise Refusal(None, f"it kept {now.current_value!r}")
            else:
                choice = {"sessionId": self.id, f"{category}Id": value}
                await self.link.request(f"session/set_{category}", Message, **choice)
                getattr(self._state, f"{category}s")[f"current{category.title()}Id"] = value
        except Refusal as refusal:
            if refusal.code in (SIGNED_OUT, NOT_FOUND):
                raise
            why = headline(str(refusal), 300)
            message = f"{self.link.name} refused the {noun} {value!r}: {why}"
            raise AgentError(message, kind=kind) from None

    async def prompt(self, turn: Turn, text: str) -> Reply:
        """The agent's reply. If the turn is stopped first, the agent is, and this raises."""
        model = self.option("model")
        turn.model = _bare(str(model.current_value)) if model else turn.request.model
        self._turn, self.blank, turn.prompted = turn, False, True
        self._pass_on_notices(turn)
        blocks = [{"type": "text", "text": text}]
        asking = asyncio.create_task(
            self.link.request("session/prompt", Reply, sessionId=self.id, prompt=blocks)
        )
        stopping = asyncio.create_task(turn.stopped.wait())
        try:
            await asyncio.wait([asking, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not asking.done():
                with anyio.move_on_after(CANCEL_GRACE) as wait:
                    await self.link.notify("session/cancel", sessionId=self.id)
                    await asyncio.wait([asking])
                self.link.retired |= wait.cancelled_caught
        finally:
            self._turn = None
            stopping.cancel()
            reply = None if asking.cancel() or asking.exception() else asking.result()
            for spend in self._meter.settle(reply, turn.model, worked=turn.used_tools):
                turn.emit(spend)
        if turn.stopped.is_set():
            raise turn.fault or turn.error("was stopped")
        return asking.result()

    def _tell_cost_early(self) -> None:
        turn = self._turn
        if turn is None or turn.request.max_cost is None:
            return
        if spend := self._meter.advance(turn.model):
            turn.emit(spend)

    def on_update(self, update: Any) -> None:
        try:
            match dig(update, "sessionUpdate"):
                case "usage_update":
                    self._meter.note(UsageUpdate.model_validate(update), in_turn=bool(self._turn))
                    self._tell_cost_early()
                case "config_option_update":
                    self._state.config_options = SessionState.model_validate(update).config_options
            if self._turn:
                self._turn.on_update(update)
                self._pass_on_notices(self._turn)
        except (ValidationError, RecursionError) as error:
            self._malformed(error)

    def on_permission(self, params: Any) -> Mapping[str, Any]:
        try:
            if self._turn:
                return self._turn.on_permission(PermissionRequest.model_validate(params))
        except (ValidationError, RecursionError) as error:
            self._malformed(error)
        return CANCELLED

    def on_extension(self, method: str, params: Any) -> None:
        if self._turn and method == "_claude/sdkMessage":
            self._turn.on_sdk_message(dig(params, "message"))

    def on_stderr(self, line: str) -> None:
        if self._turn:
            self._turn.watch_retries(line)

    def _pass_on_notices(self, turn: Turn) -> None:
        while self.link.notices and not turn.stopped.is_set():
            turn.emit(Notice(self.link.notices.popleft()))

    def _malformed(self, error: Exception) -> None:
        # It could have been a piece of the answer, or word of an edit.
        if self._turn:
            self._turn.fail(self._turn.error(f"broke the protocol: {headline(str(error), 300)}"))


def _bare(model: str) -> str:
    """`gpt-5` from opencode's `openai/gpt-5` and from qwen's `gpt-5(openai)`."""
    return re.sub(r"^[^/]+/|\(.*\)$", "", model)


def _match(wanted: str, values: Sequence[str]) -> str | None:
    if wanted in values:
        return wanted
    close = [each for each in values if wanted in (_bare(each), each.partition("(")[0])]
    return close[0] if len(close) == 1 else None
