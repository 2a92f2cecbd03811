"""A run and its calls as JSON for the page. Whatever can be long is cut, and says that it was."""

import json
import os
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from itertools import accumulate

from pyflow._api.calls import CallRecord
from pyflow._api.foresight import in_words
from pyflow._api.reports import RunView
from pyflow._base.protocol import Json
from pyflow._base.text import headline

_SHOWN_CHARACTERS = 50_000
# Data that is cut cannot be shown as fields and tables, so more of it is sent.
_SHOWN_DATA_CHARACTERS = 2_000_000
_SHOWN_LOG_CHARACTERS = 2000
_SHOWN_WARNINGS = 3
_SETTINGS = ("effort", "cwd", "tree")


def clipped(text: str, limit: int = _SHOWN_CHARACTERS) -> dict[str, Json]:
    return {"text": text[:limit], "length": len(text), "truncated": len(text) > limit}


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def parts_view(parts: Mapping[str, Json]) -> dict[str, Json]:
    return {
        name: {**clipped(as_text(part), _SHOWN_DATA_CHARACTERS), "is_data": True}
        if isinstance(part, dict | list) and name != "schema"
        else clipped(as_text(part))
        for name, part in parts.items()
    }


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
    cache_hits, saved_usd = run.cache_savings
    return {
        "run_id": run.run_id,
        "flow": run.flow,
        "status": run.status,
        "dry_run": run.dry_run,
        "started": run.started,
        "died": run.died_at,
        "ever_died": run.ever_died,
        "undone": run.undone,
        "cache_hits": cache_hits,
        "saved_usd": saved_usd,
        "attempts": [round(start, 3) for start in timeline.starts],
        "seconds": round(timeline.length, 3),
        "agents": run.total_agents,
        "total": asdict(run.total_cost),
        "last": {"usd": run.cost_usd, "unpriced": run.unpriced_calls},
        "limits": run.limits,
        "brake": run.brake
        and {"kind": run.brake.kind, "reason": run.brake_advice[0], "limits": run.limits_to_go_on},
        "would_cost": run.estimate and in_words(run.estimate),
        "error": run.error and headline(f"{run.error.type}: {run.error.message}", 2000),
        "warnings": [headline(text, 1000) for text in warnings[-_SHOWN_WARNINGS:]],
        "stale": len(run.stale),
        # What a write had done when it was killed is not in the journal yet.
        "has_changes": any(run.files_changed) or run.died_at is not None,
        "artifacts": _versions(run.artifacts),
        "log_lines": len(run.logs),
        "damaged_lines": len(run.damaged_lines),
    }


def _versions(paths: Mapping[str, str]) -> dict[str, float]:
    versions = {}
    for name, path in paths.items():
        with suppress(FileNotFoundError):
            versions[name] = os.stat(path).st_mtime
    return versions


def run_parts(run: RunView) -> dict[str, Json]:
    """The run's long texts and data, by name."""
    parts = {
        "traceback": (run.error and run.error.traceback) or None,
        "result": run.result,
        "arguments": run.args or None,
    }
    return {name: part for name, part in parts.items() if part is not None}


def log_view(run: RunView, start: int) -> list[Json]:
    return [
        {"at": log.at, "level": log.level, "text": clipped(log.text, _SHOWN_LOG_CHARACTERS)}
        for log in run.logs[start:]
    ]


def call_row(call: CallRecord, timeline: Timeline) -> dict[str, Json]:
    """What the timeline needs of a call. Its times are on that timeline."""
    started = None if call.status == "waiting" else call.started
    remark = call.failure["message"] if call.failure else call.shortfall or call.doing
    return {
        "id": call.id,
        "number": call.number,
        "label": headline(call.label, 200),
        "phase": call.phase and headline(call.phase, 200),
        "state": _state(call),
        "is_minor": call.facts.is_minor,
        "reused": call.reused,
        "why": call.why,
        "is_repeat": call.why is not None and not call.is_first_run,
        "remark": headline(remark, 200),
        "vendor": call.vendor,
        "denials": len(call.denials),
        "cost_usd": round(call.cost.usd, 9),
        "has_spent": bool(call.cost.usd or call.cost.tokens),
        "is_cost_known": not call.cost.unpriced,
        "asked": timeline.place(call.ran_in, call.asked),
        "started": timeline.place(call.ran_in, started),
        "ended": timeline.place(call.ran_in, call.ended),
    }


def _state(call: CallRecord) -> str:
    """One word for how the call stands. Nothing that fell short may look as if it went well."""
    if call.shortfall:
        return "rejected" if call.asks_a_person else "failed"
    return "asking" if call.asks_a_person and not call.finished else call.state.replace(" ", "_")


def call_view(call: CallRecord, run: RunView, timeline: Timeline) -> dict[str, Json]:
    decision = call.value if call.asks_a_person and isinstance(call.value, dict) else {}
    is_current = call.used_in == len(run.attempts)
    replaced_by = None if is_current else run.replacement_of(call.id)
    view = {
        **call_row(call, timeline),
        "kind": call.kind,
        "access": call.access,
        "attempt": call.ran_in,
        "replaces": call.earlier,
        "replaced_by": replaced_by,
        "model": call.model,
        "tokens": asdict(call.tokens),
        "cached_share": call.cached_share,
        "cache_hit": call.hit and {"answered": call.hit.answered, "usd": call.hit.usd},
        "cache_miss": call.cache_miss,
        "not_stored": call.not_stored,
        "tools": [asdict(tool) for tool in call.tools],
        "inputs": call.inputs,
        "has_changes": bool(call.changes)
        or (call.access == "write" and call.state == "interrupted"),
        "taken_back": call.taken_back,
        "stale": next((asdict(each) for each in run.stale if each.id == call.id), None),
        "settings": {name: x for name in _SETTINGS if (x := call.request.get(name))},
        "error_kind": call.cause,
        "decided": {name: decision[name] for name in ("by", "via", "at") if name in decision},
        "parts": parts_view(call_parts(call)),
    }
    if call.kind == "worktree.diff" and call.outcome:
        view["parts"]["answer"]["is_patch"] = isinstance(call.value, str)
    if not is_current:
        view["state"] = "replaced" if replaced_by else "earlier"
    return view


def call_parts(call: CallRecord) -> dict[str, Json]:
    """A call's long texts and data by name, in the order in which to read them."""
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
    return {name: part for name, part in parts.items() if part is not None}


def searchable(call: CallRecord) -> list[str]:
    """What the call is named, was asked, did and answered."""
    parts = [part for name, part in call_parts(call).items() if name != "schema"]
    parts += [said for tool in call.tools for said in (tool.title, tool.output, *tool.paths)]
    return [as_text(part) for part in (call.label, call.why or "", *parts)]
