"""How an attempt ended, as the fields of its last row."""

from msgspec.structs import replace

from pyflow._base.text import count
from pyflow._engine.context import Context
from pyflow._engine.delivery import Delivery, Stop
from pyflow._journal.events import AttemptEnded, Braked, Raised
from pyflow._journal.fold import Run
from pyflow._journal.report import count_calls
from pyflow._sandbox.channel import Ended
from pyflow._scheduler.brakes import way_on


def of_flow(ended: Ended, run: Run) -> AttemptEnded:
    """For a flow that returned or raised."""
    if error := ended.error:
        raised = Raised(error.type, error.message, error.traceback)
        return AttemptEnded(status="failed", error=raised, finished=True)
    failed = count_calls(run.last.records, run.last.number).failed
    return AttemptEnded(status="partial" if failed else "ok", result=ended.result, finished=True)


def of_attempt(stop: Stop, delivery: Delivery, context: Context) -> AttemptEnded:
    run, ended = context.run, context.flow.ending
    if fault := context.recorder.writer.fault:
        message = (
            f"cannot write the journal: {fault.strerror}. No new call was started. "
            f"Make room, then: pyflow resume {run.id}"
        )
        return failure("JournalError", message)
    if stop == "ended" and ended is not None:
        end = of_flow(ended, run)
    elif stop == "lost":
        end = failure("FlowError", str(delivery.lost))
    else:
        end = AttemptEnded(status="paused" if stop == "paused" else "interrupted", finished=False)
    brake = _brake(stop, delivery, context)
    if brake is None or stop in ("paused", "interrupted"):
        return replace(end, brake=brake)
    error = None if end.error and end.error.type == "BrakeError" else end.error
    return replace(end, status="braked", finished=False, brake=brake, error=error)


def failure(type: str, message: str) -> AttemptEnded:
    """For a run that failed through no exception of the flow's."""
    return AttemptEnded(status="failed", error=Raised(type, message, ""), finished=False)


def _brake(stop: Stop, delivery: Delivery, context: Context) -> Braked | None:
    run, ended = context.run, context.flow.ending
    if delivery.brake is not None:
        kind, reason, waiting = delivery.brake.kind, str(delivery.brake), delivery.waiting_at_brake
    elif ended and ended.error and "quota" in ended.error.kinds:
        errors = [r.error for r in run.last.records if r.error and r.error.get("kind") == "quota"]
        kind, waiting = "quota", len(errors)
        reason = errors[0]["message"] if errors else ended.error.message
    else:
        return None
    parts = [reason, f"{count(waiting, 'call')} {'was' if waiting == 1 else 'were'} waiting"]
    if stop == "runaway":
        parts.append("The flow kept catching BrakeError, and was ended")
    limit = None if kind == "max_cost" and context.brakes.unpriced else kind
    return Braked(kind, ". ".join([*parts, way_on(limit, run.id)]))
