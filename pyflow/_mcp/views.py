"""What a client is shown. It goes into a model's context, so it is bounded, and says so."""

import json
from pathlib import Path
from typing import Any

import anyio

from pyflow._api import changes, history
from pyflow._api.foresight import in_words
from pyflow._api.project import authoring, vendors
from pyflow._api.reports import Question, RunView
from pyflow._base.config import load_config
from pyflow._base.protocol import Json
from pyflow._base.text import count, first_few
from pyflow._mcp.agent_calls import AgentCall
from pyflow._mcp.register import Entry
from pyflow._mcp.runner import Runner

View = dict[str, Any]

PAGE = 30_000
_LONGEST_TEXT = 2000
_LATEST_LOGS = _LATEST_RUNS = 20
_SHARED_LIMITS = {"parallel", "max_agents", "max_cost", "max_tokens", "deadline"}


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


def of_agent_call(turn: AgentCall, offset: int = 0) -> View:
    """Only a call that is `ok` has an answer. Its cost is over all of its attempts."""
    report, call, cost = turn.report, turn.record, turn.report.total_cost
    view = {
        "id": report.run_id,
        "status": turn.status,
        "continues": turn.entry.continues,
        "vendor": call and call.vendor,
        "changes": clipped(call.changes, PAGE // 10) if call and call.changes else None,
        "stale": report.stale[0].why if report.stale else None,
        "denials": clipped(call.denials, PAGE // 10) if call and call.denials else None,
    }
    text: View = {}
    if turn.status == "running":
        is_waiting = call is None or call.status == "waiting"
        view["doing"] = "waiting to start" if is_waiting else (call and call.doing) or "working"
    elif turn.status == "ok":
        text = paged("answer", report.result, offset)
    elif turn.status == "paused":
        view["questions"] = [_in_words(each, report.run_id) for each in report.questions]
    elif call and call.error and turn.status in ("failed", "braked"):
        view["error"] = {"kind": call.error.get("kind"), "message": call.error["message"]}
        text = paged("raw", call.error["raw"], offset) if call.error.get("raw") else {}
    elif trouble := report.brake or report.error:
        view["error"] = {"kind": None, "message": trouble.message}
    view = {name: value for name, value in view.items() if value is not None}
    view |= {"cost_usd": None if cost.unpriced else round(cost.usd, 9), "tokens": cost.tokens}
    return {**clipped(view), **text}


def of_run(report: RunView, offset: int = 0) -> View:
    """The report as the command line prints it, with what is going on and what to do next."""
    view, calls = report.to_dict(), report.records
    del view["result"]
    view["stale"] = clipped(view["stale"], PAGE // 5)
    if report.status == "running":
        running = [
            {"label": each.label, "doing": each.doing} for each in calls if each.status == "running"
        ]
        view["running"] = clipped(running, PAGE // 10)
    if failures := [
        {"label": each.label, "kind": each.failure.get("kind"), "message": each.failure["message"]}
        for each in calls
        if each.failure
    ]:
        view["failures"] = clipped(failures, PAGE // 5)
    if grants := [grant for each in calls for grant in each.missing_grants]:
        view["missing_grants"] = [*dict.fromkeys(grants)]
    if report.brake:
        # The report's own advice is a command line, which would go round the operator's limits.
        view["brake"]["message"] = report.brake_advice[0]
    if report.dry_run and report.estimate:
        view["next"] = (
            f"Nothing was spent or changed, and answers were placeholders. A real run would make "
            f"{count(report.estimate.calls, 'agent call')}, and cost {in_words(report.estimate)}"
        )
    elif report.pending:
        view["next"] = (
            f"Only a person can answer, in `pyflow ui` or with `pyflow answer {report.run_id} ID "
            f"VALUE`; a review's diff is at its `path`, and `pyflow review {report.run_id}` shows "
            "each. If the run has paused, then call flow_run with `resume`"
        )
    elif report.status in ("interrupted", "braked"):
        view["next"] = (
            "flow_run with `resume` goes on, within the limits that `status` shows. "
            "Finished calls are not paid for again"
        )
    elif report.stale:
        view["next"] = "Have the `questions` answered, then call flow_run with `resume`"
    if report.stale:
        view["questions"] = [_in_words(each, report.run_id) for each in report.questions]
    view["latest_logs"] = [each.text for each in report.logs[-_LATEST_LOGS:]]
    has_result = report.status in ("ok", "partial") or report.result is not None
    return {**clipped(view), **(paged("result", report.result, offset) if has_result else {})}


def _in_words(question: Question, run_id: str) -> str:
    """Each call's reason and cost are in `stale`."""
    labels = first_few([each.label for each in question.calls])
    if question.kind == "rewind":
        return (
            f"These cannot be taken back unasked: {labels}. Only a person can decide, "
            f"with `pyflow resume {run_id}` and {' or '.join(question.flags)}"
        )
    return (
        f'These may not be true of the files: {labels}. Resume with stale="redo" to run them '
        f"again, and perhaps {count(question.later_calls, 'later call')} "
        f'(${question.later_cost.usd:.2f} last time), or with stale="keep" to keep their answers'
    )


def of_diff(run_dir: Path, call: str | None, offset: int) -> View:
    """It blocks."""
    report = changes.settled_report(run_dir)
    diff = changes.diff_of(report, None if call is None else report.find_call(call).id)
    files = [{"path": each.path, "status": each.status} for each in diff.files]
    view = {"run_id": report.run_id, "files": clipped(files, PAGE // 5), "notes": diff.notes}
    return view | paged("patch", diff.patch().decode(errors="replace"), offset)


async def of_server(runner: Runner) -> View:
    """The operator's terms, what is left of them, the usable vendors and the latest runs."""
    allowance, project = runner.allowance, runner.allowance.project
    config = load_config(project)
    # Generators, so that their looks at the disk happen in a thread.
    unhindered = (name for name in vendors.names(project) if not vendors.problem(project, name))
    lines = (_of_entry(runner, entry) for entry in runner.register.latest(_LATEST_RUNS))
    usable, latest = await anyio.to_thread.run_sync(lambda: ([*unhindered], [*filter(None, lines)]))
    detected = next((name for name in usable if name in vendors.BUILT_IN), None)
    total, brake = allowance.shared.total, allowance.shared.refusal()
    view = {
        "project": str(project),
        "default_vendor": allowance.operator.vendor or config.vendor or detected,
        "vendors": usable,
        "roles": await anyio.to_thread.run_sync(authoring.role_names, project),
        "access": allowance.access,
        "allow": allowance.allow,
        "limits": allowance.limits.model_dump(include=_SHARED_LIMITS, exclude_none=True),
        "left": allowance.shared.left(),
        "spent": {
            "agents": total.agents,
            "cost_usd": round(total.cost.usd, 9),
            "unpriced_calls": total.cost.unpriced,
            "tokens": total.cost.tokens,
        },
        "brake": brake and str(brake),
        "latest": latest,
    }
    return dict(clipped(view))


def _of_entry(runner: Runner, entry: Entry) -> View | None:
    if (run := history.summary_of(runner.register.run_dir(entry))) is None:
        return None
    return {
        "id": entry.id,
        "kind": entry.kind,
        "flow": run.flow if entry.kind == "flow" else None,
        "key": entry.key,
        "continues": entry.continues,
        "status": entry.status(run.status),
    }
