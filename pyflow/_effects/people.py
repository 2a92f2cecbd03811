"""`ask` and `checkpoint`."""

import re
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from pyflow._base import atomic
from pyflow._base.protocol import Json
from pyflow._base.text import headline, read_input, with_lf
from pyflow._effects.agent import normalised
from pyflow._effects.decisions import Decisions
from pyflow._engine.changes import Changes
from pyflow._engine.context import Context, Job
from pyflow._engine.effect import Effect, KeyInputs, Resolved
from pyflow._journal.fold import Record, Run
from pyflow._scheduler import placeholders
from pyflow.errors import UsageError


class Ask(Effect):
    question: str = Field(min_length=1)
    shape: dict[str, Any] | None = Field(alias="schema")
    default: Json = None
    label: str | None

    def resolve(self, pins: KeyInputs) -> Resolved:
        identity = {
            "question": self.question,
            "schema": None if self.shape is None else normalised(self.shape),
            "default": [self.default] if "default" in self.model_fields_set else None,
        }
        return Resolved(identity, "read", self.label or headline(self.question))

    async def perform(self, job: Job) -> Json:
        schema, default = self.shape or {"type": "string"}, job.call.request.get("default")
        return await job.context.part(Decisions).obtain(job, self.question, schema, None, default)

    async def dry_run(self, job: Job) -> Json:
        default = job.call.request.get("default") or [placeholders.example(self.shape)]
        return {"value": default[0], "via": "dry run"}

    @classmethod
    def outdated(cls, record: Record, changes: Changes) -> str | None:
        # A no that the flow went on from stands. One that ended the run is worth asking again.
        error = changes.run.last.end.error if changes.run.last.end else None
        if error and error.type == "Rejected" and record in changes.cached(_last_words):
            return "rejected last time"
        return None


class Checkpoint(Effect):
    name: str = Field(min_length=1, max_length=200)
    text: str
    wait: bool

    @field_validator("text")
    @classmethod
    def _without_nul(cls, text: str) -> str:
        return text.replace("\0", "\ufffd")  # With one, its file would read back as binary.

    def resolve(self, pins: KeyInputs) -> Resolved:
        identity = {"name": self.name, "text": self.text, "wait": None if self.wait else False}
        return Resolved(identity, "read", f"checkpoint {self.name}")

    async def perform(self, job: Job) -> Json:
        context, before = job.context, job.call.record
        owners = context.part(_file_owners)
        if before is not None and before.question and owners.get(_file_of(before)) is before:
            # The same work as last time, so what the person has done to its file still applies.
            path = context.run_dir / _file_of(before)
            was_edited = before.status == "ok" and _differs(path, _left_by(before))
            if not path.exists():
                self._write(context, path, None)
        else:
            path, was_edited = context.run_dir / self._choose_file(context), False
            self._write(context, path, owners.get(path.name))
            if before is not None and (edit := context.part(_set_aside).pop(before, None)):
                edit.replace(path)  # A new checkpoint of the same name had taken its file.
                was_edited = before.status == "ok"
        owners[path.name] = job.record
        question = f"Approve the checkpoint {self.name!r}?"
        decision: dict[str, Json] = {"via": "edit"} if was_edited else {}
        approved = was_edited and before is not None and "value" in before.value
        if self.wait and context.plan.options.get("step") and not approved:
            decision = await context.part(Decisions).obtain(job, question, None, path, None)
        else:
            asked = {"question": question, "schema": None, "path": path.name}
            job.note(question={**asked, "waits": False})
        if isinstance(decision.get("value"), str):
            atomic.replace(path, decision["value"].encode(errors="replace"))
        return {**decision, "left" if "rejected" in decision else "value": read_input(path)}

    def _choose_file(self, context: Context) -> str:
        """The file that this checkpoint had in an earlier attempt, else the next number."""
        owners, slug = context.part(_file_owners), "-".join(re.findall(r"\w+", self.name))[:60]
        for file, owner in owners.items():
            if owner.request["name"] == self.name and owner.used_in != context.run.last.number:
                return file
        return f"{len(owners) + 1:02}-{slug or 'checkpoint'}.md"

    def _write(self, context: Context, path: Path, owner: Record | None) -> None:
        if path.exists() and (owner is None or _differs(path, owner.request["text"])):
            # A person's edit of work that has since been redone: set aside, never overwritten.
            spare = (path.with_name(f"{path.stem}.edited-{n}.md") for n in range(1, 10_000))
            moved = path.rename(next(each for each in spare if not each.exists()))
            context.part(_set_aside)[owner] = moved
        atomic.replace(path, self.text.encode(errors="replace"))

    async def dry_run(self, job: Job) -> Json:
        return {"value": self.text}

    @classmethod
    def outdated(cls, record: Record, changes: Changes) -> str | None:
        if record.status != "ok" or record.question is None:
            return None
        path = changes.run_dir / _file_of(record)
        owner = changes.cached(_owners_in).get(path.name)
        if owner is record and path.exists() and _differs(path, _left_by(record)):
            return f"{path.name} was edited"
        return Ask.outdated(record, changes)


def _set_aside(context: Context) -> dict[Record | None, Path]:
    """Where this attempt has moved people's edits, by the call whose file it was."""
    return {}


def _last_words(run: Run) -> set[Record]:
    """The noes that their tasks did not go on from, and in any case the latest."""
    latest: dict[str, Record] = {}
    noes = []
    for record in sorted(run.last.records, key=lambda record: record.order):
        if not record.kind.endswith(".close"):
            latest[record.task] = record
        if record.question and record.status == "ok" and "rejected" in record.value:
            noes.append(record)
    return {no for no in noes if latest[no.task] is no or no is noes[-1]}


def _file_of(record: Record) -> str:
    assert record.question is not None
    return str(record.question["path"])


def _left_by(record: Record) -> str:
    return str(record.value.get("value", record.value.get("left")))


def _differs(path: Path, text: str) -> bool:
    try:
        return read_input(path) != with_lf(text)
    except UsageError:
        return True


def _owners_in(run: Run) -> dict[str, Record]:
    """For each checkpoint file, the call that wrote it last."""
    written = [r for r in run.records.values() if r.kind == "checkpoint" and r.question]
    return {_file_of(record): record for record in written}


def _file_owners(context: Context) -> dict[str, Record]:
    return _owners_in(context.run)
