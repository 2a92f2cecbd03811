"""`ask`, `checkpoint` and `review`: calls whose outcome is a person's decision.

A checkpoint's text is also a file in the run's folder. Editing that file is a decision too, so it
is never overwritten, and a resume takes the edit up.
"""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from pyflow._base import atomic
from pyflow._base.protocol import Json
from pyflow._base.text import headline, read_input, with_lf
from pyflow._effects.agent_request import normalised
from pyflow._effects.asking import VERDICT, OpenQuestions
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import BaseRequest, Effect, Effects, KeyInputs, LiveCall, Resolved
from pyflow._engine.recorder import Recorder
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._scheduler import placeholders
from pyflow._store.inbox import Inbox
from pyflow.errors import UsageError


class _AsksAPerson(Effect):
    is_bound_by_access = False  # It touches none of the project's files.

    run: Run
    kinds: Effects
    questions: OpenQuestions

    @staticmethod
    def outcome(record: Record) -> dict[str, Json]:
        return {"rejected": record.value.get("rejected"), "answer": record.value.get("value")}

    @staticmethod
    def shortfall(record: Record) -> str | None:
        return "rejected" if "rejected" in record.value else None

    def outdated(self, record: Record) -> str | None:
        # A no that the flow went on from stands. One that ended the run is worth asking again.
        error = self.run.last.ending.error
        if error and error.type == "Rejected" and record in self._final_noes:
            return "rejected last time"
        return None

    @cached_property
    def _final_noes(self) -> set[Record]:
        """The noes that their tasks did not go on from, and in any case the latest."""
        latest: dict[str, Record] = {}
        noes = []
        for record in sorted(self.run.last.records, key=lambda record: record.order):
            if not self.kinds.of(record).is_cleanup:
                latest[record.task] = record
            if record.question and record.status == "ok" and "rejected" in record.value:
                noes.append(record)
        return {no for no in noes if latest[no.task] is no or no is noes[-1]}

    @staticmethod
    def exported(value: Json) -> Json:
        """The flow sees neither who decided nor when."""
        return {name: each for name, each in value.items() if name not in ("by", "at")}


class Ask(_AsksAPerson):
    noun = "question"

    class Request(BaseRequest):
        question: str = Field(min_length=1)
        shape: dict[str, Any] | None = Field(alias="schema")
        default: Json = None
        label: str | None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            identity = {
                "question": self.question,
                "schema": None if self.shape is None else normalised(self.shape),
                "default": [self.default] if "default" in self.model_fields_set else None,
            }
            return Resolved(identity, "read", self.label or headline(self.question))

    async def perform(self, request: Request, call: LiveCall) -> Json:
        schema, default = request.shape or {"type": "string"}, call.record.request.get("default")
        return await self.questions.obtain(call, request.question, schema, None, default)

    async def dry_run(self, request: Request, call: LiveCall) -> Json:
        default = call.record.request.get("default") or [placeholders.example(request.shape)]
        return {"value": default[0], "via": "dry run"}


class Checkpoint(_AsksAPerson):
    noun = "checkpoint"

    config: ResolvedConfig
    recorder: Recorder

    class Request(BaseRequest):
        name: str = Field(min_length=1, max_length=200)
        text: str
        wait: bool

        @field_validator("text")
        @classmethod
        def _without_nul(cls, text: str) -> str:
            return text.replace("\0", "\ufffd")  # With one, its file would read back as binary.

        def resolve(self, inputs: KeyInputs) -> Resolved:
            identity = {"name": self.name, "text": self.text, "wait": None if self.wait else False}
            return Resolved(identity, "read", f"checkpoint {self.name}")

    @cached_property
    def _owners(self) -> dict[str, Record]:
        """For each checkpoint file, the call that wrote it last."""
        asked = [each for each in self.run.records.values() if each.kind == "checkpoint"]
        return {file: each for each in asked if (file := _file_of(each))}

    @cached_property
    def _moved_edits(self) -> dict[Record | None, Path]:
        """Where this attempt has moved people's edits, by the call whose file it was."""
        return {}

    async def perform(self, request: Request, call: LiveCall) -> Json:
        before = call.pending.record
        path, was_edited = self._prepare_file(request, before)
        self._owners[path.name] = call.record
        question = f"Approve the checkpoint {request.name!r}?"
        decision: dict[str, Json] = {"via": "edit"} if was_edited else {}
        approved = was_edited and before is not None and "value" in before.value
        if request.wait and self.config.flags.get("step") and not approved:
            decision = await self.questions.obtain(call, question, None, path, None)
        else:
            asked = {"question": question, "schema": None, "path": path.name}
            call.note(question={**asked, "waits": False})
        if isinstance(decision.get("value"), str):
            atomic.replace(path, decision["value"].encode(errors="replace"))
        return {**decision, "left" if "rejected" in decision else "value": read_input(path)}

    def _prepare_file(self, request: Request, before: Record | None) -> tuple[Path, bool]:
        """The checkpoint's file, and whether a person has edited it since it was decided."""
        if before is not None and self._owners.get(_file_of(before)) is before:
            # The same work as last time, so what the person has done to its file still applies.
            path = self.recorder.run_dir / _file_of(before)
            was_edited = before.status == "ok" and _differs(path, _left_by(before))
            if not path.exists():
                self._write(request.text, path, None)
            return path, was_edited
        path = self.recorder.run_dir / self._choose_file(request.name)
        self._write(request.text, path, self._owners.get(path.name))
        if before is not None and (edit := self._moved_edits.pop(before, None)):
            edit.replace(path)  # A new checkpoint of the same name had taken its file.
            return path, before.status == "ok"
        return path, False

    def _choose_file(self, name: str) -> str:
        """The file that this checkpoint had in an earlier attempt, else the next number."""
        for file, owner in self._owners.items():
            if owner.request["name"] == name and owner.used_in != self.run.last.number:
                return file
        slug = "-".join(re.findall(r"\w+", name))[:60]
        return f"{len(self._owners) + 1:02}-{slug or 'checkpoint'}.md"

    def _write(self, text: str, path: Path, owner: Record | None) -> None:
        if path.exists() and (owner is None or _differs(path, owner.request["text"])):
            # A person's edit of work that has since been redone: set aside, never overwritten.
            spare = (path.with_name(f"{path.stem}.edited-{n}.md") for n in range(1, 10_000))
            moved = path.rename(next(each for each in spare if not each.exists()))
            self._moved_edits[owner] = moved
        atomic.replace(path, text.encode(errors="replace"))

    async def dry_run(self, request: Request, call: LiveCall) -> Json:
        return {"value": request.text}

    def outdated(self, record: Record) -> str | None:
        if record.status != "ok" or record.question is None:
            return None
        path = self.recorder.run_dir / _file_of(record)
        is_its_own = self._owners.get(path.name) is record
        if is_its_own and path.exists() and _differs(path, _left_by(record)):
            return f"{path.name} was edited"
        return super().outdated(record)


class Review(_AsksAPerson):
    noun = "review"

    inbox: Inbox
    recorder: Recorder

    class Request(BaseRequest):
        name: str | None
        lines: str
        patch: str
        note: str = Field(max_length=100_000)
        label: str | None

        def resolve(self, inputs: KeyInputs) -> Resolved:
            # With no access, its key leaves out the writes that made the lines.
            label = self.label or f"review {self.name or ''}".strip()
            return Resolved({"name": self.name, "lines": self.lines}, "none", label)

    async def perform(self, request: Request, call: LiveCall) -> Json:
        label, path = call.record.label, self.recorder.run_dir / f"review-{call.record.id}.diff"
        atomic.replace(path, request.patch.encode(errors="replace"), durable=False)
        question = f"{label}: {request.note}" if request.note else label
        if comment := self._unheard_comment(call.record):
            question += f"\n\nThe lines changed before your comment could be passed on: {comment}"
        return await self.questions.obtain(call, question, VERDICT, path, None)

    def _unheard_comment(self, review: Record) -> str | None:
        earlier = self.run.records.get(review.earlier or "")
        decision = self.inbox.read(earlier.id) if earlier and not earlier.finished else None
        return decision.get("comment") if decision else None

    async def dry_run(self, request: Request, call: LiveCall) -> Json:
        return {"value": "accept", "via": "dry run"}

    @staticmethod
    def outcome(record: Record) -> dict[str, Json]:
        return {"verdict": record.value["value"], "comment": record.value.get("comment") or None}


def _file_of(record: Record) -> str:
    return (record.question and record.question["path"]) or ""


def _left_by(record: Record) -> str:
    return str(record.value.get("value", record.value.get("left")))


def _differs(path: Path, text: str) -> bool:
    try:
        return read_input(path) != with_lf(text)
    except UsageError:
        return True
