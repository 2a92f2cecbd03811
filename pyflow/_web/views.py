"""A run and its calls as JSON for the page. Whatever can be long is cut, and says that it was."""

import json
import shlex
import time
from dataclasses import asdict
from itertools import accumulate
from typing import Any

from pyflow._base.protocol import Json
from pyflow._base.text import headline
from pyflow._journal.fold import Record, Run
from pyflow._journal.report import Report, describe

_SHOWN_CHARACTERS = 50_000
_SHOWN_LOGS = 200
_SHOWN_WARNINGS = 3
_SETTINGS = ("model", "effort", "cwd", "tree")


def clipped(text: str, limit: int = _SHOWN_CHARACTERS) -> dict[str, Json]:
    return {"text": text[:limit], "length": len(text), "truncated": len(text) > limit}


def all_clipped(parts: dict[str, str]) -> dict[str, Json]:
    return {name: clipped(text) for name, text in parts.items()}


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


class Timeline:
    """A run's attempts laid end to end, in seconds, with the waits between them left out."""

    def __init__(self, report: Report, run: Run) -> None:
        self._attempts = run.attempts
        lengths = [max(each.last_heard - each.started, 0) for each in run.attempts]
        if report.status == "running":
            lengths[-1] = max(time.time() - run.last.started, lengths[-1])
        *self.starts, self.length = accumulate(lengths, initial=0.0)

    def place(self, attempt: int, at: float | None) -> float | None:
        if at is None:
            return None
        since = max(at - self._attempts[attempt - 1].started, 0)
        return round(self.starts[attempt - 1] + since, 3)


def run_view(report: Report, run: Run, timeline: Timeline) -> dict[str, Json]:
    attempt = run.last
    warnings = [log.text for log in attempt.logs if log.level == "warning"]
    return {
        "run_id": report.run_id,
        "flow": report.flow,
        "status": report.status,
        "dry_run": run.header.dry_run,
        "started": run.header.at,
        "attempts": [round(start, 3) for start in timeline.starts],
        "seconds": round(timeline.length, 3),
        "calls": asdict(report.calls),
        "cost_usd": report.cost_usd,
        "total": asdict(run.cost),
        "max_cost": attempt.limits.get("max_cost"),
        "pending": [each.id for each in report.pending],
        "brake": report.brake and asdict(report.brake),
        "error": report.error and headline(f"{report.error.type}: {report.error.message}", 2000),
        "warnings": [headline(text, 1000) for text in warnings[-_SHOWN_WARNINGS:]],
        "log_lines": len(attempt.logs),
        "damaged_lines": len(run.damaged),
    }


def run_parts(report: Report, run: Run) -> dict[str, str]:
    """The run's long texts, by name."""
    parts = {
        "traceback": report.error and report.error.traceback,
        "result": None if report.result is None else as_text(report.result),
        "arguments": run.last.args and as_text(run.last.args),
    }
    return {name: text for name, text in parts.items() if text}


def log_view(run: Run) -> dict[str, Json]:
    logs = run.last.logs
    shown = [{**asdict(log), "text": clipped(log.text, 2000)} for log in logs[-_SHOWN_LOGS:]]
    return {"lines": shown, "omitted": len(logs) - len(shown)}


def call_row(record: Record, run: Run, timeline: Timeline) -> dict[str, Json]:
    """What the timeline needs of a call. Its times are on that timeline."""
    call = describe(record, run.last.number)
    started = None if call.status == "waiting" else call.started
    return {
        "id": call.id,
        "number": record.number,
        "kind": call.kind,
        "label": headline(call.label, 200),
        "phase": call.phase and headline(call.phase, 200),
        "status": call.status,
        "reused": call.reused,
        "why": call.why,
        "doing": headline(record.doing, 200),
        "vendor": call.vendor,
        "denials": len(call.denials),
        "cost_usd": call.cost_usd,
        "asked": timeline.place(record.ran_in, record.asked),
        "started": timeline.place(record.ran_in, started),
        "ended": timeline.place(record.ran_in, call.ended),
    }


def call_view(record: Record, run: Run, timeline: Timeline) -> dict[str, Json]:
    decision = record.value if record.question and isinstance(record.value, dict) else {}
    return {
        **call_row(record, run, timeline),
        "access": record.access,
        "attempt": record.ran_in,
        "tokens": {"input": record.cost.input, "output": record.cost.output},
        "settings": {name: x for name in _SETTINGS if (x := record.request.get(name))},
        "error_kind": record.error and record.error.get("kind", record.error["type"]),
        "decided": {name: decision[name] for name in ("by", "via", "at") if name in decision},
        "parts": all_clipped(call_parts(record)),
    }


def call_parts(record: Record) -> dict[str, str]:
    """A call's long texts by name, in the order in which to read them."""
    request: dict[str, Any] = record.request
    error: dict[str, Any] = dict(record.error or {})
    parts = {
        "error": error.get("message"),
        "denied": "\n".join(record.denials) or None,
        "command": shlex.join(request["argv"]) if "argv" in request else None,
        **{name: request.get(name) for name in ("question", "prompt", "input", "text")},
        **(_outcome(record) if record.status == "ok" else {"received": error.get("raw")}),
        **{name: request.get(name) for name in ("system", "skill", "schema")},
    }
    return {name: as_text(part) for name, part in parts.items() if part is not None}


def _outcome(record: Record) -> dict[str, Json]:
    value = record.value
    if record.kind == "command":
        output = {name: value[name] or None for name in ("stdout", "stderr")}
        return {"exit code": value["exit_code"], **output}
    if record.kind in ("ask", "checkpoint"):
        return {"rejected": value.get("rejected"), "answer": value.get("value")}
    return {"answer": as_text(value) if record.kind == "agent" else value}
