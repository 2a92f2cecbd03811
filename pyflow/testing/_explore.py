"""Running one flow under many schedules, to find a result that depends on which call ends first.

A schedule is a number. It decides how long each call takes in virtual time, and which calls fail.
Both are drawn for the call and not from one stream, so a schedule does not depend on which call
happens to start first. Schedule 0 changes nothing, odd ones reorder, and even ones fail calls too.
"""

import difflib
import json
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, Unpack

from pyflow import _clock
from pyflow._api import runs
from pyflow._engine.effect import ask_stand_in
from pyflow._engine.launcher import launch
from pyflow._engine.plan import FlowSource, Order
from pyflow._journal.report import Report
from pyflow._text import headline
from pyflow.errors import AgentError, UsageError
from pyflow.testing._fake import raising_mistakes, rewind
from pyflow.testing._options import Shared, order_of
from pyflow.vendors import Emit, Request, Vendor

_INJECTED = "a failure injected by explore"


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
    if not (isinstance(vendor, Vendor) and vendor.capabilities.simulated):
        raise UsageError("explore runs a flow many times, so it takes a fake vendor and no other")
    if schedules < 1 or not 0 <= failures <= 1:
        raise UsageError("explore takes schedules=1 or more, and failures between 0 and 1")
    order = order_of(flow, options, Shared)
    reports: list[Report] = []
    for number in range(schedules + 1) if seed is None else dict.fromkeys((0, seed)):
        schedule = _Schedule(vendor, number, failures)
        with raising_mistakes(vendor):
            report = await schedule.run(order)
        reports.append(report)
        try:
            if check is None:
                _judge(report, reports[0], schedule.failed)
            elif await ask_stand_in(check, report) is False:
                raise AssertionError("check gave False")
        except Exception as error:
            message = schedule.describe(report, str(error) or repr(error))
            raise BrokenSchedule(message, seed=number, report=report) from (check and error)
    return reports


class _Schedule:
    """A vendor that holds back, or fails, the answers of another."""

    def __init__(self, vendor: Vendor, seed: int, failures: float) -> None:
        self.capabilities = replace(vendor.capabilities, virtual_time=True)
        self.release, self.aclose = vendor.release, vendor.aclose
        self.failed: list[str] = []
        self._vendor, self._seed = vendor, seed
        self._failures = failures if seed and seed % 2 == 0 else 0
        self._seen = Counter[str]()

    async def run(self, order: Order) -> Report:
        async def commands(argv: list[str]) -> Any:
            assert order.commands is not None
            await self._dawdle(self._dice(argv))
            return await ask_stand_in(order.commands, argv)

        rewind(self._vendor)
        with tempfile.TemporaryDirectory(prefix="pyflow-explore-") as run_dir:
            return await runs.start(
                replace(
                    order,
                    vendor=self,
                    commands=order.commands and commands,
                    isolated=True,
                    run_dir=Path(run_dir),
                    child=launch(warm=True),
                )
            )

    async def turn(self, request: Request, emit: Emit) -> str:
        dice = self._dice([request.label, request.prompt])
        try:
            if dice.random() < self._failures:
                self.failed.append(request.label or headline(request.prompt))
                # Of a kind that the engine does not try again, so that the flow gets to see it.
                raise AgentError(_INJECTED, kind="timeout")
            answer = await self._vendor.turn(request, emit)
        except AgentError:
            await self._dawdle(dice)
            raise
        await self._dawdle(dice)
        return answer

    def _dice(self, call: object) -> Random:
        name = ascii(call)
        self._seen[name] += 1
        return Random(f"{self._seed} {self._seen[name]} {name}")

    async def _dawdle(self, dice: Random) -> None:
        # Spread widely, so that one item can get stages ahead; and too short for a sane timeout.
        if self._seed:
            await _clock.sleep(10 ** dice.uniform(-2, 0))

    def describe(self, report: Report, problem: str) -> str:
        if not self._seed:
            return f"the flow breaks even when it is left undisturbed: {problem}"
        records = [each for each in report._run.last.records if each.finished]
        ended = sorted(records, key=lambda record: record.order)
        labels = [each.label for each in ended if each.kind in ("agent", "command")]
        lines = [f"the flow breaks under schedule {self._seed}: {problem}"]
        lines.append(f"Calls ended in this order: {headline(', '.join(labels), 600)}")
        if self.failed:
            lines.append(f"These were made to fail: {headline(', '.join(self.failed), 600)}")
        return "\n".join([*lines, f"To run this schedule alone: explore(..., seed={self._seed})"])


def _judge(report: Report, undisturbed: Report, failed: list[str]) -> None:
    if (error := report.error) and not (failed and _INJECTED in error.message + error.traceback):
        raise AssertionError(f"{error.type}: {error.message}\n{error.traceback}".rstrip())
    ours, theirs = (
        json.dumps({"status": each.status, "result": each.result}, indent=1, sort_keys=True)
        for each in (report, undisturbed)
    )
    if not failed and ours != theirs:
        diff = difflib.unified_diff(
            theirs.split("\n"), ours.split("\n"), "undisturbed", "this schedule", lineterm=""
        )
        raise AssertionError("\n".join(["its outcome is another", *list(diff)[:60]]))
