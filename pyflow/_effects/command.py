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
from pyflow._effects.once import TIMED_OUT, Once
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
from pyflow._engine.tracking.reads import Reads
from pyflow._engine.tracking.tracker import Tracker
from pyflow._engine.tracking.watch import Watch
from pyflow._files.grants import refusals
from pyflow._git.repository import history_digest
from pyflow._journal.causes import preceding
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._scheduler.scheduler import Scheduler
from pyflow._store import lineage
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


class Command(Effect):
    Request = CommandRequest
    noun = "command"
    is_work = uses_files = True
    is_bound_by_access = False  # It answers to the grants.

    options: RunOptions
    config: ResolvedConfig
    site: Site
    scheduler: Scheduler
    trees: Trees
    run: Run
    tracker: Tracker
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
                history = await run_sync(history_digest, self.tracker.settings.project)
            async with self._watch(request, call, history):
                with self.trees.in_use(call):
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
            Reads(opaque=f"ran {headline(shlex.join(request.argv))}", history=history),
            reach="anything" if request.access == "write" else "existing",
            simulated=self.options.commands is not None,
        )

    def _check_deadline(self) -> None:
        if brake := self.scheduler.brakes.overdue():
            raise brake

    async def _run(self, request: CommandRequest, call: LiveCall) -> Json:
        from pyflow._base.process import is_shortage, run_bounded

        _, cwd = await self.trees.folders(call, request.tree, request.cwd)
        if request.tree is None and self.run.header.root is None:
            env = os.environ | (request.env or {})
        else:
            env = await self.trees.programs.environment(cwd, request.argv[0], request.env or {})
        await self._launch(request, call)
        try:
            done = await run_bounded(
                request.argv,
                cwd=cwd,
                env={**env, lineage.VARIABLE: call.as_parent(self.site) or ""},
                input=None if request.input is None else request.input.encode(errors="replace"),
                timeout=request.timeout,
                keep=MAX_TEXT,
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
        cut = {"cut": done.clipped} if done.clipped else {}
        return {"exit_code": done.exit_code, "stdout": stdout, "stderr": stderr, **cut}

    async def dry_run(self, request: CommandRequest, call: LiveCall) -> Json:
        for error in self._refusals(request):
            call.note(denied=str(error), lacks=error.grant)
        # Like a worktree's diff, so that a flow which reviews one goes on to its later stages.
        asks_for_a_patch = request.argv[:2] == ["git", "diff"] and not any(
            word.startswith(_NO_PATCH) for word in request.argv
        )
        return asdict(CommandResult(0, "(the diff of a dry run)\n" if asks_for_a_patch else ""))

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
        return None

    @cached_property
    def _history(self) -> str:
        return history_digest(self.tracker.settings.project)

    @cached_property
    def _before_a_write(self) -> set[Record]:
        return preceding(
            each for each in self.run.records.values() if each.current and each.has_written
        )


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
