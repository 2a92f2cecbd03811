"""What a run knows of its files: the part of the fold that the events about trees make.

A write's change is kept as one or more *steps*. Anyone else's change to a file is an *edit*. A
*moment* is the number of steps, edits and moves so far. It says which writes were in the files when
a call began, and which version of a file the call saw.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from pyflow._base.protocol import Json
from pyflow._journal import events
from pyflow._journal.events import Move, State


class Step(Struct, eq=False):
    """What one call, or several that cannot be told apart, changed between two looks."""

    number: int
    tree: str
    by: tuple[str, ...]
    change: dict[str, tuple[State, State]]
    merge: dict[str, Json] | None
    unknown: bool
    unsure: tuple[str, ...]
    """The paths at which the change may be someone else's."""
    stays: bool
    moments: list[int]
    """When it was made, and then each time that pyflow took it out or put it back."""
    last_move: Move | None = None
    absent: tuple[str, ...] = ()
    """The paths that someone has edited, and that hold nothing of the change any more."""

    @property
    def is_in(self) -> bool:
        """Whether pyflow has left it in the files, as one of the run's writes."""
        return len(self.moments) % 2 == 1

    def was_in(self, moment: int) -> bool:
        return bisect_right(self.moments, moment) % 2 == 1

    @property
    def held(self) -> dict[str, tuple[State, State]]:
        """The part of the change that is in the files."""
        paths = self.change.keys() - self.absent if self.is_in else ()
        return {path: self.change[path] for path in sorted(paths)}

    @property
    def stands(self) -> bool:
        """Whether any of it is in the files."""
        return self.is_in and (not self.absent or bool(self.held))

    @property
    def is_left(self) -> bool:
        """Whether it stays in the files, though the flow no longer asks for it."""
        return self.stays or self.last_move == "leave"

    @property
    def is_taken_back(self) -> bool:
        """Whether it is out, and comes back when the flow asks for its write."""
        return not self.is_in and self.last_move in ("undo", "rewind")


class Edit(NamedTuple):
    moment: int
    was: State
    now: State


class Claim(Struct):
    """What a running call has said that it may change."""

    paths: set[str] = set()
    reach: events.Reach = "named"
    content: str | None = None


class TreeLog(Struct):
    """What is known of one tree: the project, or a worktree."""

    snapshot: str | None = None
    known: dict[str, State] = {}
    """The latest state of each path that a call read or that has changed."""
    unconfirmed: set[str] = set()
    """The paths whose states became known after the snapshot."""
    by_products: set[str] = set()
    """The files that were created during read commands, such as a test run's caches."""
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

    def edits_since(self, moment: int, path: str) -> list[Edit]:
        return [edit for edit in self.edits_at.get(path, ()) if edit.moment > moment]

    def edited_since(self, moment: int) -> set[str]:
        return {path for path, edits in self.edits_at.items() if edits[-1].moment > moment}


class FileLog(Struct):
    trees: dict[str, TreeLog] = {}
    steps: dict[int, Step] = {}
    moment: int = 0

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
        return
    claim = log.claims.setdefault(event.call, Claim())
    claim.paths.update(event.paths)
    claim.paths.difference_update(event.done)
    claim.reach, claim.content = event.reach or claim.reach, event.content


def _looked(files: FileLog, event: events.Looked) -> None:
    log = files.tree(event.tree)
    log.learn(event.seen)
    log.by_products.update(event.by_products)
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
    files.moment += 1
    step = files.steps[event.step] = Step(
        number=event.step,
        tree=event.tree,
        by=event.by,
        change=change,
        merge=event.merge,
        unknown=event.unknown,
        unsure=event.unsure,
        stays=event.stays,
        moments=[files.moment],
    )
    log.steps.append(step)
    log.learn({path: after for path, (_, after) in change.items()})
    for path in change:
        log.steps_at.setdefault(path, []).append(step)


def _edited(files: FileLog, event: events.Edited) -> None:
    log = files.tree(event.tree)
    files.moment += 1
    for path, (was, now) in event.change.items():
        log.edits_at.setdefault(path, []).append(Edit(files.moment, was, now))
        log.learn({path: now})
    for step in files.numbered(event.absent):
        step.absent = event.absent[step.number]


def _moving(files: FileLog, event: events.Moving) -> None:
    log = files.tree(event.tree)
    log.moving, log.to_move = event, list(event.steps)


def _planned(files: FileLog, event: events.Planned) -> None:
    files.tree(event.tree).planned = event


def _moved(files: FileLog, event: events.Moved) -> None:
    log, goes_in = files.tree(event.tree), event.why == "restore"
    files.moment += 1
    for step in files.numbered(event.steps):
        for path in step.held if event.why == "leave" else ():
            state = log.known[path]
            log.edits_at.setdefault(path, []).append(Edit(files.moment, state, state))
        if step.is_in != goes_in:
            step.moments.append(files.moment)
        step.last_move = event.why
        step.absent = tuple(path for path in event.left if goes_in and path in step.change)
    log.learn(event.seen)
    moved = set(event.steps)
    log.to_move = [number for number in log.to_move if moved and number not in moved]
    log.planned = None
    if not log.to_move:
        log.moving = None


_FOLD: dict[type[events.Event], Callable[[FileLog, Any], None]] = {
    events.Claimed: _claimed,
    events.Looked: _looked,
    events.Changed: _changed,
    events.Edited: _edited,
    events.Moving: _moving,
    events.Planned: _planned,
    events.Moved: _moved,
}
FILE_EVENTS = tuple(_FOLD)
