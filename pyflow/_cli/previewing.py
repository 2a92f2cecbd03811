"""`resume --dry-run`."""

import sys
from dataclasses import asdict
from typing import Any, NoReturn

import anyio
import click

from pyflow._api.calls import tally
from pyflow._api.foresight import in_words
from pyflow._api.preview import Preview, preview
from pyflow._base.text import count, headline
from pyflow._cli import output, styles
from pyflow._cli.running import options_from
from pyflow._cli.styles import Line


def preview_and_exit(*, as_json: bool, **given: Any) -> NoReturn:
    found = anyio.run(preview, options_from(child=click.get_current_context().obj, **given))
    output.print_outcome(as_json, asdict(found), _lines(found))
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
    counts = [f"reuse {count(sum(each.is_agent for each in found.reused), 'agent call')}"]
    counts += [f"have {len(found.cached):,} from the cache"] if found.cached else []
    for verb, calls in plans.items():
        counts += [f"{verb} {' and '.join(tally(each.kind for each in calls))}"] if calls else []
    lines.append([f"A resume of {found.run_id} would {', '.join(counts)}"])
    if not found.complete:
        kept = sum(each.is_agent and not each.why for each in found.later)
        rest = f": it can reuse up to {count(kept, 'more agent call')}" if kept else ""
        lines.append([f"What it does next depends on the new answers{rest}"])
    if (estimate := found.estimate) and estimate.calls:
        to_pay = count(estimate.calls, "agent call")
        lines.append([f"In all, {to_pay} would cost {in_words(estimate)}"])
    return lines


def _line(verb: str, tone: styles.Tone, label: str, why: str | None) -> Line:
    return [(f"{verb:10}", tone), headline(label, 200), f": {why}" if why else ""]
