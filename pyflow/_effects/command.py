"""`command`: a granted program, run without a shell."""

import os
import shlex
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import asdict
from functools import cached_property, partial

from anyio.to_thread import run_sync
from pydantic import Field, field_validator

from pyflow._base.protocol import MAX_TEXT, Access, Json
from pyflow._base.text import headline
from pyflow._effects.format1 import Format1
from pyflow._effects.once import TIMED_OUT, Once, has_succeeded
from pyflow._effects.trees import Trees
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import (
    Abandoned,
    BaseRequest,
    Effect,
    KeyInputs,
    LiveCall,
    Resolved,
    ask_fake,
)
from pyflow._engine.options import RunOptions
from pyflow._engine.tracker import Tracker
from pyflow._engine.watch import Watch
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._scheduler.scheduler import Scheduler
from pyflow._store import lineage
from pyflow._workspace import rules
from pyflow._workspace.grants import refusals
from pyflow._workspace.repository import history_digest
from pyflow.errors import CommandResult, FlowError, NotAllowed
from pyflow.vendors import Site

# As a shell and timeout(1) report them, so that a flow handles them like any other failure.
_CANNOT_RUN, _NOT_FOUND = 126, 127
_NO_PATCH = ("--name", "--stat", "--numstat", "--shortstat", "--raw", "--quiet", "--check")


class CommandRequest(BaseRequest):
    argv: list[str] = Field(min_length=1)
    access: Access
    input: str | None
    cwd: str | None
    label: str | None
    timeout: float | None = Field(gt=0)
    tree: str | None
    env: dict[str, str] | None = None
    once: str | None = Field(default=None, min_length=1, max_length=200)

    @field_validator("env")
    @classmethod
    def _can_be_set(cls, env: dict[str, str] | None) -> dict[str, str] | None:
        for name, value in (env or {}).items():
            if not name or "=" in name or "\0" in name + value:
                raise ValueError(f"{name!r:.80} cannot be set: it is empty, or has an = or a NUL")
        return env or None

    def resolve(self, inputs: KeyInputs) -> Resolved:
        if any("\0" in word for word in self.argv):
            raise ValueError("an argument holds a NUL character")
        identity = self.model_dump(include={"argv", "input", "cwd", "tree", "env", "once"})
        return Resolved(identity, self.access, self.label or headline(shlex.join(self.argv)))

    def is_failure(self, value: Json) -> bool:
        return bool(value["exit_code"])


class Command(Effect):
    Request = CommandRequest
    noun = "command"
    is_work = uses_files = reaches_past_the_files = True
    runs_again = "for any edit"
    is_bound_by_access = False  # It answers to the grants.

    options: RunOptions
    config: ResolvedConfig
    site: Site
    scheduler: Scheduler
    trees: Trees
    run: Run
    tracker: Tracker
    format1: Format1
    once: Once

    async def perform(self, request: CommandRequest, call: LiveCall) -> Json:
        self._check_deadline()
        is_faked = self.options.commands is not None
        if not is_faked and (refusal := next(self._refusals(request), None)):
            raise refusal
        if request.once and (known := await self.once.outcome_without_running(request.once, call)):
            return known
        if self.options.commands is not None:
            async with self._watch(request, call):
                await self._launch(request, call)
                given = await ask_fake(self.options.commands, list(request.argv), call)
            return asdict(_as_result(given))
        from pyflow._base.process import command_slots  # psutil is slow to import.

        async with command_slots():
            if call.run_is_ending:
                raise Abandoned
            self._check_deadline()
            history = None
            if _asks_git(request):
                history = await run_sync(history_digest, self.config.project)
            async with self._watch(request, call, history):
                return await self._run(request, call)

    def _refusals(self, request: CommandRequest) -> Iterator[NotAllowed]:
        """An error for each grant that the command needs, and the run does not hold."""
        grants = self.config.grants
        checks = [partial(grants.check_variable, name) for name in request.env or ()]
        return refusals([partial(grants.check_command, request.argv), *checks])

    async def _launch(self, request: CommandRequest, call: LiveCall) -> None:
        if request.once:
            await self.once.launch(call)

    def _watch(
        self, request: CommandRequest, call: LiveCall, history: str | None = None
    ) -> AbstractAsyncContextManager[object]:
        if request.access == "none":
            return nullcontext()
        return Watch(
            self.tracker,
            call,
            may_write=request.access == "write",
            simulated=self.options.commands is not None,
            opaque=f"ran {headline(shlex.join(request.argv))}",
            leaves_droppings=True,
            history=history,
        )

    def _check_deadline(self) -> None:
        if brake := self.scheduler.brakes.overdue():
            raise brake

    async def _run(self, request: CommandRequest, call: LiveCall) -> Json:
        from pyflow._base.process import is_shortage, run_bounded

        _, cwd = await self.trees.folders(call, request.tree, request.cwd)
        if request.tree is None:
            env = os.environ | (request.env or {})
        else:
            env = await self.trees.environment(cwd, request.argv[0], request.env or {})
        await self._launch(request, call)
        try:
            done = await run_bounded(
                request.argv,
                cwd=cwd,
                env={**env, lineage.VARIABLE: call.as_parent(self.site) or ""},
                input=None if request.input is None else request.input.encode(errors="replace"),
                timeout=request.timeout,
                keep=MAX_TEXT // 2,
            )
        except OSError as error:
            if is_shortage(error):
                raise FlowError(
                    f"pyflow could not start {request.argv[0]}: {error.strerror}. Raise the "
                    "system's limit (see `ulimit -a`) or run less at once, then resume"
                ) from None
            code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
            said = f"cannot run {request.argv[0]}: {error.strerror}\n"
            return {"exit_code": code, "stdout": "", "stderr": said, "unfinished": True}
        stdout, stderr = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
        if done.exit_code is None:
            stderr += f"\n[killed after its timeout of {request.timeout:g} s]\n"
            return {"exit_code": TIMED_OUT, "stdout": stdout, "stderr": stderr, "unfinished": True}
        return {"exit_code": done.exit_code, "stdout": stdout, "stderr": stderr}

    async def dry_run(self, request: CommandRequest, call: LiveCall) -> Json:
        for error in self._refusals(request):
            call.note(denied=str(error), lacks=error.grant)
        # Like a worktree's diff, so that a flow which reviews one goes on to its later stages.
        asks_for_a_patch = request.argv[:2] == ["git", "diff"] and not any(
            word.startswith(_NO_PATCH) for word in request.argv
        )
        return asdict(CommandResult(0, "(the diff of a dry run)\n" if asks_for_a_patch else ""))

    @staticmethod
    def is_final(record: Record) -> bool:
        return record.once is not None and has_succeeded(record)

    @staticmethod
    def outcome(record: Record) -> dict[str, Json]:
        output = {name: record.value[name] or None for name in ("stdout", "stderr")}
        return {"exit code": record.value["exit_code"], **output}

    @staticmethod
    def shortfall(record: Record) -> str | None:
        return f"exit code {code}" if (code := record.value["exit_code"]) else None

    def outdated(self, record: Record) -> str | None:
        history = record.inputs and record.inputs.history
        if history and history != self._history and record not in self._before_a_write:
            return "git's refs or index changed"
        return self._why_failure_is_outdated(record)

    @cached_property
    def _history(self) -> str:
        return history_digest(self.config.project)

    @cached_property
    def _before_a_write(self) -> set[Record]:
        return rules.acted_on(self.run)

    def _why_failure_is_outdated(self, record: Record) -> str | None:
        if record.status != "ok" or not record.value["exit_code"]:
            return None
        if record.id in self.run.last.ending.blames:
            return "failed last time"
        if record.id in self._failures_acted_on:
            return None
        if record.value.get("unfinished"):
            return "it could not run to its end last time"
        if self._may_have_ended_the_run(record):
            return "failed last time"
        if self.format1.applies:
            has_changed = self.format1.anything_changed
        elif self.options.commands is None and not self.tracker.has_snapshots:
            return "it failed, and with snapshots off files may have changed since"
        else:
            has_changed = bool(self.run.files.affected.get(record.id))
        return "it failed, and files have changed since" if has_changed else None

    @cached_property
    def _failures_acted_on(self) -> set[str]:
        """The failures that a write follows from."""
        writes = (each for each in self.run.records.values() if each.wrote and each.current)
        return {id for write in writes for id in write.follows}

    def _may_have_ended_the_run(self, record: Record) -> bool:
        """Whether the flow raised, having put nothing to an agent that follows from it."""
        last = self.run.last
        raised = last.finished and last.status == "failed" and record.used_in == last.number
        return raised and record not in self._before_a_prompt

    @cached_property
    def _before_a_prompt(self) -> set[Record]:
        records = self.run.last.records
        prompted = [each for each in records if each.prompt]
        if self.run.knows_its_files:
            return rules.preceding(prompted)
        # Format 1 does not say what a call follows from.
        latest = max((each.asked for each in prompted), default=0)
        return {each for each in records if (each.ended or 0) <= latest}


def _asks_git(request: CommandRequest) -> bool:
    """Whether it reads the project's git history. A worktree's changes only through the run."""
    is_git = os.path.basename(request.argv[0]) == "git"
    return is_git and request.access == "read" and request.tree is None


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
