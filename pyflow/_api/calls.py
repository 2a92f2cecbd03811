"""The one view of a call. Reports, `show`, the web page, MCP and the test tools all use it."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyflow._base.protocol import Json
from pyflow._base.text import count
from pyflow._effects import EFFECTS
from pyflow._files.call_patches import patch_of
from pyflow._files.states import Change, combined, status_of
from pyflow._journal.events import Miss
from pyflow._journal.explain import FIRST_RUNS, NEW
from pyflow._journal.fold import Run
from pyflow._journal.record import Cost, Record, Status
from pyflow._reuse.rules import why_changed
from pyflow._store.freeing import snapshots_of

__all__ = ["EFFECTS", "CallRecord", "Cost", "Status", "Tokens", "ToolRecord"]


@dataclass(frozen=True)
class Tokens:
    input: int = 0
    output: int = 0


@dataclass(frozen=True)
class CallTokens(Tokens):
    """`input` includes those that were read from the provider's cache, or written to it."""

    cache_read: int = 0
    cache_write: int = 0


@dataclass(frozen=True)
class ToolRecord:
    """One of an agent's tool calls. `output` is its first and last 1,000 characters."""

    kind: str
    title: str
    paths: list[str]
    status: str
    seconds: float | None
    output: str


@dataclass(init=False)
class CallRecord:
    """One call of any kind, as an attempt saw it. Times are Unix times.

    The fields are public, and are what every front prints as JSON. The other attributes are for
    pyflow's own fronts, so that none of them has to know one kind of call from another.
    """

    id: str
    kind: str
    label: str
    phase: str | None
    access: str
    status: str
    reused: bool
    restored: bool
    taken_back: bool
    why: str | None
    cached: bool
    cached_from: str | None
    cache_miss: str | None
    not_stored: str | None
    vendor: str | None
    prompt: str | None
    request: dict[str, Any]
    value: Json
    error: dict[str, Any] | None
    changes: list[dict[str, Json]]
    inputs: dict[str, Any]
    denials: list[str]
    cost_usd: float | None
    tokens: CallTokens
    started: float | None
    ended: float | None
    model: str | None
    tools: list[ToolRecord]
    steered: list[dict[str, Any]]

    def __init__(self, record: Record, run: Run, attempt: int, *, live: bool, run_dir: str) -> None:
        self.id = record.id
        self.kind = record.kind
        self.label = record.label
        self.phase = record.phase
        self.access = record.access
        self.status = record.status
        self.reused = record.is_reused_in(attempt)
        steps = record.steps
        self.taken_back = bool(steps) and not any(s.stands or s.last_move == "leave" for s in steps)
        self.restored = self.reused and record.restored_in == attempt and not self.taken_back
        unsure = {path for step in steps for path in step.unsure}
        self.changes = change_list(combined(step.change for step in steps), unsure)
        if record.patch:
            self.changes = [{"path": p, "status": s} for p, s in record.patch.changes.items()]
        self.inputs = _inputs_of(record, run)
        self.why = None if self.reused else record.why
        self.cached = record.hit is not None and record.ran_in == attempt
        self.cached_from = record.hit.run_id if record.hit else None
        self.cache_miss = _in_words(record.miss) if record.miss and not self.reused else None
        self.not_stored = None if self.reused else record.unstored
        self.vendor = record.vendor
        self.prompt = record.prompt
        self.request = record.request
        self.value = record.value
        self.error = dict(record.error) if record.error else None
        self.denials = list(record.denials)
        self.cost_usd = None if record.cost.unpriced else round(record.cost.usd, 9)
        self.tokens = CallTokens(record.cost.input, record.cost.output, *record.cached_tokens)
        self.started = record.started
        self.ended = record.ended
        self.model = record.model or record.request.get("model")
        self.tools = [
            ToolRecord(each.kind, each.title, [*each.paths], each.status, each.seconds, each.output)
            for each in record.tools
        ]
        self.steered = [
            {"act": each.act, "text": each.text, "by": each.by, "at": each.at}
            for each in record.steered
        ]

        self._record, self._run, self._run_dir, self._live = record, run, run_dir, live
        self.facts = EFFECTS.of(record)
        """Its `Effect` class, which says what is true of every call of this kind."""
        self.number, self.order = record.number, record.order
        """Its place among the attempt's requests, and among the run's results."""
        self.ran_in, self.used_in = record.ran_in, record.used_in
        """The attempt that ran it, and the last one that asked for it."""
        self.asked, self.elapsed = record.asked, record.elapsed
        """When it was asked for, and the time on the flow's clock when it ended."""
        self.earlier = record.earlier
        """The id of the call whose place it took."""
        is_cut_short = record.id in run.cut_short(live=live)
        self.cost = replace(record.cost, unpriced=1) if is_cut_short else record.cost
        self.hit = record.hit
        """If its answer is from the cache: when that was given, and at what cost."""
        self.finished, self.braked = record.finished, record.braked

    @property
    def patch(self) -> str:
        """Its change to text files, as a unified diff. It is public, though not in the JSON."""
        if self._record.patch:
            return self._record.patch.text
        with snapshots_of(self._run, Path(self._run_dir)) as store:
            return patch_of(self._record, store).text

    @property
    def state(self) -> str:
        """`status` as a person is told it, which may also say what became of the call."""
        if self.braked:
            return "braked"
        if not self.finished and not self._live:
            if self.asks_a_person:
                return "waiting"
            return "interrupted" if self.started else "not started"
        if self.cause == "skipped":
            return "skipped"
        if self.status != "ok":
            return self.status
        if self.taken_back:
            return "taken back"
        if self.cached:
            return "cached"
        return "restored" if self.restored else "reused" if self.reused else "ok"

    @property
    def doing(self) -> str:
        """What a running call is doing right now."""
        return self._record.doing

    @property
    def asks_a_person(self) -> bool:
        return self._record.question is not None

    @property
    def seconds(self) -> float | None:
        return None if self.started is None or self.ended is None else self.ended - self.started

    @property
    def cached_share(self) -> float:
        """How much of its input was read from the provider's cache, from 0 to 1."""
        return min(self.tokens.cache_read / self.tokens.input, 1) if self.tokens.input else 0

    @property
    def failure(self) -> dict[str, Any] | None:
        """Its error, unless it was braked or skipped, which is no failure of its own."""
        return None if self.braked or self.cause == "skipped" else self.error

    @property
    def shortfall(self) -> str | None:
        """What is amiss with a call that returned: a command's exit code, or a person's no."""
        return self.facts.shortfall(self._record) if self.status == "ok" else None

    @property
    def cause(self) -> str | None:
        """Its error in one word: an `AgentError`'s kind, or else the error's type."""
        return self._record.cause

    @property
    def outcome(self) -> dict[str, Json]:
        """Its value in named parts, such as `answer`, or `exit code` and `stdout`."""
        return self.facts.outcome(self._record) if self.status == "ok" else {}

    @property
    def is_new(self) -> bool:
        """Whether a resume runs it because no earlier attempt asked for it."""
        return self.why == NEW

    @property
    def is_first_run(self) -> bool:
        """Whether a resume runs it because no earlier attempt did."""
        return self.why in FIRST_RUNS

    @property
    def missing_grants(self) -> list[str]:
        """The `--allow` patterns without which it is refused, or in a dry run would be."""
        refused = (self.error or {}).get("grant")
        return [*self._record.lacks, *([refused] if refused else [])]


def _in_words(miss: Miss) -> str:
    return {
        "changed": why_changed([*miss.paths]),
        "opaque": f"opaque: {miss.detail}",
        "damaged": "its entry is damaged",
        "invalid": f"its answer no longer validates ({miss.detail})",
        "elsewhere": "its answer names another folder",
        "redo": "--redo",
        "unsure": miss.detail,
    }.get(miss.why, miss.why)


def tally(kinds: Iterable[str]) -> list[str]:
    """Calls of these kinds in words, the agents' first: `2 agent calls`, `1 command`."""
    made = Counter(EFFECTS[kind].noun for kind in kinds)
    nouns = dict.fromkeys([*(each.noun for each in EFFECTS.values() if each.noun), None])
    return [count(made[noun], noun or "other call") for noun in nouns if made[noun]]


def change_list(change: Change, unsure: Collection[str] = ()) -> list[dict[str, Json]]:
    return [
        {"path": path, "status": status_of(*pair)} | ({"unsure": True} if path in unsure else {})
        for path, pair in change.items()
    ]


def _inputs_of(record: Record, run: Run) -> dict[str, Any]:
    """With those of a session's earlier turns. Where nothing was recorded, any file may count."""
    turns, turn = [], record.inputs
    while turn is not None:
        turns.append(turn)
        earlier = run.records.get(turn.inherits or "")
        turn = earlier.inputs if earlier else None
    searches = dict.fromkeys(search for each in turns for search in each.searches)
    is_unrecorded = not record.finished or (
        record.inputs is None and (run.header.exported or run.header.unrecorded)
    )
    may_read = EFFECTS.of(record).uses_files and record.access != "none"
    return {
        "files": sorted({path for each in turns for path in each.files}),
        "searches": [{"path": s.path, "glob": s.glob, "pattern": s.pattern} for s in searches],
        "opaque": any(each.opaque for each in turns) or (is_unrecorded and may_read),
    }
