"""Answering a run's questions and checkpoints."""

import json
import os
from pathlib import Path

from pyflow._api.reports import report
from pyflow._engine.decisions import problem_with, signed
from pyflow._journal.report import Pending
from pyflow._protocol import Json
from pyflow._store import lineage
from pyflow._store.inbox import Decision, Inbox
from pyflow.errors import UsageError


def pending_question(run_dir: Path, id: str) -> Pending:
    """The open question with this id, or unique start of one."""
    pending = report(run_dir).pending
    matches = [each for each in pending if id and each.id.startswith(id)]
    if len(matches) != 1:
        listed = "".join(f"\n  {each.id}  {each.question:.70}" for each in pending)
        waits = f"It waits for:{listed}" if pending else "It waits for none"
        raise UsageError(f"{id!r} does not name one of this run's open questions. {waits}")
    return matches[0]


def decision_from_text(question: Pending, text: str | None) -> Decision:
    """What a person means by `text`: JSON, a yes or no, or the text itself, whichever fits."""
    word = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}.get(
        (text or "").strip().lower()
    )
    if question.schema is None:
        if text is not None and word is None:
            raise UsageError(
                f"a checkpoint takes yes or --reject WHY. To adjust it, edit {question.path}"
            )
        return {"rejected": ""} if word is False else {"value": True}
    if text is None:
        raise UsageError(f"give an answer, or --reject WHY, to: {question.question}")
    readings: list[Json] = [text, *([] if word is None else [word])]
    try:
        parsed = json.loads(text, parse_constant=str)
        readings.insert(0 if question.schema.get("type") != "string" else 1, parsed)
    except (ValueError, RecursionError):
        pass
    decisions = [{"value": value} for value in readings]
    return next((d for d in decisions if not problem_with(d, question.schema)), decisions[0])


def answer(run_dir: Path, id: str, decision: Decision, *, via: str, by: str | None = None) -> None:
    """Leave a decision for a run, which takes it up at once if it is live, else when resumed."""
    if os.environ.get(lineage.VARIABLE, "").strip():
        raise UsageError("this process was started inside a run, and only a person answers for one")
    question = pending_question(run_dir, id)
    if problem := problem_with(decision, question.schema):
        raise UsageError(f"that answer is not valid: {problem}")
    try:
        Inbox(run_dir).post(question.id, signed(decision, via, by))
    except OSError as error:
        raise UsageError(f"cannot leave the answer in {run_dir}: {error.strerror}") from None
