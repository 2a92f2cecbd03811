"""Whose change a difference is, and what is gone, changed, superseded and stale.

The run's events and the files' states go in, and decisions with their reasons come out. No I/O:
where content has to be compared, the caller passes a function for that.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache

from msgspec import Struct

from pyflow._journal.events import Edited, Inputs, Search, Stale
from pyflow._journal.file_log import WHOLE, Edit, Step, TreeLog
from pyflow._journal.fold import Run
from pyflow._journal.record import Point, Record
from pyflow._workspace.searches import covers
from pyflow._workspace.states import Change, State, alike, content_of

HoldsNothing = Callable[[str, State, State], bool]
"""Whether a path, as it is now, has nothing of the change from the one state to the other."""
Compose = Callable[[list[Change]], Change]
"""Changes as one, without what others did to the same files in between."""
Matches = Callable[[str, str, str, State], bool]
"""Whether, in a tree, a pattern is found in a path that has this state. True when in doubt."""

# An opaque call is affected by every edit. Past this many, it stays so whatever is put back.
_MOST_PATHS = 20
_MORE = ""


# Whose change is it?


class Attribution(Struct):
    """Differences, sorted into those made by calls, outside edits, and those that are neither."""

    by: dict[tuple[str, ...], dict[str, tuple[State, State]]] = {}
    outside: dict[str, tuple[State, State]] = {}
    no_edit: dict[str, State] = {}
    droppings: list[str] = []


def attribute(log: TreeLog, found: Change, exempt: Collection[str]) -> Attribution:
    """A path belongs to the calls that named it, or else to all that can have changed anything.

    Those that are `exempt` are known to be someone else's, unless a call named them.
    """
    claims, result = log.claims.items(), Attribution()
    anything = tuple(id for id, claim in claims if claim.reach == "anything")
    leaves_droppings = any(claim.reach == "droppings" for _, claim in claims)
    for path, (was, now) in found.items():
        named = tuple(id for id, claim in claims if path in claim.paths)
        named = tuple(id for id in named if log.claims[id].reach == "alone") or named
        if owners := named or (() if path in exempt else anything):
            result.by.setdefault(owners, {})[path] = was, now
        elif leaves_droppings and (was is None or path in log.droppings):
            result.no_edit[path] = now
            result.droppings.append(path)
        elif log.is_blind or alike(was, now):
            result.no_edit[path] = now
        else:
            result.outside[path] = was, now
    return result


def _same_bytes(one: State, other: State) -> bool:
    return content_of(one) == content_of(other)


def unseen_edits(edits: Iterable[Edit], seen_until: int) -> list[tuple[State, State]]:
    """A file's outside edits after some time. Those that came one after another count as one."""
    found: list[tuple[State, State]] = []
    for edit in edits:
        if seen_until in edit.calls:
            follows = found and _same_bytes(found[-1][1], edit.was)
            found.append((found.pop()[0] if follows else edit.was, edit.now))
    return [(was, now) for was, now in found if not _same_bytes(was, now)]


# What is gone?


def account_for(
    tree: str,
    log: TreeLog,
    edits: Change,
    gone_merges: Collection[Step],
    nothing: HoldsNothing,
    compose: Compose,
) -> Edited:
    """Tell outside edits from writes that have gone, as by `git stash`, or have come back."""
    held = {step: set[str]() for step in gone_merges}
    due = {step: step.due | step.held for step in gone_merges}
    lost: dict[str, list[Step]] = {}
    change = dict(edits)
    for path, (was, now) in edits.items():
        history = log.steps_at.get(path, [])
        if returned := _returned(path, history, was, now):
            del change[path]
            for step in returned:
                held.setdefault(step, set(step.held)).add(path)
                due.setdefault(step, set(step.due)).discard(path)
        elif steps := _lost(path, history, gone_merges, nothing):
            lost[path] = steps
            for step in steps:
                held.setdefault(step, set(step.held)).discard(path)
    writes: dict[tuple[str, ...], list[Step]] = {s.by: [] for at in lost.values() for s in at}
    for step in log.steps if writes else ():
        writes.get(step.by, []).append(step)
    for steps in writes.values():
        if _is_gone_altogether(steps, held):
            for step in steps:
                due[step] = step.change.keys() - held.setdefault(step, step.held) or {WHOLE}
    for path, steps in lost.items():
        if all(path in due.get(step, ()) for step in steps):
            before, (was, now) = steps[0].change[path][0], edits[path]
            if alike(before, now):
                # A person's edits went along with the writes, and a restore leaves those out.
                restored = compose([step.part([path]) for step in steps]).get(path, (now, now))[1]
                change[path] = was, restored
            else:
                change[path] = before, now
    change = {path: pair for path, pair in change.items() if not alike(*pair)}
    told = {(path, now) for path, (_, now) in change.items()}
    return Edited(
        tree=tree,
        change=change,
        seen={path: now for path, (_, now) in edits.items() if (path, now) not in told},
        held={step.number: tuple(sorted(paths)) for step, paths in held.items()},
        due={step.number: tuple(sorted(due.get(step, step.due))) for step in held},
    )


def _lost(
    path: str, history: list[Step], gone_merges: Collection[Step], nothing: HoldsNothing
) -> list[Step]:
    """The last steps of a file, if it holds nothing of what they did, taken together."""
    steps = [step for step in history if path in step.held]
    standing = [at for at, step in enumerate(steps) if step.merge and step not in gone_merges]
    steps = steps[standing[-1] + 1 :] if standing else steps
    end = len(steps)
    while end:
        after = steps[end - 1].change[path][1]
        befores = ((at, step.change[path][0]) for at, step in enumerate(steps[:end]))
        starts = (at for at, it in befores if not alike(it, after) and nothing(path, it, after))
        if (start := next(starts, None)) is None:
            break
        end = start
    return steps[end:]


def _returned(path: str, history: list[Step], was: State, now: State) -> list[Step]:
    """The steps that were out, if this edit is exactly what they did."""
    chain = []
    for step in reversed(history):
        before, after = step.change[path]
        if step.by and not step.merge and path not in step.held and alike(after, now):
            chain.append(step)
            if alike(now := before, was):
                return chain
    return []


def _is_gone_altogether(steps: list[Step], held: dict[Step, set[str]]) -> bool:
    """The files that a write added may still be there, since `git stash` leaves those behind."""
    first_states: dict[str, State] = {}
    for step in reversed(steps):
        first_states.update({path: before for path, (before, _) in step.change.items()})
    telling = {path for path, before in first_states.items() if before} or first_states.keys()
    return all(held.get(step, step.held).isdisjoint(telling) for step in steps)


# What has changed for whom?


def preceding(records: Iterable[Record]) -> set[Record]:
    """The calls that any of `records` follows from."""
    found: set[Record] = set()
    joins: set[int] = set()
    points: list[Point] = [record.after for record in records]
    while points:
        point = points.pop()
        if isinstance(point, Record):
            if point not in found:
                found.add(point)
                points.append(point.after)
        elif id(point) not in joins:
            joins.add(id(point))
            points += point
    return found


def settle(run: Run, own_sources: Collection[str], matches: Matches) -> dict[str, dict[str, State]]:
    """For each call that the unsettled edits touch, its changed inputs from now on."""
    files = run.files
    readers: dict[tuple[str, str], list[Record]] = defaultdict(list)
    searchers: dict[str, dict[Search, list[Record]]] = defaultdict(lambda: defaultdict(list))
    opaque: dict[str, list[Record]] = defaultdict(list)
    for record in run.records.values():
        if (inputs := record.inputs) and record.current:
            for path in inputs.files:
                readers[inputs.tree, path].append(record)
            for search in inputs.searches:
                searchers[inputs.tree][search].append(record)
            if inputs.opaque:
                opaque[inputs.tree].append(record)

    @cache
    def shielded_by(writes: frozenset[str]) -> set[Record]:
        records = [run.records[id] for id in run.records.keys() & writes]
        return {*records, *preceding(records)}

    @cache
    def follows_from(record: Record, writes: tuple[str, ...]) -> bool:
        return any(each.id in writes for each in preceding([record]))

    affected: dict[str, dict[str, State]] = {}
    for edit in files.unsettled:
        tree, path = edit.tree, edit.path
        knowing = {*readers.get((tree, path), ())}
        for search, records in searchers[tree].items():
            if _alters(search, edit, matches):
                knowing.update(records)
        # Outside edits come last: as if they had been made after the run's writes to that file.
        steps = files.tree(tree).steps_at.get(path, ()) if edit.by_a_person else ()
        shielded = shielded_by(frozenset(id for s in steps if not s.taken_back for id in s.by))
        for record in (*knowing, *(() if path in own_sources else opaque[tree])):
            assert record.inputs is not None
            began_before = record.inputs.since in edit.calls
            if edit.only_after and not (began_before and follows_from(record, edit.only_after)):
                continue
            paths = affected.get(record.id, files.affected.get(record.id, {}))
            # A command may run a file. To a call that only read it, its mode is nothing.
            is_same = alike if record.inputs.opaque else _same_bytes
            if path in paths:
                as_it_saw = (record.inputs.files.get(path, paths[path]), paths[path])
                if any(is_same(edit.now, state) for state in as_it_saw):
                    affected[record.id] = {p: was for p, was in paths.items() if p != path}
            elif is_same(edit.now, record.inputs.files.get(path, edit.was)):
                continue
            elif began_before and record not in shielded:
                has_room = record in knowing or len(paths) < _MOST_PATHS
                if record.id not in affected:
                    paths = affected[record.id] = dict(paths)
                paths[path if has_room else _MORE] = edit.was
        if len(opaque[tree]) > _MOST_PATHS:
            opaque[tree] = [each for each in opaque[tree] if _MORE not in affected.get(each.id, ())]
    return affected


def _alters(search: Search, edit: Edit, matches: Matches) -> bool:
    if not covers(search, edit.path):
        return False
    if search.pattern is None:
        return (edit.was is None) != (edit.now is None)
    states = filter(None, (edit.was, edit.now))
    return any(matches(edit.tree, search.pattern, edit.path, state) for state in states)


def changed_inputs(run: Run, record: Record) -> tuple[list[str], bool]:
    """The paths that have changed for a call, and whether they are known to be inputs of it."""
    paths, inputs = sorted(run.files.affected.get(record.id, ())), record.inputs
    if not paths or inputs is None:
        return [], False
    known = [path for path in paths if path != _MORE and _is_known(inputs, path)]
    return known or paths, bool(known)


def _is_known(inputs: Inputs, path: str) -> bool:
    # An opaque call is affected by every edit, so which of them its searches found is not kept.
    return path in inputs.files or any(covers(search, path) for search in inputs.searches)


def why_changed(paths: list[str]) -> str:
    named = [path for path in paths if path != _MORE]
    more = " and more" if len(named) > 3 or len(named) < len(paths) else ""
    return f"{', '.join(named[:3])}{more} changed" if named else "many files changed"


def acted_on(run: Run) -> set[Record]:
    """The calls that a write follows from, unless that was taken back, or came to nothing."""
    writes = (each for each in run.records.values() if each.current and each.write_stands)
    return preceding(each for each in writes if each.steps or each.status == "ok")


# What is superseded, and what is stale?


def undelivered(run: Run, tree: str, *, shared: bool = False) -> list[Step]:
    """The steps that are in a tree although the attempt has not asked for their calls.

    One that several calls share is among them only with `shared`, unless none was asked for.
    A call that was cut short counts as asked for only if it goes on in its session.
    """

    def is_asked_for(record: Record) -> bool:
        goes_on = record.finished or record.goes_on_in_place or record.status == "running"
        return record.used_in == run.last.number and goes_on

    def is_wanted(step: Step) -> bool:
        asked = [is_asked_for(run.records[id]) for id in _owners(run, step)]
        return any(asked) and (all(asked) or not shared)

    return [step for step in run.files.tree(tree).steps if step.held and not is_wanted(step)]


def _owners(run: Run, step: Step) -> list[str]:
    return [id for id in step.by if id in run.records]


def stale(run: Run, *, flow_ended: bool) -> list[Stale]:
    """The calls of the last attempt that may not be true of the files, and the leftover writes."""
    used = [record for record in run.last.records if record.finished and not record.replaced]
    listed: dict[str, Stale] = {}

    def add(record: Record, why: str, paths: Iterable[str]) -> None:
        entry = Stale(record.id, record.label, why, sorted(set(paths) - {WHOLE}))
        listed.setdefault(record.id, entry)

    opaque = (record for record in used if record.inputs and record.inputs.opaque)
    followed = preceding(opaque) if run.files.affected else set()
    for record in sorted(used, key=lambda record: record.order) if run.files.trees else ():
        paths, is_known = changed_inputs(run, record)
        if due := [path for step in record.steps for path in step.due]:
            add(record, "its change is gone, and could not be restored", due)
        elif dropped := [path for step in record.steps for path in step.dropped]:
            add(record, "its change is gone from some of its files", dropped)
        elif is_known or (paths and record not in followed):
            add(record, why_changed(paths), paths)
        elif record.inputs and (earlier := listed.get(record.inputs.inherits or "")):
            add(record, earlier.why, earlier.paths)
    for record in used:
        if record.ran_as not in (None, record.key):
            add(record, "it runs only once, and it or the writes before it have changed", ())
    still_listed = {each.id for it in run.attempts[-2:-1] for each in it.ending.stale}
    for tree in run.files.trees:
        for record, paths in _leftovers(run, tree).items():
            if flow_ended or not record.current or record.id in still_listed:
                add(record, "it is superseded, and its change is still there", paths)
    return list(listed.values())


def _leftovers(run: Run, tree: str) -> dict[Record, list[str]]:
    if not run.uses(tree):
        return {}  # The flow no longer has this worktree.
    found: dict[Record, list[str]] = defaultdict(list)
    for step in undelivered(run, tree, shared=True):
        for id in _owners(run, step):
            if run.records[id].used_in < run.last.number:
                found[run.records[id]] += step.held
    return found
