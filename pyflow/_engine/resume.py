"""What a resume sets aside before it begins, and what it warns of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pyflow._base.text import count
from pyflow._engine.changes import Changes
from pyflow._engine.effect import Effect
from pyflow._journal import revisions
from pyflow._journal.fold import Record


@dataclass
class Review:
    revision: int = 1
    void: dict[str, str] = field(default_factory=dict)
    """The records that have to run again if they are requested, and why."""
    retired: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def review(
    changes: Changes, effects: Mapping[str, Effect], fingerprint: str, redo: Sequence[str]
) -> Review:
    run = changes.run
    void = {
        record.id: why
        for record in revisions.counting(run)
        if record.finished and record.status != "cancelled" and record.kind in effects
        if (why := effects[record.kind].outdated(record))
    }
    void.update(revisions.redone(run, redo))

    def stands(record: Record) -> bool:
        return effects.get(record.kind, Effect).failure_stands(record)

    def is_pause(record: Record) -> bool:
        return effects.get(record.kind, Effect).is_pause

    # New input can lead the flow elsewhere just as new source can.
    is_new = bool(void) or fingerprint != run.last.fingerprint
    return Review(
        revision=run.last.revision + is_new,
        void={**revisions.failures_to_retry(run, stands, is_pause), **void},
        retired=revisions.retired_by_new_revision(run) if is_new else [],
        warnings=_warnings(changes),
    )


def _warnings(changes: Changes) -> list[str]:
    run, warnings = changes.run, []
    if run.damaged:
        lines = ", ".join(map(str, run.damaged[:20]))
        warnings.append(
            f"the journal is damaged at line {lines}: what was recorded there runs again"
        )
    has_read = any(
        record.prompt is not None and record.access != "none" and record.status == "ok"
        for record in revisions.counting(run)
    )
    if has_read and (touched := changes.touched):
        warnings.append(
            f"{count(len(touched), 'file')} changed outside the run ({', '.join(touched[:3])}"
            f"{', …' if len(touched) > 3 else ''}). Agents' earlier answers are kept; "
            "ask again with --redo LABEL"
        )
    return warnings
