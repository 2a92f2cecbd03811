"""A run and its calls as JSON for the page. Whatever can be long is cut, and says that it was."""

import json
import shlex
import time
from dataclasses import asdict
from itertools import accumulate

from pyflow._api.calls import CallRecord
from pyflow._api.reports import RunView
from pyflow._base.protocol import Json
from pyflow._base.text import headline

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

    def __init__(self, run: RunView) -> None:
        self._attempts = run.attempts
        lengths = [max(heard - began, 0) for began, heard in run.attempts]
        if run.status == "running":
            lengths[-1] = max(time.time() - run.attempts[-1][0], lengths[-1])
        *self.starts, self.length = accumulate(lengths, initial=0.0)

    def place(self, attempt: int, at: float | None) -> float | None:
        if at is None:
            return None
        since = max(at - self._attempts[attempt - 1][0], 0)
        return round(self.starts[attempt - 1] + since, 3)


def run_view(run: RunView, timeline: Timeline) -> dict[str, Json]:
    warnings = [log.text for log in run.logs if log.level == "warning"]
    return {
        "run_id": run.run_id,
        "flow": run.flow,
        "status": run.status,
        "dry_run": run.dry_run,
        "started": run.started,
        "attempts": [round(start, 3) for start in timeline.starts],
        "seconds": round(timeline.length, 3),
        "calls": asdict(run.calls),
        "cost_usd": run.cost_usd,
        "total": asdict(run.total_cost),
        "max_cost": run.limits.get("max_cost"),
        "pending": [each.id for each in run.pending],
        "brake": run.brake and asdict(run.brake),
        "error": run.error and headline(f"{run.error.type}: {run.error.message}", 2000),
        "warnings": [headline(text, 1000) for text in warnings[-_SHOWN_WARNINGS:]],
        "log_lines": len(run.logs),
        "damaged_lines": len(run.damaged_lines),
    }


def run_parts(run: RunView) -> dict[str, str]:
    """The run's long texts, by name."""
    parts = {
        "traceback": run.error and run.error.traceback,
        "result": None if run.result is None else as_text(run.result),
        "arguments": run.args and as_text(run.args),
    }
    return {name: text for name, text in parts.items() if text}


def log_view(run: RunView) -> dict[str, Json]:
    logs = run.logs
    shown = [{**asdict(log), "text": clipped(log.text, 2000)} for log in logs[-_SHOWN_LOGS:]]
    return {"lines": shown, "omitted": len(logs) - len(shown)}


def call_row(call: CallRecord, timeline: Timeline) -> dict[str, Json]:
    """What the timeline needs of a call. Its times are on that timeline."""
    started = None if call.status == "waiting" else call.started
    return {
        "id": call.id,
        "number": call.number,
        "kind": call.kind,
        "label": headline(call.label, 200),
        "phase": call.phase and headline(call.phase, 200),
        "status": call.status,
        "reused": call.reused,
        "why": call.why,
        "doing": headline(call.doing, 200),
        "vendor": call.vendor,
        "denials": len(call.denials),
        "cost_usd": call.cost_usd,
        "asked": timeline.place(call.ran_in, call.asked),
        "started": timeline.place(call.ran_in, started),
        "ended": timeline.place(call.ran_in, call.ended),
    }


def call_view(call: CallRecord, timeline: Timeline) -> dict[str, Json]:
    decision = call.value if call.asks_a_person and isinstance(call.value, dict) else {}
    return {
        **call_row(call, timeline),
        "access": call.access,
        "attempt": call.ran_in,
        "tokens": asdict(call.tokens),
        "settings": {name: x for name in _SETTINGS if (x := call.request.get(name))},
        "error_kind": call.cause,
        "decided": {name: decision[name] for name in ("by", "via", "at") if name in decision},
        "parts": all_clipped(call_parts(call)),
    }


def call_parts(call: CallRecord) -> dict[str, str]:
    """A call's long texts by name, in the order in which to read them."""
    request, error = call.request, call.error or {}
    parts = {
        "error": error.get("message"),
        "denied": "\n".join(call.denials) or None,
        "command": shlex.join(request["argv"]) if "argv" in request else None,
        **{name: request.get(name) for name in ("question", "prompt", "input", "text")},
        **call.outcome,
        "received": error.get("raw"),
        **{name: request.get(name) for name in ("system", "skill", "schema")},
    }
    return {name: as_text(part) for name, part in parts.items() if part is not None}
