"""The last word on a run: what went wrong, what was saved, how to go on, and one line for all."""

import shlex
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from pyflow._cli.ink import Line, mark, money, span
from pyflow._cli.progress import cause_of
from pyflow._config import find_project
from pyflow._journal.fold import Record
from pyflow._journal.report import Pending, Report
from pyflow._store.places import runs_folder
from pyflow._text import count, headline

_MESSAGES_A_CAUSE = 3


def summary(report: Report, *, replayed: bool = False) -> list[Line]:
    """`replayed` leaves out what is true only of a real attempt: savings, and the way on."""
    causes = _causes(report)
    lines = [*_failures(causes), *_denials(report)]
    if report._run.header.get("dry_run") and not replayed:
        from pyflow._api import rehearsal

        lines += [*([line] for line in rehearsal.summary(report)), *_ending(report, report.run_id)]
    elif replayed:
        lines += _ending(report, report.run_id)
    else:
        name = name_from_here(report)
        lines += [*_savings(report), *_ending(report, name), *_way_on(report, name)]
    return [*lines, _last_line(report, causes)]


def name_from_here(report: Report) -> str:
    """What to call the run in a command typed in this folder: its id if that finds it."""
    with suppress(OSError):
        if (runs_folder(find_project()) / report.run_id).samefile(Path(report.run_dir)):
            return shlex.quote(report.run_id)
    return shlex.quote(report.run_dir)


def _causes(report: Report) -> dict[str, list[Record]]:
    """The agent calls that failed, by cause, the commonest first."""
    causes = defaultdict(list)
    for record in report._run.last.records:
        if record.kind == "agent" and record.error and not record.braked:
            causes[cause_of(record.error)].append(record)
    return dict(sorted(causes.items(), key=lambda cause: -len(cause[1])))


def _failures(causes: dict[str, list[Record]]) -> list[Line]:
    lines: list[Line] = []
    for cause, records in causes.items():
        labels = ", ".join(headline(record.label, 24) for record in records[:2])
        more = f" and {len(records) - 2:,} more" if len(records) > 2 else ""
        head = f"{count(len(records), 'call')} failed ({cause})"
        lines.append([(head, "red"), (f": {labels}{more}", "dim")])
        messages = Counter(headline(r.error["message"], 400) for r in records if r.error)
        for message, times in messages.most_common(_MESSAGES_A_CAUSE):
            lines.append([f"  {message}", (f" ({times:,} times)" if times > 1 else "", "dim")])
        if (others := len(messages) - _MESSAGES_A_CAUSE) > 0:
            lines.append([(f"  … and {count(others, 'other message')}", "dim")])
    return lines


def _denials(report: Report) -> list[Line]:
    denied = [record for record in report._run.last.records if record.denials]
    if not denied:
        return []
    actions = count(sum(len(record.denials) for record in denied), "action")
    head = f"{actions} denied, in {count(len(denied), 'call')}"
    return [[(head, "yellow"), f". The first: {denied[0].denials[0]}"]]


def _savings(report: Report) -> list[Line]:
    attempt = report._run.last
    reused = [r for r in attempt.records if r.vendor and r.ran_in != attempt.number]
    if not reused:
        return []
    usd, unpriced = sum(r.cost.usd for r in reused), sum(r.cost.unpriced for r in reused)
    seconds = sum(r.ended - r.started for r in reused if r.started and r.ended)
    saved = [money(usd, unpriced)] if usd else []
    saved += [f"{tokens:,} tokens"] if (tokens := sum(r.cost.tokens for r in reused)) else []
    saved.append(f"{span(seconds)} of agents' time")
    return [[f"Reused {count(len(reused), 'call')}, which saved ", (", ".join(saved), "green")]]


def _ending(report: Report, name: str) -> list[Line]:
    lines: list[Line] = []
    by_id, by_name = f"pyflow resume {report.run_id}", f"pyflow resume {name}"
    if error := report.error:
        said, traceback = f"{error.type}: {error.message}", error.traceback.rstrip()
        # A traceback ends with the message, and may put a module's name before the type.
        if traceback.endswith(said.rstrip()):
            traceback = traceback.removesuffix(said.rstrip()).rpartition("\n")[0]
        lines += [[traceback]] if traceback else []
        lines.append([(said.replace(by_id, by_name), "red")])
    if report.brake:
        lines.append([(report.brake.message.replace(by_id, by_name), "yellow")])
    return lines


def _way_on(report: Report, name: str) -> list[Line]:
    lines = [line for question in report.pending for line in _how_to_answer(question, name)]
    if report.status == "running":
        lines.append(["To look in: ", (f"pyflow show {name}", "bold")])
        lines.append(["To stop it: ", (f"pyflow stop {name}", "bold")])
    elif report.status != "ok" and not report.brake:
        purpose = "To try again" if report.status in ("failed", "partial") else "To go on"
        lines.append([f"{purpose}: ", (f"pyflow resume {name}", "bold")])
    return lines


def _how_to_answer(question: Pending, name: str) -> list[Line]:
    from pyflow._cli.questions import expected

    command = f"  pyflow answer {name} {question.id}"
    asked: Line = [("? ", "cyan"), question.question]
    if question.schema is None:
        return [asked, [f"  Read or edit {question.path}"], [command, (" [--reject WHY]", "dim")]]
    hint = expected(question.schema)
    return [[*asked, (hint and f" ({hint})", "dim")], [f"{command} VALUE"]]


def _last_line(report: Report, causes: dict[str, list[Record]]) -> Line:
    calls = report.calls
    counts = f"{calls.live:,} live, {calls.reused:,} reused, {calls.failed:,} failed"
    cost = money(report.cost_usd)
    if report.unpriced_calls:
        unknown = f"{count(report.unpriced_calls, 'call')} of unknown cost"
        cost = f"{cost} and {unknown}" if report.cost_usd else unknown
    line = f": {count(calls.total, 'call')} ({counts}), {cost}, {span(report.seconds)}"
    reasons = [f"{len(records):,} {cause}" for cause, records in causes.items()]
    reasons = [f"failed: {', '.join(reasons)}"] if reasons else []
    reasons += [f"brake: {report.brake.kind}"] if report.brake else []
    reasons += [f"raised {report.error.type}"] if report.error else []
    tone = mark(report.status)[1]
    return [(report.status, tone), line, *((f"; {reason}", tone) for reason in reasons)]
