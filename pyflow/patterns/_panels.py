"""Several agents on one question. One that fails counts for no side, and is reported."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, TypeVar, Unpack

from pydantic import Field, create_model

from pyflow import AgentError, agent, parallel
from pyflow.patterns._members import Member, labelled, options_of_each

if TYPE_CHECKING:
    from pyflow._sandbox.flow.agents import Options

_T = TypeVar("_T")


@dataclass(frozen=True)
class Vote:
    """A verdict, the reasons given on each side, and the error of each voter that failed."""

    verdict: Literal["yes", "no", "unverified"]
    yes: list[str]
    no: list[str]
    failed: list[str]

    def __bool__(self) -> NoReturn:
        raise TypeError('a vote may be "unverified": write `result.verdict == "yes"`')


@dataclass(frozen=True)
class Judgement:
    """The best candidate's index, and each candidate's mean score and reasons.

    Below quorum there is no `winner`, and there are no `scores`.
    """

    winner: int | None
    scores: list[float]
    reasons: list[list[str]]
    failed: list[str]


async def vote(
    question: str,
    *,
    voters: int | Sequence[Member] = 3,
    quorum: int | None = None,
    **options: Unpack[Options],
) -> Vote:
    """Put a yes-or-no question to several agents.

    A side wins with `quorum` votes, and more than the other side. By default that is a majority of
    all who were asked, so those who failed could not have changed it. Else it is "unverified".
    """
    members = options_of_each(voters, options, "voters")
    needed = _quorum(quorum, len(members))
    ballots, failed = await _poll(
        agent(question, schema=_ballot(), **labelled(member, question, f"#{number}"))
        for number, member in enumerate(members, 1)
    )
    yes = [ballot.reason for ballot in ballots if ballot.answer == "yes"]
    no = [ballot.reason for ballot in ballots if ballot.answer == "no"]
    if max(len(yes), len(no)) < needed or len(yes) == len(no):
        return Vote("unverified", yes, no, _in_words(failed))
    return Vote("yes" if len(yes) > len(no) else "no", yes, no, _dismissed(failed))


async def judge(
    question: str,
    candidates: Sequence[str],
    *,
    judges: int | Sequence[Member] = 3,
    quorum: int | None = None,
    **options: Unpack[Options],
) -> Judgement:
    """Have each judge score every candidate from 1 to 10. Of equals, the earlier one wins.

    It takes `quorum` judges to name a winner: by default, a majority.
    """
    if isinstance(candidates, str) or not candidates:
        raise ValueError("judge() takes a question, then a list of at least one candidate")
    members, size = options_of_each(judges, options, "judges"), len(candidates)
    needed = _quorum(quorum, len(members))

    async def score(number: int, member: Options) -> list[Any]:
        # Models favour a position, so each judge starts from another candidate.
        order = [(number + place) % size for place in range(size)]
        shown = "".join(
            f"<candidate_{place}>\n{candidates[index]}\n</candidate_{place}>\n\n"
            for place, index in enumerate(order, 1)
        )
        prompt = f"{question}\n\n{shown}Score each candidate from 1 (worst) to 10 (best)."
        card = await agent(
            prompt, schema=_card(size), **labelled(member, question, f"#{number + 1}")
        )
        return [getattr(card, f"candidate_{order.index(index) + 1}") for index in range(size)]

    cards, failed = await _poll(score(number, member) for number, member in enumerate(members))
    reasons = [[card[index].reason for card in cards] for index in range(size)]
    if len(cards) < needed:
        return Judgement(None, [], reasons, _in_words(failed))
    scores = [sum(card[index].score for card in cards) / len(cards) for index in range(size)]
    return Judgement(scores.index(max(scores)), scores, reasons, _dismissed(failed))


def _quorum(quorum: int | None, asked: int) -> int:
    if quorum is not None and not 1 <= quorum <= asked:
        raise ValueError(f"quorum={quorum} must be from 1 to {asked}, the number who are asked")
    return quorum or asked // 2 + 1


async def _poll(calls: Iterable[Awaitable[_T]]) -> tuple[list[_T], list[AgentError]]:
    """The answers, and the agents' errors. Any other error is the flow's own, and is raised."""
    outcomes = await parallel(calls, settle=True)
    failed = [each.error for each in outcomes if isinstance(each.error, AgentError)]
    return [each.value for each in outcomes if not isinstance(each.error, AgentError)], failed


def _in_words(errors: list[AgentError]) -> list[str]:
    return [f"{error.kind}: {error}" for error in errors]


def _dismissed(errors: list[AgentError]) -> list[str]:
    """The same, for a panel that has reached its verdict without those who failed."""
    for error in errors:
        error.dismiss()
    return _in_words(errors)


# These models are built on first use, to keep them off the path of a run's start.
@cache
def _ballot() -> type[Any]:
    return create_model("Ballot", reason=str, answer=Literal["yes", "no"])


@cache
def _card(size: int) -> type[Any]:
    mark = create_model("Mark", reason=str, score=Annotated[int, Field(ge=1, le=10)])
    marks: dict[str, Any] = {f"candidate_{place + 1}": mark for place in range(size)}
    card: type[Any] = create_model("Card", **marks)
    return card
