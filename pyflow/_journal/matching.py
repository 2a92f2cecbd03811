"""Which record answers which call, and in what order. Calls in, decisions out, no I/O.

Among the calls now requested that have a record, the one that completed first is delivered.
Only when none is left do the others go live. Nothing waits for a record that nobody requested.
"""

import heapq
import json
from collections import Counter, deque
from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any, Generic, TypeVar

from msgspec import Struct

from pyflow._base.protocol import Access
from pyflow._journal.record import Record

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def key_of(kind: str, request: dict[str, Any], access: Access, writes: str) -> str:
    """What was asked, then after a dot the digest of the writes that it depends on, if any."""
    what = sha256(_canonical([kind, access, request]).encode()).hexdigest()[:32]
    return f"{what}.{writes}" if writes and access != "none" else what


def what_of(key: str) -> str:
    """A short name for a request, whatever writes came before it."""
    return key[:12]


class Call(Struct, eq=False, kw_only=True):
    """A request that the flow is waiting on."""

    number: int
    kind: str
    key: str
    request: dict[str, Any]
    details: dict[str, str] | None = None
    """What a record has to agree in besides its key, if it has any."""
    access: Access = "read"
    label: str = ""
    phase: str | None = None
    task: str = ""
    place: str = ""
    checksum: int = 0
    line: tuple[int, ...] = (0,)
    """Its task's ancestors, and last the task itself."""
    previous: str = ""
    progress: int = 0
    latest_write: str = ""
    after: int = 0
    checked: bool = False
    """Whether the flow validates its value, as it does for a pydantic model."""
    is_timeout: bool = False
    """Whether it limits how long its task waits for other calls."""
    cancelled: bool = False
    record: Record | None = None
    why: str | None = None
    """Why its `record` will not do."""


_C = TypeVar("_C", bound=Call)

# Among records with equal keys: the same task at the same point, then ever looser.
_LIKENESS: tuple[Callable[[Call | Record], object], ...] = (
    lambda each: (each.key, each.task, each.previous),
    lambda each: (each.key, each.previous),
    lambda each: (each.key, each.task),
    lambda each: each.key,
)


def _changed_details(record: Record, call: Call) -> list[str]:
    if record.details is None or call.details is None or record.details == call.details:
        return []
    return sorted({name for name, _ in record.details.items() ^ call.details.items()})


class _Unclaimed:
    """The records that no call has claimed. Equal requests get theirs in the order first made."""

    def __init__(self, records: list[Record]) -> None:
        self._records = records
        self._keys = Counter(record.key for record in self._records)
        self._indexes: dict[int, dict[object, deque[Record]]] = {}
        self._only = {record.key: record for record in self._records}
        self._shared = [record for record in self._records if self._keys[record.key] > 1]
        self.claimed: set[Record] = set()

    def match(self, calls: Iterable[Call]) -> None:
        unmatched = [call for call in calls if call.key in self._keys]
        for level, likeness in enumerate(_LIKENESS):
            for call in unmatched:
                call.record = self._claim(call, level, likeness)
            if not (unmatched := [call for call in unmatched if call.record is None]):
                break

    def _claim(
        self, call: Call, level: int, likeness: Callable[[Call | Record], object]
    ) -> Record | None:
        if self._keys[call.key] == 1:
            only = self._only[call.key]
            alike = deque([only] if likeness(only) == likeness(call) else [])
        else:
            if level not in self._indexes:
                index = self._indexes[level] = {}
                for record in self._shared:
                    index.setdefault(likeness(record), deque()).append(record)
            alike = self._indexes[level].get(likeness(call), deque())
        free = self._first_free(alike)
        if free is not None:
            self.claimed.add(free)
        return free

    def _first_free(self, records: deque[Record]) -> Record | None:
        while records and records[0] in self.claimed:
            records.popleft()
        return records[0] if records else None

    def unclaimed(self) -> list[Record]:
        return [record for record in self._records if record not in self.claimed]


class Matcher(Generic[_C]):
    """One attempt's decisions. `records` come in the order in which they were requested.

    Each of the `final` ones answers the call that has its `once` name, whatever that call's key.
    """

    def __init__(self, records: Iterable[Record], final: Iterable[Record] = ()) -> None:
        records = list(records)
        self._final = {record.once: record for record in final}
        self._records = _Unclaimed(records)
        self._key_of = {record.id: record.key for record in records}
        self._awaited: Counter[str] = Counter()
        self._ready: list[tuple[int, int, _C]] = []
        self._held: dict[int, _C] = {}
        self._unrecorded: set[int] = set()
        self._unrecorded_under: Counter[int] = Counter()

    def request(self, calls: list[_C]) -> None:
        """Take one step's new calls."""
        self._records.match(calls)
        for call in calls:
            if self._final:
                self._match_by_name(call)
            if record := call.record:
                self._awaited[record.key] += 1
            if record is None or record.again:
                self.refuse(call, record.again if record else None)
            elif changed := _changed_details(record, call):
                self.refuse(call, f"{' and '.join(changed)} changed")
            elif record.status in ("ok", "failed"):
                self.give_back(call)
            else:
                # Cancelled or in flight last time. No miss: it may be cancelled again first.
                self._held[call.number] = call

    def _match_by_name(self, call: Call) -> None:
        final, own = self._final.get(call.request.get("once")), call.record
        # A try that failed before the success is delivered as it was, for later keys follow it.
        has_answer = own and own.status in ("ok", "failed") and not own.again
        if final and not has_answer and not self.is_claimed(final):
            call.record = final
            self._records.claimed.add(final)

    def cancel(self, call: _C) -> None:
        call.cancelled = True
        record = call.record
        held = call.number in self._held and call.number not in self._unrecorded
        if held and record is not None and record.status == "cancelled":
            del self._held[call.number]
            self.give_back(call)

    def give_back(self, call: _C) -> None:
        """Have `next_recorded` give a call once more."""
        assert call.record is not None
        heapq.heappush(self._ready, (call.record.order, call.number, call))

    def refuse(self, call: _C, why: str | None) -> None:
        """Send a call live, whatever record it has."""
        call.why = why
        self._held[call.number] = call
        self._unrecorded.add(call.number)
        for task in call.line:
            self._unrecorded_under[task] += 1

    def next_recorded(self) -> _C | None:
        """The call to deliver now from its record, if there is one."""
        while self._ready:
            call = heapq.heappop(self._ready)[2]
            if not call.is_timeout or call.cancelled or self._limits_the_same(call):
                return call
            self.refuse(call, "the call that it limits has changed")
        return None

    def _limits_the_same(self, timeout: Call) -> bool:
        """Whether a timeout still limits the calls that it cut short. Its key cannot tell."""
        assert timeout.record is not None
        if not timeout.record.cancels:
            return not self._unrecorded  # It waited on a queue or the like, which anyone may feed.
        same = all(self._awaited[self._key_of.get(id, "")] for id in timeout.record.cancels)
        return same and not self._unrecorded_under[timeout.line[-1]]

    def take_live(self) -> list[_C]:
        """The calls that no record will answer. Ask only when `next_recorded` gives nothing."""
        calls = sorted(self._held.values(), key=lambda call: call.number)
        self._held.clear()
        return calls

    def delivered(self, call: Call) -> None:
        if call.record:
            self._awaited[self._key_of[call.record.id]] -= 1
        if call.number in self._unrecorded:
            self._unrecorded.remove(call.number)
            for task in call.line:
                self._unrecorded_under[task] -= 1

    @property
    def has_spare_records(self) -> bool:
        return len(self._records.claimed) < len(self._key_of)

    def is_claimed(self, record: Record) -> bool:
        return record in self._records.claimed

    def unclaimed(self) -> list[Record]:
        return self._records.unclaimed()
