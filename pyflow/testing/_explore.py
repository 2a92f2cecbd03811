"""Running one flow under many schedules, to find a result that depends on which call ends first.

A schedule is a number. It decides how long each call takes in virtual time, and which calls fail.
Schedule 0 changes nothing, odd ones reorder, and even ones fail agent calls too.
"""

import difflib
import glob
import json
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Unpack

from pyflow._api.reports import Report
from pyflow._api.runs import Effect, FlowSource, LiveCall, outcome_of
from pyflow._api.undo import undo
from pyflow._base.clock import current_clock
from pyflow._base.text import headline
from pyflow.errors import AgentError, FlowError, UsageError
from pyflow.testing._fake import restart_scripts
from pyflow.testing._options import Shared, checked_options
from pyflow.testing._simulation import simulate
from pyflow.vendors import Vendor

_INJECTED = "a failure injected by explore"
_TICK = 1e-5


class BrokenSchedule(AssertionError):
    """The flow broke under the schedule `seed`, and this is the `report` of that run."""

    def __init__(self, message: str, *, seed: int, report: Report) -> None:
        super().__init__(message)
        self.seed = seed
        self.report = report


async def explore(
    flow: FlowSource,
    vendor: Vendor,
    *,
    schedules: int = 20,
    failures: float = 0.2,
    seed: int | None = None,
    check: Callable[[Report], object] | None = None,
    **options: Unpack[Shared],
) -> list[Report]:
    """Run `flow` undisturbed, then under `schedules` others or under `seed` alone.

    Raises `BrokenSchedule` if another order gives another outcome, or if a failed call leads to
    any error but its own. `check(report)` replaces both rules: it asserts what has to hold.
    `failures` is the share of agent calls that fail in every second schedule.
    """
    __tracebackhide__ = True
    can = vendor.capabilities if isinstance(vendor, Vendor) else None
    if not (can and can.simulated and can.virtual_time):
        raise UsageError("explore runs a flow many times, so it takes a fake vendor and no other")
    if schedules < 1 or not 0 <= failures <= 1:
        raise UsageError("explore takes schedules=1 or more, and failures between 0 and 1")
    given = checked_options(flow, options, Shared)
    reports: list[Report] = []
    numbers = [*dict.fromkeys(range(schedules + 1) if seed is None else (0, seed))]
    for number in numbers:
        schedule = _Schedule(number, failures)
        restart_scripts(vendor)
        with tempfile.TemporaryDirectory(prefix="pyflow-explore-") as run_dir:
            report = await simulate(
                replace(given, vendor=vendor, around=schedule.hold), Path(run_dir)
            )
            reports.append(report)
            try:
                if check is None:
                    _judge(report, reports[0], schedule.failed)
                elif await outcome_of(check, report) is False:
                    raise AssertionError("check gave False")
            except Exception as error:
                message = schedule.describe(report, str(error) or repr(error))
                raise BrokenSchedule(message, seed=number, report=report) from (check and error)
            if number != numbers[-1] and report.files_changed[0]:
                await _take_back(Path(run_dir))
    return reports


async def _take_back(run_dir: Path) -> None:
    """So that the next schedule starts from the same files. What may be a person's stays."""
    done = await undo(run_dir)
    if done.unsure:
        done = await undo(run_dir, keep=[*map(glob.escape, done.unsure)])
    if done.problem:
        raise UsageError(f"explore cannot take a schedule's changes back: {done.problem}")


class _Schedule:
    """Holds back, or fails, each call."""

    def __init__(self, seed: int, failures: float) -> None:
        self.failed: list[str] = []
        self._seed, self._dice = seed, Random(seed)
        self._failures = failures if seed and seed % 2 == 0 else 0
        self._last_start = 0.0

    @asynccontextmanager
    async def hold(self, effect: Effect, call: LiveCall) -> AsyncIterator[None]:
        clock = current_clock.get()
        assert clock is not None
        if effect.is_pause:
            yield
            return
        # Spread widely, so that one item can get stages ahead; and too short for a sane timeout.
        delay = 10 ** self._dice.uniform(-2, 0) if self._seed else 0
        fails = self._dice.random() < self._failures and effect.is_agent
        # Virtual time stands still during real work, such as a read. With a moment of its own for
        # each start, no two pieces of it can race.
        self._last_start = max(self._last_start, clock.now()) + _TICK
        await clock.sleep(self._last_start - clock.now())
        failure = None
        try:
            if fails:
                self.failed.append(call.record.label)
                raise AgentError(_INJECTED, kind="timeout")
            yield
        except FlowError as error:
            failure = error
        if delay:
            await clock.sleep(delay)
        if failure:
            raise failure

    def describe(self, report: Report, problem: str) -> str:
        if not self._seed:
            return f"the flow breaks even when it is left undisturbed: {problem}"
        records = [each for each in report.records if each.finished]
        ended = sorted(records, key=lambda record: record.order)
        labels = [each.label for each in ended]
        lines = [f"the flow breaks under schedule {self._seed}: {problem}"]
        lines.append(f"Calls ended in this order: {headline(', '.join(labels), 600)}")
        if self.failed:
            lines.append(f"These were made to fail: {headline(', '.join(self.failed), 600)}")
        return "\n".join([*lines, f"To run this schedule alone: explore(..., seed={self._seed})"])


def _judge(report: Report, undisturbed: Report, failed: list[str]) -> None:
    if (error := report.error) and not (failed and _INJECTED in error.message + error.traceback):
        raise AssertionError(f"{error.type}: {error.message}\n{error.traceback}".rstrip())
    if report.status in ("paused", "braked"):
        causes = [report.brake.message] if report.brake else [p.question for p in report.pending]
        raise AssertionError(f"it ends {report.status}: {', '.join(causes)}")
    ours, theirs = (
        json.dumps({"status": each.status, "result": each.result}, indent=1, sort_keys=True)
        for each in (report, undisturbed)
    )
    if not failed and ours != theirs:
        diff = difflib.unified_diff(
            theirs.split("\n"), ours.split("\n"), "undisturbed", "this schedule", lineterm=""
        )
        raise AssertionError("\n".join(["its outcome is another", *list(diff)[:60]]))
