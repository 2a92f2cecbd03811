"""The routes by which people have their say: questions, checkpoints and suggestions."""

import hashlib
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Final, Literal

from pydantic import Field
from starlette.exceptions import HTTPException

from pyflow._api import answers, history, suggestions
from pyflow._journal.report import Pending
from pyflow._protocol import Json
from pyflow._store.decisions import Answer, Suggestion
from pyflow._store.inbox import Decision, Inbox
from pyflow._text import headline, read_input
from pyflow._web import runs, views
from pyflow._web.endpoint import Form, Visit, missing
from pyflow.errors import UsageError

_VIA: Final = "web"
_RUNS_SEARCHED = 200
_EDITABLE_CHARACTERS = 1_000_000
_TAKE_UP_SECONDS = 10
# Two clicks, or two tabs, must not both answer one question or both resume one run.
_one_at_a_time = threading.Lock()


class _Panel(Form):
    flow: str | None = None
    limit: int = Field(default=50, ge=1, le=10_000)


class _Question(Form):
    brief: bool = False
    """Leave out a checkpoint's text."""


class _Reply(Form):
    """One of `value`, `typed` and `rejected`."""

    value: Json = None
    typed: str = ""
    rejected: str = ""
    seen: str | None = None


class _Suggestion(Form):
    flow: str
    text: str
    reason: str | None = None
    label: str | None = None
    on_behalf_of: str | None = None


class _Verdict(Form):
    status: Literal["accepted", "declined"]
    reason: str | None = None


def panel(visit: Visit) -> Json:
    """What waits for an answer; then open suggestions; then all that is settled, newest first."""
    asked = visit.query(_Panel)
    flows = visit.visitor.narrowed(asked.flow)
    stored = suggestions.store_of(visit.project).read()
    everything: list[Answer | Suggestion] = [*stored.answers, *stored.suggestions.values()]
    entries = [each for each in everything if flows is None or each.flow in flows]
    entries.sort(key=lambda each: (_is_open(each), _last_touched(each)), reverse=True)
    page = history.list_runs(visit.project, limit=_RUNS_SEARCHED, flows=flows)
    return {
        "waiting": [question for run in page.runs for question in _waiting_in(visit, run)],
        "runs_searched": len(page.runs),
        "older_runs": page.has_more,
        "open_suggestions": sum(map(_is_open, entries)),
        "entries": [_entry_view(visit, each) for each in entries[: asked.limit]],
        "has_more": len(entries) > asked.limit,
        "damaged_lines": stored.damaged,
    }


def _is_open(entry: Answer | Suggestion) -> bool:
    return isinstance(entry, Suggestion) and entry.verdict is None


def _last_touched(entry: Answer | Suggestion) -> float:
    return entry.verdict.at if isinstance(entry, Suggestion) and entry.verdict else entry.at


def _entry_view(visit: Visit, entry: Answer | Suggestion) -> Json:
    if isinstance(entry, Answer):
        return asdict(entry)
    view = entry.to_dict()
    hidden = entry.inside_run and not runs.folder_of(visit, entry.inside_run.partition("/")[0])
    if hidden and not visit.visitor.is_owner:
        view["inside_run"] = "another"
    return view


def _waiting_in(visit: Visit, run: history.Summary) -> list[Json]:
    pending: list[Pending] = []
    if run.status in ("running", "paused"):
        with suppress(UsageError, FileNotFoundError):  # It has been removed since it was listed.
            pending = visit.followers.questions(Path(run.folder))
    answered = Inbox(Path(run.folder)).answered() if pending else set()
    return [
        {
            "run_id": run.id,
            "flow": run.flow,
            "id": each.id,
            "question": headline(each.question, 200),
        }
        for each in pending
        if each.id not in answered
    ]


def question(visit: Visit) -> Json:
    run_dir = runs.run_folder(visit)
    pending = _open_question(visit, run_dir) or missing("open question")
    view = {
        "id": pending.id,
        "question": views.clipped(pending.question),
        "schema": pending.schema,
        "answered": Inbox(run_dir).read(pending.id) is not None,
    }
    if pending.path is None or visit.query(_Question).brief:
        return view
    text = read_input(Path(pending.path))
    shown = views.clipped(text, _EDITABLE_CHARACTERS)
    seen = None if shown["truncated"] else _digest(text)
    return {**view, "file": Path(pending.path).name, "text": shown, "seen": seen}


def answer(visit: Visit) -> Json:
    """Leave the answer, and see that the run goes on with it."""
    run_dir, reply = runs.run_folder(visit), visit.body(_Reply)
    with _one_at_a_time:
        pending = _open_question(visit, run_dir)
        if pending is None or Inbox(run_dir).read(pending.id) is not None:
            raise HTTPException(409, "this question has been answered, or is no longer asked")
        answers.answer(run_dir, pending.id, _decision(pending, reply), via=_VIA)
        status = _status_once_heard(visit, run_dir)
        if status != "paused":
            return {"status": status, "resumed": False}
        try:
            return {"status": runs.resumed(visit, run_dir), "resumed": True}
        except UsageError as error:
            return {"status": status, "resumed": False, "problem": str(error)}


def _open_question(visit: Visit, run_dir: Path) -> Pending | None:
    pending = visit.followers.questions(run_dir)
    return next((each for each in pending if each.id == visit.path["call"]), None)


def _decision(pending: Pending, reply: _Reply) -> Decision:
    given = reply.model_fields_set - {"seen"}
    if len(given) != 1:
        raise UsageError("give exactly one of value, typed and rejected")
    if given == {"rejected"}:
        return {"rejected": reply.rejected}
    decision = {"value": reply.value}
    if given == {"typed"}:
        decision = answers.decision_from_text(pending, reply.typed)
    if pending.path is None or "rejected" in decision:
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
        with visit.followers.caught_up(run_dir) as follower:
            status, taken = follower.report.status, follower.run.records[id].finished
        sent_back = Inbox(run_dir).read(id) is None
        if status != "running" or taken or sent_back or time.monotonic() > deadline:
            return status
        time.sleep(0.05)


def suggest(visit: Visit) -> Json:
    said, visitor = visit.body(_Suggestion), visit.visitor
    try:
        flow = visitor.sees(said.flow) and suggestions.flow_name(visit.project, said.flow)
    except UsageError:  # Its message names the other flows.
        flow = False
    made = suggestions.suggest(
        visit.project,
        flow or missing("flow"),
        said.text,
        reason=said.reason,
        label=said.label,
        source=_VIA if visitor.is_owner else "viewer",
        by=visitor.name,
        on_behalf_of=said.on_behalf_of,
    )
    return made.to_dict()


def judge(visit: Visit) -> Json:
    said = visit.body(_Verdict)
    id = visit.path["id"]
    return suggestions.decide(
        visit.project, id, said.status, reason=said.reason, via=_VIA
    ).to_dict()
