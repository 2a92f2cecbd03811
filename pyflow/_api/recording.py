"""One run of a test against its journal file: replaying it, and recording it."""

import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from anyio.to_thread import run_sync

from pyflow._api import runs
from pyflow._api.export import export
from pyflow._api.reports import Report
from pyflow._base.config import load_config
from pyflow._base.git import GitError
from pyflow._engine.config import arguments, key_inputs_of, load_program
from pyflow._engine.effect import KeyInputs
from pyflow._engine.options import RunOptions
from pyflow._engine.replay import DIVERGED, Replay
from pyflow._isolation.own_tree import private_copy
from pyflow._journal import file
from pyflow._journal.fold import Attempt, Run
from pyflow._reuse.episodes import Episodes
from pyflow._sandbox.launcher import launch
from pyflow._store import flows, places
from pyflow.errors import UsageError

# These tell of the machine or the day, and nothing of the flow.
_NOT_WORTH_KEEPING = ("unavailable", "auth", "rate_limit", "quota", "policy_fault")
_HOW_IT_WAS_ANSWERED = ("vendor", "model", "cost", "cached_tokens", "tools", "denials")


class Mismatch(Exception):
    """The journal is not a recording of this run."""


class NotRecorded(Exception):
    """The run took place, but is not fit to be the test's journal."""


class Recording:
    def __init__(self, path: Path, options: RunOptions, project: Path) -> None:
        assert options.flow is not None
        self._path, self._options, self._project = path, options, project
        self._program = load_program(options.flow, project, user=False)[0]

    async def replay(self) -> Report:
        """Executes nothing, and reads no config but the project's."""
        run = self._read()
        wanted = self._options.limits.model_dump(exclude_unset=True) if self._options.limits else {}
        for name, value in wanted.items():
            if (recorded := run.last.limits.get(name)) != value:
                raise Mismatch(f"it was recorded with {name}={recorded}, not {value}")
        report = await runs.play(self._replay_of(run), launch(warm=True))
        if report.error and report.error.type == DIVERGED:
            raise Mismatch(report.error.message)
        return report

    async def record(self, *, reuse: bool, redact: bool, isolate: bool) -> Report:
        """Make a real run, and export it. Gives its replay, which is what later tests will see."""
        options = replace(
            self._options, isolate=False, episodes=self._episodes() if reuse else None
        )
        async with self._apart(options) if isolate else nullcontext(options) as options:
            report = await runs.start(options)
        run = report._run
        for old in options.episodes.used if options.episodes else ():
            for name in _HOW_IT_WAS_ANSWERED:
                setattr(run.records[old.id], name, getattr(old, name))
        try:
            _check_complete(report)
            return (await export(self._replay_of(run), self._path, redact=redact)).report
        except UsageError as error:
            raise NotRecorded(f"{error}\nThe run itself is kept in {report.run_dir}") from None

    @asynccontextmanager
    async def _apart(self, options: RunOptions) -> AsyncIterator[RunOptions]:
        """`options` for a run in a private copy of the project, which goes with its worktrees."""
        id, copied = places.new_run_id(), load_config(self._project).worktrees.copy_
        with tempfile.TemporaryDirectory(prefix="pyflow-") as scratch:
            folder = Path(scratch).resolve() / self._project.name
            try:
                root = await run_sync(private_copy, self._project, folder, copied)
            except (GitError, OSError) as error:
                raise NotRecorded(f"cannot copy the project: {error}") from None
            try:
                yield replace(options, root=root, run_id=id, isolate=None)
            finally:
                shutil.rmtree(places.worktrees_folder(self._project) / id, ignore_errors=True)

    def _read(self) -> Run:
        if not self._path.exists():
            raise Mismatch("there is no such file")
        try:
            run = file.read(self._path)
        except UsageError as error:
            raise Mismatch(str(error)) from None
        if run.header.dry_run:
            raise Mismatch("it is the journal of a dry run")
        if run.damaged:
            raise Mismatch(f"its line {run.damaged[0]} is damaged, or was edited by hand")
        return run

    def _replay_of(self, run: Run) -> Replay:
        held = flows.held(self._options.flow, run.last.program, self._project, user=False)
        return Replay(
            run=run,
            run_dir=self._path.parent,
            program=held or self._program,
            args=arguments(self._options, None),
            key_inputs=self._key_inputs(run.last),
            project=self._project,
            unconfined=bool(self._options.unconfined),
        )

    def _key_inputs(self, recorded: Attempt) -> KeyInputs:
        """As recorded, where neither the test nor the project says otherwise."""
        then, options = KeyInputs.model_validate(recorded.key_inputs), self._options
        flags = dict(recorded.options)
        if isinstance(options.vendor, str):
            flags["vendor"] = options.vendor
        if options.model is not None:
            flags["model"] = options.model
        now = key_inputs_of(load_config(self._project, user=False), flags)
        return KeyInputs(
            vendor=now.vendor or then.vendor,
            detected=then.detected,
            model=now.model or then.model,
            roles=then.roles | now.roles,
            models=then.models | now.models,
            envs=then.envs | now.envs,
        )

    def _episodes(self) -> Episodes | None:
        try:
            return Episodes(self._read().last.records)
        except Mismatch:
            return None


def _check_complete(report: Report) -> None:
    if report.status == "interrupted":
        raise UsageError("the run was interrupted")
    for record in report.records:
        if record.error and record.error.get("kind") in _NOT_WORTH_KEEPING:
            raise UsageError(
                f"the call `{record.label}` failed ({record.error['kind']}): "
                f"{record.error['message']}\nTo test such a failure, use a FakeVendor"
            )
