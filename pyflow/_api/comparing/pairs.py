"""The agent calls of two attempts in pairs, with the totals of each side. It blocks."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile

from pyflow._api.calls import CallRecord
from pyflow._api.changes import diff_of
from pyflow._api.comparing.differences import Difference, differences
from pyflow._api.reports import RunView
from pyflow._base.protocol import Json
from pyflow._files.states import Change, alike, combined
from pyflow._journal.pairing import Pairing
from pyflow.errors import UsageError

_ASKED = ("prompt", "system", "skill", "schema", "effort")


@dataclass(frozen=True)
class Side:
    """An attempt. Cost and time are those of all its agent calls, whenever they were paid for."""

    run_id: str
    attempt: int
    flow: str
    status: str
    calls: int
    failed: int
    cost_usd: float
    unpriced_calls: int
    agent_seconds: float
    result: Json


@dataclass(frozen=True)
class Pair:
    """`a` or `b` is `None` for a call that only one side made."""

    label: str
    a: CallRecord | None
    b: CallRecord | None
    same: bool
    """Whether they gave the same answer and made the same change."""
    asked: list[Difference]
    got: list[Difference]


@dataclass(frozen=True)
class Edit:
    """The same words put in or taken out of what several calls were asked, and the first case."""

    calls: int
    label: str
    example: Difference


@dataclass(frozen=True)
class Comparison:
    a: Side
    b: Side
    pairs: list[Pair]
    same: int
    different: int
    only_a: int
    only_b: int

    @property
    def edits(self) -> list[Edit]:
        """How the requests differ. One edit to a flow shows in all of its items' prompts."""
        alike: dict[object, list[tuple[str, Difference]]] = {}
        for pair in self.pairs:
            for each in pair.asked:
                alike.setdefault((each.field, _words_moved(each)), []).append((pair.label, each))
        commonest_first = sorted(alike.values(), key=len, reverse=True)
        return [Edit(len(cases), *cases[0]) for cases in commonest_first]

    @property
    def in_result(self) -> list[Difference]:
        both_returned = all(side.status in ("ok", "partial") for side in (self.a, self.b))
        return [*differences("result", self.a.result, self.b.result)] if both_returned else []


def compare(a: RunView, b: RunView) -> Comparison:
    ours, theirs = _answered(a), _answered(b)
    paired = Pairing(call._record for call in ours).pair([call._record for call in theirs])
    unpaired = {call._record: call for call in ours}
    pairs = []
    for call in theirs:
        if (record := paired.get(call._record)) is None:
            pairs.append(Pair(call.label, None, call, False, [], []))
        else:
            pairs.append(_pair(a, unpaired.pop(record), b, call))
    pairs += [Pair(call.label, call, None, False, [], []) for call in unpaired.values()]
    same, only_b = sum(pair.same for pair in pairs), len(theirs) - len(paired)
    sides = _side(a, ours), _side(b, theirs)
    return Comparison(*sides, pairs, same, len(paired) - same, len(unpaired), only_b)


def _answered(view: RunView) -> list[CallRecord]:
    ended = (call for call in view.records if call.status in ("ok", "failed") and not call.braked)
    return [call for call in ended if call.facts.is_agent]


def cost_and_time(call: CallRecord) -> tuple[float | None, float]:
    """What its answer took when it was new. The cost is `None` if it is not known."""
    return (call.hit.usd, call.hit.seconds) if call.hit else (call.cost_usd, call.seconds or 0)


def _side(view: RunView, calls: list[CallRecord]) -> Side:
    took = [cost_and_time(call) for call in calls]
    return Side(
        run_id=view.run_id,
        attempt=len(view.attempts),
        flow=view.flow,
        status=view.status,
        calls=len(calls),
        failed=sum(call.status == "failed" for call in calls),
        cost_usd=round(sum(usd or 0.0 for usd, _ in took), 9),
        unpriced_calls=sum(usd is None for usd, _ in took),
        agent_seconds=round(sum(seconds for _, seconds in took), 3),
        result=view.result,
    )


def _pair(run_a: RunView, a: CallRecord, run_b: RunView, b: CallRecord) -> Pair:
    ours, theirs = _asked(a), _asked(b)
    asked = [each for name in ours for each in differences(name, ours[name], theirs[name])]
    if a.status == b.status == "ok":
        got = [*differences("answer", a.value, b.value)]
    elif (a.status, a.cause) != (b.status, b.cause):
        got = [*differences("outcome", _outcome(a), _outcome(b))]
    else:
        got = []
    if _steps(a) != _steps(b):
        got += _unlike_changes(_patches(run_a, a), _patches(run_b, b), _parted(a, b))
    return Pair(b.label, a, b, not got, asked, got)


def _asked(call: CallRecord) -> dict[str, Json]:
    settings = {"vendor": call.vendor, "model": call.model, "access": call.access}
    return {name: call.request.get(name) for name in _ASKED} | settings


def _outcome(call: CallRecord) -> str:
    return f"failed ({call.cause}): {call.error['message']}" if call.error else "answered"


def _parted(a: CallRecord, b: CallRecord) -> set[str]:
    """The files that both calls found alike, and left unlike."""
    ours, theirs = combined(_steps(a)), combined(_steps(b))
    found_alike = (path for path in ours.keys() & theirs if alike(ours[path][0], theirs[path][0]))
    return {path for path in found_alike if not alike(ours[path][1], theirs[path][1])}


def _steps(call: CallRecord) -> list[Change]:
    return [step.change for step in call._record.steps]


def _patches(view: RunView, call: CallRecord) -> dict[str, list[str]]:
    """For each file that it changed, the hunks. Or if there are none, what says which change."""
    try:
        diff = diff_of(view, call.id)
        patches = {each.path: diff.patch(each.path) for each in diff.files if each.stored}
    except UsageError:
        patches = {}
    found = {}
    for each in call.changes:
        lines = patches.get(each["path"], b"").decode(errors="backslashreplace").split("\n")[:-1]
        states = [step.change.get(each["path"]) for step in call._record.steps]
        last = next((pair[1] for pair in reversed(states) if pair), "not recorded")
        hunks = [*dropwhile(lambda line: not line.startswith("@@"), lines)]
        found[each["path"]] = hunks or [f"\\ {each['status']}: {last}"]
    return found


def _unlike_changes(
    a: dict[str, list[str]], b: dict[str, list[str]], parted: set[str]
) -> Iterator[Difference]:
    """Changes to two versions of a file are the same if their own lines are, in any place."""
    for path in a | b:
        ours, theirs = ([x for x in side.get(path, []) if x[:1] not in " @"] for side in (a, b))
        if ours != theirs or path in parted:
            for name, side in (("A", a), ("B", b)):
                yield Difference.of(f"{path} in {name}", side.get(path, ["\\ not changed"]))


def _words_moved(difference: Difference) -> frozenset[tuple[str, int]]:
    """How much more often B has each word than A."""
    moved = Counter[str]()
    for line in difference.lines:
        for word in re.findall(r"\w+|\S", line[1:]):
            moved[word] += {"+": 1, "-": -1}.get(line[0], 0)
    return frozenset((word, more) for word, more in moved.items() if more)
