"""`show` for a person: a run as a tree of its calls, and one call in full."""

import time
from collections import defaultdict
from collections.abc import Callable

from pyflow._api.history import Summary
from pyflow._base.protocol import Json
from pyflow._base.text import count, headline
from pyflow._cli.listing import cost_of, status_of
from pyflow._cli.outline import outline
from pyflow._cli.progress import cause_of, figures
from pyflow._cli.styles import Line, Piece, fit, mark, money, span, table, wrap
from pyflow._cli.summary import summary
from pyflow._journal.fold import Record
from pyflow._journal.report import CallRecord, Report

Children = Callable[[str], list[Summary]]
"""Gives the runs that hang under the run with this id."""

_ID_LENGTH = 6


def run_in_full(report: Report, children: Children, width: int) -> list[Line]:
    run = report._run
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.header.at))
    lines: list[Line] = [[(report.flow, "bold"), f"  {report.run_id}  ", (f"began {began}", "dim")]]
    if parent := run.header.parent:
        lines.append([(f"A child of {parent}", "dim")])
    if len(run.attempts) > 1:
        total = f"{count(run.agents, 'agent call')}, {money(run.cost.usd, run.cost.unpriced)}"
        lines.append([(f"Attempt {len(run.attempts)}. Over all of them: {total}", "dim")])
    lines += _section("Arguments", run.last.args or None, width)
    lines += _tree(report, children, width)
    lines += _section("Result", report.result, width)
    lines.append([])
    if run.damaged:
        lines.append([("warning: ", "yellow"), f"the journal is damaged at line {run.damaged[0]}"])
    said: list[Line] = [
        [(f"{log.level}: ", "yellow"), log.text] for log in run.last.logs if log.level != "info"
    ]
    return [*lines, *(row for line in (*said, *summary(report)) for row in wrap(line, width))]


def _tree(report: Report, children: Children, width: int) -> list[Line]:
    attempt = report._run.last
    records = sorted((x for x in attempt.records if x.kind != "timer"), key=lambda x: x.number)
    under: dict[str | None, list[Summary]] = defaultdict(list)
    for child in children(report.run_id):
        under[child.parent_call].append(child)
    rows = table([_row(record, report) for record in records], width - 4, elastic=1)
    phases: dict[str | None, list[Line]] = defaultdict(list)
    for record, row in zip(records, rows, strict=True):
        details = [*_notes(record, report), *_runs(under.pop(record.id, []), children, set())]
        phases[record.phase].append(["  ", mark(_status(record, report)), " ", *row])
        phases[record.phase] += [fit([" " * (_ID_LENGTH + 6), *line], width) for line in details]
    lines: list[Line] = []
    for title, calls in phases.items():
        lines += [[], [(headline(title or "Calls", width), "bold")], *calls]
    if others := [child for runs in under.values() for child in runs]:
        lines += [[], [("Child runs", "bold")]]
        lines += [fit(["  ", *line], width) for line in _runs(others, children, set())]
    return lines


def _status(record: Record, report: Report) -> str:
    if record.braked:
        return "braked"
    if not record.finished and report.status != "running":
        return "interrupted" if record.started and not record.question else "waiting"
    reused = record.status == "ok" and record.ran_in != report._run.last.number
    return "reused" if reused else record.status


def _row(record: Record, report: Report) -> list[Piece]:
    status = _status(record, report)
    said = [*([] if status in ("ok", "failed") else [status]), *figures(record)]
    label = headline(record.label, 200)
    return [(record.id[:_ID_LENGTH], "dim"), label, (record.vendor or "", "dim"), "  ".join(said)]


def _notes(record: Record, report: Report) -> list[Line]:
    lines: list[Line] = []
    if record.why not in (None, "new") and record.ran_in == report._run.last.number:
        lines.append([(f"why: {record.why}", "cyan")])
    if record.doing and report.status == "running":
        lines.append([(record.doing, "dim")])
    if record.error and not record.braked:
        lines.append([(f"{cause_of(record.error)}: {record.error['message']}", "red")])
    if record.denials:
        more = f"{len(record.denials)} times, first " if len(record.denials) > 1 else ""
        lines.append([(f"denied: {more}{record.denials[0]}", "yellow")])
    return lines


def _runs(runs: list[Summary], children: Children, above: set[str]) -> list[Line]:
    lines: list[Line] = []
    for run in (run for run in runs if run.id not in above):
        totals = "" if run.calls is None else f"  {count(run.calls, 'call')}  {cost_of(run)}"
        lines.append([f"↳ {run.id}  ", (run.flow, "bold"), "  ", status_of(run.status), totals])
        lines += [["  ", *line] for line in _runs(children(run.id), children, {*above, run.id})]
    return lines


def call_in_full(call: CallRecord, report: Report, width: int) -> list[Line]:
    record = report._run.records[call.id]
    status = _status(record, report)
    if record.used_in != report._run.last.number:
        status = f"{record.status}, in attempt {record.ran_in}"
    facts: dict[str, Json] = {"kind": call.kind, "phase": call.phase, "access": call.access}
    facts |= {name: value for name, value in call.request.items() if name != "prompt"}
    facts |= {"vendor": call.vendor, "why it ran": call.why}
    if call.started and call.ended:
        facts["time"] = span(call.ended - call.started)
    if call.vendor and (record.finished or call.cost_usd):
        facts["cost"] = "unknown" if call.cost_usd is None else money(call.cost_usd)
    if record.cost.tokens:
        facts["tokens"] = f"{call.tokens.input:,} in, {call.tokens.output:,} out"
    schema = facts.pop("schema", None)
    error = dict(call.error or {})
    raw = error.pop("raw", None)
    return [
        [(call.label, "bold"), f"  {call.id}  ", status_of(status)],
        *outline({name: value for name, value in facts.items() if value is not None}, width),
        *_section("Prompt", call.prompt, width),
        *_section("Schema", schema, width),
        *_section("Denied", call.denials or None, width),
        *_section("Answer", call.value, width),
        *_section("Error", error or None, width),
        *_section("What came back", raw or None, width),
    ]


def _section(title: str, value: Json, width: int) -> list[Line]:
    if value is None:
        return []
    return [[], [(title, "bold")], *(["  ", *line] for line in outline(value, width - 2))]
