"""A client's runs, which go on in this process so that they can share one allowance.

They are ordinary runs. When the process ends they are interrupted, and a later one resumes them.
"""

import hashlib
import json
import shutil
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from pyflow._api import background, history, reports, runs
from pyflow._api.reports import RunView
from pyflow._api.runs import Controls, RunOptions, events
from pyflow._base import atomic
from pyflow._base.faults import internal_error
from pyflow._base.os_errors import explained
from pyflow._base.protocol import Json
from pyflow._mcp.allowance import Allowance
from pyflow._mcp.register import Entry, Kind, Register
from pyflow.errors import UsageError

_POLL = 0.02
_BEGIN_SECONDS = 45
_STOP_SECONDS = 45
# Each run has a process of its own, even while it waits for its turn.
_MOST_WAITING = 64
_NOUNS = {"hire": "agent call", "flow": "flow run", None: "agent call or flow run"}


@asynccontextmanager
async def open_runner(allowance: Allowance) -> AsyncIterator["Runner"]:
    with closing(Register(allowance.project)) as register:
        async with anyio.create_task_group() as group:
            runner = Runner(allowance, register, group)
            try:
                yield runner
            finally:
                await runner.close()


class Runner:
    def __init__(self, allowance: Allowance, register: Register, group: TaskGroup) -> None:
        self.allowance, self.register, self._group = allowance, register, group
        self._controls: dict[str, Controls] = {}
        self._starting: set[str] = set()
        self._refusals: dict[str, str] = {}
        self._closing = self._abandoning = False

    def find(self, id: str, kind: Kind | None = None) -> Entry:
        entry = self.register.find("id", id)
        if entry is None or kind not in (None, entry.kind):
            unknown = f"there is no {_NOUNS[kind]} {id!r:.80} here. `status` lists the latest"
            raise UsageError(self._refusals.get(id, unknown))
        return entry

    def repeated(self, key: str | None, request: Json) -> Entry | None:
        """What was started under this key before, which has to have been the same request."""
        entry = self.register.find("key", key)
        if entry and entry.digest != _digest(request):
            raise UsageError(
                f"the key {key!r} was used for another request, the {_NOUNS[entry.kind]} "
                f"{entry.id}. Use a new key for new work"
            )
        return entry

    def start(
        self,
        kind: Kind,
        key: str | None,
        request: Json,
        options: RunOptions,
        continues: str | None = None,
        source: str | None = None,
    ) -> tuple[Entry, bool]:
        """Start a run, unless another request has just done so. Says whether it is new."""
        self._check_room()
        while not (entry := self.register.claim(kind, key, _digest(request), continues)):
            if entry := self.repeated(key, request):
                return entry, False
            if later := self.register.find("continues", continues):
                raise UsageError(
                    f"{continues} was already continued by {later.id}. A conversation goes on "
                    "only from its last turn, so continue that one"
                )
            # What was in the way has since come to nothing.
        self._launch(entry, replace(options, run_id=entry.id), source)
        return entry, True

    def resume(self, entry: Entry, options_for: Callable[[RunView], RunOptions | None]) -> bool:
        """Resume a run that nobody is running, if `options_for` gives options for it."""
        if self._is_busy(entry) or not self.register.hold(entry):
            return False
        options = None
        try:
            self._check_journal(entry)
            run_dir = self.register.run_dir(entry)
            if wanted := options_for(reports.report(run_dir)):
                self._check_room()
                options = replace(wanted, run_dir=run_dir)
                self._launch(entry, options)
        finally:
            if options is None:
                self.register.release(entry)
        return options is not None

    def _check_room(self) -> None:
        if self._closing:
            raise UsageError("the server is shutting down")
        if len(self._controls) >= self.allowance.limits.parallel + _MOST_WAITING:
            raise UsageError(
                f"{len(self._controls)} agent calls and flow runs are under way. "
                "Wait for some to end"
            )

    def _launch(self, entry: Entry, options: RunOptions, source: str | None = None) -> None:
        self._controls[entry.id] = options.controls
        self._starting.add(entry.id)
        self._refusals.pop(entry.id, None)
        self._group.start_soon(self._run, entry, options, source)

    async def _run(self, entry: Entry, options: RunOptions, source: str | None) -> None:
        def note_beginning(event: events.Event, run: RunView) -> None:
            if isinstance(event, events.AttemptBegan):
                self._starting.discard(entry.id)
                self.register.mark(entry, "begun")

        try:
            if source is not None:
                options.flow = keep_source(source, self.register.run_dir(entry))
            await runs.start(options, note_beginning)
            if options.controls.cancelled and not self._abandoning:  # By `pyflow stop`, perhaps.
                self.register.mark(entry, "stopped")
        except Exception as error:  # One run's trouble must not end the others.
            expected = isinstance(error, UsageError)
            self._refusals[entry.id] = str(error if expected else internal_error(error))
            if not self.register.has_journal(entry):
                shutil.rmtree(self.register.run_dir(entry), ignore_errors=True)
                with suppress(UsageError):
                    self.register.forget(entry)
        finally:
            del self._controls[entry.id]
            self._starting.discard(entry.id)
            self.register.release(entry)

    def _is_busy(self, entry: Entry) -> bool:
        """Whether it is being run: here, by another server, or by `pyflow resume`."""
        return self.register.is_held(entry) or history.is_running(self.register.run_dir(entry))

    def _check_journal(self, entry: Entry) -> None:
        if not self.register.has_journal(entry):
            raise UsageError(
                f"the run {entry.id} has been removed, as `pyflow gc` does to old ones. "
                "To do its work again, start it anew, under a new key"
            )

    async def report(self, entry: Entry, wait: float = 0) -> RunView:
        """The run's report once it has ended, or as it stands after `wait` seconds."""
        began = time.monotonic()
        while busy := self._is_busy(entry):
            has_begun = entry.id not in self._starting and self.find(entry.id).begun
            if time.monotonic() - began >= (wait if has_begun else _BEGIN_SECONDS):
                if has_begun:
                    break
                raise UsageError(f"the run {entry.id} is slow to begin. Ask for it again")
            await anyio.sleep(_POLL)
        entry = self.find(entry.id)
        # Said once: a resume that was refused must not hide what the run had come to before.
        if refusal := self._refusals.pop(entry.id, None):
            raise UsageError(refusal)
        self._check_journal(entry)
        report = await anyio.to_thread.run_sync(reports.report, self.register.run_dir(entry))
        if busy and report.status == "interrupted":  # Another server may be about to resume it.
            return replace(report, status="running")
        return report

    async def stop(self, entry: Entry) -> None:
        """Cancel the run's calls, if it has any, and wait for it to end."""
        self.register.mark(entry, "stopped")
        with anyio.move_on_after(_STOP_SECONDS):
            while self._is_busy(entry):
                if controls := self._controls.get(entry.id):
                    controls.cancel()
                elif self.register.has_journal(entry):
                    background.request_stop(self.register.run_dir(entry))
                await anyio.sleep(_POLL)
            self._refusals.pop(entry.id, None)
            return
        raise UsageError(f"{entry.id} was asked to stop, and has not in {_STOP_SECONDS} s")

    async def close(self, *, patiently: bool = False) -> None:
        """Interrupt every run, to be resumed later. `patiently` lets calls under way finish."""
        self._closing, self._abandoning = True, not patiently
        for controls in self._controls.values():
            (controls.drain if patiently else controls.cancel)()
        while self._controls:
            await anyio.sleep(_POLL)


def keep_source(source: str, run_dir: Path) -> Path:
    """Keep a flow that is given as text in its run's folder, for any later resume.

    Its name comes from its text, so that runs of one source give estimates for each other.
    """
    data = source.encode(errors="replace")
    path = run_dir / f"source_{hashlib.sha256(data).hexdigest()[:8]}.py"
    with explained(f"keep the flow in {run_dir}", UsageError):
        run_dir.mkdir(mode=0o700, exist_ok=True)
        atomic.replace(path, data)
    return path


def _digest(request: Json) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
