"""Getting a person's decision: from the inbox, a stand-in, the terminal or a default."""

import time
from pathlib import Path
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from pyflow._base.config import user_name
from pyflow._base.protocol import Json
from pyflow._engine.context import Context, Job
from pyflow._engine.effect import ask_stand_in
from pyflow._journal.events import Logged
from pyflow._journal.report import Pending
from pyflow._scheduler import schemas
from pyflow._store.inbox import Decision
from pyflow.errors import FlowError, Rejected


def signed(decision: Decision, via: str, by: str | None = None) -> Decision:
    """`decision`, with who gave it and when."""
    return {**decision, "by": by or user_name(), "via": via, "at": round(time.time(), 3)}


def problem_with(decision: Decision, schema: dict[str, Any] | None) -> str | None:
    """Why `decision` does not answer a question of this schema. A checkpoint has none."""
    if "rejected" in decision:
        return None
    if schema is None:
        fits = decision["value"] is True or isinstance(decision["value"], str)
        return None if fits else "a checkpoint takes a yes, or the text to go on with"
    return schemas.checker(schema)(decision["value"])


class Decisions:
    """An attempt's open questions."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: dict[str, tuple[Job, anyio.CancelScope]] = {}
        context.on_tick.append(self._look_in_inbox)

    async def obtain(
        self,
        job: Job,
        question: str,
        schema: dict[str, Any] | None,
        path: Path | None,
        default: list[Json] | None,
    ) -> Decision:
        """A valid decision, however long that takes. `default` holds one value, if there is one."""
        order, inbox, id = self._context.order, self._context.inbox, job.record.id
        asked = {"question": question, "schema": schema, "path": path and path.name}
        job.note(question={**asked, "waits": True})
        pending = Pending(id, question, schema, str(path) if path else None)
        while True:
            decision = inbox.read(id)
            from_program = decision is None and bool(
                order.answers or (default and not order.terminal)
            )
            if from_program:
                decision = await self._without_a_person(pending, default)
            elif decision is None and (decision := await self._from_a_person(job, pending)) is None:
                continue
            assert decision is not None
            problem = problem_with(decision, schema) or await job.problem(decision)
            if problem is None:
                return decision
            message = f"the answer to `{job.call.label}` is not valid: {problem}"
            if from_program:
                raise FlowError(message)
            inbox.discard(id)
            self._context.recorder.write(Logged(text=message, level="warning"))

    async def _without_a_person(self, pending: Pending, default: list[Json] | None) -> Decision:
        answers = self._context.order.answers
        if answers is None:
            assert default is not None
            return signed({"value": default[0]}, "default", "the flow")
        try:
            value = to_jsonable_python(await ask_stand_in(answers, pending.question))
        except Rejected as error:
            return signed({"rejected": error.comment or str(error)}, "answers=")
        said_no = pending.schema is None and value is False
        return signed({"rejected": ""} if said_no else {"value": value}, "answers=")

    async def _from_a_person(self, job: Job, pending: Pending) -> Decision | None:
        """What they say at the terminal; or nothing, once there is something in the inbox."""
        terminal = self._context.order.terminal
        try:
            with job.waiting("prompt" if terminal else "person"), anyio.CancelScope() as scope:
                self._waiting[pending.id] = job, scope
                if terminal and (decision := await terminal(pending)) is not None:
                    return signed(decision, "terminal")
                job.set_state("person")
                await anyio.sleep_forever()
        finally:
            del self._waiting[pending.id]
        return None

    def _look_in_inbox(self) -> None:
        inbox = self._context.inbox
        for id in inbox.answered() & self._waiting.keys() if self._waiting else ():
            if inbox.read(id) is not None:
                job, scope = self._waiting[id]
                job.set_state("working")
                scope.cancel()
