"""`session`: a conversation is the chain of calls in which each names the one before it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import anyio

from pyflow._base.protocol import Json, encode
from pyflow._engine.effect import BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._scheduler.pool import VendorPool
from pyflow._store.conversations import Conversations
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
    def up_to(cls, call_id: str | None, run: Run) -> "Thread":
        thread = cls([])
        while call_id and (record := run.records.get(call_id)):
            if record.prompt is None:  # Where a session from an earlier run was taken up.
                thread._go_back_into(record.value["earlier"])
                break
            if record.started is not None and thread.last_turn is None:
                thread.vendor, thread.session = record.vendor, record.session
                thread.last_turn = call_id
            if record.status == "ok":
                answer = record.value
                text = encode(answer).decode() if "schema" in record.request else answer
                said = [record.request["prompt"], *(act.text for act in record.told)]
                thread.history.append(Exchange("\n\n".join(said), text))
            call_id = record.request.get("after")
        thread.history.reverse()
        return thread

    def _go_back_into(self, earlier: dict[str, Any]) -> None:
        self.history += [Exchange(*turn) for turn in reversed(earlier["history"])]
        if self.last_turn is None:
            self.vendor, self.session = earlier["vendor"], earlier["session"]
            self.last_turn = earlier["last_turn"]

    def session_for(self, vendor: str, conversations: Conversations) -> str | None:
        """The vendor's conversation, unless it has had other turns since."""
        if self.session is None or self.vendor != vendor:
            return None
        return self.session if conversations.head(self.session) == self.last_turn else None


class OpenSession(Effect):
    conversations: Conversations

    class Request(BaseRequest):
        id: str | None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            return Resolved({"id": self.id}, "none", f"session {self.id or ''}".strip())

    async def perform(self, request: Request, call: LiveCall) -> Json:
        if request.id is None:
            return {"id": call.record.id, "last_call": None}
        earlier = self.conversations.load(request.id)
        if earlier is None:
            raise FlowError(
                f"there is no session {request.id!r:.80} in this project. "
                "Pass the `id` of a session that has ended, or none to start a new one"
            )
        return {"id": request.id, "last_call": call.record.id, "earlier": earlier}

    async def dry_run(self, request: Request, call: LiveCall) -> Json:
        return {"id": request.id or call.record.id, "last_call": None}


class CloseSession(Effect):
    is_cleanup = True

    run: Run
    conversations: Conversations
    pool: VendorPool

    class Request(BaseRequest):
        id: str
        last_call: str | None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            return Resolved({"id": self.id, "after": self.last_call}, "none", "close session")

    @staticmethod
    def outcome(record: Record) -> dict[str, Json]:
        return {"session": record.request["id"]}

    async def perform(self, request: Request, call: LiveCall) -> None:
        thread = Thread.up_to(request.last_call, self.run)
        state = {**vars(thread), "history": [(each.prompt, each.answer) for each in thread.history]}
        await anyio.to_thread.run_sync(self.conversations.save, request.id, state)
        if thread.session and (pooled := self.pool.existing(thread.vendor)):
            await pooled.release(thread.session)

    def outdated(self, record: Record) -> str | None:
        last = self._last_closes[record.request["id"]]
        return "the session was saved in another state" if record.used_in < last.used_in else None

    @cached_property
    def _last_closes(self) -> dict[str, Record]:
        closes = [each for each in self.run.records.values() if each.kind == "session.close"]
        return {each.request["id"]: each for each in sorted(closes, key=lambda each: each.order)}
