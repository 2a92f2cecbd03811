"""Text that a flow names but cannot read for itself: a subflow's source, a skill's instructions."""

from pathlib import Path

import anyio

from pyflow._base.protocol import Json
from pyflow._engine.changes import Changes
from pyflow._engine.context import Job
from pyflow._engine.effect import Effect, KeyInputs, Resolved
from pyflow._engine.plan import read_program
from pyflow._journal.fold import Record
from pyflow._store import places, shipped, skills
from pyflow._workspace.files import Workspace
from pyflow.errors import FlowError


class Source(Effect):
    """It is part of the flow, so a change to it is an edit, and a test reads it afresh."""

    name: str

    @staticmethod
    def read(name: str, project: Path, user: bool) -> Json:
        raise NotImplementedError

    @classmethod
    def read_again(cls, record: Record, project: Path, user: bool) -> Json:
        """What takes the place of the recorded text today."""
        return cls.read(record.request["name"], project, user)

    async def perform(self, job: Job) -> Json:
        project, user = job.context.plan.project, not job.context.order.isolated
        return await anyio.to_thread.run_sync(self.read, self.name, project, user)

    @classmethod
    def outdated(cls, record: Record, changes: Changes) -> str | None:
        try:
            now = cls.read_again(record, changes.project.root, changes.user)
        except FlowError:
            return "it is gone"
        return None if now == record.value else "it was edited"


class FlowSource(Source):
    def resolve(self, pins: KeyInputs) -> Resolved:
        return Resolved({"name": self.name}, "none", f"flow {self.name}")

    @staticmethod
    def read(name: str, project: Path, user: bool) -> Json:
        if name.endswith(".py") or "/" in name:
            return read_program(Workspace(project).locate(name), project)
        return read_program(places.find_named_flow(project, name, user=user), project)

    @classmethod
    def read_again(cls, record: Record, project: Path, user: bool) -> Json:
        held = shipped.held(record.request["name"], record.value, project, user=user)
        return held or super().read_again(record, project, user)


class Skill(Source):
    def resolve(self, pins: KeyInputs) -> Resolved:
        return Resolved({"name": self.name}, "none", f"skill {self.name}")

    @staticmethod
    def read(name: str, project: Path, user: bool) -> Json:
        return skills.instructions(name, project, user=user)
