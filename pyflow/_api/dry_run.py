"""What a dry run found out, in lines for a person."""

import re
from collections import Counter
from collections.abc import Iterator

from pyflow._base.config import load_config
from pyflow._base.text import count, headline
from pyflow._journal.fold import Attempt, Record
from pyflow._journal.report import Report
from pyflow.errors import UsageError
from pyflow.vendors import _registry

_NOUNS = {
    "agent": "agent call",
    "command": "command",
    "read_text": "file read",
    "write_text": "file write",
    "worktree.open": "worktree",
    "worktree.merge": "merge",
    "ask": "question",
    "checkpoint": "checkpoint",
}
_MOST_LINES = 20


def summary(report: Report) -> list[str]:
    """Plain lines. They quote the flow's own words, so pass them through `printable`."""
    attempt = report._run.last
    records = sorted((r for r in attempt.records if not r.braked), key=lambda r: r.number)
    return [
        "Dry run: no agent was hired, no command was run and no file was changed.",
        *_clipped(_by_phase(records)),
        *_clipped(_grants(records)),
        *_clipped(_vendors(report, records)),
        *_limits(report, attempt, records),
        *_doubts(report, records),
    ]


def _clipped(lines: list[str]) -> list[str]:
    left_out = len(lines) - _MOST_LINES
    return lines if left_out <= 1 else [*lines[:_MOST_LINES], f"  … and {left_out:,} more"]


def _by_phase(records: list[Record]) -> list[str]:
    phases: dict[str, list[Record]] = {}
    for record in records:
        if record.kind in _NOUNS:
            phases.setdefault(headline(record.phase or "(no phase)"), []).append(record)
    lines = [f"  {title}: {_tally(calls)}" for title, calls in phases.items()]
    return ["Calls by phase:", *lines] if lines else ["The flow made no call."]


def _tally(records: list[Record]) -> str:
    kinds = Counter(record.kind for record in records)
    parts = {kind: count(kinds[kind], noun) for kind, noun in _NOUNS.items() if kinds[kind]}
    if writers := sum(each.kind == "agent" and each.access == "write" for each in records):
        parts["agent"] += f" ({writers:,} may write)"
    return ", ".join(parts.values())


def _grants(records: list[Record]) -> list[str]:
    refusals = [denial for record in records for denial in record.denials]
    refusals += [r.error["message"] for r in records if r.error and r.error["type"] == "NotAllowed"]
    flags = Counter(found[1] for each in refusals if (found := re.search(r".*(--allow .+)", each)))
    lines = [f"  {flag}  ({count(calls, 'call')})" for flag, calls in flags.items()]
    return ["Missing grants:", *lines] if lines else []


def _vendors(report: Report, records: list[Record]) -> list[str]:
    named = {each.request.get("vendor") for each in records if each.kind == "agent"}
    lines = []
    for name in sorted(filter(None, named)):
        try:
            tables = load_config(report._run.project).vendors
            problem = _registry.settings_of(name, tables).problem()
        except UsageError as error:
            problem = str(error)
        if problem:
            lines.append(f"  {name}: {problem}")
    return ["Vendors that cannot be used here:", *lines] if lines else []


def _limits(report: Report, attempt: Attempt, records: list[Record]) -> Iterator[str]:
    agents, most = sum(record.kind == "agent" for record in records), attempt.limits["max_agents"]
    if report.brake is not None:
        cause = report.brake.message
        if report.brake.kind == "max_agents":
            cause = f"it made {agents:,} agent calls, and the limit is {most:,}"
        yield f"The flow was stopped: {cause}."
        yield "It may loop until it gets an answer that no placeholder gives."
    elif agents > most:
        yield (
            f"The limit of {count(most, 'agent call')} would be hit: the flow makes {agents:,}. "
            f"Raise it with --max-agents {agents}"
        )
    else:
        yield f"{count(agents, 'agent call')}, within the limit of {most:,}."
    unknown = [name for name in ("max_cost", "max_tokens") if attempt.limits[name] is not None]
    if (deadline := attempt.limits["deadline"]) is not None:
        waited = max((each.elapsed for each in records if each.kind == "agent"), default=0)
        if waited >= deadline:
            yield f"The deadline of {deadline:g} s would be hit, even if agents took no time."
        else:
            unknown.append("deadline")
    if unknown:
        yield f"A dry run cannot tell whether these would be hit: {', '.join(unknown)}."


def _doubts(report: Report, records: list[Record]) -> Iterator[str]:
    unfit = [r.label for r in records if r.error and r.error.get("kind") == "schema"]
    if unfit:
        calls = count(len(unfit), "call")
        yield f"No placeholder suits the schema of {calls}, such as `{unfit[0]}`."
    if report.status == "failed":
        yield "The flow failed, perhaps on a placeholder, so any later calls are not counted."
    yield "Answers were placeholders, and every command passed. Real ones may lead to other calls."
