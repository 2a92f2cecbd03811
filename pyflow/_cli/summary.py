"""The summary that ends a run: what went wrong, what was saved, and how to go on."""

import shlex
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from pyflow import errors
from pyflow._api import history
from pyflow._api.calls import CallRecord
from pyflow._api.project import authoring
from pyflow._api.reports import Pending, RunView
from pyflow._base.config import find_project
from pyflow._base.text import count, first_few, headline
from pyflow._cli import dry_run, stale
from pyflow._cli.styles import Line, Piece, mark, money, span

_MESSAGES_A_CAUSE = 3
_GRANTS_NAMED = 3
_ARTIFACTS_NAMED = 5
_TO_GO_ON = "To go on: "


def summary(report: RunView, *, replayed: bool = False) -> list[Line]:
    """`replayed` leaves out what is true only of a real attempt: savings, and the next steps."""
    calls = report.records
    causes = _causes(calls)
    lines = _failures(causes)
    if skipped := [call for call in calls if call.state == "skipped"]:
        lines.append([(f"{count(len(skipped), 'call')} skipped", "yellow"), _labels(skipped)])
    if replayed:
        lines += [*_denials(calls), *_error(report, report.run_id)]
    elif report.dry_run:
        lines += [*_error(report, report.run_id), *([line] for line in dry_run.summary(report))]
    else:
        name = name_from_here(report)
        lines += [*_denials(calls), *_cache(report, calls), *_savings(calls)]
        lines += [*_artifacts(report), *_error(report, name)]
        lines += [*_stale(report, name), *_next_steps(report, calls, name), *_changed(report, name)]
    return [*lines, _last_line(report, causes)]


def name_from_here(report: RunView) -> str:
    """What to call the run in a command typed in this folder: its id if that finds it."""
    with suppress(OSError):
        if (history.runs_folder(find_project()) / report.run_id).samefile(Path(report.run_dir)):
            return shlex.quote(report.run_id)
    return shlex.quote(report.run_dir)


def _causes(calls: list[CallRecord]) -> dict[str, list[CallRecord]]:
    """The agent calls that failed, by cause, the commonest first."""
    causes = defaultdict(list)
    for record in calls:
        if record.facts.is_agent and record.failure:
            causes[str(record.cause)].append(record)
    return dict(sorted(causes.items(), key=lambda cause: -len(cause[1])))


def _failures(causes: dict[str, list[CallRecord]]) -> list[Line]:
    lines: list[Line] = []
    for cause, records in causes.items():
        lines.append([(f"{count(len(records), 'call')} failed ({cause})", "red"), _labels(records)])
        messages = Counter(headline(r.error["message"], 400) for r in records if r.error)
        for message, times in messages.most_common(_MESSAGES_A_CAUSE):
            lines.append([f"  {message}", (f" ({times:,} times)" if times > 1 else "", "dim")])
        if (others := len(messages) - _MESSAGES_A_CAUSE) > 0:
            lines.append([(f"  … and {count(others, 'other message')}", "dim")])
    return lines


def _denials(calls: list[CallRecord]) -> list[Line]:
    denied = [record for record in calls if record.denials]
    if not denied:
        return []
    actions = count(sum(len(record.denials) for record in denied), "action")
    first = headline(denied[0].denials[0], 400)
    return [[(f"{actions} denied", "yellow"), _labels(denied)], [f"  {first}"]]


def _labels(records: list[CallRecord]) -> Piece:
    return f": {first_few([headline(record.label, 32) for record in records], 2)}", "dim"


def _cache(report: RunView, calls: list[CallRecord]) -> list[Line]:
    """`Cache: 7 hits, 2 misses (new; a.py changed), 1 stored (1 not: it used the web)`."""
    if not (cache := report.cache) or not (cache.hits or cache.misses):
        return []
    misses = f"{cache.misses:,} {'miss' if cache.misses == 1 else 'misses'}"
    why = _commonest([call.cache_miss for call in calls if call.cache_miss])
    unstored = [call.not_stored for call in calls if call.not_stored]
    line: list[Piece] = [f"Cache: {count(cache.hits, 'hit')}, {misses}"]
    line += [(why and f" ({why})", "dim"), f", {cache.stored:,} stored"]
    if unstored:
        line.append((f" ({len(unstored):,} not: {_commonest(unstored)})", "dim"))
    return [line]


def _commonest(reasons: list[str]) -> str:
    counted = Counter(reasons)
    named = [headline(reason, 80) for reason, _ in counted.most_common(_MESSAGES_A_CAUSE)]
    return "; ".join([*named, *["…"] * (len(counted) > len(named))])


def _savings(calls: list[CallRecord]) -> list[Line]:
    reused = [r for r in calls if r.vendor and r.reused]
    if not reused:
        return []
    hits = [r.hit for r in reused if r.hit]
    usd = sum(r.cost.usd for r in reused) + sum(hit.usd or 0 for hit in hits)
    unpriced = sum(r.cost.unpriced for r in reused) + sum(hit.usd is None for hit in hits)
    tokens = sum(r.cost.tokens for r in reused) + sum(hit.tokens for hit in hits)
    seconds = sum(r.seconds or 0 for r in reused) + sum(hit.seconds for hit in hits)
    saved = [money(usd, unpriced)] if usd else []
    saved += [f"{tokens:,} tokens"] if tokens else []
    saved.append(f"{span(seconds)} of agents' time")
    return [[f"Reused {count(len(reused), 'call')}, which saved ", (", ".join(saved), "green")]]


def _artifacts(report: RunView) -> list[Line]:
    paths = list(report.artifacts.values())
    lines: list[Line] = [["Wrote ", (path, "bold")] for path in paths[:_ARTIFACTS_NAMED]]
    more = len(paths) - len(lines)
    return [*lines, [(f"… and {count(more, 'other artifact')}", "dim")]] if more else lines


def _stale(report: RunView, name: str) -> list[Line]:
    lines: list[Line] = []
    for question in report.questions:
        lines += stale.in_lines(question)
        for flag, meaning in stale.answers_to(question).items():
            lines.append([f"To {meaning}: ", (f"pyflow resume {name} {flag}".rstrip(), "bold")])
    return lines


def _changed(report: RunView, name: str) -> list[Line]:
    here, apart = report.files_changed
    if report.status == "running" or not (here or apart):
        return []
    which = "" if _is_latest(report) else f" {name}"
    diff: Piece = (f"pyflow diff{which}", "bold")
    if not here:
        return [[f"{count(apart, 'file')} changed in worktrees, and not merged: ", diff]]
    if report._run.header.root:
        apply: Piece = (f"pyflow apply{which}", "bold")
        return [[f"{count(here, 'file')} changed in the run's own tree: ", diff, ", ", apply]]
    return [[f"{count(here, 'file')} changed: ", diff, ", ", (f"pyflow undo{which}", "bold")]]


def _is_latest(report: RunView) -> bool:
    with suppress(OSError, errors.UsageError):
        return history.find_run(find_project(), None).samefile(report.run_dir)
    return False


def _error(report: RunView, name: str) -> list[Line]:
    if (error := report.error) is None:
        return []
    said, traceback = f"{error.type}: {error.message}".rstrip(), error.traceback.rstrip()
    # A traceback ends with the message, and may put a module's name before the type.
    if traceback.endswith(said):
        traceback = traceback.removesuffix(said).rpartition("\n")[0]
    elif said.startswith(traceback.rpartition("\n")[2]):  # The message has advice added.
        traceback = traceback.rpartition("\n")[0]
    first_file = traceback.partition('File "')[2].partition('"')[0]
    if error.type in vars(errors) and authoring.is_shipped(first_file, report.project):
        traceback = ""  # The error was foreseen, and the code is not the reader's to mend.
    last: Line = [(said.replace(f"resume {report.run_id}", f"resume {name}"), "red")]
    return [[traceback], last] if traceback else [last]


def _missing_grants(calls: list[CallRecord]) -> str:
    """The flags without which a resume would be refused again."""
    grants = dict.fromkeys(grant for call in calls for grant in call.missing_grants)
    return "".join(f" --allow {shlex.quote(grant)}" for grant in list(grants)[:_GRANTS_NAMED])


def _next_steps(report: RunView, calls: list[CallRecord], name: str) -> list[Line]:
    others = [each for each in report.pending if not each.is_review]
    lines = [line for question in others for line in _how_to_answer(question, name)]
    lines += _how_to_review([each for each in report.pending if each.is_review], name)
    if report.brake:
        reason, flag = report.brake_advice
        lines.append([(f"Braked: {reason}", "yellow")])
        lines.append([_TO_GO_ON, (f"pyflow resume {name}{flag}", "bold")])
    elif report.status == "running":
        lines.append(["To look in: ", (f"pyflow show {name}", "bold")])
        lines.append(["To stop it: ", (f"pyflow stop {name}", "bold")])
    elif report.status != "ok" and not report.stale:
        purpose = "To try again: " if report.status in ("failed", "partial") else _TO_GO_ON
        lines.append([purpose, (f"pyflow resume {name}{_missing_grants(calls)}", "bold")])
    return lines


def _how_to_answer(question: Pending, name: str) -> list[Line]:
    from pyflow._cli.questions import expected

    command = f"pyflow answer {name} {question.id}"
    asked: Line = [("? ", "cyan"), question.question]
    if question.schema is None:
        approve: Line = ["  ", (command, "bold"), (" [--reject WHY]", "dim")]
        return [asked, [f"  Read or edit {question.path}"], approve]
    hint = expected(question.schema)
    return [[*asked, (hint and f" ({hint})", "dim")], ["  ", (f"{command} VALUE", "bold")]]


def _how_to_review(reviews: list[Pending], name: str) -> list[Line]:
    lines: list[Line] = [
        [("? ", "cyan"), headline(each.question.partition("\n")[0], 100)] for each in reviews
    ]
    return [*lines, ["To go through them: ", (f"pyflow review {name}", "bold")]] if lines else []


def _last_line(report: RunView, causes: dict[str, list[CallRecord]]) -> Line:
    """`partial: 9 calls (2 live, 7 reused), 1 failed (timeout), $0.04, 1.2s`."""
    calls, tone = report.calls, mark(report.status)[1]
    notes = ["dry run"] if report.dry_run else []
    notes += [report.brake.kind] if report.brake else []
    notes += [report.error.type] if report.error else []
    head = report.status + (f" ({', '.join(notes)})" if notes else "")
    line: list[Piece] = [(head, tone), f": {count(calls.total, 'call')}"]
    if calls.reused:
        line.append(f" ({calls.live:,} live, {calls.reused:,} reused)")
    if causes:
        each = [f"{len(records):,} {cause}" for cause, records in causes.items()]
        reasons = ", ".join(each if len(causes) > 1 else causes)
        line += [", ", (f"{calls.failed:,} failed ({reasons})", "red")]
    if report.stale:
        line += [", ", (f"{len(report.stale):,} stale", "yellow")]
    return [*line, f", {_cost(report)}, {span(report.seconds)}"]


def _cost(report: RunView) -> str:
    if not report.unpriced_calls:
        return money(report.cost_usd)
    if not report.cost_usd:
        return "cost unknown"
    return f"{money(report.cost_usd)} + {report.unpriced_calls:,} unpriced"
