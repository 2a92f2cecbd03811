"""Running a flow against its journal alone. Nothing is executed, and a miss is an error."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from pyflow._base.config import Limits
from pyflow._base.protocol import Json, Program
from pyflow._base.text import count
from pyflow._engine import ending
from pyflow._engine.effect import Effects, KeyInputs, PendingCall
from pyflow._engine.flow import Flow
from pyflow._journal import events
from pyflow._journal.events import AttemptEnded
from pyflow._journal.explain import Explainer, describe_miss
from pyflow._journal.fold import Attempt, Run
from pyflow._journal.matching import Matcher
from pyflow._journal.record import Record
from pyflow._journal.redaction import Recogniser, Redactor
from pyflow._sandbox.channel import ChildLost, Logged
from pyflow._sandbox.launcher import Child
from pyflow.errors import UsageError

DIVERGED = "ReplayDiverged"


@dataclass(kw_only=True)
class Replay:
    """What to replay `run` with. Whatever is `None` is as the journal has it."""

    run: Run
    run_dir: Path
    program: Program | None = None
    args: dict[str, Json] | None = None
    key_inputs: KeyInputs | None = None
    project: Path | None = None
    """Where to read subflows and skills afresh, since they are as much the flow as its file."""
    redact: Callable[[Json], Json] | None = None
    """Applied to each request before it is matched. A redacted journal has its own default."""
    matcher: Callable[[list[Record]], Matcher[PendingCall]] = Matcher
    unconfined: bool = False
    delivered: list[tuple[PendingCall, Record]] = field(default_factory=list)
    """Filled in as it goes: each call, and the record that answered it."""

    async def play(self, child: Child, effects: Effects) -> Run:
        """The report has the error type `DIVERGED` if the flow does not do what was recorded."""
        began, recorded = time.monotonic(), self.run.last
        program = self.program or recorded.program
        if program is None or (program["entry"].startswith("<") and not program["pickle"]):
            raise UsageError(
                "this journal does not hold its flow's source: name it with --flow FILE"
            )
        limits = Limits.model_validate(recorded.limits)
        key_inputs = self.key_inputs or KeyInputs.model_validate(recorded.key_inputs)
        key_inputs.checkout = recorded.key_inputs.get("checkout", {})
        flow = Flow(child, limits, key_inputs, effects, redact=self.redact or self._recogniser())
        await flow.load(
            program,
            recorded.args if self.args is None else self.args,
            seed=self.run.header.seed,
            wall=self.run.header.at,
            unconfined=self.unconfined,
        )
        attempt = Attempt(recorded.number + 1, time.time())
        played = replace(self.run, attempts=[*self.run.attempts, attempt])

        def log(logged: Logged) -> None:
            attempt.logs.append(
                events.Logged(text=logged.text, level=logged.level, phase=logged.phase)
            )

        flow.on_log = log
        try:
            end = await self._drive(flow, played)
        except ChildLost as error:
            end = ending.failure("FlowError", str(error))
        attempt.end = structs.replace(end, seconds=time.monotonic() - began)
        return played

    def _recogniser(self) -> Recogniser | None:
        if not self.run.header.redacted:
            return None
        requests = (record.request for record in self.run.last.records)
        return Recogniser(requests, Redactor.here(self.project))

    async def _drive(self, flow: Flow, played: Run) -> AttemptEnded:
        # As the last attempt used them: whatever a later one would set aside, this one did not.
        records = sorted(self.run.last.records, key=lambda record: record.number)
        matcher = self.matcher(records)
        shown: dict[str, Record] = {}

        def dismiss(id: str) -> None:
            if id in shown:
                shown[id].dismissed = True

        flow.on_dismiss = dismiss
        await flow.start(matcher)
        while flow.ending is None:
            call = matcher.next_recorded()
            if call is None:
                return self._stuck(matcher, played)
            record = self._refreshed(call)
            if record.status == "ok" and (problem := await flow.problem(call, record.value)):
                matcher.refuse(call, f"the recorded answer no longer validates ({problem})")
                continue
            self.delivered.append((call, record))
            shown[record.id] = replace(
                record, label=call.label, phase=call.phase, number=call.number, dismissed=False
            )
            played.last.records.append(shown[record.id])
            await flow.deliver(call, record)
        return self._compared(ending.of_flow(flow.ending, played), matcher.unclaimed())

    def _refreshed(self, call: PendingCall) -> Record:
        assert call.record is not None
        if self.project is None:
            return call.record
        value = call.arguments.for_a_test(call.record.value, self.project)
        return call.record if value is call.record.value else replace(call.record, value=value)

    def _stuck(self, matcher: Matcher[PendingCall], played: Run) -> AttemptEnded:
        calls, end = matcher.take_live(), self.run.last.ending
        missed = [call for call in calls if call.record is None or call.why]
        # What finished while the run was being stopped leads to calls that it never got to make.
        cut_short = end.status == "interrupted" and self.program is None and self.args is None
        # A call that was stale was never given its record.
        waited = end.status == "paused" and end.stale and self.program is None and self.args is None
        if (
            cut_short
            or waited
            or (not missed and end.status in ("paused", "interrupted", "braked"))
        ):
            played.last.records += [c.record for c in calls if c.record and c.record.question]
            return AttemptEnded(status=end.status, brake=end.brake, finished=False)
        # A timeout is sent live on account of another call, which is the one to tell of.
        call = min(missed or calls, key=lambda call: (call.is_timeout, call.number))
        used = set(self.run.last.records)
        explainer = Explainer(self.run, lambda r: matcher.is_claimed(r) or r not in used)
        message = describe_miss(call, explainer.counterpart(call), matcher.unclaimed(), used)
        if len(missed) > 1:
            message += f"\n({count(len(missed) - 1, 'other call')} had no answer either)"
        if self.run.damaged:
            lines = ", ".join(map(str, self.run.damaged[:20]))
            message += f"\nThe journal is damaged at line {lines}"
        return ending.failure(DIVERGED, message)

    def _compared(self, end: AttemptEnded, unused: list[Record]) -> AttemptEnded:
        recorded = self.run.last.ending
        if unused and (end.status != "failed" or recorded.status == "failed"):
            labels = ", ".join(f"`{record.label}`" for record in unused[:5])
            message = f"the flow did not ask for {count(len(unused), 'recorded call')}: {labels}"
            return ending.failure(DIVERGED, message)
        unchanged = self.program is None and self.args is None and recorded.finished
        if unchanged and end.status != "failed" and end.result != recorded.result:
            return ending.failure(DIVERGED, "every call matched, but the flow's result is another")
        refused = any(record.braked for _, record in self.delivered)
        if recorded.status == "braked" and (refused or self.program is None or end.status != "ok"):
            error = end.error if recorded.error else None
            return structs.replace(end, status="braked", brake=recorded.brake, error=error)
        return end
