"""The routes by which one agent call is watched, and told, retried or skipped."""

import msgspec

from pyflow._api.people import steering
from pyflow._base.protocol import Json
from pyflow._web.endpoint import Visit


def watch(visit: Visit) -> Json:
    with visit.run() as run:
        call = visit.call_in(run)
    lines = [] if call.status == "ok" else steering.latest_lines(visit.run_dir, call.id)
    return {
        "is_live": call.facts.is_agent and not call.finished and run.status == "running",
        "lines": msgspec.to_builtins(lines),
        "steered": call.steered,
    }


def steer(visit: Visit, act: steering.Verb, text: str = "", yes: bool = False) -> Json:
    with visit.run() as run:
        call = visit.call_in(run)
    steering.steer(visit.run_dir, call.id, act, text, even_unsure=yes)
    return {}
