"""What a client is shown. It goes into a model's context, so it is bounded, and says so."""

import json
from typing import Any

from pyflow._api.hires.turns import Hire
from pyflow._base.protocol import Json
from pyflow._journal.report import Report

View = dict[str, Any]

PAGE = 30_000
_LONGEST_TEXT = 2000
_LATEST_LOGS = 20


def paged(name: str, value: Json, offset: int) -> View:
    """`value` whole if it is small; else a part of its text, under a name that says so."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if not offset and len(text) <= PAGE:
        return {name: value}
    end = offset + PAGE
    place = {"offset": offset, "next_offset": end if end < len(text) else None}
    return {f"{name}_part": text[offset:end], "truncated": {**place, "total_chars": len(text)}}


def clipped(value: Json, room: int = PAGE) -> Json:
    """`value` in about `room` characters, with a note in place of whatever is left out."""
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return f"{value[:_LONGEST_TEXT]}… [{len(value) - _LONGEST_TEXT:,} more characters]"
    if not isinstance(value, dict | list | tuple):
        return value
    kept: dict[Any, Json] = {}
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        if room <= 0:
            kept["…"] = f"[{len(value) - len(kept):,} more]"
            break
        name = clipped(name)
        kept[name] = clipped(item, room)
        room -= len(json.dumps([name, kept[name]], ensure_ascii=False))
    return kept if isinstance(value, dict) else list(kept.values())


def of_hire(hire: Hire, offset: int = 0) -> View:
    """Only a hire that is `ok` has an answer. Its cost is over all of its attempts."""
    report, call, cost = hire.report, hire.call, hire.report._run.cost
    view = {
        "id": report.run_id,
        "status": hire.status,
        "continues": hire.entry.continues,
        "vendor": call and call.vendor,
        "denials": clipped(call.denials, PAGE // 10) if call and call.denials else None,
    }
    text: View = {}
    if hire.status == "running":
        is_waiting = call is None or call.status == "waiting"
        view["doing"] = "waiting to start" if is_waiting else (call and call.doing) or "working"
    elif hire.status == "ok":
        text = paged("answer", report.result, offset)
    elif call and call.error and hire.status in ("failed", "braked"):
        view["error"] = {"kind": call.error.get("kind"), "message": call.error["message"]}
        text = paged("raw", call.error["raw"], offset) if call.error.get("raw") else {}
    elif trouble := report.brake or report.error:
        view["error"] = {"kind": None, "message": trouble.message}
    view = {name: value for name, value in view.items() if value is not None}
    view |= {"cost_usd": None if cost.unpriced else round(cost.usd, 9), "tokens": cost.tokens}
    return {**clipped(view), **text}


def of_run(report: Report, offset: int = 0) -> View:
    """The report as the command line prints it, with what is going on and what to do next."""
    view, attempt = report.to_dict(), report._run.last
    del view["result"]
    if report.status == "running":
        running = [
            {"label": each.label, "doing": each.doing}
            for each in attempt.records
            if each.status == "running"
        ]
        view["running"] = clipped(running, PAGE // 10)
    if failures := [
        {"label": each.label, "kind": each.error.get("kind"), "message": each.error["message"]}
        for each in attempt.records
        if each.error and not each.braked
    ]:
        view["failures"] = clipped(failures, PAGE // 5)
    if report.brake:
        # The report's own advice is a command line, which would go round the operator's limits.
        view["brake"]["message"] = report.brake.message.partition(". To go on: ")[0]
    if report.pending:
        view["next"] = (
            f"Only a person can answer, in `pyflow ui` or with `pyflow answer {report.run_id} ID "
            "VALUE`. If the run has paused, then call flow_run with `resume`"
        )
    elif report.status in ("interrupted", "braked"):
        view["next"] = (
            "flow_run with `resume` goes on, within the limits that `status` shows. "
            "Finished calls are not paid for again"
        )
    view["latest_logs"] = [each.text for each in attempt.logs[-_LATEST_LOGS:]]
    has_result = report.status in ("ok", "partial") or report.result is not None
    return {**clipped(view), **(paged("result", report.result, offset) if has_result else {})}
