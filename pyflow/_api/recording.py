"""One run of a test against its journal file: replaying it, and recording it."""

from dataclasses import replace
from pathlib import Path

from pyflow._api import runs
from pyflow._api.export import export
from pyflow._api.reports import Report
from pyflow._base import atomic
from pyflow._base.config import load_config
from pyflow._effects import EFFECTS
from pyflow._engine.config import arguments, key_inputs_of, load_program
from pyflow._engine.effect import KeyInputs
from pyflow._engine.options import RunOptions
from pyflow._engine.replay import DIVERGED, Replay
from pyflow._journal import compact, file
from pyflow._journal.events import Header
from pyflow._journal.fold import Attempt, Run
from pyflow._journal.record import Cost, Record
from pyflow._journal.redaction import is_marked
from pyflow._journal.rows import FORMAT, to_line
from pyflow._sandbox.launcher import launch
from pyflow._store import flows, places
from pyflow.errors import UsageError

# These tell of the machine or the day, and nothing of the flow.
_NOT_WORTH_KEEPING = ("unavailable", "auth", "rate_limit", "quota", "policy_fault")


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

    async def record(self, *, reuse: bool, redact: bool) -> Report:
        """Make a real run, and export it. Gives its replay, which is what later tests will see."""
        options = replace(self._options)
        kept = self._carry_over(options) if reuse else []
        report = await runs.start(options)
        run = report._run
        for record in kept:
            run.records[record.id].vendor, run.records[record.id].cost = record.vendor, record.cost
        try:
            _check_complete(report)
            return (await export(self._replay_of(run), self._path, redact=redact)).report
        except UsageError as error:
            raise NotRecorded(f"{error}\nThe run itself is kept in {report.run_dir}") from None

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

    def _carry_over(self, options: RunOptions) -> list[Record]:
        """Make `options` resume a run that holds the journal's answers that still count."""
        try:
            old = self._read()
        except Mismatch:
            return []
        kept = [record for record in old.last.records if _stands_alone(record)]
        id = places.new_run_id()
        options.run_dir = (
            options.run_dir or atomic.make_ignored(places.runs_folder(self._project)) / id
        )
        if (options.run_dir / file.NAME).exists():
            return []
        header = Header(
            format=FORMAT,
            run_id=id,
            flow=old.header.flow,
            seed=old.header.seed,
            project=str(self._project),
        )
        blank = Run(header, [Attempt(1, 0)])
        unpaid = [replace(record, vendor=None, cost=Cost(), spent=(0, 0, 0)) for record in kept]
        rows = compact.rows_of(blank, unpaid, blank.last.ending)
        atomic.replace(options.run_dir / file.NAME, b"".join(map(to_line, rows)), mode=0o600)
        return kept


def _stands_alone(record: Record) -> bool:
    """Whether an answer can be used in a real run.

    A write has to be made again for later calls to see it. A redacted answer would put its marks
    into real prompts and files.
    """
    return (
        EFFECTS.of(record).is_agent
        and record.status == "ok"
        and not record.wrote
        and not is_marked([record.request, record.value])
    )


def _check_complete(report: Report) -> None:
    if report.status == "interrupted":
        raise UsageError("the run was interrupted")
    for record in report.records:
        if record.error and record.error.get("kind") in _NOT_WORTH_KEEPING:
            raise UsageError(
                f"the call `{record.label}` failed ({record.error['kind']}): "
                f"{record.error['message']}\nTo test such a failure, use a FakeVendor"
            )
