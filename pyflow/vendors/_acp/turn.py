"""One call's view of an agent: its updates go in, and events and an answer come out. No I/O."""

import asyncio
import re
import time
from collections.abc import Mapping
from typing import Any

from pyflow._base.protocol import MAX_TEXT
from pyflow._base.text import headline
from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors._acp.access import Guard
from pyflow.vendors._acp.failures import explain, kind_of
from pyflow.vendors._acp.link import CANCELLED, Refusal
from pyflow.vendors._acp.meter import tokens
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.wire import (
    Chunk,
    PermissionRequest,
    RateLimit,
    Reply,
    ToolCall,
    Usage,
    dig,
)
from pyflow.vendors._base import Activity, Denied, Emit, QuotaWindow, Request, Text

# Past this many failed tries in a row, the scheduler backs off better than the agent does.
_TRIES = 3


class Turn:
    def __init__(
        self, name: str, request: Request, emit: Emit, profile: Profile, guard: Guard
    ) -> None:
        self.request, self.emit = request, emit
        self.model: str | None = None
        self.prompted = False
        self.stopped = asyncio.Event()
        """Set when the agent has to be stopped: the caller has gone, or there is a `fault`."""
        self.fault: AgentError | None = None
        self._name, self._profile, self._guard = name, profile, guard
        self._tools: dict[str, ToolCall] = {}
        self._allowed: dict[str, bool] = {}
        self._message: list[str] = []
        self._message_id: str | None = None
        self._size = 0
        self._message_over = False
        self._unanswered_denial: str | None = None
        self._system_error = False
        self._failed_tries = 0
        self._quota_resets: float | None = None

    @property
    def text(self) -> str:
        """The last message. What came before a tool call was narration."""
        # A JavaScript agent may split a character between two chunks.
        units = "".join(self._message).encode("utf-16-le", "surrogatepass")
        return units.decode("utf-16-le", "replace")

    @property
    def used_tools(self) -> bool:
        return bool(self._tools)

    def fail(self, error: AgentError) -> None:
        self.fault = self.fault or error
        self.stopped.set()

    def on_update(self, update: Any) -> None:
        match dig(update, "sessionUpdate"):
            case "agent_message_chunk":
                self._on_text(Chunk.model_validate(update))
            case "agent_thought_chunk":
                self.emit(Activity("thinking"))
                self.watch_retries(Chunk.model_validate(update).text)
            case "tool_call" | "tool_call_update":
                self._on_tool(ToolCall.model_validate(update))
            case _:
                self.emit(Activity())
        if dig(update, "_meta", "codex", "threadStatus", "type") == "systemError":
            self._system_error = self._message_over = True
        if isinstance(limit := dig(update, "_meta", "_claude/rateLimit"), dict):
            self._on_limit(RateLimit.model_validate(limit))

    def on_permission(self, asked: PermissionRequest) -> Mapping[str, Any]:
        if self.stopped.is_set():
            return CANCELLED
        call = self._merged(asked.tool_call)
        objection = self._guard.objection(call)
        # Never an "always": it would outlive this call, perhaps in the user's own settings.
        wanted = "reject_once" if objection else "allow_once"
        choice = next((each.option_id for each in asked.options if each.kind == wanted), None)
        if choice is None and not objection:
            objection = f"{call.title}, which {self._name} would only let pyflow allow for good"
        self._allowed[call.tool_call_id] = not objection
        if objection:
            self._unanswered_denial, self._message_over = objection, True
        self.emit(Denied(objection) if objection else Activity())
        if choice is None:
            return CANCELLED
        return {"outcome": {"outcome": "selected", "optionId": choice}}

    def watch_retries(self, words: str) -> None:
        if self._profile.retry_sign and (found := re.search(self._profile.retry_sign, words)):
            self._failed_tries += 1
            refusal = Refusal(None, found[1])
            if self._failed_tries >= _TRIES or kind_of(refusal) == "quota":
                self.fail(explain(refusal, self._name, self._profile))

    def nudge(self, reply: Reply) -> str | None:
        """What to tell an agent that took a refusal as the end of its turn."""
        if self._unanswered_denial and reply.stop_reason in ("end_turn", "cancelled"):
            return (
                f"This was refused, and would be refused again: {self._unanswered_denial}. "
                "Finish the task without it, and give your answer."
            )
        return None

    def answer(self, reply: Reply) -> str:
        if self._system_error:  # codex ends such a turn normally, with the error as its text
            raise Refusal(None, self.text.strip() or "the turn failed")
        if self.nudge(reply):
            what = f"gave no answer once it was refused this: {self._unanswered_denial}"
            raise self.error(what, "tool_denied")
        if reply.stop_reason == "refusal":
            raise self.error("refused to answer", "model_refused")
        if reply.stop_reason != "end_turn":
            advice = ". Ask for less in one call" if reply.stop_reason.startswith("max_") else ""
            raise self.error(f"stopped before the end ({headline(reply.stop_reason)}){advice}")
        # A known agent never runs a call that it leaves pending. Another may just not have said.
        harmless = ("failed", "pending") if self._profile.package else ("failed",)
        for id, call in self._tools.items():
            if id not in self._allowed and call.status not in harmless:
                self._check_unasked(call)
        if self.fault:
            raise self.fault
        if not self.text.strip() and not (self.request.access == "write" and self.used_tools):
            raise self.error("ended its turn with no answer")
        return self.text

    def error(self, what: str, kind: ErrorKind = "vendor") -> AgentError:
        return AgentError(f"{self._name} {what}", kind=kind, raw=self.text)

    def complete(self, error: AgentError) -> AgentError:
        """`error`, with what this turn knows and its source did not."""
        error.raw = self.text or error.raw
        if self._quota_resets and error.kind in ("rate_limit", "quota"):
            error.kind, error.retry_after = "quota", max(0, self._quota_resets - time.time())
        return error

    def _on_text(self, chunk: Chunk) -> None:
        if self._profile.usage == "chunks" and (usage := dig(chunk.meta, "usage")):
            self.emit(tokens(Usage.model_validate(usage), self.model))
        text = chunk.text
        if not text or self.fault or dig(chunk.meta, "claudeCode", "parentToolUseId"):
            self.emit(Activity())
            return
        if self._message_over or chunk.message_id not in (None, self._message_id):
            self._message, self._size = [], 0
        self._message_id = chunk.message_id or self._message_id
        self._message_over, self._failed_tries = False, 0
        if text.strip():
            self._unanswered_denial = None
        self._size += len(text.encode(errors="replace"))
        if self._size > MAX_TEXT:
            self._message = [(self.text + text)[: 1 << 20]]
            self.fail(self.error(f"gave an answer over the limit of {MAX_TEXT >> 20} MiB"))
            return
        self._message.append(text)
        self.emit(Text(text))

    def _on_tool(self, update: ToolCall) -> None:
        if update.tool_call_id not in self._tools:
            self._message_over, self._failed_tries = True, 0
        call = self._merged(update)
        self.emit(Activity(headline(update.title)))
        if update.status == "completed":
            if not self._allowed.get(call.tool_call_id):
                self._check_unasked(call)
            # What a tool gave back can be large, and is of no more use.
            self._tools[call.tool_call_id] = call.model_copy(update={"content": []})

    def _merged(self, update: ToolCall) -> ToolCall:
        """An update has only the fields that changed."""
        known = self._tools.get(update.tool_call_id, update)
        changed = {
            name: value for name in update.model_fields_set if (value := getattr(update, name))
        }
        if known.kind != "other" and update.kind == "other":
            changed.pop("kind", None)
        call = self._tools[update.tool_call_id] = known.model_copy(update=changed)
        return call

    def _check_unasked(self, call: ToolCall) -> None:
        if not self.fault and (deed := self._guard.trespass(call)):
            what = (
                f'went beyond access="{self.request.access}" without permission: {deed}. Check '
                f"your files, and name a mode that asks first under modes in [vendors.{self._name}]"
            )
            self.emit(Denied(f"{deed} (done without permission)"))
            self.fail(self.error(what, "tool_denied"))

    def _on_limit(self, limit: RateLimit) -> None:
        spent = limit.status == "rejected"
        self._quota_resets = limit.resets_at if spent else None
        used = 1 if spent else limit.utilization
        self.emit(QuotaWindow(limit.rate_limit_type, used, limit.resets_at))
