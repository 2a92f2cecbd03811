"""What the rest of a run would cost.

The calls that a brake refused are seldom all that are left: a loop or a later stage has yet to ask
for its own. So the flow is run ahead, as a dry run that is given the answers which there are.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

from anyio.to_thread import run_sync
from msgspec import structs

from pyflow._base.text import count
from pyflow._effects import EFFECTS
from pyflow._engine import run as engine
from pyflow._engine.options import RunOptions
from pyflow._engine.workload import Controls
from pyflow._estimates.advice import in_words, limits_for
from pyflow._estimates.prices import Basis, Prices
from pyflow._journal import compact, file
from pyflow._journal.events import AttemptEnded, Braked, Estimate, Event
from pyflow._journal.fold import Attempt, Run
from pyflow._journal.record import Record
from pyflow._journal.rows import to_line
from pyflow._sandbox.launcher import launched
from pyflow._scheduler.brakes import way_on
from pyflow.errors import UsageError

__all__ = ["Estimate", "in_words"]

_MOST_AHEAD = 1000
"""A flow may never end on placeholders. It may make this many calls, and five for each so far."""


async def priced(options: RunOptions, run: Run, project: Path, end: AttemptEnded) -> AttemptEnded:
    """`end` with an estimate: for a dry run, a preview, or what a brake has left undone."""
    if options.dry_run:
        calls, is_all = [each for each in run.last.records if not each.braked], True
    elif options.preview or (end.brake and end.status != "interrupted"):
        calls, is_all = ([], True) if end.finished else await _still_to_pay(options, run, project)
    else:
        return end
    wanted = [Basis.of(each, run) for each in calls if EFFECTS.of(each).is_agent]
    rest = await run_sync(Prices(run, None if options.hermetic else project).estimate, wanted)
    if end.brake and rest.calls and not options.dry_run:
        end = structs.replace(end, brake=_advised(end.brake, run, rest, is_all=is_all))
    return structs.replace(end, estimate=rest)


def _advised(brake: Braked, run: Run, rest: Estimate, *, is_all: bool) -> Braked:
    calls = ("" if is_all else "at least ") + count(rest.calls, "agent call")
    reason = f"{brake.reason}. The rest is {calls}, and would cost {in_words(rest)}"
    limits = limits_for(rest, run.spent, run.last.limits, brake.kind)
    advice = f". {way_on(brake.kind, run.id, limits)}"
    message = reason + (advice if limits else brake.message.removeprefix(brake.reason))
    return Braked(brake.kind, message, reason, limits)


async def _still_to_pay(options: RunOptions, run: Run, project: Path) -> tuple[list[Record], bool]:
    """The calls that no record answers, and whether those are all of them."""
    answered = {r for r in run.records.values() if r.counts and r.finished and not r.braked}
    waiting = [each for each in run.last.records if each not in answered]
    with suppress(UsageError, OSError):
        ahead = (await _run_ahead(options, run, project, answered)).last
        unpaid = [each for each in ahead.records if each.ran_in == ahead.number]
        if ahead.ending.returned or len(unpaid) > len(waiting):
            return unpaid, ahead.ending.returned
    return waiting, False


async def _run_ahead(options: RunOptions, run: Run, project: Path, answered: set[Record]) -> Run:
    controls, most = Controls(), _MOST_AHEAD + 5 * len(run.last.records)

    def keep_it_short(event: Event, ahead: Run) -> None:
        if len(ahead.last.records) > most or options.controls.cancelled:
            controls.cancel()

    in_order = sorted(answered, key=lambda record: record.order)
    rows = compact.rows_of(run, in_order, Attempt(0, 0).ending, dry_run=True)
    with tempfile.TemporaryDirectory(prefix="pyflow-") as folder, launched() as child:
        Path(folder, file.NAME).write_bytes(b"".join(map(to_line, rows)))
        dry = RunOptions(
            flow=options.flow if callable(options.flow) else None,
            project=project,
            run_dir=Path(folder),
            dry_run=True,
            looks_ahead=True,
            rewind=False,
            grants=options.grants,
            max_access=options.max_access,
            hermetic=options.hermetic,
            observers=[keep_it_short],
            controls=controls,
        )
        return (await engine.attempt(dry, child, EFFECTS))[0]
