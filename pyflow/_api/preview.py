"""`resume --dry-run`: what a resume would do, as far as that can be known without new answers."""

from dataclasses import dataclass, replace
from pathlib import Path

from pyflow._api import runs
from pyflow._api.calls import EFFECTS, CallRecord
from pyflow._api.foresight import Estimate
from pyflow._api.reports import Error, Stale
from pyflow._api.runs import RunOptions
from pyflow._store.inbox import Inbox

__all__ = ["Foreseen", "Preview", "preview"]


@dataclass(frozen=True)
class Foreseen:
    id: str | None
    """None for a call that is not in the journal yet."""
    label: str
    kind: str
    is_agent: bool
    why: str | None = None


@dataclass(frozen=True)
class Preview:
    run_id: str
    reused: list[Foreseen]
    cached: list[Foreseen]
    again: list[Foreseen]
    """The calls that would run live."""
    restored: list[Foreseen]
    taken_back: list[Foreseen]
    later: list[Foreseen]
    """The last attempt's calls that come after those. One with a `why` will run again. The others
    are reused or restored, unless a new answer changes what the flow asks for."""
    stale: list[Stale]
    complete: bool
    """If not, what the flow does next depends on the answers to the calls in `again`."""
    error: Error | None
    warnings: list[str]
    estimate: Estimate | None


async def preview(options: RunOptions) -> Preview:
    view = await runs.start(replace(options, preview=True))
    calls = [call for call in view.records if not call.facts.is_pause]
    asked = {id for call in calls for id in (call.id, call.earlier)} | {e.id for e in view.stale}
    earlier = view._run.attempts[-2].records if view.status == "paused" else []
    answered = Inbox(Path(view.run_dir)).answered()

    def recorded(call: CallRecord) -> Foreseen:
        return Foreseen(call.id, call.label, call.kind, call.facts.is_agent)

    return Preview(
        run_id=view.run_id,
        reused=[
            recorded(call) for call in calls if call.reused and not (call.restored or call.cached)
        ],
        cached=[replace(recorded(call), id=None) for call in calls if call.cached],
        again=[
            replace(recorded(call), id=None, why="answered" if call.id in answered else call.why)
            for call in calls
            if not call.reused
        ],
        restored=[recorded(call) for call in calls if call.restored],
        taken_back=[recorded(call) for call in view.rewound],
        later=[
            Foreseen(each.id, each.label, each.kind, EFFECTS.of(each).is_agent, each.again)
            for each in earlier
            if each.id not in asked and not EFFECTS.of(each).is_pause
        ],
        stale=view.stale,
        complete=view.status != "paused",
        error=view.error,
        warnings=[log.text for log in view.logs if log.level == "warning"],
        estimate=view.estimate,
    )
