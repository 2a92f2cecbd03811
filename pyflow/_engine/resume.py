"""Which records a resume retires before it begins, and what it warns of."""

from collections.abc import Callable, Mapping
from functools import cache

from msgspec import Struct

from pyflow._engine.effect import Effect
from pyflow._engine.options import RunOptions
from pyflow._journal import revisions
from pyflow._journal.events import PROJECT
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._workspace import rules


class Review(Struct):
    """What a resume decides before its flow starts."""

    revision: int = 1
    run_again: dict[str, str] = {}
    """The records that have to run again if they are requested, and why."""
    left_behind: list[str] = []
    warnings: list[str] = []


class Reviewer:
    """`rewinds` says whether a tree's superseded writes will be taken back."""

    def __init__(
        self, run: Run, effects: Mapping[str, Effect], rewinds: Callable[[str], bool]
    ) -> None:
        self._run, self._effects, self._rewinds = run, effects, rewinds
        self._acted_on = cache(lambda: rules.acted_on(run))
        self._warnings: list[str] = []

    def review(self, fingerprint: str, options: RunOptions) -> Review:
        run = self._run
        outdated = {
            record.id: why
            for record in revisions.counting(run)
            if record.finished and record.status != "cancelled"
            if (why := self._changed(record) or self._effect(record).outdated(record))
        }
        outdated = (self._stale() if options.redo_stale else {}) | outdated
        run_again = {id: why for id, why in outdated.items() if not self._is_final(run.records[id])}
        run_again |= revisions.redone(run, options.redo)
        failures = revisions.failures_to_retry(
            run,
            stands=lambda record: self._effect(record).failure_stands(record),
            is_pause=lambda record: self._effect(record).is_pause,
        )
        if run.damaged:
            lines = ", ".join(map(str, run.damaged[:20]))
            self._warnings.append(
                f"the journal is damaged at line {lines}: what was recorded there runs again"
            )
        # New input can lead the flow elsewhere just as new source can.
        is_new = bool(run_again) or fingerprint != run.last.fingerprint
        left_behind = self._left_behind() if is_new else []
        return Review(run.last.revision + is_new, failures | run_again, left_behind, self._warnings)

    def _effect(self, record: Record) -> Effect:
        return self._effects.get(record.kind) or Effect()

    def _is_final(self, record: Record) -> bool:
        return self._effect(record).is_final(record)

    def _changed(self, record: Record) -> str | None:
        """Why a call runs again because of an outside edit."""
        paths, are_known = rules.changed_inputs(self._run, record)
        if not paths:
            return None
        rule = self._effect(record).runs_again
        if rule != "always":
            is_enough = are_known or rule == "for any edit"
            if record.wrote or not is_enough or record in self._acted_on():
                return None
        return rules.why_changed(paths)

    def _stale(self) -> dict[str, str]:
        run, run_again, kept = self._run, {}, 0
        for entry in rules.stale(run, flow_ended=False):
            record = run.records[entry.id]
            if record.used_in == run.last.number and record.current and not self._is_final(record):
                trees = self._effect(record).trees_of(record)
                if record.wrote and not all(map(self._rewinds, trees)):
                    kept += 1
                else:
                    run_again[record.id] = entry.why
        if kept:
            self._warnings.append(
                f"--redo-stale leaves out {kept} of the stale calls: they wrote, and run again "
                "only with --rewind"
            )
        return run_again

    def _left_behind(self) -> list[str]:
        """A record stays if its trees can be brought back to how it found them."""
        attempts = [each for each in self._run.attempts if each.revision == self._run.last.revision]
        wrote_in = {record.ran_in for record in self._run.records.values() if record.wrote}
        unwound = {tree for each in attempts for tree in each.left_in}
        if not all(each.rewinds for each in attempts if each.number in wrote_in):
            unwound.add(PROJECT)

        def stays(record: Record) -> bool:
            effect = self._effect(record)
            trees = effect.trees_of(record) or [PROJECT]
            can_rewind = all(self._rewinds(tree) and tree not in unwound for tree in trees)
            return (can_rewind and not effect.reaches_past_the_files) or effect.is_final(record)

        return [each.id for each in revisions.left_behind(self._run) if not stays(each)]
