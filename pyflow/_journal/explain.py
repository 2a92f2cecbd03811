"""Why a call has no record, in words or as a diff against the nearest one. Pure."""

import difflib
import json
from collections.abc import Callable, Iterable
from typing import Any

from pyflow._base.text import count
from pyflow._journal.fold import Run
from pyflow._journal.matching import Call, what_of
from pyflow._journal.pairing import Pairing
from pyflow._journal.record import Record

NEW, _NOT_REACHED = "new", "not reached last time"
BRAKED = "refused by a brake last time"
FIRST_RUNS = (NEW, _NOT_REACHED, BRAKED)
"""The reasons for which a resume runs a call that has never run. Journals hold them as spelt."""

_FIELD_NAMES = {"after": "the conversation before it", "tree": "worktree", "argv": "command"}


class Explainer:
    """Pairs calls that go live with the earlier records that they most likely stand for."""

    def __init__(self, run: Run, is_claimed: Callable[[Record], bool]) -> None:
        self._run = run
        self._earlier = [record for record in run.records.values() if not record.replaced]
        self._pairing = Pairing(self._earlier, is_claimed)
        self._expected: dict[Call, Record | None] = {}

    def expect(self, calls: Iterable[Call]) -> None:
        """These go live together, so each gets the record that fits it best."""
        unmatched = [call for call in calls if call.record is None]
        self._expected = dict.fromkeys(unmatched) | self._pairing.pair(unmatched)

    def counterpart(self, call: Call) -> Record | None:
        if call.record is None and call not in self._expected:
            self.expect([call])
        return call.record or self._expected.pop(call)

    def why(self, call: Call, earlier: Record | None) -> str | None:
        """Why `call` goes live; nothing in a first attempt."""
        if call.why or not self._earlier:
            return call.why
        if earlier is None:
            return NEW
        if earlier is call.record:
            if earlier.question:
                return "asked last time"
            if earlier.status == "cancelled":
                return "cancelled last time"
            return "in flight when the run stopped" if earlier.started else _NOT_REACHED
        if earlier.key == call.key:
            return earlier.again if earlier.dropped else NEW
        if changed := changed_fields(earlier, call):
            return f"{' and '.join(changed)} changed"
        return follows_write(call, self._run)


def follows_write(call: Call, run: Run) -> str:
    write = run.records.get(call.latest_write)
    if write is not None and write.ran_in == run.last.number:
        return f"follows the write `{write.label}`"
    return "the writes before it changed"


def changed_fields(record: Record, call: Call) -> list[str]:
    before, now = _fields(record), _fields(call)
    changed = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    return [_FIELD_NAMES.get(name, name) for name in changed]


def _fields(each: Call | Record) -> dict[str, Any]:
    return {**each.request, "access": each.access}


def _lines(each: Call | Record) -> list[str]:
    lines = [f"kind: {each.kind}"]
    for name, value in sorted(_fields(each).items()):
        if not isinstance(value, str):
            value = json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False)
        first, *rest = value.split("\n")
        lines += [f"{name}: {first}", *(f"  {line}" for line in rest)]
    return lines


def describe_miss(
    call: Call, earlier: Record | None, spare: list[Record], recorded: Iterable[Record]
) -> str:
    """Why a replay cannot answer `call`, with a diff against the nearest recorded request."""
    said = f"the journal has no answer for the {call.kind} call `{call.label}`"
    if call.record is not None:
        reason = call.why or "the recorded run did not finish it"
        return f"{said}: {reason}"
    what = what_of(call.key)
    times = sum(what_of(record.key) == what for record in recorded)
    if times and all(what_of(record.key) != what for record in spare):
        used = f"its records are used up. It was recorded {count(times, 'time')}"
        return f"{said}: {used}, and the flow now makes it more often"
    asked = _lines(call)
    nearest = earlier or max(
        [record for record in spare if record.kind == call.kind][:500],
        key=lambda record: _overlap(asked, _lines(record)),
        default=None,
    )
    if nearest is None:
        return "\n".join([f"{said}, and no such record at all:", *_clip(f"+{x}" for x in asked)])
    if not changed_fields(nearest, call):
        return f"{said}: it was recorded, but after other writes"
    names = f"recorded: {nearest.label}", f"asked: {call.label}"
    diff = difflib.unified_diff(_lines(nearest)[:5000], asked[:5000], *names, lineterm="", n=2)
    return "\n".join([f"{said}. The nearest record differs:", *_clip(diff)])


def _overlap(ours: list[str], theirs: list[str]) -> float:
    a, b = (set(" ".join(lines)[:20_000].split()) for lines in (ours, theirs))
    return len(a & b) / len(a | b)


def _clip(lines: Iterable[str]) -> list[str]:
    kept = [line if len(line) <= 400 else line[:400] + "…" for line in lines]
    return kept if len(kept) <= 60 else [*kept[:60], f"… and {len(kept) - 60} more lines"]
