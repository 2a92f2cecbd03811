"""Grading a run: what the flow `_eval` is given, and what it has to give back."""

import json
from dataclasses import asdict
from pathlib import Path

from pyflow._api import reports
from pyflow._api.calls import CallRecord
from pyflow._api.reports import Report
from pyflow._base.protocol import Json
from pyflow._store import places
from pyflow.errors import FlowError, UsageError

FLOW = "_eval"
# In characters. Together they keep a grader's prompt within a context of about 100,000 tokens.
_SOURCE, _CALLS, _TEXT = 100_000, 200_000, 4_000
_SHORTEST_TEXT = 200


class NoGrade(FlowError):
    """The grading run gave no valid scores, which says nothing about the run that it looked at."""


def subject(project: Path, run: str | None) -> dict[str, Json]:
    """The `run` argument. However large the run was, this is small, and says what it leaves out."""
    report = reports.report(places.find_run(project, run))
    if run is None and report.flow == FLOW:
        raise UsageError("the latest run is itself a grading. Name the one to grade: `pyflow runs`")
    if report.status in ("running", "paused", "interrupted"):
        then = "Wait for it" if report.status == "running" else f"`pyflow resume {report.run_id}`"
        raise UsageError(f"the run is {report.status}; only a finished one is graded. {then} first")
    attempt, records = report._run.last, report.records
    modules = list(attempt.program["modules"].values()) if attempt.program else []
    source, room = {}, _SOURCE
    for module in modules:
        source[module["file"]] = _cut(module["source"], room)
        room = max(room - len(module["source"]), 0)
    calls = _calls(records)
    return {
        "report": {name: _cut(value, _TEXT) for name, value in report.to_dict().items()},
        "args": _cut(attempt.args, _TEXT),
        "source": source,
        "calls": calls,
        "calls_left_out": len(records) - len(calls),
    }


def _calls(records: list[CallRecord]) -> list[Json]:
    """In order. If not all fit, failed calls are kept first, and then agents'."""
    width = min(max(_CALLS // (4 * len(records) or 1), _SHORTEST_TEXT), _TEXT)
    by_worth = sorted(
        enumerate(records), key=lambda e: (e[1].status == "ok", not e[1].facts.is_agent)
    )
    kept, room = {}, _CALLS
    for number, record in by_worth:
        call = _call(record, width)
        if (room := room - len(_text(call))) < 0:
            break
        kept[number] = call
    return [kept[number] for number in sorted(kept)]


def _call(record: CallRecord, width: int) -> dict[str, Json]:
    shown = "kind", "label", "phase", "access", "status", "reused", "vendor", "prompt", "value"
    call = {name: getattr(record, name) for name in (*shown, "error", "denials", "cost_usd")}
    call |= {
        "model": record.request.get("model"),
        "tokens": asdict(record.tokens),
        "seconds": record.seconds and round(record.seconds, 1),
    }
    return {name: _cut(value, width) for name, value in call.items()}


def _text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _cut(value: Json, width: int) -> Json:
    """`value`, or if it is too long, the two ends of its text."""
    text, half = _text(value), width // 2
    if len(text) <= width:
        return value
    return f"{text[:half]}[{len(text) - 2 * half:,} characters cut]{text[len(text) - half :]}"


def worst_score(grading: Report) -> tuple[str, float]:
    """The lowest score that `_eval` gave, and its name. Anyone may write that flow, so check it."""
    if grading.status not in ("ok", "partial"):
        raise NoGrade(f"the run of {FLOW} ended as {grading.status}")
    given = grading.result.get("scores") if isinstance(grading.result, dict) else None
    if not isinstance(given, dict) or not given:
        wanted = '{"scores": {"clarity": 8, ...}}'
        raise NoGrade(f"{FLOW} has to return {wanted}, and returned {_cut(grading.result, 200)!r}")
    for name, score in given.items():
        if type(score) not in (int, float) or not 1 <= score <= 10:
            raise NoGrade(f"the score {name!r:.80} is {score!r:.80}, not a number from 1 to 10")
    return min(given.items(), key=lambda named: named[1])
