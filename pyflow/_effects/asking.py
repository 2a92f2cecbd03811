"""Getting a person's decision: from the inbox, a fake, the terminal or a default."""

import time
from pathlib import Path
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from pyflow._base.config import user_name
from pyflow._base.protocol import Json
from pyflow._engine.effect import LiveCall, ask_fake
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.workload import Chores
from pyflow._journal.events import Logged
from pyflow._journal.report import Pending
from pyflow._scheduler import schemas
from pyflow._store.inbox import Decision, Inbox
from pyflow.errors import FlowError, Rejected

VERDICT: dict[str, Any] = {
    "title": "Verdict",
    "type": "string",
    "enum": ["accept", "revise", "drop"],
}
"""The schema of a review's answer. Its decision may also have a `comment`."""


def signed(decision: Decision, via: str, by: str | None = None) -> Decision:
    """`decision`, with who gave it and when."""
    return {**decision, "by": by or user_name(), "via": via, "at": round(time.time(), 3)}


def problem_with(decision: Decision, schema: dict[str, Any] | None) -> str | None:
    """Why `decision` does not answer a question of this schema. A checkpoint has none."""
    if schema == VERDICT and decision.get("value") not in VERDICT["enum"]:
        return "a review takes accept, revise or drop"
    if "rejected" in decision:
        return None
    if schema is None:
        fits = decision["value"] is True or isinstance(decision["value"], str)
        return None if fits else "a checkpoint takes a yes, or the text to go on with"
    return schemas.checker(schema)(decision["value"])


class OpenQuestions:
    """An attempt's calls that wait for a decision. The inbox is checked for them on each tick."""

    def __init__(
        self, options: RunOptions, inbox: Inbox, recorder: Recorder, chores: Chores
    ) -> None:
        self._options, self._inbox, self._recorder = options, inbox, recorder
        self._waiting: dict[str, tuple[LiveCall, anyio.CancelScope]] = {}
        chores.each_tick.append(self._look_in_inbox)

    async def obtain(
        self,
        call: LiveCall,
        question: str,
        schema: dict[str, Any] | None,
        path: Path | None,
        default: list[Json] | None,
    ) -> Decision:
        """A valid decision, however long that takes. `default` holds one value, if there is one."""
        options, inbox, id = self._options, self._inbox, call.record.id
        asked: dict[str, Json] = {
            "question": question,
            "schema": schema,
            "path": path and path.name,
        }
        asked |= {"waits": True, "line": list(call.pending.line)}
        call.note(question=asked)
        pending = Pending(id, question, schema, str(path) if path else None, call.record.label)
        while True:
            decision, from_program = inbox.read(id), False
            if decision is None and (options.answers or (default and not options.terminal)):
                decision, from_program = await self._without_a_person(call, pending, default), True
            elif decision is None:
                decision = await self._from_a_person(call, pending)
            if decision is None:
                continue
            problem = problem_with(decision, schema) or await call.problem(decision)
            if problem is None:
                return decision
            message = f"the answer to `{call.record.label}` is not valid: {problem}"
            if from_program:
                raise FlowError(message)
            call.note(question={**asked, "refused": problem})
            inbox.discard(id)
            self._recorder.write(Logged(text=message, level="warning"))

    async def _without_a_person(
        self, call: LiveCall, pending: Pending, default: list[Json] | None
    ) -> Decision:
        answers = self._options.answers
        if answers is None:
            assert default is not None
            return signed({"value": default[0]}, "default", "the flow")
        try:
            value = to_jsonable_python(await ask_fake(answers, pending.question, call))
        except Rejected as error:
            return signed({"rejected": error.comment or str(error)}, "answers=")
        if pending.is_review and isinstance(value, dict):  # A `Verdict`.
            verdict = {"value": value.get("choice"), "comment": str(value.get("comment") or "")}
            return signed(verdict, "answers=")
        said_no = pending.schema is None and value is False
        return signed({"rejected": ""} if said_no else {"value": value}, "answers=")

    async def _from_a_person(self, call: LiveCall, pending: Pending) -> Decision | None:
        """What they say at the terminal; or nothing, once there is something in the inbox."""
        terminal = self._options.terminal
        try:
            with call.waiting("prompt" if terminal else "person"), anyio.CancelScope() as scope:
                self._waiting[pending.id] = call, scope
                if terminal and (decision := await terminal(pending)) is not None:
                    return signed(decision, "terminal")
                call.set_state("person")
                await anyio.sleep_forever()
        finally:
            del self._waiting[pending.id]
        return None

    def _look_in_inbox(self) -> None:
        if not self._waiting:
            return
        for id in self._inbox.answered() & self._waiting.keys():
            if self._inbox.read(id) is not None:
                call, scope = self._waiting[id]
                call.set_state("working")
                scope.cancel()
