"""What a run knows of its files: the part of the fold that the events about trees make.

A write's change is kept as one or more *steps*. Each path of a step is *held* (the change is in the
file), *due* (it was taken out, and comes back when the flow asks for the write), or neither (a
person took it out of this file alone, and their version stands).
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from pyflow._base.protocol import Json
from pyflow._journal import events
from pyflow._journal.events import State

WHOLE = ""
"""Stands for the paths of a step that has none to name."""


class Step(Struct, eq=False):
    """What one call, or several that cannot be told apart, changed between two looks."""

    number: int
    tree: str
    by: tuple[str, ...]
    change: dict[str, tuple[State, State]]
    merge: dict[str, Json] | None
    unknown: bool
    held: set[str]
    due: set[str] = set()
    taken_back: bool = False
    """Whether it was pyflow, and not a person, that last took it out."""
    left_at: int | None = None
    """Since when, by the log's clock, calls have run on top of it without following from it."""
    out_at: dict[str, int] = {}
    """Since when each path that it does not hold has lacked its change."""

    @property
    def dropped(self) -> set[str]:
        return self.change.keys() - self.held - self.due if self.by else set()

    def part(self, paths: Iterable[str]) -> dict[str, tuple[State, State]]:
        return {path: self.change[path] for path in sorted(paths) if path != WHOLE}


class Edit(NamedTuple):
    """An outside edit to one file. It matters to calls whose `since` lies in `calls`."""

    tree: str
    path: str
    was: State
    now: State
    calls: range
    by_a_person: bool = True
    only_after: tuple[str, ...] = ()
    """If any are given, it matters only to calls that follow from one of these writes."""


class Claim(Struct):
    """What a running call has said that it may change."""

    paths: set[str] = set()
    reach: events.Reach = "named"


class TreeLog(Struct):
    """What is known of one tree: the project, or a worktree."""

    snapshot: str | None = None
    known: dict[str, State] = {}
    """The latest state of each path that a call read or that has changed."""
    unconfirmed: set[str] = set()
    """The paths whose states became known after the snapshot."""
    droppings: set[str] = set()
    claims: dict[str, Claim] = {}
    is_blind: bool = False
    """Whether a write has run with no snapshot since the last final look."""
    was_missing: bool = False
    """Whether its folder has been missing since the last final look."""
    steps: list[Step] = []
    steps_at: dict[str, list[Step]] = {}
    edits_at: dict[str, list[Edit]] = {}
    moving: events.Moving | None = None
    planned: events.Planned | None = None
    to_move: list[int] = []

    def learn(self, states: Mapping[str, State]) -> None:
        self.known.update(states)
        self.unconfirmed.update(states)


class FileLog(Struct):
    trees: dict[str, TreeLog] = {}
    steps: dict[int, Step] = {}
    clock: int = 0
    """Counts the moments that `Inputs.since` has to tell apart."""
    unsettled: list[Edit] = []
    affected: dict[str, dict[str, State]] = {}

    def tree(self, id: str) -> TreeLog:
        return self.trees.get(id) or self.trees.setdefault(id, TreeLog())

    def numbered(self, numbers: Iterable[int]) -> list[Step]:
        return [self.steps[number] for number in numbers if number in self.steps]

    def apply(self, event: events.Event) -> None:
        _FOLD[type(event)](self, event)


def _claimed(files: FileLog, event: events.Claimed) -> None:
    log = files.tree(event.tree)
    if event.reach == "unseen":
        log.is_blind = True
    else:
        claim = log.claims.setdefault(event.call, Claim())
        claim.paths.update(event.paths)
        claim.reach = event.reach or claim.reach
    for step in files.numbered(event.steps):
        step.by, step.left_at = (event.call,), None


def _looked(files: FileLog, event: events.Looked) -> None:
    log = files.tree(event.tree)
    log.learn(event.seen)
    log.droppings.update(event.droppings)
    if event.snapshot:
        log.snapshot, log.unconfirmed = event.snapshot, set()
    for call in list(log.claims) if event.final else event.closes:
        log.claims.pop(call, None)
    log.is_blind &= not event.final
    log.was_missing = event.missing or (log.was_missing and not event.final)
    if event.missing:  # Whatever was under way went with the folder, unless it is on the branch.
        log.claims = {id: claim for id, claim in log.claims.items() if claim.reach == "commit"}
        log.moving, log.planned, log.to_move = None, None, []


def _changed(files: FileLog, event: events.Changed) -> None:
    log, change = files.tree(event.tree), event.change
    held = set(change) or {WHOLE}
    step = Step(event.step, event.tree, event.by, change, event.merge, event.unknown, held)
    files.steps[step.number] = step
    log.steps.append(step)
    log.learn({path: after for path, (_, after) in change.items()})
    for path in change:
        log.steps_at.setdefault(path, []).append(step)


def _edited(files: FileLog, event: events.Edited) -> None:
    log = files.tree(event.tree)
    files.clock += 1
    for path, (was, now) in event.change.items():
        edit = Edit(event.tree, path, was, now, range(files.clock))
        files.unsettled.append(edit)
        log.edits_at.setdefault(path, []).append(edit)
    log.learn({path: now for path, (_, now) in event.change.items()} | event.seen)
    held = {step: set(event.held[step.number]) for step in files.numbered(event.held)}
    _hold(files, held, by_a_person=True)
    for step in held:
        step.due = set(event.due.get(step.number, ()))
        step.taken_back &= not step.held


def _hold(files: FileLog, held: Mapping[Step, set[str]], *, by_a_person: bool) -> None:
    """Note which paths the steps are in now. That is an edit only to calls that saw otherwise.

    Those ran on top of a step that has now gone, or did without one that has now come back.
    """
    steps = sorted(held, key=lambda step: step.number)
    for step in reversed(steps):
        for path, (before, after) in step.part(step.held - held[step]).items():
            step.out_at.setdefault(path, files.clock)
            if step.left_at is not None:
                on_top = range(step.left_at, files.clock)
                edit = Edit(step.tree, path, after, before, on_top, by_a_person=False)
                files.unsettled.append(edit)
    for step in steps:
        followers = () if by_a_person else step.by
        for path, (before, after) in step.part(held[step] - step.held).items():
            without = range(step.out_at.pop(path, files.clock), files.clock)
            edit = Edit(step.tree, path, before, after, without, by_a_person, followers)
            files.unsettled.append(edit)
        step.held, step.left_at = held[step], step.left_at if held[step] else None


def _moving(files: FileLog, event: events.Moving) -> None:
    log = files.tree(event.tree)
    log.moving, log.to_move = event, list(event.steps)


def _planned(files: FileLog, event: events.Planned) -> None:
    files.tree(event.tree).planned = event


def _moved(files: FileLog, event: events.Moved) -> None:
    log, left = files.tree(event.tree), set(event.left)
    files.clock += 1
    held = {}
    for step in files.numbered(event.steps):
        step.taken_back = event.why != "restore"
        if step.taken_back:
            step.out_at |= _hidden_since(log, step.held - left, event.seen)
            held[step], step.due = step.held & left, step.due | (step.held - left)
        else:
            held[step], step.due = step.held | (step.due - left), step.due & left
        if event.why == "abandon":
            step.by, step.due = (), set()
    _hold(files, held, by_a_person=False)
    log.learn(event.seen)
    moved = set(event.steps)
    log.to_move = [number for number in log.to_move if moved and number not in moved]
    log.planned = None
    if not log.to_move:
        log.moving = None


def _hidden_since(log: TreeLog, paths: set[str], seen: Mapping[str, State]) -> dict[str, int]:
    """Since when an edit has hidden a change, in the files that taking it back left as they were.

    That happens to a merge while another branch is checked out.
    """
    edited = paths & log.edits_at.keys() & seen.keys()
    return {p: log.edits_at[p][0].calls.stop for p in edited if seen[p] == log.known.get(p)}


def _left(files: FileLog, event: events.Left) -> None:
    files.clock += 1
    for step in files.numbered(event.steps):
        step.left_at = step.left_at or files.clock


def _affected(files: FileLog, event: events.Affected) -> None:
    files.affected.update(event.calls)
    files.unsettled = []


_FOLD: dict[type[events.Event], Callable[[FileLog, Any], None]] = {
    events.Claimed: _claimed,
    events.Looked: _looked,
    events.Changed: _changed,
    events.Edited: _edited,
    events.Moving: _moving,
    events.Planned: _planned,
    events.Moved: _moved,
    events.Left: _left,
    events.Affected: _affected,
}
FILE_EVENTS = tuple(_FOLD)
