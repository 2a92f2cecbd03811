"""Putting a worktree's diff to a person.

A review is known by the lines that the diff adds and removes, and not by their numbers or their
neighbours. So a verdict outlasts an update of the tree, and never covers a line that was not shown.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, NoReturn

from pyflow._sandbox.flow import mistakes
from pyflow._sandbox.flow.calls import call

_FILE = re.compile(r"^(?=diff --git )", re.MULTILINE)
_OF_WHOLE_FILES = ("index ", "similarity index ", "dissimilarity index ")


@dataclass(frozen=True)
class Verdict:
    """What a person made of a worktree's diff."""

    choice: Literal["accept", "revise", "drop"]
    comment: str = ""

    def __bool__(self) -> NoReturn:
        raise TypeError('a verdict may be "revise" or "drop": write `verdict.choice == "accept"`')


class Reviews:
    """The reviews of one worktree."""

    def __init__(self, name: str | None, diff: Callable[[], Awaitable[str]]) -> None:
        self._name, self._diff = name, diff
        self._verdicts: dict[str, Verdict] = {}

    async def verdict(self, note: str, label: str | None) -> Verdict:
        mistakes.check_text(note, "the review's note")
        # The tree may change while a person reads, so it is looked at again after they answer.
        while (lines := changed_lines(patch := await self._diff())) not in self._verdicts:
            shown = {"note": note, "patch": patch, "label": label}
            decision = await call("worktree.review", name=self._name, lines=lines, **shown)
            verdict = Verdict(decision["value"], decision.get("comment", ""))
            if verdict.choice == "revise":
                return verdict  # It is not kept: the same lines again are a new question.
            self._verdicts[lines] = verdict
        return self._verdicts[lines]


def changed_lines(patch: str) -> str:
    """`patch`, without all that changes when the same edit is made to a later version of a file."""
    kept = []
    for file in _FILE.split(patch):
        header, _, hunks = file.partition("\n@@")
        if not hunks:  # For a binary file, its `index` line is all that tells the content.
            kept.append(header)
            continue
        kept += [line for line in header.split("\n") if not line.startswith(_OF_WHOLE_FILES)]
        kept += [line for line in hunks.split("\n") if line.startswith(("+", "-", "\\"))]
    return "\n".join(kept)
