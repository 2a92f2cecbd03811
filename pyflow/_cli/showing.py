"""`show` for a person: a run as a tree of its calls, and one call in full."""

import time
from collections import defaultdict
from collections.abc import Callable

from pyflow._api.calls import CallRecord, ToolRecord
from pyflow._api.changes import diff_of
from pyflow._api.history import Summary
from pyflow._api.reports import RunView
from pyflow._base.protocol import Json
from pyflow._base.text import count, headline
from pyflow._cli.diffs import patch_lines, stat_lines
from pyflow._cli.listing import UNDONE, cost_of, status_of
from pyflow._cli.pretty import pretty
from pyflow._cli.progress import figures
from pyflow._cli.styles import Line, Piece, fit, mark, money, span, table, wrap
from pyflow._cli.summary import summary
from pyflow.errors import UsageError

Children = Callable[[str], list[Summary]]
"""Gives the runs started under the run with this id."""

_ID_LENGTH = 6


def run_in_full(report: RunView, children: Children, width: int) -> list[Line]:
    began = _when(report.started)
    lines: list[Line] = [[(report.flow, "bold"), f"  {report.run_id}  ", (f"began {began}", "dim")]]
    if parent := report.parent:
        lines.append([(f"A child of {parent}", "dim")])
    if len(report.attempts) > 1:
        cost = report.total_cost
        total = f"{count(report.total_agents, 'agent call')}, {money(cost.usd, cost.unpriced)}"
        lines.append([(f"Attempt {len(report.attempts)}. Over all of them: {total}", "dim")])
    if report.undone:
        lines.append([(f"It has been {UNDONE[report.undone]} since it ended", "yellow")])
    lines += _section("Arguments", report.args or None, width)
    lines += _tree(report, children, width)
    lines += _section("Result", report.result, width)
    lines.append([])
    if damaged := report.damaged_lines:
        lines.append([("warning: ", "yellow"), f"the journal is damaged at line {damaged[0]}"])
    said: list[Line] = [
        [(f"{log.level}: ", "yellow"), log.text] for log in report.logs if log.level != "info"
    ]
    return [*lines, *(row for line in (*said, *summary(report)) for row in wrap(line, width))]


def _tree(report: RunView, children: Children, width: int) -> list[Line]:
    records = [record for record in report.records if not record.facts.is_pause]
    under: dict[str | None, list[Summary]] = defaultdict(list)
    for child in children(report.run_id):
        under[child.parent_call].append(child)
    stale = {each.id: each.why for each in report.stale}
    rows = table([_row(record) for record in records], width - 4, elastic=1)
    phases: dict[str | None, list[Line]] = defaultdict(list)
    for record, row in zip(records, rows, strict=True):
        notes = _notes(record, stale.get(record.id))
        details = [*notes, *_runs(under.pop(record.id, []), children, set())]
        phases[record.phase].append(["  ", mark(record.state), " ", *row])
        phases[record.phase] += [fit([" " * (_ID_LENGTH + 6), *line], width) for line in details]
    lines: list[Line] = []
    for title, calls in phases.items():
        lines += [[], [(headline(title or "Calls", width), "bold")], *calls]
    if rewound := report.rewound:
        lines += [[], [("Taken back", "bold")]]
        listed = table([_row(call) for call in rewound], width - 4, elastic=1)
        lines += [["  ", mark("taken back"), " ", *row] for row in listed]
    if others := [child for runs in under.values() for child in runs]:
        lines += [[], [("Child runs", "bold")]]
        lines += [fit(["  ", *line], width) for line in _runs(others, children, set())]
    return lines


def _row(call: CallRecord) -> list[Piece]:
    state = "reused" if call.reused and call.state == "failed" else call.state
    said = [*([] if state in ("ok", "failed") else [state]), *figures(call)]
    label = headline(call.label, 200)
    return [(call.id[:_ID_LENGTH], "dim"), label, (call.vendor or "", "dim"), "  ".join(said)]


def _notes(call: CallRecord, stale: str | None) -> list[Line]:
    lines: list[Line] = []
    if call.why and not call.is_new:
        lines.append([(f"why: {call.why}", "cyan")])
    if call.cache_miss:
        lines.append([(f"not cached: {call.cache_miss}", "cyan")])
    if call.not_stored:
        lines.append([(f"not stored: {call.not_stored}", "dim")])
    lines += [[(headline(act, 300), "yellow")] for act in _acts(call)]
    if call.changes:
        lines.append([(f"changed: {', '.join(each['path'] for each in call.changes[:50])}", "dim")])
    if stale:
        lines.append([(f"stale: {stale}", "yellow")])
    if call.doing and call.state == "running":
        lines.append([(call.doing, "dim")])
    if call.failure:
        lines.append([(f"{call.cause}: {call.failure['message']}", "red")])
    if call.denials:
        more = f"{len(call.denials)} times, first " if len(call.denials) > 1 else ""
        lines.append([(f"denied: {more}{call.denials[0]}", "yellow")])
    return lines


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def _acts(call: CallRecord) -> list[str]:
    acts = []
    for each in call.steered:
        what = f"{each['act']} by {each['by']} at {_when(each['at'])}"
        acts.append(f"{what}: {each['text']}" if each["text"] else what)
    return acts


def _runs(runs: list[Summary], children: Children, above: set[str]) -> list[Line]:
    lines: list[Line] = []
    for run in (run for run in runs if run.id not in above):
        totals = "" if run.calls is None else f"  {count(run.calls, 'call')}  {cost_of(run)}"
        lines.append([f"↳ {run.id}  ", (run.flow, "bold"), "  ", status_of(run.status), totals])
        lines += [["  ", *line] for line in _runs(children(run.id), children, {*above, run.id})]
    return lines


def call_in_full(call: CallRecord, report: RunView, width: int) -> list[Line]:
    is_current = call.used_in == len(report.attempts)
    status = call.state if is_current else f"{call.status}, in attempt {call.ran_in}"
    facts: dict[str, Json] = {"kind": call.kind, "phase": call.phase, "access": call.access}
    facts |= {name: value for name, value in call.request.items() if name != "prompt"}
    facts |= {"vendor": call.vendor, "model": call.model, "why it ran": call.why}
    facts["stale"] = next((each.why for each in report.stale if each.id == call.id), None)
    facts |= {"not cached": call.cache_miss, "not stored": call.not_stored}
    if call.hit:
        facts["answered"] = _when(call.hit.answered)
    elif call.seconds is not None:
        facts["time"] = span(call.seconds)
    if call.vendor and (call.finished or call.cost_usd):
        facts["cost"] = "unknown" if call.cost_usd is None else money(call.cost_usd)
    if call.cost.tokens:
        cached = f" ({call.cached_share:.0%} cached)" if call.cached_share else ""
        facts["tokens"] = f"{call.tokens.input:,} in{cached}, {call.tokens.output:,} out"
    schema = facts.pop("schema", None)
    error = dict(call.error or {})
    raw = error.pop("raw", None)
    return [
        [(call.label, "bold"), f"  {call.id}  ", status_of(status)],
        *pretty({name: value for name, value in facts.items() if value is not None}, width),
        *_section("Prompt", call.prompt, width),
        *_section("Steered", _acts(call) or None, width),
        *_section("Schema", schema, width),
        *_transcript(call.tools, width),
        *_section("Denied", call.denials or None, width),
        *_section("Answer", call.value, width),
        *_section("Error", error or None, width),
        *_section("What came back", raw or None, width),
        *_section("Read", _read_by(call), width),
        *_change(call, report),
    ]


def _read_by(call: CallRecord) -> list[str] | None:
    read = [*call.inputs["files"], *(_search(**each) for each in call.inputs["searches"])]
    return [*read, *["perhaps any other file"] * call.inputs["opaque"]] or None


def _search(path: str, glob: str, pattern: str | None) -> str:
    where = f"{path}/{glob}" if path else glob
    if pattern is None:
        return f"the names that fit {where}"
    return f"{where}, for {pattern}" if pattern else where


def _change(call: CallRecord, report: RunView) -> list[Line]:
    if not call.changes:
        return []
    try:
        diff = diff_of(report, call.id)
        lines = [*stat_lines(diff.files), [], *patch_lines(diff.patch())]
        lines += [[("note: ", "yellow"), note] for note in diff.notes]
    except UsageError as error:
        lines = [[("cannot be shown: ", "yellow"), str(error)]]
    return [[], [("Change", "bold")], *(["  ", *line] if line else [] for line in lines)]


def _transcript(tools: list[ToolRecord], width: int) -> list[Line]:
    lines: list[Line] = [[], [("Tool calls", "bold")]] if tools else []
    for tool in tools:
        head: list[Piece] = ["  ", (tool.kind, "cyan"), f"  {tool.title}"]
        if tool.status != "completed":
            head += ["  ", (tool.status, "yellow" if tool.status == "unfinished" else "red")]
        if tool.seconds is not None:
            head += ["  ", (span(tool.seconds), "dim")]
        lines += wrap(head, width)
        lines += [["    ", path] for path in tool.paths if path not in tool.title]
        lines += [[("    │ ", "dim"), line] for line in tool.output.splitlines()]
    return lines


def _section(title: str, value: Json, width: int) -> list[Line]:
    if value is None:
        return []
    return [[], [(title, "bold")], *(["  ", *line] for line in pretty(value, width - 2))]
