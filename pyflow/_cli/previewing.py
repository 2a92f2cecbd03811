"""`resume --dry-run`."""

import sys
from dataclasses import asdict
from typing import Any, NoReturn

import anyio
import click

from pyflow._api.preview import Preview, preview
from pyflow._base.text import count, headline
from pyflow._cli import output, styles
from pyflow._cli.running import options_from
from pyflow._cli.styles import Line


def preview_and_exit(*, as_json: bool, **given: Any) -> NoReturn:
    found = anyio.run(preview, options_from(child=click.get_current_context().obj, **given))
    if output.wants_json(as_json):
        output.print_json(asdict(found))
        output.tell("\n".join(styles.render(line, colour=False) for line in _lines(found)))
    else:
        output.print_lines(_lines(found))
    sys.exit(int(found.error is not None))


def _lines(found: Preview) -> list[Line]:
    lines: list[Line] = [[("warning: ", "yellow"), text] for text in found.warnings]
    plans = {"take back": found.taken_back, "restore": found.restored, "run": found.again}
    for verb, calls in plans.items():
        lines += [_line(verb, "cyan", call.label, call.why) for call in calls]
    lines += [_line("run later", "cyan", each.label, each.why) for each in found.later if each.why]
    lines += [_line("stale", "yellow", each.label, each.why) for each in found.stale]
    if found.error:
        lines.append([(f"The flow would raise {found.error.type}: {found.error.message}", "red")])
    counts = [f"{verb} {len(calls):,}" for verb, calls in plans.items() if calls]
    reused = count(sum(each.is_agent for each in found.reused), "agent call")
    total = ", ".join([f"reuse {reused}", *counts])
    lines.append([f"A resume of {found.run_id} would {total}"])
    if not found.complete:
        kept = sum(each.is_agent and not each.why for each in found.later)
        rest = f": it can reuse up to {count(kept, 'more agent call')}" if kept else ""
        lines.append([f"What it does next depends on the new answers{rest}"])
    return lines


def _line(verb: str, tone: styles.Tone, label: str, why: str | None) -> Line:
    return [(f"{verb:10}", tone), headline(label, 200), f": {why}" if why else ""]
