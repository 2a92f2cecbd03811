"""The routes that show an open question or checkpoint, and take the owner's answer."""

import hashlib
import re
import threading
import time
from pathlib import Path

from starlette.exceptions import HTTPException

from pyflow._api import answers
from pyflow._api.answers import Decision
from pyflow._api.reports import Pending
from pyflow._base.protocol import Json
from pyflow._base.text import read_input
from pyflow._web import runs, steering, views
from pyflow._web.endpoint import Form, Visit, missing
from pyflow.errors import UsageError

_EDITABLE_CHARACTERS = 1_000_000
_TAKE_UP_SECONDS = 10
# A patch stands for work in files, which an edit of the patch would leave as it is.
_PATCH = re.compile(r"^diff --git |\A--- .*\n\+\+\+ ", re.MULTILINE)
# Two clicks, or two tabs, must not both answer one question or both resume one run.
_one_at_a_time = threading.Lock()


class _Reply(Form):
    """One of `value` and `rejected`."""

    value: Json = None
    rejected: str = ""
    seen: str | None = None


def question(visit: Visit) -> Json:
    pending = _open_question(visit, runs.run_folder(visit)) or missing("open question")
    view = {"question": views.clipped(pending.question), "schema": pending.schema}
    if pending.path is None:
        return view
    text = read_input(Path(pending.path))
    shown = views.clipped(text, _EDITABLE_CHARACTERS)
    return {
        **view,
        "file": Path(pending.path).name,
        "text": shown,
        "seen": None if shown["truncated"] else _digest(text),
        "is_diff": bool(_PATCH.search(text)),
    }


def answer(visit: Visit) -> Json:
    """Leave the answer, and see that the run goes on with it."""
    run_dir, reply = runs.run_folder(visit), visit.body(_Reply)
    with _one_at_a_time:
        pending = _open_question(visit, run_dir)
        if pending is None or answers.is_answered(run_dir, pending.id):
            raise HTTPException(409, "this question has been answered, or is no longer asked")
        answers.answer(run_dir, pending.id, _decision(pending, reply), via="web")
        if _status_once_heard(visit, run_dir) == "paused":
            try:
                steering.start_again(visit)
            except UsageError as error:
                return {"problem": str(error)}
            _status_once_heard(visit, run_dir)
    return {"problem": None}


def _open_question(visit: Visit, run_dir: Path) -> Pending | None:
    pending = visit.followers.questions(run_dir).pending
    return next((each for each in pending if each.id == visit.path["call"]), None)


def _decision(pending: Pending, reply: _Reply) -> Decision:
    given = reply.model_fields_set - {"seen"}
    if len(given) != 1:
        raise UsageError("give exactly one of value and rejected")
    if given == {"rejected"}:
        return {"rejected": reply.rejected}
    decision = {"value": reply.value}
    if pending.path is None:
        return decision
    text = read_input(Path(pending.path))
    if reply.seen is None:
        raise UsageError("an approval needs `seen`, which comes with the checkpoint's whole text")
    if reply.seen != _digest(text):
        raise HTTPException(409, f"{Path(pending.path).name} has changed since you read it")
    # A bare yes would approve whatever the file holds by the time that the run reads it.
    return {"value": text} if decision["value"] is True else decision


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _status_once_heard(visit: Visit, run_dir: Path) -> str:
    """The run's status, once a live run has taken the answer up or has paused just before it."""
    deadline, id = time.monotonic() + _TAKE_UP_SECONDS, visit.path["call"]
    while True:
        gone = not answers.is_answered(run_dir, id)
        with visit.followers.caught_up(run_dir) as follower:
            status, call = follower.report.status, follower.report.call(id)
            taken = call.finished or not call.asks_a_person  # A command may go on to run.
            refused = follower.report.refusals.get(id)
        if gone and refused:  # The flow's own validators know more than its schema tells.
            raise UsageError(f"the flow did not accept that answer: {refused}")
        if status != "running" or taken or time.monotonic() > deadline:
            return status
        time.sleep(0.05)
