"""What a report says that the engine needs too: the count of calls, and the open questions."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pyflow._journal.fold import Attempt, Run
from pyflow._journal.record import Record

RunStatus = Literal["ok", "partial", "failed", "braked", "paused", "interrupted", "running"]


@dataclass(frozen=True)
class Calls:
    """An attempt's agent calls. One that a brake refused, or that never began, is not counted."""

    total: int = 0
    live: int = 0
    reused: int = 0
    failed: int = 0


@dataclass(frozen=True)
class CacheUse:
    """What an attempt had of the cache. `saved_usd` is what its hits cost when they were new."""

    hits: int = 0
    misses: int = 0
    stored: int = 0
    saved_usd: float = 0.0


@dataclass(frozen=True)
class Pending:
    """A question that waits for `pyflow answer`. `path` is a checkpoint's file or a patch."""

    id: str
    question: str
    schema: dict[str, Any] | None
    path: str | None
    label: str = ""

    @property
    def is_review(self) -> bool:
        return self.schema is not None and self.path is not None

    @property
    def note(self) -> str:
        """What the flow says of the work under review."""
        return self.question.removeprefix(self.label).removeprefix(": ")


def count_calls(records: Iterable[Record], attempt: int) -> Calls:
    total = live = reused = failed = 0
    for record in records:
        if record.prompt is not None and not record.braked:
            began = record.started is not None and record.status != "waiting"
            if began or record.status == "failed":
                total += 1
                failed += record.status == "failed" and record.cause != "skipped"
                reused += record.is_reused_in(attempt)
                live += began and not record.is_reused_in(attempt)
    return Calls(total, live, reused, failed)


def cache_use(attempt: Attempt) -> CacheUse | None:
    if not attempt.caches:
        return None
    own = [record for record in attempt.records if record.ran_in == attempt.number]
    hits = [record.hit for record in own if record.hit]
    return CacheUse(
        hits=len(hits),
        misses=sum(record.miss is not None for record in own),
        stored=sum(record.stored for record in own),
        saved_usd=round(sum((hit.usd or 0 for hit in hits), 0.0), 9),
    )


def pending_in(run: Run, run_dir: Path) -> list[Pending]:
    """In the flow's order: that in which their tasks were started, however long each took."""
    waiting = [
        (record, asked)
        for record in run.last.records
        if (asked := record.question) and asked["waits"] and not record.finished
    ]
    waiting.sort(key=lambda pair: pair[1].get("line", []))
    return [
        Pending(
            record.id,
            asked["question"],
            asked["schema"],
            asked["path"] and str(run_dir / asked["path"]),
            record.label,
        )
        for record, asked in waiting
    ]
