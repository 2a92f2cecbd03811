"""Answering a run's questions and checkpoints."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path

from pyflow._api import caller
from pyflow._api.reports import Pending, report
from pyflow._base.protocol import Json, encode
from pyflow._base.text import headline, read_input
from pyflow._effects.asking import problem_with, signed
from pyflow._journal.events import Header
from pyflow._store import places
from pyflow._store.decisions import Answer, DecisionStore, Outcome
from pyflow._store.inbox import Decision, Inbox
from pyflow.errors import UsageError

__all__ = ["Decision", "problem_with"]

_NOTED_CHARACTERS = 300
_WORDS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def pending_question(run_dir: Path, id: str) -> Pending:
    """The open question with this id, or unique start of one."""
    pending = report(run_dir).pending
    matches = [each for each in pending if id and each.id.startswith(id)]
    if len(matches) != 1:
        listed = "".join(f"\n  {each.id}  {each.question:.70}" for each in pending)
        waits = f"It waits for:{listed}" if pending else "It waits for none"
        raise UsageError(f"{id!r} does not name one of this run's open questions. {waits}")
    return matches[0]


def is_answered(run_dir: Path, id: str) -> bool:
    """Whether an answer has been left that the run has not taken up yet."""
    return Inbox(run_dir).read(id) is not None


def decision_from_text(question: Pending, text: str | None) -> Decision:
    """What a person means by `text`: JSON, a yes or no, or the text itself, whichever fits."""
    word = _WORDS.get((text or "").strip().lower())
    if question.schema is None:
        if text is not None and word is None:
            raise UsageError(
                f"a checkpoint takes yes or --reject WHY. To adjust it, edit {question.path}"
            )
        return {"rejected": ""} if word is False else {"value": True}
    if text is None:
        raise UsageError(f"give an answer, or --reject WHY, to: {question.question}")
    readings: list[Json] = [text, *([] if word is None else [word])]
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text, parse_constant=str)
        readings.insert(0 if question.schema.get("type") != "string" else 1, parsed)
    decisions = [{"value": value} for value in readings]
    return next((d for d in decisions if not problem_with(d, question.schema)), decisions[0])


def answer(run_dir: Path, id: str, decision: Decision, *, via: str, by: str | None = None) -> None:
    """Leave a decision for a run, which takes it up at once if it is live, else when resumed."""
    caller.require_person("answer for one")
    question = pending_question(run_dir, id)
    if problem := problem_with(decision, question.schema):
        raise UsageError(f"that answer is not valid: {problem}")
    decision = signed(decision, via, by)
    # Before the run hears of it, and rewrites a checkpoint's file.
    outcome = _outcome(question, decision)
    try:
        Inbox(run_dir).post(question.id, decision)
    except OSError as error:
        raise UsageError(f"cannot leave the answer in {run_dir}: {error.strerror}") from None
    _note(run_dir, question, decision, *outcome)


def note(run_dir: Path, question: Pending, decision: Decision, *, via: str) -> None:
    """Add to the project's decisions an answer that was given at the run's own terminal."""
    _note(run_dir, question, signed(decision, via), *_outcome(question, decision))


def _outcome(question: Pending, decision: Decision) -> tuple[Outcome, str]:
    if "rejected" in decision:
        return "rejected", decision["rejected"]
    value = decision["value"]
    if question.path is None:
        return "answered", value if isinstance(value, str) else encode(value).decode()
    with suppress(UsageError):
        if value == read_input(Path(question.path)):
            value = True
    return ("approved", "") if value is True else ("edited", value)


def _note(
    run_dir: Path, question: Pending, decision: Decision, outcome: Outcome, text: str
) -> None:
    header = places.header_of(run_dir)
    if header is None or (project := _project_listing(run_dir, header)) is None:
        return
    noted = Answer(
        at=decision["at"],
        flow=header.flow,
        run_id=header.run_id,
        call=question.id,
        question=headline(question.question, _NOTED_CHARACTERS),
        outcome=outcome,
        text=headline(text, _NOTED_CHARACTERS),
        by=decision["by"],
        via=decision["via"],
    )
    try:
        DecisionStore(project).add(noted)
    except UsageError as error:
        # The run has its answer, so this must not read as a failure to give one.
        logging.getLogger("pyflow").warning("The answer stands, but was not noted: %s", error)


def _project_listing(run_dir: Path, header: Header) -> Path | None:
    """The project that lists this run: the one it lies in, else the one it was started in."""
    for project in (*run_dir.resolve().parents[2:3], Path(header.project or run_dir)):
        if os.path.lexists(places.runs_folder(project) / header.run_id):
            return project
    return None
