"""What a resume does with a call that has a record. `docs/replay.md` has the same table.

    current        Its inputs have not changed, and its change is in the files.  It is reused.
    changed read   It is `read_text` or `glob`; or only the run's own writes     It runs again.
                   changed it; or no write or person's answer follows from it,
                   and it is a read command or a read agent whose input changed.
    stale          Anything else.                                                A person is asked.

The journal goes in, and verdicts with their reasons come out. There is no I/O here.
"""

from collections.abc import Collection, Mapping
from functools import cache, cached_property
from typing import NamedTuple, Protocol

from pyflow._base.text import first_few
from pyflow._files.changed import owners
from pyflow._files.states import State, alike, content_of
from pyflow._journal.causes import following, preceding
from pyflow._journal.events import Inputs
from pyflow._journal.explain import BRAKED
from pyflow._journal.file_log import Edit, Step
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._reuse.searches import covers

_FREE_READS = ("read_text", "glob")


class Files(Protocol):
    """What the rules need to know of content."""

    own_sources: Collection[str]
    """The flow, the config and pyflow's logs. They count only for a call seen to read them."""

    def without(self, state: State, before: State, after: State) -> State:
        """`state`, less the change from `before` to `after`. As it is, if that conflicts."""

    def finds(self, tree: str, pattern: str, path: str, state: State) -> bool:
        """Whether a pattern occurs in a file that has this state. True when in doubt."""


class Verdict(NamedTuple):
    """Why a call is not current. Unless it is stale, it runs again."""

    why: str
    paths: list[str]
    is_stale: bool = False
    is_only_absent: bool = False
    """All that is wrong is that its change has left the files."""


def why_changed(paths: list[str]) -> str:
    return f"{first_few(paths, 3)} changed"


class Rules:
    """`made` are the recorded calls that the flow still makes. "Follows from" counts no others.

    `unseen` has each call's changed inputs that are in no snapshot, such as git's revisions.
    """

    def __init__(
        self, run: Run, made: Collection[Record], files: Files, unseen: Mapping[Record, list[str]]
    ) -> None:
        self._run, self._made, self._files, self._unseen = run, made, files, unseen
        self._preceding = cache(preceding)
        self._may_be_redone: set[Record] = set()

    def if_redone(self) -> "Rules":
        """The rules once stale writes run again, and so no longer come before anyone's edit."""
        rules = Rules(self._run, self._made, self._files, self._unseen)
        writes, redone = {each for each in self._made if each.steps}, rules._may_be_redone
        redone |= {each for each in writes if not all(step.is_in for step in each.steps)}
        while stale := {each for each in writes - redone if rules.verdict(each)}:
            redone |= stale | following(stale, writes)
        return rules

    def verdict(self, record: Record) -> Verdict | None:
        """None for a call that is current."""
        is_settled = record.order < self._settled_at.get(record.tree, 0) and not record.is_merge
        if record.is_final or is_settled:
            return None
        known, others = self._edited_inputs(record)
        if paths := known or others:
            why = why_changed(paths)
            return Verdict(why, paths, is_stale=not self._is_changed_read(record, bool(known)))
        if absent := self._absent(record):
            why = f"its change has left {first_few(absent, 3)}"
            return Verdict(why, absent, is_stale=True, is_only_absent=True)
        return None

    def verdict_at_the_end(self, record: Record) -> Verdict | None:
        """While a run goes on, an edit counts only for a command, or a call that read the file."""
        verdict = self.verdict(record)
        is_a_guess = verdict and not verdict.is_only_absent and not self._edited_inputs(record)[0]
        return None if is_a_guess and record.kind != "command" else verdict

    def _is_changed_read(self, record: Record, is_known: bool) -> bool:
        if record.kind in _FREE_READS:
            return True
        is_enough = record.kind == "command" or (is_known and not record.wrote)
        return record.access != "write" and is_enough and record not in self._acted_on

    @cached_property
    def _acted_on(self) -> set[Record]:
        """The calls that a write or a person's answer follows from."""
        return preceding(each for each in self._made if each.has_written or each.is_an_answer)

    @cached_property
    def _settled_at(self) -> dict[str, int]:
        """When each worktree was last merged or discarded. Its calls until then are not judged."""
        in_order = sorted(self._made, key=lambda record: record.order)
        return {each.tree: each.order for each in in_order if each.is_merge or each.is_discard}

    def _edited_inputs(self, record: Record) -> tuple[list[str], list[str]]:
        """The changed files that a call is known to depend on, and those that it may depend on."""
        known = [*self._unseen.get(record, ())]
        if (inputs := record.inputs) is None:
            return known, []
        others: list[str] = []
        edited = self._run.files.tree(inputs.tree).edits_at.keys()
        for path in sorted(edited if inputs.searches or inputs.opaque else edited & inputs.files):
            if not (versions := self._changed(record, inputs, path)):
                continue
            if self._is_known(inputs, path, *versions):
                known.append(path)
            elif path not in self._files.own_sources and self._depends_on_every_file(record):
                others.append(path)
        return list(dict.fromkeys(known)), others

    def _changed(self, record: Record, inputs: Inputs, path: str) -> tuple[State, State] | None:
        """A file as the call saw it and as it is, if they differ but for the run's own writes."""
        log = self._run.files.tree(inputs.tree)
        began = max(inputs.moment, record.kept_at)
        if not (edits := log.edits_since(began, path)):
            return None
        saw, moment = edits[0].was, edits[0].moment - 1
        for edit in edits if path in inputs.files and not record.kept_at else ():
            if alike(edit.now, inputs.files[path]):  # It was edited while the call ran.
                saw, moment = edit.now, edit.moment
                break
        now, steps = log.known[path], log.steps_at.get(path, [])
        # A write that is in both versions need not be taken out of either.
        for step in reversed(steps):
            if step.is_left and step.was_in(began):
                continue
            is_out = not step.is_in or (path in step.absent and not step.was_in(began))
            if step.was_in(moment) and is_out:
                saw = self._files.without(saw, *step.change[path])
            elif step.is_in and not step.was_in(moment):
                now = self._files.without(now, *step.change[path])
        return None if alike(saw, now) or self._led_to(record, steps, edits[0]) else (saw, now)

    def _led_to(self, record: Record, steps: list[Step], edit: Edit) -> bool:
        """An edit comes after the run's writes to that file, and all that they follow from."""
        older = owners(self._run, (step for step in steps if step.moments[0] < edit.moment))
        writes = {each for each in owners(self._run, steps) if each in self._made}
        newer = {each for each in writes.difference(older) if each.ran_in > record.ran_in}
        standing = frozenset(writes - newer - self._may_be_redone)
        return record in writes or record in self._preceding(standing)

    def _is_known(self, inputs: Inputs, path: str, saw: State, now: State) -> bool:
        for search in (each for each in inputs.searches if covers(each, path)):
            if search.pattern is None:
                is_altered = saw is None or now is None
            else:
                finds, states = self._files.finds, filter(None, (saw, now))
                is_altered = any(finds(inputs.tree, search.pattern, path, s) for s in states)
            if is_altered:
                return True
        # Whether a file can be run does not show in what it holds.
        return path in inputs.files and content_of(saw) != content_of(now)

    def _depends_on_every_file(self, record: Record) -> bool:
        """An opaque call does, unless what came after it has the last word on the files."""
        if not (record.inputs and record.inputs.opaque):
            return False
        if record.kind != "command":
            return not record.steps
        has_last_word = record.access != "write" or record not in self._before_a_write
        return (has_last_word or self._is_a_test(record)) and record not in self._run_again_later

    def _is_a_test(self, command: Record) -> bool:
        """It changed nothing, and no more than a report of it or a merge rests on its result."""
        return not command.steps and command not in self._before_a_write_by_a_program

    @cached_property
    def _before_a_write(self) -> set[Record]:
        return preceding(each for each in self._made if each.has_written and not each.is_merge)

    @cached_property
    def _before_a_write_by_a_program(self) -> set[Record]:
        programs = (each for each in self._made if each.kind in ("agent", "command"))
        return preceding(each for each in programs if each.has_written)

    @cached_property
    def _run_again_later(self) -> set[Record]:
        runs: dict[object, set[Record]] = {}
        for each in self._made:
            if each.kind == "command":
                command = each.tree, each.request.get("cwd"), *each.request["argv"]
                runs.setdefault(command, set()).add(each)
        return {each for same in runs.values() if len(same) > 1 for each in same & preceding(same)}

    def _absent(self, record: Record) -> list[str]:
        """The paths that its change has left, unless the person has said to keep it so."""
        paths = sorted({path for step in record.steps if step.is_in for path in step.absent})
        if paths and record.kept_at:
            log = self._run.files.tree(record.steps[0].tree)
            return [path for path in paths if log.edits_since(record.kept_at, path)]
        return paths

    def saw(self, record: Record, step: Step) -> list[str]:
        """The paths of a write that are known inputs of a call. For a test, all of them."""
        if (inputs := record.inputs) is None or record.is_final:
            return []
        if record.kind == "command" and (record.access == "read" or self._is_a_test(record)):
            return sorted(step.change)
        changes = sorted(step.change.items())
        return [path for path, pair in changes if self._is_known(inputs, path, *pair)]


def together_with(run: Run, record: Record) -> set[Record]:
    """The calls that overlapped with it and share a change. They stand and fall as one."""
    group, newest = {record}, {record}
    while newest := {*owners(run, (step for each in newest for step in each.steps))} - group:
        group |= newest
    return group - {record}


# Failures

_CAN_FAIL = ("agent", "worktree.merge")
# These say nothing about the call itself, so whatever was done instead does not make them final.
_TRANSIENT = ("auth", "quota", "rate_limit")


def unsettled(records: Collection[Record]) -> list[Record]:
    """The agent calls and merges that failed, and that the flow has not got past."""
    errors = (each for each in records if each.error and each.kind in _CAN_FAIL and not each.braked)
    failed = [each for each in errors if not (each.dismissed or each.is_final)]
    if not failed:
        return []
    last_answer: dict[object, int] = {}
    for each in sorted(records, key=lambda record: record.order):
        if each.status == "ok" and each.kind in _CAN_FAIL:
            last_answer[_wanted(each)] = each.order
    return [each for each in failed if last_answer.get(_wanted(each), 0) < each.order]


def _wanted(record: Record) -> object:
    """Equal for a call and a later one that makes up for its failure."""
    if record.kind == "worktree.merge":
        return record.tree
    request = {**record.request, "after": None}
    return record.task, record.access, repr(sorted(request.items()))


def to_run_again(run: Run) -> dict[str, str]:
    """The records that run again whatever the files hold, by id and with the reason."""
    records, last = [each for each in run.records.values() if each.counts], run.last
    failures = [each for each in records if each.error]
    commands = [each for each in records if each.kind == "command" and each.status == "ok"]
    if not (failures or commands):
        return {}
    before_a_write = preceding(each for each in records if each.has_written)
    before_a_prompt = preceding(each for each in records if each.prompt)
    before_any_work = preceding(each for each in records if each.access != "none" or each.prompt)
    still_failed = set(unsettled(records))
    again = {}
    for record in failures:
        is_settled = record.kind in _CAN_FAIL and record not in still_failed
        # A missing or unreadable file is an answer like any other, until the file changes.
        is_an_answer = record.kind == "read_text" and record.cause in ("FileError", "FileMissing")
        # A flow that has not ended goes on from what it did about the failure.
        stands = not last.finished and record in before_a_write and record.cause not in _TRANSIENT
        if record.braked or not (is_settled or is_an_answer or stands):
            again[record.id] = BRAKED if record.braked else "failed last time"
    started = (each for each in run.records.values() if each.kind == "command" and each.wrote)
    replaced_in = {each.earlier: each.ran_in for each in started}
    for record in (each for each in commands if not each.ran_for_good):
        flow_ended = last.finished and record.used_in == last.number
        is_unanswered = record.value["exit_code"] and record not in before_a_write
        flow_raised = flow_ended and last.status == "failed" and record not in before_a_prompt
        is_a_check = record.access == "read" and not (record.steps and record.replaces)
        if record.id in last.ending.blames or (is_unanswered and flow_raised):
            again[record.id] = "failed last time"
        elif is_unanswered and record.value.get("unfinished"):
            again[record.id] = "it could not run to its end last time"
        elif flow_ended and is_a_check and record not in before_any_work:
            again[record.id] = "it is the last check, and may depend on more than the files"
        elif record.used_in < replaced_in.get(record.id, 0):
            # It may have done more than change files, so restoring its change is not enough.
            again[record.id] = "another command has run in its place since"
    return again
