"""Text that a flow names but cannot read for itself: a subflow's source, a skill, a role's file.

It is part of the flow, so a change to it is an edit, and a test reads it afresh.
"""

from pathlib import Path
from typing import ClassVar

import anyio

from pyflow._base.protocol import Json
from pyflow._engine.config import ResolvedConfig, read_program
from pyflow._engine.effect import BaseRequest, Effect, KeyInputs, LiveCall, Resolved
from pyflow._engine.options import RunOptions
from pyflow._files.files import Workspace
from pyflow._journal.compact import portable
from pyflow._journal.record import Record
from pyflow._sources import roles, skills
from pyflow._store import flows
from pyflow.errors import FlowError


class _SourceRequest(BaseRequest):
    word: ClassVar[str]
    """What its label calls it."""

    name: str

    def resolve(self, inputs: KeyInputs) -> Resolved:
        return Resolved({"name": self.name}, "none", f"{self.word} {self.name}")

    def read(self, project: Path, user: bool, recorded: Json = None) -> Json:
        """The text as it is today. `recorded` is what an earlier attempt read."""
        raise NotImplementedError

    def for_a_test(self, recorded: Json, project: Path) -> Json:
        try:
            return self.read(project, False, recorded)
        except FlowError:
            return recorded  # It was the user's own, or the test has no project.


class _Source(Effect):
    Request: ClassVar[type[_SourceRequest]]
    only_looks = True

    options: RunOptions
    config: ResolvedConfig

    async def perform(self, request: _SourceRequest, call: LiveCall) -> Json:
        user = not self.options.hermetic
        return await anyio.to_thread.run_sync(request.read, self.config.project, user)

    def outdated(self, record: Record) -> str | None:
        request = self.Request(name=record.request["name"])
        try:
            now = request.read(self.config.project, not self.options.hermetic, record.value)
        except FlowError:
            return "it is gone"
        return None if now == record.value else "it was edited"


class Subflow(_Source):
    class Request(_SourceRequest):
        word = "flow"

        def read(self, project: Path, user: bool, recorded: Json = None) -> Json:
            if recorded and (held := flows.held(self.name, recorded, project, user=user)):
                return held
            if self.name.endswith(".py") or "/" in self.name:
                return read_program(Workspace(project).locate(self.name), project)
            return read_program(flows.find_named_flow(project, self.name, user=user), project)

    @staticmethod
    def exported(value: Json) -> Json:
        return portable(value)


class Skill(_Source):
    class Request(_SourceRequest):
        word = "skill"

        def read(self, project: Path, user: bool, recorded: Json = None) -> Json:
            return skills.instructions(self.name, project, user=user)


class ReadRole(_Source):
    class Request(_SourceRequest):
        word = "role"

        def read(self, project: Path, user: bool, recorded: Json = None) -> Json:
            if file := roles.read(self.name, project, user=user):
                return file
            if recorded:
                raise FlowError(f"the file of the role {self.name!r} is gone")
            return None
