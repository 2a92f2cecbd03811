"""Answering a run's questions, checkpoints and reviews."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path

from pyflow._api.people import caller
from pyflow._api.reports import Pending, report
from pyflow._base.os_errors import explained
from pyflow._base.protocol import Json, encode
from pyflow._base.text import fits, headline, read_input
from pyflow._effects.asking import problem_with, signed
from pyflow._journal.events import Header
from pyflow._store import places
from pyflow._store.decisions import Answer, DecisionStore, Outcome
from pyflow._store.inbox import Decision, Inbox
from pyflow.errors import UsageError

__all__ = ["Decision", "problem_with"]

_NOTED_CHARACTERS = 300
_WORDS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def questions_named(run_dir: Path, name: str) -> list[Pending]:
    """The open question with this label, id or start of one; or those whose labels fit a glob.

    A glob leaves out what has been answered, so that `review *` cannot overrule an earlier "drop".
    """
    pending = report(run_dir).pending
    named = [each for each in pending if each.label == name]
    named = named or [each for each in pending if _is_id_of(each, name)]
    if len(named) == 1:
        return named
    left = [each for each in pending if not is_answered(run_dir, each.id)]
    if not named and (fitting := [each for each in left if fits(each.label, name)]):
        return fitting
    listed = "".join(f"\n  {each.id}  {headline(each.label, 70)}" for each in named or left)
    waits = f"It waits for:{listed}" if listed else "It waits for none"
    raise UsageError(f"{name!r} does not name one of this run's open questions. {waits}")


def _is_id_of(question: Pending, name: str) -> bool:
    # Someone who types `3` means `review 3`, and not the review whose id happens to start so.
    shortest = 6 if question.is_review else 1
    return len(name) >= shortest and question.id.startswith(name)


def is_answered(run_dir: Path, id: str) -> bool:
    """Whether an answer has been left that the run has not taken up yet."""
    return Inbox(run_dir).read(id) is not None


def is_open(run_dir: Path, id: str) -> bool:
    return not is_answered(run_dir, id) and any(each.id == id for each in report(run_dir).pending)


def decision_from_text(question: Pending, text: str | None) -> Decision:
    """What a person means by `text`: JSON, a yes or no, or the text itself, whichever fits."""
    word = _WORDS.get((text or "").strip().lower())
    if question.schema is None:
        if text is not None and word is None:
            raise UsageError(
                f"a checkpoint takes yes or --reject WHY. To adjust it, edit {question.path}"
            )
        return {"rejected": ""} if word is False else {"value": True}
    if question.is_review:
        return {"value": text}
    if text is None:
        raise UsageError(f"give an answer, or --reject WHY, to: {question.question}")
    readings: list[Json] = [text, *([] if word is None else [word])]
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text, parse_constant=str)
        readings.insert(0 if question.schema.get("type") != "string" else 1, parsed)
    decisions = [{"value": value} for value in readings]
    return next((d for d in decisions if not problem_with(d, question.schema)), decisions[0])


def answer(run_dir: Path, id: str, decision: Decision, *, via: str) -> None:
    """Leave a decision for a run, which takes it up at once if it is live, else when resumed."""
    answer_each(run_dir, [(each, decision) for each in questions_named(run_dir, id)], via)


def answer_each(run_dir: Path, decisions: list[tuple[Pending, Decision]], via: str) -> None:
    """Leave them all, or none if one does not answer its question."""
    caller.require_person("answer for one")
    for question, decision in decisions:
        if "comment" in decision and not question.is_review:
            raise UsageError(f"only a review takes a comment, and `{question.label}` is none")
        if problem := problem_with(decision, question.schema):
            raise UsageError(f"that answer is not valid: {problem}")
    for question, decision in decisions:
        # Before the run hears of it, and rewrites a checkpoint's file.
        outcome, decision = _outcome(question, decision), signed(decision, via)
        with explained(f"leave the answer in {run_dir}", UsageError):
            Inbox(run_dir).post(question.id, decision)
        _note(run_dir, question, decision, *outcome)


def note(run_dir: Path, question: Pending, decision: Decision, *, via: str) -> None:
    """Add to the project's decisions an answer that was given at the run's own terminal."""
    _note(run_dir, question, signed(decision, via), *_outcome(question, decision))


def _outcome(question: Pending, decision: Decision) -> tuple[Outcome, str]:
    if "rejected" in decision:
        return "rejected", decision["rejected"]
    value = decision["value"]
    if question.is_review:
        return "answered", ": ".join(filter(None, [value, decision.get("comment")]))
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
    for project in (places.project_around(run_dir), Path(header.project or run_dir)):
        if project and os.path.lexists(places.runs_folder(project) / header.run_id):
            return project
    return None
