"""The priced calls of a flow's runs, and the estimate that they give for calls still to come."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

from pyflow._journal import file
from pyflow._journal.events import Estimate
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow.errors import UsageError

_LATEST_RUNS = 200
_MOST_BYTES = 8 << 20
"""No more of their journals is read, so that a long history does not slow the start of a run."""

# A few calls say little about how much costs vary, so their spread is mixed with that of some
# imaginary calls. The figures make the range hold about 19 times in 20 where costs vary threefold.
_USUAL_SPREAD = 0.4
_IMAGINARY_CALLS = 4
_DEVIATIONS = 1.9


class Basis(NamedTuple):
    """Calls that agree in all of this are taken to cost alike."""

    flow: str
    place: str
    vendor: str | None
    model: str | None

    @classmethod
    def of(cls, call: Record, run: Run, vendor: str | None = None) -> "Basis":
        # A shipped flow lies elsewhere in each install, and one given as text in each run.
        path = PurePath(run.last.path or run.header.flow)
        flow = path.name if path.is_absolute() or run.id in path.parts else str(path)
        meant = call.request.get("vendor") or run.last.key_inputs.get("detected")
        return cls(flow, call.place, vendor or call.vendor or meant, call.request.get("model"))


class Prices:
    """What calls have cost in `run`, and in the other runs of its flow in `project`."""

    def __init__(self, run: Run, project: Path | None) -> None:
        self._run, self._project = run, project

    @cached_property
    def _costs(self) -> dict[Basis, list[float]]:
        costs = defaultdict(list)
        for run in (self._run, *self._other_runs()):
            for record in filter(_is_priced, run.records.values()):
                costs[Basis.of(record, run)].append(record.cost.usd)
        return dict(costs)

    def _other_runs(self) -> Iterator[Run]:
        from pyflow._store.index import list_runs  # Here, since most runs need no sqlite.

        if self._project is None:
            return
        room = _MOST_BYTES
        with suppress(UsageError):
            page = list_runs(self._project, limit=_LATEST_RUNS, flows=[self._run.header.flow])
            for line in page.runs:
                if room > 0 and line.calls != 0 and not line.dry_run and line.id != self._run.id:
                    reader = file.Reader(Path(line.folder, file.NAME))
                    with suppress(UsageError):
                        any(reader.offset > room for _ in reader.events())
                    room -= reader.offset
                    yield reader.run

    @cached_property
    def usual(self) -> dict[Basis, float]:
        """The mean cost of each kind of call."""
        return {basis: sum(costs) / len(costs) for basis, costs in self._costs.items()}

    def estimate(self, calls: Iterable[Basis]) -> Estimate:
        wanted = Counter(calls)
        known = [(self._costs[basis], n) for basis, n in wanted.items() if basis in self._costs]
        return estimate_from(known, unknown=wanted.total() - sum(n for _, n in known))


def _is_priced(record: Record) -> bool:
    """A call that told of no dollars and no tokens was a fake's, or came from the cache."""
    cost = record.cost
    has_ended = record.status in ("ok", "failed") and record.cause != "skipped"
    return has_ended and not cost.unpriced and bool(cost.usd or cost.tokens)


def estimate_from(known: Sequence[tuple[Sequence[float], int]], unknown: int = 0) -> Estimate:
    """`known` has, for each kind of call, what it has cost and how many more there will be."""
    calls = unknown + sum(more for _, more in known)
    if unknown and not known:
        return Estimate(None, None, None, calls, 0, unknown)
    total = variance = 0.0
    for costs, more in known:
        mean = sum(costs) / len(costs)
        squares = sum((cost - mean) ** 2 for cost in costs)
        squares += _IMAGINARY_CALLS * (_USUAL_SPREAD * mean) ** 2
        of_one_call = squares / (len(costs) - 1 + _IMAGINARY_CALLS)
        total += more * mean
        # The mean itself is in doubt, and each call will differ from it.
        variance += of_one_call * (more**2 / len(costs) + more)
    # A cost can double more easily than vanish, so the range is one of factors.
    factor = math.exp(_DEVIATIONS * math.sqrt(variance) / total) if total else 1
    cost, low, high = (round(usd, 6) for usd in (total, total / factor, total * factor))
    return Estimate(cost, low, high, calls, sum(len(costs) for costs, _ in known), unknown)
