"""How an attempt ended, as the fields of its last row."""

from typing import Any

from pyflow._base.text import count
from pyflow._engine.context import Context
from pyflow._engine.delivery import Delivery, Stop
from pyflow._journal.fold import Run
from pyflow._journal.report import count_calls
from pyflow._sandbox.channel import Ended, Raised
from pyflow._scheduler.brakes import way_on


def of_flow(ended: Ended, run: Run) -> dict[str, Any]:
    """For a flow that returned or raised."""
    if ended.error is not None:
        return {"status": "failed", "error": _error(ended.error), "finished": True}
    failed = count_calls(run.last.records, run.last.number).failed
    return {"status": "partial" if failed else "ok", "result": ended.result, "finished": True}


def of_attempt(stop: Stop, delivery: Delivery, context: Context) -> dict[str, Any]:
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
        end = {"status": "failed" if stop == "runaway" else stop, "finished": False}
    if brake := _brake(stop, delivery, context):
        end["brake"] = brake
        if stop not in ("paused", "interrupted"):
            end.update(status="braked", finished=False)
            if end.get("error", {}).get("type") == "BrakeError":
                del end["error"]
    return end


def failure(type: str, message: str) -> dict[str, Any]:
    """For a run that failed through no exception of the flow's."""
    error = {"type": type, "message": message, "traceback": ""}
    return {"status": "failed", "error": error, "finished": False}


def _error(raised: Raised) -> dict[str, str]:
    return raised.model_dump(exclude={"kinds"})


def _brake(stop: Stop, delivery: Delivery, context: Context) -> dict[str, str] | None:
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
    return {"kind": kind, "message": ". ".join([*parts, way_on(limit, run.id)])}
