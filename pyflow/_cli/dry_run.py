"""What a dry run found out, in lines for a person."""

import shlex
from collections import Counter
from collections.abc import Iterator

from pyflow._api.calls import CallRecord, tally
from pyflow._api.foresight import in_words
from pyflow._api.project import vendors
from pyflow._api.reports import RunView
from pyflow._base.text import count, headline

_MOST_LINES = 20


def summary(report: RunView) -> list[str]:
    """Plain lines. They quote the flow's own words, so pass them through `printable`."""
    records = [record for record in report.records if not record.braked]
    return [
        "Dry run: no agent was called, no command was run and no file was changed.",
        *_clipped(_by_phase(records)),
        *_clipped(_grants(records)),
        *_clipped(_vendors(report, records)),
        *_limits(report, records),
        *_price(report),
        *_doubts(report, records),
    ]


def _clipped(lines: list[str]) -> list[str]:
    left_out = len(lines) - _MOST_LINES
    return lines if left_out <= 1 else [*lines[:_MOST_LINES], f"  … and {left_out:,} more"]


def _by_phase(records: list[CallRecord]) -> list[str]:
    phases: dict[str, list[CallRecord]] = {}
    for record in records:
        if record.facts.noun:
            phases.setdefault(headline(record.phase or "(no phase)"), []).append(record)
    lines = [f"  {title}: {_tally(calls)}" for title, calls in phases.items()]
    return ["Calls by phase:", *lines] if lines else ["The flow made no call."]


def _tally(records: list[CallRecord]) -> str:
    parts = tally(record.kind for record in records)
    if writers := sum(each.facts.is_agent and each.access == "write" for each in records):
        parts[0] += f" ({writers:,} may write)"
    return ", ".join(parts)


def _grants(records: list[CallRecord]) -> list[str]:
    grants = Counter(shlex.quote(grant) for each in records for grant in each.missing_grants)
    lines = [f"  --allow {grant}  ({count(calls, 'call')})" for grant, calls in grants.items()]
    return ["Missing grants:", *lines] if lines else []


def _vendors(report: RunView, records: list[CallRecord]) -> list[str]:
    named = {each.request.get("vendor") for each in records if each.facts.is_agent}
    problems = {name: vendors.problem(report.project, name) for name in sorted(filter(None, named))}
    lines = [f"  {name}: {problem}" for name, problem in problems.items() if problem]
    return ["Vendors that cannot be used here:", *lines] if lines else []


def _limits(report: RunView, records: list[CallRecord]) -> Iterator[str]:
    agents, most = sum(record.facts.is_agent for record in records), report.limits["max_agents"]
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
    unknown = [name for name in ("max_cost", "max_tokens") if report.limits[name] is not None]
    if "max_cost" in unknown and report.estimate and not report.estimate.unknown:
        unknown.remove("max_cost")
    if (deadline := report.limits["deadline"]) is not None:
        waited = max((each.elapsed for each in records if each.facts.is_agent), default=0)
        if waited >= deadline:
            yield f"The deadline of {deadline:g} s would be hit, even if agents took no time."
        else:
            unknown.append("deadline")
    if unknown:
        yield f"A dry run cannot tell whether these would be hit: {', '.join(unknown)}."


def _price(report: RunView) -> Iterator[str]:
    if not (estimate := report.estimate) or not estimate.calls:
        return
    yield f"It would cost {in_words(estimate)}."
    if estimate.cost_usd is None:
        yield "To find out, run it with --max-agents 3, which then says what the rest would cost."
    elif (limit := report.limits["max_cost"]) is not None and limit < (estimate.high_usd or 0):
        verb = "would" if limit < (estimate.low_usd or 0) else "may"
        yield f"The limit of ${limit:g} {verb} be hit."


def _doubts(report: RunView, records: list[CallRecord]) -> Iterator[str]:
    unfit = [r.label for r in records if r.cause == "schema"]
    if unfit:
        calls = count(len(unfit), "call")
        yield f"No placeholder suits the schema of {calls}, such as `{unfit[0]}`."
    if report.status == "failed":
        yield "The flow failed, perhaps on a placeholder, so any later calls are not counted."
    yield "Answers were placeholders, and every command passed. Real ones may lead to other calls."
