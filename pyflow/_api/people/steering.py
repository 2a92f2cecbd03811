"""Watching one agent call of a run, and telling, retrying or skipping it."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pyflow._api.calls import CallRecord
from pyflow._api.people import caller
from pyflow._api.reports import RunView, report
from pyflow._base.os_errors import explained
from pyflow._base.protocol import check_size
from pyflow._base.text import headline
from pyflow._journal import file
from pyflow._journal.events import Act, now
from pyflow._steering.orders import ENDED, Order, Orders
from pyflow._steering.streams import Line
from pyflow._steering.streams import read as latest_lines
from pyflow.errors import UsageError

__all__ = ["Refused", "Verb", "follow", "latest_lines", "steer"]

Verb = Literal["tell", "retry", "skip"]

_PATIENCE_SECONDS = 60
_LINES_OF_EACH = 10


class Refused(UsageError):
    """The act was well asked for, and was not done."""

    def __init__(self, verb: Verb, call: CallRecord, why: str) -> None:
        super().__init__(f"cannot {verb} `{headline(call.label, 200)}`: {why}")


def steer(
    run_dir: Path, name: str, verb: Verb, text: str = "", *, even_unsure: bool = False
) -> CallRecord:
    """Have a live run do this to one of its calls, and return once that is in its journal."""
    caller.require_person("steer a call")
    text = _checked(verb, text)
    run = report(run_dir)
    call = _agent_call(run, name)
    if call.finished:
        raise Refused(verb, call, ENDED)
    if run.status != "running":
        raise Refused(verb, call, f"its run is {run.status}. First: pyflow resume {run.run_id}")
    if call.used_in != len(run.attempts):
        raise Refused(verb, call, "it belongs to an earlier attempt")
    act = Act(act=verb, text=text, by=caller.user_name(), at=now())
    with explained(f"leave that in {run_dir}", UsageError):
        refusal = _hand_in(run_dir, Order(call.id, act, even_unsure))
    if refusal:
        raise Refused(verb, call, refusal)
    return call


def _checked(verb: Verb, text: str) -> str:
    if verb == "tell" and not text.strip():
        raise UsageError("there is nothing to tell: the text is empty")
    try:
        text.encode()
        check_size(text, "the text")
    except UnicodeError:
        raise UsageError("the text is not valid UTF-8") from None
    except ValueError as error:
        raise UsageError(str(error)) from None
    return text if text.strip() else ""


def _agent_call(run: RunView, name: str) -> CallRecord:
    """Of the calls that share a label, as a loop's do, the one that has not ended is meant."""
    unfinished = [call for call in run.records if call.label == name and not call.finished]
    call = unfinished[0] if len(unfinished) == 1 else run.find_call(name)
    if not call.facts.is_agent:
        raise UsageError(f"`{headline(call.label, 200)}` is no agent call, but a {call.kind}")
    return call


def _hand_in(run_dir: Path, order: Order) -> str | None:
    """Why the run has not carried out `order`, if it has not."""
    orders, deadline = Orders(run_dir), time.monotonic() + _PATIENCE_SECONDS
    orders.post(order)
    while orders.waits(order) and file.is_live(run_dir / file.NAME):
        if time.monotonic() > deadline:
            return f"the run has not taken that up in {_PATIENCE_SECONDS} s. It stays in its inbox"
        time.sleep(0.02)
    if not orders.waits(order):
        return orders.take_refusal(order)
    record = file.read(run_dir / file.NAME).records[order.call]
    is_done = order.is_among(record.steered)
    if not (is_done or record.finished):
        return "the run has just stopped. That stays in its inbox, for a resume to do"
    orders.settle(order)
    return None if is_done else ENDED


def follow(run_dir: Path, name: str | None) -> Iterator[tuple[str, Line]]:
    """The latest lines of one call or all, by label, and more until it or the run has ended."""
    only = None if name is None else _agent_call(report(run_dir), name).id
    reader, is_first = file.Reader(run_dir / file.NAME), True
    shown: dict[str, int] = {}
    ended: set[str] = set()
    while True:
        is_live = file.is_live(reader.path)  # First, or the last lines could be missed.
        run = reader.catch_up()
        records = [run.records[only]] if only else run.last.records
        unread = [each for each in records if each.started and each.id not in ended]
        for record in sorted(unread, key=lambda each: not each.finished):
            lines = latest_lines(run_dir, record.id)
            for line in lines[-_LINES_OF_EACH:] if is_first and not only else lines:
                if line.number > shown.get(record.id, 0):
                    shown[record.id] = line.number
                    yield record.label, line
        ended.update(each.id for each in records if each.finished)
        if not is_live or only in ended:
            return
        is_first = False
        time.sleep(0.1)
