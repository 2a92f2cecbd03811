"""`command`: a granted program, run without a shell."""

import os
import shlex
from dataclasses import asdict

from pydantic import Field

from pyflow._base.protocol import MAX_TEXT, Access, Json
from pyflow._base.text import headline
from pyflow._effects.worktrees import folder_in
from pyflow._engine.changes import Changes
from pyflow._engine.context import Job
from pyflow._engine.effect import Effect, KeyInputs, Resolved, ask_stand_in
from pyflow._journal.fold import Record
from pyflow._store import lineage
from pyflow._workspace import git
from pyflow.errors import CommandResult, FlowError, NotAllowed

# As a shell and timeout(1) report them, so that a flow handles them like any other failure.
_TIMED_OUT, _CANNOT_RUN, _NOT_FOUND = 124, 126, 127


class Command(Effect):
    argv: list[str] = Field(min_length=1)
    access: Access
    input: str | None
    cwd: str | None
    label: str | None
    timeout: float | None = Field(gt=0)
    tree: str | None

    def resolve(self, pins: KeyInputs) -> Resolved:
        if any("\0" in word for word in self.argv):
            raise ValueError("an argument holds a NUL character")
        identity = {"argv": self.argv, "input": self.input, "cwd": self.cwd, "tree": self.tree}
        return Resolved(identity, self.access, self.label or headline(shlex.join(self.argv)))

    async def perform(self, job: Job) -> Json:
        context = job.context
        if brake := context.brakes.overdue():
            raise brake
        if context.order.commands is not None:
            return asdict(_as_result(await ask_stand_in(context.order.commands, list(self.argv))))
        context.plan.grants.check_command(self.argv)
        return await self._run(job)

    async def _run(self, job: Job) -> Json:
        from pyflow._base.process import run_bounded

        _, cwd = await folder_in(job, self.tree, self.cwd)
        inherited = os.environ if self.tree is None else git.environment()
        try:
            done = await run_bounded(
                self.argv,
                cwd=cwd,
                env={**inherited, lineage.VARIABLE: job.parent or ""},
                input=None if self.input is None else self.input.encode(errors="replace"),
                timeout=self.timeout,
                keep=MAX_TEXT // 2,
            )
        except OSError as error:
            code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
            said = f"cannot run {self.argv[0]}: {error.strerror}\n"
            return {"exit_code": code, "stdout": "", "stderr": said, "unfinished": True}
        stdout, stderr = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
        if done.exit_code is None:
            stderr += f"\n[killed after its timeout of {self.timeout:g} s]\n"
            return {"exit_code": _TIMED_OUT, "stdout": stdout, "stderr": stderr, "unfinished": True}
        return {"exit_code": done.exit_code, "stdout": stdout, "stderr": stderr}

    async def dry_run(self, job: Job) -> Json:
        try:
            job.context.plan.grants.check_command(self.argv)
        except NotAllowed as error:
            job.note(denied=str(error))
        return asdict(CommandResult(0))

    @staticmethod
    def is_setback(value: Json) -> bool:
        return bool(value["exit_code"])

    @classmethod
    def outdated(cls, record: Record, changes: Changes) -> str | None:
        if record.status != "ok" or not record.value["exit_code"] or changes.acted_on(record):
            return None
        if record.value.get("unfinished"):
            return "it could not run to its end last time"
        return "it failed, and files have changed since" if changes.anywhere else None


def _as_result(given: object) -> CommandResult:
    match given:
        case CommandResult():
            return given
        case None:
            return CommandResult(0)
        case str():
            return CommandResult(0, given)
        case int() if not isinstance(given, bool):
            return CommandResult(given)
    raise FlowError(
        f"commands= gave {given!r:.80}; give a CommandResult, an exit code or the output"
    )
