"""A client's agent call is one turn of a conversation, and a run of its own.

So each turn has its own id, and none can be mistaken for the one before it. A conversation is a
chain of such calls, each continued at most once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyflow._api.calls import CallRecord
from pyflow._api.project import authoring, vendors
from pyflow._api.reports import RunView
from pyflow._api.runs import RunOptions, check_granted
from pyflow._base.protocol import Access, Json, check_size
from pyflow._mcp.register import Entry
from pyflow._mcp.runner import Runner
from pyflow.errors import UsageError

_FLOW = Path(__file__).with_name("hire.py")
_FOR_ONE_VENDOR = ("vendor", "model", "effort")


@dataclass(frozen=True)
class AgentCall:
    entry: Entry
    report: RunView

    @property
    def record(self) -> CallRecord | None:
        return _record_in(self.report)

    @property
    def status(self) -> str:
        return self.entry.status(self.report.status)


def _record_in(run: RunView) -> CallRecord | None:
    return next((each for each in reversed(run.all_records) if each.facts.is_agent), None)


async def start(
    runner: Runner,
    prompt: str,
    options: Mapping[str, Any],
    *,
    schema: dict[str, Any] | None = None,
    continues: str | None = None,
    key: str | None = None,
) -> tuple[Entry, bool]:
    """Start a turn with `agent`'s `options`, unless `key` has done so. Says whether it is new."""
    request = ["hire", prompt, options, schema, continues]
    if entry := runner.repeated(key, request):
        return entry, False
    conversation = None
    if continues is not None:
        conversation, options = _continued(await read(runner, continues), options)
    access: Access = "none" if runner.allowance.access == "none" else "read"
    options = {"access": access, **options}
    _check(runner, prompt, options, schema)
    args = {"prompt": prompt, "options": options, "schema": schema, "conversation": conversation}
    return runner.start("hire", key, request, _run_options(runner, args), continues)


def _continued(before: AgentCall, options: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """The conversation's id, and `options` over those of the turn `before`."""
    if before.status in ("running", "interrupted", "paused"):
        raise UsageError(
            f"{before.entry.id} has not finished its turn. Wait with agent_read, or agent_stop it"
        )
    run = before.report
    kept = {name: value for name, value in run.args["options"].items() if name != "label"}
    if call := before.record:  # What it came to, for the defaults may have changed since.
        settled = {"vendor": call.vendor, "model": call.request.get("model")}
        kept |= {name: value for name, value in settled.items() if value and call.vendor}
    if "role" in options or options.get("vendor", kept.get("vendor")) != kept.get("vendor"):
        kept = {name: value for name, value in kept.items() if name not in _FOR_ONE_VENDOR}
    # A turn that was stopped did not save its session, and is no part of the conversation.
    saved = next(filter(None, (each.outcome.get("session") for each in run.all_records)), None)
    return saved or run.args["conversation"], {**kept, **options}


def _check(runner: Runner, prompt: str, options: Mapping[str, Any], schema: Json) -> None:
    """Refuse now what could only fail, so that it makes no run and uses up no key."""
    try:
        check_size(prompt, "the prompt")
        if schema is not None:
            authoring.check_schema(schema)
    except ValueError as error:
        raise UsageError(str(error)) from None
    check_granted(runner.allowance.allow, options.get("allow", ()), options.get("web"))
    if name := options.get("vendor"):
        vendors.require(runner.allowance.project, name)


def _run_options(
    runner: Runner, args: Mapping[str, Any], resuming: RunView | None = None
) -> RunOptions:
    # An answer that is paid for can be read whatever this server's terms are.
    is_paid = resuming is not None and _is_answered(resuming)
    access = None if is_paid else args["options"]["access"]
    options = runner.allowance.options(access=access, resuming=resuming)
    if not is_paid and (brake := runner.allowance.shared.refusal()):
        raise UsageError(str(brake))
    options.keep_stale = resuming is not None  # There is no other way to give its answer.
    # The turns of a conversation are runs of their own, and have to work on the same files.
    return replace(options, flow=_FLOW, args=args, isolate=False)


def _is_answered(run: RunView) -> bool:
    call = _record_in(run)
    return call is not None and call.status == "ok"


async def read(runner: Runner, id: str, wait: float = 0) -> AgentCall:
    """The call, once it has ended or after `wait` seconds. If its process died, it resumes."""

    def options_for(run: RunView) -> RunOptions | None:
        cut_short = run.status == "interrupted"
        # A stop that came after the answer must not lose it.
        wanted = _is_answered(run) or not runner.find(id).stopped
        return _run_options(runner, run.args, run) if cut_short and wanted else None

    runner.resume(runner.find(id, "hire"), options_for)
    report = await runner.report(runner.find(id), wait)
    return AgentCall(runner.find(id), report)
