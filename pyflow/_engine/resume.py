"""Applying `_reuse.rules` to an attempt: to each record as the flow asks for it, and at the end."""

from collections import Counter, deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache, cached_property
from itertools import takewhile

from anyio.to_thread import run_sync

from pyflow._base.text import first_few
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.effect import Effects, PendingCall
from pyflow._engine.flow import Flow
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracking.rewinding import Rewinder, Waits
from pyflow._engine.tracking.tracker import Tracker
from pyflow._files.changed import owners
from pyflow._journal.causes import following
from pyflow._journal.events import Noted, Stale
from pyflow._journal.file_log import Step
from pyflow._journal.fold import Run
from pyflow._journal.matching import Matcher
from pyflow._journal.record import Record
from pyflow._reuse.rules import Rules, Verdict, together_with
from pyflow._reuse.unseen import Unseen
from pyflow._sandbox.launcher import launched
from pyflow.errors import FlowError

_ANSWERS = ("--redo-stale", "--keep-stale")


class Resumer:
    def __init__(
        self,
        recorder: Recorder,
        config: ResolvedConfig,
        tracker: Tracker,
        rewinder: Rewinder,
        kinds: Effects,
    ) -> None:
        self._recorder, self._run, self._config = recorder, recorder.run, config
        self._tracker, self._rewinder, self._kinds = tracker, rewinder, kinds
        self._made: set[Record] = set()
        self._is_plain = True
        """Whether nobody has edited a file, and every write is in the files."""
        self._unseen: dict[Record, list[str]] = {}
        self._digests: dict[Record, str] = {}
        written = (each for each in self._run.records.values() if each.steps and each.finished)
        self._not_given = dict.fromkeys(sorted(written, key=lambda record: record.order))
        """The writes of earlier attempts that this one has not been given, as they had ended."""
        self._first_new_step = len(self._run.files.steps)

    @property
    def _answer(self) -> str | None:
        return self._config.flags.get("stale")

    async def look_ahead(self, again: Collection[str]) -> None:
        """Find the recorded calls that the flow still makes, if any rule can come to need that."""
        files = self._run.files
        await run_sync(self._look_past_the_snapshots)
        is_edited = self._unseen or any(log.edits_at for log in files.trees.values())
        steps = files.steps.values()
        if not is_edited and all(s.is_in and len(s.by) == 1 and not s.absent for s in steps):
            return
        self._is_plain = False
        config, header = self._config, self._run.header
        matcher = matcher_for(self._run)
        with launched() as child, suppress(FlowError):
            flow = Flow(child, config.limits, config.key_inputs, self._kinds)
            unconfined = config.flags.get("unconfined", False)
            await flow.load(
                config.program, config.args, seed=header.seed, wall=header.at, unconfined=unconfined
            )
            await flow.start(matcher)
            while flow.ending is None and (call := matcher.next_recorded()) and call.record:
                await flow.deliver(call, call.record)
        self._made = {each for each in self._run.records.values() if matcher.is_claimed(each)}
        writes = {each for each in self._made if each.id in again and each.wrote}
        self._made -= writes | following(writes, self._made)  # Their keys are about to change.
        self._rewinder.still_made = self._made

    def _look_past_the_snapshots(self) -> None:
        """At git's revisions, and at folders that git ignores or that lie outside. It blocks."""
        tracker = self._tracker

        @cache
        def unseen_in(tree: str) -> Unseen | None:
            if not tracker.is_on_disk(tree):
                return None
            return Unseen(tracker.on_disk(tree), tracker.last_files(tree), self._run)

        for record in self._run.records.values():
            inputs = record.inputs if record.counts else None
            if inputs and (inputs.found or inputs.revisions) and (unseen := unseen_in(inputs.tree)):
                written = tracker.log(inputs.tree).steps_at
                if changed := [name for name in unseen.changed(inputs) if name not in written]:
                    self._digests[record] = unseen.digest(inputs)
                    if record.kept_with != self._digests[record]:
                        self._unseen[record] = changed

    @cached_property
    def _rules(self) -> Rules:
        rules = Rules(self._run, self._made, self._tracker.contents, self._unseen)
        return rules.if_redone() if self._answer == "redo" else rules

    @cached_property
    def _rules_beyond(self) -> Rules:
        """For calls that come after a new one. The flow is taken to go on as it did."""
        ended = [each.number for each in self._run.attempts if each.ending.returned]
        records = (each for each in self._run.records.values() if each.current)
        recent = {each for each in records if each.used_in >= max(ended, default=0)}
        return Rules(self._run, recent | self._made, self._tracker.contents, self._unseen)

    def forecast(self) -> tuple[list[int], deque[Record]]:
        """The checksums of the last attempt's requests, by number. And the records that are sure to
        be reused, in this order, for as long as the flow makes just those requests."""
        run, sure = self._run, deque[Record]()
        if len(run.attempts) < 2 or not self._is_plain:
            return [], sure
        before = run.attempts[-2]
        if before.key_inputs != run.last.key_inputs:
            return [], sure
        checksums = [0] * (max((each.number for each in before.records), default=0) + 1)
        for record in before.records:
            checksums[record.number] = record.checksum
        keys = Counter(each.key for each in run.records.values() if each.current)
        for record in _in_order(each for each in run.records.values() if each.finished):
            is_reused = record.counts and record.used_in == before.number
            is_simple = record.status != "cancelled" and record.kind != "timer" and not record.once
            if is_reused and is_simple and keys[record.key] == 1:
                sure.append(record)
            elif record.steps or keys[record.key] > 1 or is_reused or record.once:
                break
        return checksums, sure

    async def objection(self, call: PendingCall) -> str | None:
        """Why a call runs again, though it has a record. If None, its change is in the files.

        Raises `Waits` if it is stale.
        """
        record = call.record
        assert record is not None
        if record.dropped:
            return record.again
        can_differ = self._run.files.moment or self._unseen
        if call.cancelled:  # Nothing waits for it, so nobody is asked about its half.
            with suppress(Waits):
                await self._rewinder.restore(record)
        elif can_differ and (why := await self._judge(record)):
            self._rewinder.refused.append(record)
            return why
        if record.ran_for_good and call.key != record.key and not self._answer:
            why = "it runs only once, and it or the writes before it have changed"
            self._ask(record, Verdict(why, []))
        self._not_given.pop(record, None)
        return None

    async def _judge(self, record: Record) -> str | None:
        rules = self._rules if record in self._made else self._rules_beyond
        verdict = rules.verdict(record)
        if verdict and verdict.is_stale and self._answer == "keep":
            self._recorder.write(Noted(id=record.id, kept=self._digests.get(record, "")))
        elif verdict and verdict.is_stale and self._answer is None:
            self._ask(record, verdict)
        elif verdict and not verdict.is_only_absent:
            return verdict.why
        if why := self._changed_by_the_run(record, rules) or self._falls_with(record, rules):
            return why
        if not record.steps:
            return None
        is_wanted_back = verdict is not None and self._answer == "redo"
        if await self._rewinder.would_land_unchecked(record, absent_too=is_wanted_back):
            return "its target has moved"
        obstacles = await self._rewinder.restore(record, absent_too=is_wanted_back)
        if not obstacles:
            return None
        why = f"its change cannot be put back: {obstacles}"
        if self._answer == "redo" and not record.ran_for_good:
            return why
        if self._answer is None:
            self._ask(record, Verdict(why, obstacles.conflicts))
        self._rewinder.do_without(record)
        self._recorder.write(Noted(id=record.id, kept=self._digests.get(record, "")))
        return None

    def _ask(self, record: Record, verdict: Verdict) -> None:
        stale = Stale(record.id, record.label, verdict.why, verdict.paths, _ANSWERS)
        self._rewinder.questions[record.id] = stale
        raise Waits

    def questions(self) -> tuple[Stale, ...]:
        """Those that calls wait on, and the other stale calls that the same answer is for."""
        asked = dict(self._rewinder.questions)
        if behind := self._rewinder.behind_a_question():
            rules = self._rules.if_redone()
            now = self._run.last.number  # Merges take turns, so the next may not have been reached.
            given = (each for each in self._made if each.used_in == now or each.is_merge)
            for each in _in_order({*behind, *given}):
                if each.id not in asked and (found := rules.verdict(each)) and found.is_stale:
                    asked[each.id] = Stale(each.id, each.label, found.why, found.paths, _ANSWERS)
        return tuple(asked.values())

    def _changed_by_the_run(self, record: Record, rules: Rules) -> str | None:
        """It saw a write that this attempt has not been given, or this attempt has made one."""
        if record.inputs is None:
            return None
        earlier = takewhile(lambda write: write.order < record.order, self._not_given)
        seen = [s for write in earlier for s in write.steps if s.was_in(record.inputs.moment)]
        waiting = self._rewinder.behind_a_question() if seen else set()
        # A write that has stayed in the files counts as an edit, and a merge is history.
        lacking = [
            s for s in seen if not (s.is_left or s.merge) and waiting.isdisjoint(self._owners(s))
        ]
        for step in (*lacking, *self._new_steps()):
            if step.tree == record.inputs.tree and (paths := rules.saw(record, step)):
                labels = [f"`{each.label}`" for each in self._owners(step)]
                return f"{first_few(paths, 3)} changed with {first_few(labels, 3)}"
        return None

    def _new_steps(self) -> list[Step]:
        files, now = self._run.files, self._run.last.number

        def is_new(write: Record) -> bool:
            is_merged_again = write.is_merge and write.restored_in == now
            return write.finished and write.ran_in == now and not is_merged_again

        numbers = range(self._first_new_step + 1, len(files.steps) + 1)
        return [s for s in files.numbered(numbers) if s.is_in and all(map(is_new, self._owners(s)))]

    def _owners(self, step: Step) -> list[Record]:
        return owners(self._run, [step])

    def _falls_with(self, record: Record, rules: Rules) -> str | None:
        """A change that overlapping calls share cannot be taken back for one of them alone."""
        for other in sorted(together_with(self._run, record), key=lambda each: each.rank):
            is_unasked = record in self._made and other not in self._made
            is_cut_short = not (other.finished or other.goes_on_in_place)
            verdict = rules.verdict(other)
            if verdict and verdict.is_stale and self._answer is None:
                why = f"it shares a change with `{other.label}`"
                self._ask(record, Verdict(why, verdict.paths))
            is_redone = verdict and not verdict.is_only_absent and self._answer != "keep"
            if is_unasked or is_cut_short or is_redone or not other.counts:
                return f"it shares a change with `{other.label}`, which is taken back"
        return None

    def foresee(self) -> None:
        """For a preview, which journals nothing: mark the changed reads that it has not reached."""
        for record in (each for each in self._made if each.used_in < self._run.last.number):
            if (verdict := self._rules.verdict(record)) and not verdict.is_stale:
                record.again = record.again or verdict.why

    def built_on_reverted_merges(self) -> list[Stale]:
        """That the flow no longer asks for a merge shows only at its end. By then new calls may
        have seen it. A worktree with such a call has to be opened anew."""
        run, found = self._run, {}
        moves = (move for move in run.last.moves if move.why == "rewind")
        steps = run.files.numbered(number for move in moves for number in move.steps)
        for step in (step for step in steps if step.merge and not step.is_in):
            merge, rules = self._owners(step)[0], self._rules
            for record in run.last.records:
                call = record if record.tree == step.tree else run.records.get(record.tree)
                if not (call and call.inputs and call.tree == step.tree):
                    continue
                is_new = call.ran_in > merge.used_in and step.was_in(call.inputs.moment)
                if is_new and (paths := rules.saw(record, step)):
                    why = f"it saw `{merge.label}`, which has been taken back since"
                    found[call.id] = Stale(call.id, call.label, why, paths)
        for each in found.values():
            self._recorder.write(Noted(id=each.id, again=each.why))
        return list(found.values())

    # Edits that are made while the run goes on

    def stale_now(self, tree: str | None = None) -> list[Stale]:
        """The attempt's calls, or those in one tree, that the last look has shown to be untrue."""
        run, files = self._run, self._run.files
        if not (files.moment and (tree is None or files.tree(tree).edits_at)):
            return []
        given = {each for each in run.last.records if each.finished and not each.replaced}
        rules, found = Rules(run, given, self._tracker.contents, {}), []
        for record in _in_order(given):
            if tree in (None, record.tree) and (verdict := rules.verdict_at_the_end(record)):
                flags = _ANSWERS if verdict.is_stale else ()
                found.append(Stale(record.id, record.label, verdict.why, verdict.paths, flags))
        return found

    async def judge_tree(self, tree: str) -> None:
        """Before a merge: raise `Waits` if the tree has an edit that its calls did not see."""
        tracker = self._tracker
        if not tracker.is_on:
            return
        if not self._recorder.pretends:
            if tracker.has_snapshots and tracker.log(tree).snapshot:
                await tracker.look(tree)
            else:
                tracker.look_at(tree, tracker.log(tree).known)
        if stale := self.stale_now(tree):
            self._rewinder.questions |= {each.id: each for each in stale}
            raise Waits


def _in_order(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: record.order)


def matcher_for(run: Run) -> Matcher[PendingCall]:
    records = [each for each in run.records.values() if each.current]
    final = [each for each in records if each.ran_for_good and not each.again]
    return Matcher(sorted(records, key=lambda record: record.rank), final)
