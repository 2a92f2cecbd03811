"""The report on stdout, and the last word on stderr."""

import json
import sys
from contextlib import suppress
from typing import NoReturn

from pyflow._journal.report import Report
from pyflow._text import count, printable


def tell(text: str) -> None:
    """A line on stderr. That nobody is listening any more must not stop a run."""
    with suppress(OSError, ValueError):
        print(printable(text), file=sys.stderr, flush=True)


def finish(report: Report, *, as_json: bool) -> NoReturn:
    if as_json or not sys.stdout.isatty():
        print(json.dumps(report.to_dict(), indent=2), flush=True)
    elif report.result is not None:
        result = report.result
        text = (
            result if isinstance(result, str) else json.dumps(result, indent=2, ensure_ascii=False)
        )
        print(printable(text), flush=True)
    for line in summary(report):
        tell(line)
    sys.exit(report.exit_code(strict=report._run.last.options.get("strict", False)))


def summary(report: Report) -> list[str]:
    lines, calls = [], report.calls
    if report.error:
        lines += [report.error.traceback.rstrip(), f"{report.error.type}: {report.error.message}"]
    if report.brake:
        lines.append(report.brake.message)
    for question in report.pending:
        lines.append(f"{question.question}\n  pyflow answer {report.run_id} {question.id} VALUE")
    if report.status in ("interrupted", "paused"):
        lines.append(f"To go on: pyflow resume {report.run_id}")
    counts = f"{calls.live} live, {calls.reused} reused, {calls.failed} failed"
    last = f"{report.status}: {count(calls.total, 'call')} ({counts}), ${report.cost_usd:.2f}"
    return [*filter(None, lines), last]
