"""The agents' answers in a test's old journal, for a new recording that should not pay again.

All else runs afresh, since it costs nothing. A call that asks what an old one asked takes that
one's id. Keys are made of the ids of earlier writes, so the calls after it then match in turn.
"""

from collections import defaultdict, deque
from collections.abc import Iterable

from pyflow._base.protocol import Json
from pyflow._journal.causes import preceding
from pyflow._journal.record import Record
from pyflow._journal.redaction import is_marked


class Episodes:
    def __init__(self, records: Iterable[Record]) -> None:
        self._old = {record.id: record for record in records if _can_stand_in(record)}
        self._unclaimed: dict[str, deque[str]] = defaultdict(deque)
        for record in sorted(self._old.values(), key=lambda record: record.number):
            self._unclaimed[record.key].append(record.id)
        self._made_anew: set[Record] = set()
        self.used: list[Record] = []

    def claim(self, key: str) -> str | None:
        """The id for a call with this key, if an old one had it."""
        return self._unclaimed[key].popleft() if self._unclaimed[key] else None

    def answer_to(self, call: Record) -> Record | None:
        """The old record, unless `call` follows from a write or a turn that was made anew."""
        is_spoilt = self._made_anew and not self._made_anew.isdisjoint(preceding([call]))
        old = None if is_spoilt else self._old.get(call.id)
        return old if old and old.details in (None, call.details) else None

    def use(self, old: Record) -> Json:
        self.used.append(old)
        return old.value

    def pass_over(self, call: Record) -> None:
        """`call` goes to an agent after all."""
        if self._old.pop(call.id, None) and (call.access == "write" or "after" in call.request):
            self._made_anew.add(call)


def _can_stand_in(record: Record) -> bool:
    """A redacted answer would put its marks into real prompts and files."""
    if record.prompt is None:
        return True
    is_whole = not record.wrote or (record.patch is not None and record.patch.is_exact)
    return record.status == "ok" and is_whole and not is_marked([record.request, record.value])
