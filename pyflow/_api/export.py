"""A run as a fixture: its last attempt, redacted and compact, and shown to replay.

Keys cannot be edited, for the flow derives them from what it is told. So the flow is run again on
the redacted records, and the export is a transcript of what it asks this time. That is tried first
without the run's times and order of completion, which few flows depend on and no two runs share.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from anyio.to_thread import run_sync

from pyflow._api import runs
from pyflow._api.reports import Report
from pyflow._base import atomic
from pyflow._base.config import find_project
from pyflow._base.os_errors import explained
from pyflow._base.protocol import Json
from pyflow._effects import EFFECTS
from pyflow._engine.effect import PendingCall
from pyflow._engine.replay import DIVERGED, Replay
from pyflow._files.call_patches import patch_of
from pyflow._journal import compact, file
from pyflow._journal.events import AttemptEnded, Patch, Raised
from pyflow._journal.fold import Run
from pyflow._journal.matching import Matcher, key_of
from pyflow._journal.record import Record
from pyflow._journal.redaction import Redactor
from pyflow._journal.rows import to_line
from pyflow._sandbox.launcher import launch
from pyflow._store import places
from pyflow._store.freeing import snapshots_of
from pyflow.errors import FlowError, UsageError

_ONE_PATCH, _ALL_PATCHES = 200_000, 2_000_000  # In characters.


@dataclass(frozen=True)
class Exported:
    report: Report
    """Of the replay that proved it."""
    altered: bool
    """Whether redaction changed more than the text that it took out: a count, say, or a slice."""


async def export_run(
    name: str | None, to: Path, *, redact: bool = True, unconfined: bool = False
) -> Exported:
    """Export the run with this id, unique prefix or folder."""
    run_dir = places.find_run(find_project(), name)
    journal = run_dir / file.NAME
    if file.is_live(journal):
        raise UsageError(f"the run in {run_dir} is still running. Wait for it, or `pyflow stop` it")
    run = file.read(journal)
    if run.header.dry_run:
        raise UsageError(f"{run.id} is a dry run: its placeholders are no answers to test with")
    if run.last.program is None or run.last.program["entry"].startswith("<"):
        raise UsageError(
            f"{run.id} does not hold its flow's source, so an export could not be checked. "
            "If the flow is a function, record it with pytest's `flow` fixture"
        )
    there = places.header_of(to.parent) if to.name == file.NAME else None
    if there and not there.exported:
        raise UsageError(f"{to} is a run's own journal. Give -o another name")
    return await export(Replay(run=run, run_dir=run_dir, unconfined=unconfined), to, redact=redact)


async def export(source: Replay, to: Path, *, redact: bool = True) -> Exported:
    """Put `source.run` at `to`, once it has been seen to replay as `source` would replay it."""
    project = source.run.project if source.run.header.project else None
    clean = Redactor.of_run(project, source.run_dir) if redact else _unchanged
    patches = await run_sync(_patches, source.run, source.run_dir, clean if redact else None)
    run = compact.last_attempt(source.run, clean, _exported_value, patches)
    transcript = await _Transcript.of(source, compact.timeless(run), clean, loosely=False)
    if transcript.problem or transcript.altered:
        transcript = await _Transcript.of(source, run, clean, loosely=True)
    if transcript.problem:
        raise _unproved(source.run, transcript.problem, redact)
    data = b"".join(map(to_line, transcript.rows(exported=True, redacted=redact or None)))
    with explained(f"write {to}", UsageError):
        with tempfile.NamedTemporaryFile(prefix="pyflow-export-") as draft:
            draft.write(data)
            draft.flush()
            proof = replace(source, run=file.read(Path(draft.name)), delivered=[])
        report = await runs.play(proof, launch(warm=True))
        if problem := _problem(report, proof.run):
            raise _unproved(source.run, problem, redact)
        atomic.replace(to, data)
    return Exported(report, transcript.altered)


def _patches(run: Run, run_dir: Path, redact: compact.Clean | None) -> dict[str, Patch]:
    """For each call that is known to have changed files, or, for an agent's write, not to have."""
    patches, room = {}, _ALL_PATCHES
    try:
        with snapshots_of(run, run_dir) as store:
            for record in sorted(run.last.records, key=lambda record: record.number):
                if record.steps or (record.wrote and record.prompt and record.inputs):
                    patches[record.id] = patch_of(record, store, redact, min(room, _ONE_PATCH))
                    room -= len(patches[record.id].text)
    except FlowError as error:
        raise UsageError(f"cannot read the changes of {run.id}: {error}") from None
    return patches


def _exported_value(record: Record) -> Json:
    return EFFECTS.of(record).exported(record.value) if record.status == "ok" else record.value


def _unchanged(value: Json) -> Json:
    return value


def _problem(replayed: Report, run: Run) -> str | None:
    """Why `replayed` is no replay of `run`."""
    error, status = replayed.error, run.last.status
    if error and error.type == DIVERGED:
        return error.message
    if replayed.status != status and {replayed.status, status} != {"ok", "partial"}:
        cause = f" ({error.type}: {error.message})" if error else ""
        return f"the run ended {status}, and its replay {replayed.status}{cause}"
    return None


def _unproved(run: Run, problem: str, redacted: bool) -> UsageError:
    hint = "\nIf the flow depends on a secret or a path, export with --no-redact" * redacted
    return UsageError(
        f"the export of {run.id} does not replay, so it was not written: {problem}{hint}"
    )


class _Transcript(Matcher[PendingCall]):
    """Matches calls by what they ask alone, since the digests of writes are about to change.

    `loosely`, a request that was never made gets the record of the one made in its place.
    """

    def __init__(self, run: Run, clean: compact.Clean, loosely: bool) -> None:
        records = [replace(each, key=_bare_key(each)) for each in run.last.records]
        super().__init__(sorted(records, key=lambda record: record.number))
        self.problem: str | None = None
        self.altered = False
        self._run, self._clean = run, clean
        self._keys = {record.key for record in records}
        self._in_place = {(each.number, each.kind): each.key for each in records if loosely}
        self._calls: list[PendingCall] = []
        self._end = run.last.ending

    @classmethod
    async def of(
        cls, source: Replay, run: Run, clean: compact.Clean, *, loosely: bool
    ) -> "_Transcript":
        self = cls(run, clean, loosely)
        replay = replace(
            source,
            run=run,
            program=source.program or run.last.program,
            redact=clean,
            matcher=lambda records: self,
            delivered=[],
        )
        try:
            report = await runs.play(replay, launch(warm=True))
        except UsageError as error:
            self.problem = str(error)
            return self
        delivered = [call for call, _ in replay.delivered]
        self._calls = list(dict.fromkeys([*delivered, *self._calls]))
        self.problem = _problem(report, run)
        recorded, raised = run.last.ending, report.error
        self._end = AttemptEnded(
            status=recorded.status if report.status == "running" else report.status,
            finished=recorded.finished,
            result=clean(report.result),
            error=Raised(*clean([raised.type, raised.message, ""])) if raised else None,
            brake=recorded.brake,
        )
        self.altered |= _outcome(self._end) != _outcome(recorded)
        return self

    def request(self, calls: list[PendingCall]) -> None:
        keys = [call.key for call in calls]
        for call in calls:
            call.key = _bare_key(call)
            if call.key not in self._keys:
                call.key = self._in_place.get((call.number, call.kind), call.key)
                self.altered = True
        super().request(calls)
        for call, key in zip(calls, keys, strict=True):
            call.key = key
        self._calls += calls

    def rows(self, **header: Json) -> Iterator[compact.Row]:
        records = [
            replace(
                call.record,
                key=call.key,
                request=call.request,
                label=self._clean(call.label),
                phase=self._clean(call.phase),
                number=call.number,
                task=call.task,
                previous=call.previous,
            )
            for call in self._calls
            if call.record is not None
        ]
        return compact.rows_of(self._run, records, self._end, **header)


def _bare_key(each: PendingCall | Record) -> str:
    if once := each.request.get("once"):  # Its record may be of another request.
        return key_of(each.kind, {"once": once}, "none", "")
    return key_of(each.kind, each.request, each.access, "")


def _outcome(end: AttemptEnded) -> Json:
    return end.result, end.error and (end.error.type, end.error.message)
