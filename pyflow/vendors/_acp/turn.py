"""One call's view of an agent: its updates go in, and events and an answer come out."""

import asyncio
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from pyflow._base.protocol import MAX_TEXT
from pyflow._base.text import headline
from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors import _native
from pyflow.vendors._acp.access import Guard
from pyflow.vendors._acp.failures import explain, kind_of
from pyflow.vendors._acp.link import CANCELLED, Refusal
from pyflow.vendors._acp.outcome.answer import Answer
from pyflow.vendors._acp.outcome.meter import tokens
from pyflow.vendors._acp.outcome.responses import Ending, Responses
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.tools import Tools
from pyflow.vendors._acp.wire import (
    Chunk,
    PermissionRequest,
    RateLimit,
    Reply,
    ToolReport,
    Usage,
    dig,
)
from pyflow.vendors._base import Activity, Denied, Emit, Event, Notice, QuotaWindow, Request, Text

# Past this many failed tries in a row, the scheduler backs off better than the agent does.
_TRIES = 3
_RAW_KEPT = 1 << 20
# How claude's own messages to its model begin, and its tool for an answer that has a schema.
_ASKS_FOR_THE_REST, _HOOK_FEEDBACK = "Output token limit hit", "Stop hook feedback"
ANSWER_TOOL = "StructuredOutput"
_ENDINGS: dict[str, Ending] = {"refusal": "blocked", "max_tokens": "cut"}
_ASK_FOR_LESS = "Ask for less in one call"


class Turn:
    def __init__(
        self,
        name: str,
        request: Request,
        emit: Emit,
        profile: Profile,
        guard: Guard,
        responses: Responses | None,
    ) -> None:
        self.request, self.emit, self.guard = request, emit, guard
        self.model: str | None = None
        self.prompted = self.hooks_spoke = False
        self.stopped = asyncio.Event()
        """Set when the agent has to be stopped: the caller has gone, or there is a `fault`."""
        self.fault: AgentError | None = None
        self._name, self._profile = name, profile
        self._tools = Tools(name, request, profile, guard)
        self._answer = Answer()
        self._answer_calls: set[str] = set()
        self._answer_accepted = False
        self._responses, self._responses_before = responses, responses.count() if responses else 0
        self._unanswered_denial: str | None = None
        self._system_error = False
        self._failed_tries = 0
        self._quota_resets: float | None = None

    @property
    def text(self) -> str:
        """The answer so far, for an error to keep."""
        return (self._answer.structured or self._answer.text)[:_RAW_KEPT]

    @property
    def used_tools(self) -> bool:
        return bool(self._tools)

    @property
    def leaves_work_running(self) -> bool:
        return self.stopped.is_set() and self._tools.may_be_busy

    def fail(self, error: AgentError) -> None:
        self.fault = self.fault or error
        self.stopped.set()

    def on_update(self, update: Any) -> None:
        if dig(update, "_meta", "retry") is True:  # gemini's
            self._answer.start_again()
        match dig(update, "sessionUpdate"):
            case "agent_message_chunk":
                self._on_text(Chunk.model_validate(update))
            case "agent_thought_chunk":
                self.emit(Activity("thinking"))
                self.watch_retries(Chunk.model_validate(update).text)
            case "tool_call" | "tool_call_update":
                call = ToolReport.model_validate(update)
                if self._is_answer(call):
                    self._on_answer(call)
                else:
                    self._on_tool(call)
            case "usage_update" if self._profile.sandboxed:
                self._emit_all([Activity(), *self._tools.end_step()])
            case _:
                self.emit(Activity())
        if dig(update, "_meta", "codex", "threadStatus", "type") == "systemError":
            self._system_error = True
            self._answer.end_message()
        if isinstance(limit := dig(update, "_meta", "_claude/rateLimit"), dict):
            self._on_limit(RateLimit.model_validate(limit))

    def on_sdk_message(self, message: Any) -> None:
        """claude tells in no other way what its hooks print, or why its model speaks twice."""
        if dig(message, "hook_event") in ("SessionStart", "UserPromptSubmit"):
            said = str(dig(message, "stdout") or "").strip()
            self.hooks_spoke |= "additionalContext" in said or said[:1] not in ("", "{")
        if not dig(message, "isSynthetic") or dig(message, "parent_tool_use_id"):
            return
        match dig(message, "message", "content"):
            case [{"text": str(text)}, *_] | str(text):
                if text.startswith(_ASKS_FOR_THE_REST):
                    self._answer.cut_off()
                elif text.startswith(_HOOK_FEEDBACK):
                    self._answer.held_by_hook()

    def on_permission(self, asked: PermissionRequest) -> Mapping[str, Any]:
        if self.stopped.is_set():
            return CANCELLED
        objection, choice = self._tools.judge(asked)
        if objection:
            self._unanswered_denial = objection
            self._answer.end_message()
        self.emit(Denied(objection) if objection else Activity())
        self._emit_all(self._tools.events(asked.tool_call.tool_call_id))
        if choice is None:
            return CANCELLED
        return {"outcome": {"outcome": "selected", "optionId": choice}}

    def close(self) -> None:
        """Tells of the tool calls that never ended. Nothing is emitted after this."""
        self._emit_all(self._tools.last_events())
        self.emit = lambda event: None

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
            raise Refusal(None, self._answer.message.strip() or "the turn failed")
        if self.nudge(reply):
            what = f"gave no answer once it was refused this: {self._unanswered_denial}"
            raise self.error(what, "tool_denied")
        ending = self._ending(reply)
        if ending == "blocked":
            raise self.error("refused to answer", "model_refused")
        if ending == "cut":
            raise self.error(f"ran out of tokens before the end. {_ASK_FOR_LESS}", "too_long")
        if reply.stop_reason != "end_turn":
            advice = f". {_ASK_FOR_LESS}" if reply.stop_reason.startswith("max_") else ""
            raise self.error(f"stopped before the end ({headline(reply.stop_reason)}){advice}")
        if ending == "broken":
            raise self.error("gave an answer that broke off before its end")
        if ending == "unseen":
            self.emit(Notice(f"{self._name} did not log its answer, so it may have been cut off"))
        self._on_violation(self._tools.violation())
        if self.fault:
            raise self.fault
        if self.request.schema and self._answer.structured and self._answer_accepted:
            return _native.unwrapped(self._answer.structured, self.request.schema)
        if aside := headline(self._answer.aside, 300):
            self.emit(Notice(f"{self._name} replied to a Stop hook, after its answer: {aside}"))
        text = self._answer.text
        if not text.strip() and not (self.request.access == "write" and self.used_tools):
            raise self.error("ended its turn with no answer")
        return text

    def error(self, what: str, kind: ErrorKind = "vendor") -> AgentError:
        return AgentError(f"{self._name} {what}", kind=kind, raw=self.text)

    def complete(self, error: AgentError) -> AgentError:
        """`error`, with what this turn knows and its source did not."""
        error.raw = self.text or error.raw
        if self._quota_resets and error.kind in ("rate_limit", "quota"):
            error.kind, error.retry_after = "quota", max(0, self._quota_resets - time.time())
        return error

    def _ending(self, reply: Reply) -> Ending:
        """How the model's answer ended."""
        if reply.stop_reason != "end_turn":
            return _ENDINGS.get(reply.stop_reason, "broken")
        if self._responses:
            message = "" if self._answer.is_over else self._answer.message
            return self._responses.ending(message, after=self._responses_before)
        # Of an agent with no profile, all that is known is the limit that the user has named.
        limit = None if self._profile.package else self._profile.max_tokens
        is_used_up = limit and reply.usage and tokens(reply.usage, None).output >= limit
        return "cut" if is_used_up else "whole"

    def _is_answer(self, call: ToolReport) -> bool:
        if self._profile.native_schema and call.name == ANSWER_TOOL:
            self._answer_calls.add(call.tool_call_id)
        return call.tool_call_id in self._answer_calls

    def _on_answer(self, call: ToolReport) -> None:
        self.emit(Activity("answering"))
        if dig(call.meta, "claudeCode", "parentToolUseId"):
            return
        if call.raw_input is not None:
            self._answer.hand_in(call.raw_input)
            self._answer_accepted, self._unanswered_denial = False, None
        self._answer_accepted |= call.status == "completed"

    def _on_text(self, chunk: Chunk) -> None:
        if self._profile.usage == "chunks" and (usage := dig(chunk.meta, "usage")):
            self.emit(tokens(Usage.model_validate(usage), self.model))
        text = chunk.text
        if not text or self.fault or dig(chunk.meta, "claudeCode", "parentToolUseId"):
            self.emit(Activity())
            return
        self._answer.add(text, chunk.message_id)
        self._failed_tries = 0
        if text.strip():
            self._unanswered_denial = None
        if self._answer.size > MAX_TEXT:
            what = f"gave an answer over the limit of {MAX_TEXT >> 20} MiB. {_ASK_FOR_LESS}"
            self.fail(self.error(what, "too_long"))
        else:
            self.emit(Text(text))

    def _on_tool(self, update: ToolReport) -> None:
        if update.tool_call_id not in self._tools:
            self._answer.end_message()
            self._failed_tries = 0
        violation = self._tools.note(update)
        self.emit(Activity(headline(update.title)))
        self._emit_all(self._tools.events(update.tool_call_id))
        self._on_violation(violation)

    def _emit_all(self, events: Iterable[Event]) -> None:
        for event in events:
            self.emit(event)

    def _on_violation(self, action: str | None) -> None:
        if action and not self.fault:
            what = f'went beyond access="{self.request.access}" without permission: {action}'
            if "--allow" not in action:
                table = f"[vendors.{self._name}]"
                what += (
                    f". Check your files, and name a mode that asks first under modes in {table}"
                )
            self.emit(Denied(f"{action} (done without permission)"))
            self.fail(self.error(what, "tool_denied"))

    def _on_limit(self, limit: RateLimit) -> None:
        spent = limit.status == "rejected"
        self._quota_resets = limit.resets_at if spent else None
        used = 1 if spent else limit.utilization
        self.emit(QuotaWindow(limit.rate_limit_type, used, limit.resets_at))
