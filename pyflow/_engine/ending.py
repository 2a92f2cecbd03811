"""How an attempt ended, as its last event."""

from msgspec.structs import replace

from pyflow._base.faults import InternalError
from pyflow._base.text import count
from pyflow._engine.delivery import Stop
from pyflow._engine.dispatch import Dispatcher
from pyflow._engine.recorder import Recorder
from pyflow._journal.events import AttemptEnded, Braked, EndStatus, Raised
from pyflow._journal.fold import Run
from pyflow._reuse import rules
from pyflow._sandbox.channel import ChildLost, Ended
from pyflow._scheduler.brakes import Brakes, way_on


def of_flow(ended: Ended, run: Run) -> AttemptEnded:
    """The last event for a flow that returned or raised."""
    if error := ended.error:
        raised = Raised(error.type, error.message, error.traceback)
        return AttemptEnded(
            status="failed", result=ended.result, error=raised, blames=error.calls, finished=True
        )
    status: EndStatus = "partial" if rules.unsettled(run.last.records) else "ok"
    return AttemptEnded(status=status, result=ended.result, finished=True)


def of_attempt(
    stop: Stop,
    ended: Ended | ChildLost | None,
    dispatcher: Dispatcher,
    recorder: Recorder,
    brakes: Brakes,
) -> AttemptEnded:
    """The last event, however the attempt stopped. `ended` is how its flow ended or was lost."""
    run = recorder.run
    if dispatcher.fault:
        return of_fault(dispatcher.fault)
    if fault := recorder.writer.fault:
        message = (
            f"cannot write the journal: {fault.strerror}. No new call was started. "
            f"Make room, then: pyflow resume {run.id}"
        )
        return failure("JournalError", message)
    if stop == "ended" and isinstance(ended, Ended):
        end = of_flow(ended, run)
    elif stop == "lost":
        end = failure("FlowError", str(ended))
    else:
        end = AttemptEnded(status="paused" if stop == "paused" else "interrupted", finished=False)
    brake = _brake(stop, ended, dispatcher, run, brakes)
    if brake is None or stop in ("paused", "interrupted"):
        return replace(end, brake=brake)
    error = None if end.error and end.error.type == "BrakeError" else end.error
    return replace(end, status="braked", finished=False, brake=brake, error=error)


def of_fault(fault: Exception) -> AttemptEnded:
    return failure("InternalError" if isinstance(fault, InternalError) else "FileError", str(fault))


def failure(type: str, message: str) -> AttemptEnded:
    """The last event for a run that failed through no exception of the flow's."""
    return AttemptEnded(status="failed", error=Raised(type, message, ""), finished=False)


def _brake(
    stop: Stop, ended: object, dispatcher: Dispatcher, run: Run, brakes: Brakes
) -> Braked | None:
    if brake := dispatcher.brake:
        kind, reason, waiting = brake.kind, str(brake), dispatcher.waiting_at_brake
        if kind == "max_cost" and run.cost.usd:  # The calls in flight have ended since.
            reason = str(brakes.refusal(counted=True) or reason)
    elif isinstance(ended, Ended) and ended.error and "quota" in ended.error.kinds:
        errors = [r.error for r in run.last.records if r.error and r.error.get("kind") == "quota"]
        kind, waiting = "quota", len(errors)
        reason = errors[0]["message"] if errors else ended.error.message
    else:
        return None
    parts = [reason, f"{count(waiting, 'call')} {'was' if waiting == 1 else 'were'} waiting"]
    if stop == "runaway":
        parts.append("The flow kept catching BrakeError, and was ended")
    limit = None if kind == "max_cost" and brakes.unpriced else kind
    return Braked(kind, ". ".join([*parts, way_on(limit, run.id)]), ". ".join(parts))
