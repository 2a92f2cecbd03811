"""The routes that show an open question, checkpoint or review, and take the owner's answer."""

import hashlib
import threading
import time
from pathlib import Path

from starlette.exceptions import HTTPException

from pyflow._api.people import answers
from pyflow._api.people.answers import Decision
from pyflow._api.reports import Pending
from pyflow._base.protocol import Json
from pyflow._base.text import read_input
from pyflow._web import steering, views
from pyflow._web.endpoint import Visit, missing
from pyflow.errors import UsageError

_EDITABLE_CHARACTERS = 1_000_000
_TAKE_UP_SECONDS = 10
# Two clicks, or two tabs, must not both answer one question or both resume one run.
_one_at_a_time = threading.Lock()
_UNSAID = object()
"""An answer may be `null`."""


def question(visit: Visit) -> Json:
    pending = _open_question(visit) or missing("open question")
    asked = views.clipped(pending.question, _EDITABLE_CHARACTERS)
    view = {"question": asked, "schema": pending.schema}
    if pending.path is None:
        return view
    if pending.is_review:
        patch = Path(pending.path).read_bytes().decode(errors="replace")
        return {
            "question": views.clipped(pending.label),
            "note": views.clipped(pending.note, _EDITABLE_CHARACTERS),
            "patch": views.clipped(patch, _EDITABLE_CHARACTERS),
        }
    text = read_input(Path(pending.path))
    shown = views.clipped(text, _EDITABLE_CHARACTERS)
    return {
        **view,
        "file": Path(pending.path).name,
        "text": shown,
        "seen": None if shown["truncated"] else _digest(text),
    }


def answer(
    visit: Visit,
    value: Json = _UNSAID,
    rejected: str | None = None,
    seen: str | None = None,
    comment: str = "",
) -> Json:
    """Leave the answer, and see that the run goes on with it."""
    with _one_at_a_time:
        pending = _open_question(visit)
        if pending is None or answers.is_answered(visit.run_dir, pending.id):
            raise HTTPException(409, "this question has been answered, or is no longer asked")
        if (value is _UNSAID) == (rejected is None):
            raise UsageError("give exactly one of value and rejected")
        said = _given(pending, value, seen, comment) if rejected is None else {"rejected": rejected}
        answers.answer(visit.run_dir, pending.id, said, via="web")
        if _status_once_heard(visit) == "paused":
            try:
                steering.start_again(visit)
            except UsageError as error:
                return {"problem": str(error)}
            _status_once_heard(visit)
    return {"problem": None}


def _open_question(visit: Visit) -> Pending | None:
    pending = visit.followers.glimpse(visit.run_dir).pending
    return next((each for each in pending if each.id == visit.path["call"]), None)


def _given(pending: Pending, value: Json, seen: str | None, comment: str) -> Decision:
    if pending.is_review:  # It needs no `seen`: other lines would be asked under another id.
        return {"value": value, "comment": comment}
    if pending.path is None:
        return {"value": value}
    text = read_input(Path(pending.path))
    if seen is None:
        raise UsageError("an approval needs `seen`, which comes with the checkpoint's whole text")
    if seen != _digest(text):
        raise HTTPException(409, f"{Path(pending.path).name} has changed since you read it")
    # A bare yes would approve whatever the file holds by the time that the run reads it.
    return {"value": text if value is True else value}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _status_once_heard(visit: Visit) -> str:
    """The run's status, once a live run has taken the answer up or has paused just before it."""
    deadline, id = time.monotonic() + _TAKE_UP_SECONDS, visit.path["call"]
    while True:
        gone = not answers.is_answered(visit.run_dir, id)
        with visit.run() as run:
            status, call = run.status, run.call(id)
            taken = call.finished or not call.asks_a_person  # A command may go on to run.
            refused = run.refusals.get(id)
        if gone and refused:  # The flow's own validators know more than its schema tells.
            raise UsageError(f"the flow did not accept that answer: {refused}")
        if status != "running" or taken or time.monotonic() > deadline:
            return status
        time.sleep(0.05)
