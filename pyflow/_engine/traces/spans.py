"""An attempt's events as spans, named as the GenAI conventions 1.41.0 name them.

    invoke_workflow FLOW          the attempt
      invoke_agent NAME           a live agent call, with what it spent in this attempt
        execute_tool KIND         a step of its transcript
      execute_tool command        a live command

A reused call has no span, and only agent calls have tokens, so a sum over spans is what was spent.
"""

import json
import os
from dataclasses import dataclass, replace
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from pyflow._base.protocol import Json
from pyflow._base.text import headline
from pyflow._engine.effect import Effects
from pyflow._files.runs_folder import runs_folder
from pyflow._journal.events import AttemptBegan, AttemptEnded, Event, Finished, Noted, Started, Tool
from pyflow._journal.fold import Run
from pyflow._journal.record import Cost, Record
from pyflow._journal.redaction import Redactor, map_text
from pyflow._journal.report import count_calls

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_MOST_CHARACTERS = 20_000
_PROVIDERS = {"claude": "anthropic", "codex": "openai", "gemini": "gcp.gemini"}

_Attributes = dict[str, Any]


@dataclass
class _Open:
    """A running call's span, and what an attempt that was cut short had spent on the call."""

    span: Span
    cost: Cost
    cached_tokens: tuple[int, int]


class Spans:
    """An observer of one attempt."""

    def __init__(self, tracer: Tracer, kinds: Effects) -> None:
        self._tracer, self._kinds = tracer, kinds
        wanted = os.environ.get(CONTENT_VARIABLE, "").strip().lower()
        self._sends_content = wanted in ("true", "span_only", "span_and_event")
        self._root: Span = trace.INVALID_SPAN
        self._open: dict[str, _Open] = {}
        self._redactor = Redactor()

    def __call__(self, event: Event, run: Run) -> None:
        match event:
            case AttemptBegan():
                self._begin(run, event.at)
            case Started():
                self._begin_call(run.records[event.id], event.at)
            case Noted(tool=Tool() as tool) if event.id in self._open:
                self._step(tool, self._open[event.id].span, event.at)
            case Finished():
                record = run.records[event.id]
                if record.status == "failed" and not record.braked:
                    self._begin_call(record, event.at)  # It may have been refused before its start.
                self._end_call(record, event.at)
            case AttemptEnded():
                for id in list(self._open):
                    self._end_call(run.records[id], event.at)
                self._end(run, event)

    def _begin(self, run: Run, at: float) -> None:
        self._redactor = Redactor.of_run(run.project, runs_folder(run.project) / run.id)
        outside = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
        parent = trace.get_current_span()
        if not parent.get_span_context().is_valid:
            parent = trace.get_current_span(TraceContextTextMapPropagator().extract(outside))
        attributes = {
            "gen_ai.workflow.name": run.header.flow,
            "pyflow.run.id": run.id,
            "pyflow.attempt": run.last.number,
        }
        self._root = self._start("invoke_workflow", run.header.flow, parent, at, attributes)

    def _end(self, run: Run, end: AttemptEnded) -> None:
        attempt = run.last
        calls = count_calls(attempt.records, attempt.number)
        attributes = {
            "pyflow.status": end.status,
            "pyflow.calls.live": calls.live,
            "pyflow.calls.reused": calls.reused,
            "pyflow.calls.failed": calls.failed,
        }
        cause, message = (end.error.type, end.error.message) if end.error else (None, None)
        self._finish(self._root, end.at, attributes, cause, message)

    def _begin_call(self, record: Record, at: float) -> None:
        effect, request = self._kinds.of(record), record.request
        if not effect.is_work or record.id in self._open:
            return
        # A call that was given no label has the start of its prompt or its command line for one.
        is_named = effect.is_agent and record.label != headline(record.prompt or "")[:200]
        attributes = {
            "pyflow.call.id": record.id,
            "pyflow.call.label": record.label if is_named or self._sends_content else None,
            "pyflow.call.access": record.access,
            "pyflow.phase": record.phase,
        }
        if effect.is_agent:
            vendor = record.vendor or request.get("vendor") or "unknown"
            attributes |= {
                "gen_ai.agent.name": vendor,
                "gen_ai.provider.name": _PROVIDERS.get(vendor, vendor),
                "gen_ai.request.model": request.get("model"),
                "gen_ai.output.type": "json" if request.get("schema") else "text",
            }
            span = self._start("invoke_agent", vendor, self._root, at, attributes)
        else:
            name = effect.noun or record.kind
            attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.call.id": record.id}
            span = self._start("execute_tool", name, self._root, at, attributes)
        self._open[record.id] = _Open(span, replace(record.cost), record.cached_tokens)

    def _end_call(self, record: Record, at: float) -> None:
        if (call := self._open.pop(record.id, None)) is None:
            return
        effect, error = self._kinds.of(record), record.error
        attributes: _Attributes = {
            "pyflow.status": record.status if record.finished else "interrupted"
        }
        if effect.is_agent:
            attributes |= _usage(record, call)
        if self._sends_content:
            attributes |= _conversation(record) if effect.is_agent else _exchange(record)
        if error:
            cause = record.cause
        else:
            cause = effect.shortfall(record) if record.status == "ok" else None
        self._finish(call.span, at, attributes, cause, error and error["message"])

    def _step(self, tool: Tool, agent: Span, at: float) -> None:
        seconds = tool.seconds or 0
        began = tool.started or at - seconds
        attributes = {"gen_ai.tool.name": tool.kind, "pyflow.status": tool.status}
        if self._sends_content:
            arguments = {"title": tool.title, "paths": tool.paths}
            attributes["gen_ai.tool.call.arguments"] = _as_json(arguments)
            attributes["gen_ai.tool.call.result"] = tool.output
        span = self._start("execute_tool", tool.kind, agent, began, attributes)
        cause = tool.status if tool.status in ("failed", "denied") else None
        self._finish(span, began + seconds, {}, cause, None)

    def _start(
        self, operation: str, name: str, parent: Span, at: float, attributes: _Attributes
    ) -> Span:
        return self._tracer.start_span(
            f"{operation} {name}",
            context=trace.set_span_in_context(parent),
            kind=SpanKind.CLIENT if operation == "invoke_agent" else SpanKind.INTERNAL,
            attributes=self._known({"gen_ai.operation.name": operation, **attributes}),
            start_time=_nanoseconds(at),
        )

    def _finish(
        self, span: Span, at: float, attributes: _Attributes, cause: str | None, message: str | None
    ) -> None:
        span.set_attributes(self._known({**attributes, "error.type": cause}))
        if cause:
            # A message may quote a prompt, an answer or a program's output.
            said = _cut(self._redactor.hide(message)) if self._sends_content and message else None
            span.set_status(StatusCode.ERROR, said)
        span.end(_nanoseconds(at))

    def _known(self, attributes: _Attributes) -> _Attributes:
        known = {name: value for name, value in attributes.items() if value is not None}
        return dict(map_text(self._redactor.hide, known))


def _usage(record: Record, call: _Open) -> _Attributes:
    spent = replace(record.cost)
    spent.add(call.cost, -1)
    (read, written), (read_before, written_before) = record.cached_tokens, call.cached_tokens
    is_unknown = record.cost.unpriced and not record.cost.tokens  # The vendor told of nothing.
    tokens = {
        "gen_ai.usage.input_tokens": spent.input,
        "gen_ai.usage.output_tokens": spent.output,
        "gen_ai.usage.cache_read.input_tokens": read - read_before or None,
        "gen_ai.usage.cache_creation.input_tokens": written - written_before or None,
    }
    return ({} if is_unknown else tokens) | {
        "gen_ai.conversation.id": record.session,
        "gen_ai.response.model": record.model,
        "pyflow.cost_usd": None if record.cost.unpriced else round(spent.usd, 9),
    }


def _conversation(record: Record) -> _Attributes:
    system = record.request.get("system")
    asked = {"role": "user", "parts": _parts(record.prompt)}
    answer = {"role": "assistant", "parts": _parts(record.value), "finish_reason": "stop"}
    return {
        "gen_ai.system_instructions": system and _as_json(_parts(system)),
        "gen_ai.input.messages": _as_json([asked]),
        "gen_ai.output.messages": _as_json([answer]) if record.status == "ok" else None,
    }


def _exchange(record: Record) -> _Attributes:
    asked = {name: value for name, value in record.request.items() if name != "env"}
    return {
        "gen_ai.tool.call.arguments": _cut(_as_json(asked)),
        "gen_ai.tool.call.result": _cut(_as_json(record.value)) if record.value else None,
    }


def _parts(value: Json) -> Json:
    return [{"type": "text", "content": _cut(value if isinstance(value, str) else _as_json(value))}]


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"


def _as_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _nanoseconds(at: float) -> int:
    return round(at * 1e6) * 1000
