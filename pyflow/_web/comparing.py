"""The route that sets two runs or attempts side by side."""

from dataclasses import asdict
from pathlib import Path

from pyflow._api.calls import CallRecord
from pyflow._api.comparing.attempts import report_after
from pyflow._api.comparing.pairs import Pair, Side, compare, cost_and_time
from pyflow._base.protocol import Json
from pyflow._web.endpoint import Visit, missing

_MOST_PAIRS = 500
_MOST_FIELDS = 50


def comparison(
    visit: Visit, other: str, attempt: int | None = None, other_attempt: int | None = None
) -> Json:
    """The route's run is A. With no attempt, a side is its run's last."""
    a, b = visit.run_dir, visit.folder_of(other) or missing("run")
    found = compare(report_after(a, attempt), report_after(b, other_attempt))
    unlike = sorted((pair for pair in found.pairs if not pair.same), key=lambda pair: not pair.got)
    view = {
        "a": _side(visit, found.a, a),
        "b": _side(visit, found.b, b),
        **{name: getattr(found, name) for name in ("same", "different", "only_a", "only_b")},
        "edits": [asdict(edit) for edit in found.edits[:_MOST_PAIRS]],
        "pairs": [_pair(pair) for pair in unlike[:_MOST_PAIRS]],
        "result": [asdict(each) for each in found.in_result[:_MOST_FIELDS]],
    }
    return visit.as_seen(view, b)


def _side(visit: Visit, side: Side, run_dir: Path) -> Json:
    with visit.followers.caught_up(run_dir) as follower:
        return {**vars(side), "result": None, "attempts": len(follower.report.attempts)}


def _pair(pair: Pair) -> Json:
    got = [asdict(each) for each in pair.got[:_MOST_FIELDS]]
    sides = {"a": pair.a and _call(pair.a), "b": pair.b and _call(pair.b)}
    return {"label": pair.label, **sides, "got": got, "left_out": len(pair.got) - len(got)}


def _call(call: CallRecord) -> Json:
    usd, seconds = cost_and_time(call)
    return {"id": call.id, "cost_usd": usd, "seconds": seconds}
