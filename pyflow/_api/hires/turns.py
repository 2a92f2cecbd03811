"""A hire is one turn of a conversation, and a run of its own.

So each turn has its own id, and none can be mistaken for the one before it. A conversation is a
chain of hires, each continued at most once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyflow._api.hires.host import Host
from pyflow._base.config import load_config
from pyflow._base.protocol import Access, Json, check_size
from pyflow._engine.plan import RunOptions
from pyflow._journal.fold import Record, Run
from pyflow._journal.report import Report
from pyflow._scheduler import schemas
from pyflow._store.hires import Entry
from pyflow.errors import UsageError
from pyflow.vendors import _registry

_FLOW = Path(__file__).with_name("hire.py")
_FOR_ONE_VENDOR = ("vendor", "model", "effort")


@dataclass(frozen=True)
class Hire:
    entry: Entry
    report: Report

    @property
    def call(self) -> Record | None:
        return _latest(self.report._run, "agent")

    @property
    def status(self) -> str:
        return self.entry.status(self.report.status)


def _latest(run: Run, kind: str) -> Record | None:
    return next((each for each in reversed(run.records.values()) if each.kind == kind), None)


async def hire(
    host: Host,
    prompt: str,
    options: Mapping[str, Any],
    *,
    schema: dict[str, Any] | None = None,
    continues: str | None = None,
    key: str | None = None,
) -> tuple[Entry, bool]:
    """Start a turn with `agent`'s `options`, unless `key` has done so. Says whether it is new."""
    request = ["hire", prompt, options, schema, continues]
    if entry := host.repeated(key, request):
        return entry, False
    conversation = None
    if continues is not None:
        conversation, options = _carried_on(await read(host, continues), options)
    access: Access = "none" if host.allowance.access == "none" else "read"
    options = {"access": access, **options}
    _check(host, prompt, options, schema)
    args = {"prompt": prompt, "options": options, "schema": schema, "conversation": conversation}
    return host.start("hire", key, request, _order(host, args), continues)


def _carried_on(before: Hire, options: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """The conversation's id, and `options` over those of the turn `before`."""
    if before.status in ("running", "interrupted"):
        raise UsageError(
            f"{before.entry.id} has not finished its turn. Wait with agent_read, or agent_stop it"
        )
    run = before.report._run
    kept = {name: value for name, value in run.last.args["options"].items() if name != "label"}
    if call := before.call:  # What it came to, for the defaults may have changed since.
        settled = {"vendor": call.vendor, "model": call.request.get("model")}
        kept |= {name: value for name, value in settled.items() if value and call.vendor}
    if "role" in options or options.get("vendor", kept.get("vendor")) != kept.get("vendor"):
        kept = {name: value for name, value in kept.items() if name not in _FOR_ONE_VENDOR}
    # A turn that was stopped did not save its session, and is no part of the conversation.
    closed = _latest(run, "session.close")
    saved = closed.request["id"] if closed and closed.status == "ok" else None
    return saved or run.last.args["conversation"], {**kept, **options}


def _check(host: Host, prompt: str, options: Mapping[str, Any], schema: Json) -> None:
    """Refuse now what could only fail, so that it makes no run and uses up no key."""
    try:
        check_size(prompt, "the prompt")
        if schema is not None:
            schemas.checker(schema)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if name := options.get("vendor"):
        tables = load_config(host.allowance.project).vendors
        if unusable := _registry.unusable(_registry.settings_of(name, tables)):
            raise unusable


def _order(host: Host, args: Mapping[str, Any], resuming: Run | None = None) -> RunOptions:
    # An answer that is paid for can be read whatever this server's terms are.
    is_paid = resuming is not None and _is_answered(resuming)
    access = None if is_paid else args["options"]["access"]
    order = host.allowance.order(access=access, resuming=resuming)
    if not is_paid and (brake := host.allowance.brake()):
        raise UsageError(str(brake))
    return replace(order, flow=_FLOW, args=args)


def _is_answered(run: Run) -> bool:
    call = _latest(run, "agent")
    return call is not None and call.status == "ok"


async def read(host: Host, id: str, wait: float = 0) -> Hire:
    """A hire, once it has ended or after `wait` seconds. One whose process died is resumed."""

    def order_for(run: Run) -> RunOptions | None:
        cut_short = run.last.end is None or run.last.end.status == "interrupted"
        # A stop that came after the answer must not lose it.
        wanted = _is_answered(run) or not host.find(id).stopped
        return _order(host, run.last.args, run) if cut_short and wanted else None

    host.resume(host.find(id, "hire"), order_for)
    report = await host.report(host.find(id), wait)
    return Hire(host.find(id), report)
