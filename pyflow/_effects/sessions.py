"""`session`: a conversation is the chain of calls in which each names the one before it."""

from dataclasses import dataclass
from typing import Any

import anyio

from pyflow._base.protocol import Json, encode
from pyflow._engine.changes import Changes
from pyflow._engine.context import Context, Job
from pyflow._engine.effect import Effect, KeyInputs, Resolved
from pyflow._journal.fold import Record, Run
from pyflow.errors import FlowError
from pyflow.vendors import Exchange


@dataclass
class Thread:
    """A conversation up to some call, and the vendor's own conversation that had its last turn."""

    history: list[Exchange]
    vendor: str | None = None
    session: str | None = None
    last_turn: str | None = None

    @classmethod
    def up_to(cls, call_id: str | None, context: Context) -> "Thread":
        thread = cls([])
        while call_id and (record := context.run.records.get(call_id)):
            if record.kind != "agent":  # Where a session from an earlier run was taken up.
                thread._go_back_into(record.value["earlier"])
                break
            if record.started is not None and thread.last_turn is None:
                thread.vendor, thread.session = record.vendor, record.session
                thread.last_turn = call_id
            if record.status == "ok":
                answer = record.value
                text = encode(answer).decode() if "schema" in record.request else answer
                thread.history.append(Exchange(record.request["prompt"], text))
            call_id = record.request.get("after")
        thread.history.reverse()
        return thread

    def _go_back_into(self, earlier: dict[str, Any]) -> None:
        self.history += [Exchange(*turn) for turn in reversed(earlier["history"])]
        if self.last_turn is None:
            self.vendor, self.session = earlier["vendor"], earlier["session"]
            self.last_turn = earlier["last_turn"]

    def session_for(self, vendor: str, context: Context) -> str | None:
        """The vendor's conversation, unless it has had other turns since."""
        if self.session is None or self.vendor != vendor:
            return None
        return self.session if context.conversations.head(self.session) == self.last_turn else None


class OpenSession(Effect):
    id: str | None

    def resolve(self, pins: KeyInputs) -> Resolved:
        return Resolved({"id": self.id}, "none", f"session {self.id or ''}".strip())

    async def perform(self, job: Job) -> Json:
        if self.id is None:
            return {"id": job.record.id, "last_call": None}
        earlier = job.context.conversations.load(self.id)
        if earlier is None:
            raise FlowError(
                f"there is no session {self.id!r:.80} in this project. "
                "Pass the `id` of a session that has ended, or none to start a new one"
            )
        return {"id": self.id, "last_call": job.record.id, "earlier": earlier}

    async def dry_run(self, job: Job) -> Json:
        return {"id": self.id or job.record.id, "last_call": None}


class CloseSession(Effect):
    id: str
    last_call: str | None

    def resolve(self, pins: KeyInputs) -> Resolved:
        return Resolved({"id": self.id, "after": self.last_call}, "none", "close session")

    async def perform(self, job: Job) -> None:
        context = job.context
        thread = Thread.up_to(self.last_call, context)
        state = {**vars(thread), "history": [(each.prompt, each.answer) for each in thread.history]}
        await anyio.to_thread.run_sync(context.conversations.save, self.id, state)
        if thread.session and (hired := context.roster.existing(thread.vendor)):
            await hired.release(thread.session)

    @classmethod
    def outdated(cls, record: Record, changes: Changes) -> str | None:
        last = changes.cached(_last_closes)[record.request["id"]]
        return "the session was saved in another state" if record.used_in < last.used_in else None


def _last_closes(run: Run) -> dict[str, Record]:
    closes = [record for record in run.records.values() if record.kind == "session.close"]
    return {record.request["id"]: record for record in sorted(closes, key=lambda r: r.order)}
