"""Picking calls out of a report, to assert on."""

import re
from typing import get_args

from pyflow._api.calls import EFFECTS, CallRecord, Status
from pyflow._api.reports import Report
from pyflow._base.text import suggest
from pyflow.testing._fake import matches


def calls(
    report: Report,
    pattern: str | re.Pattern[str] | None = None,
    *,
    kind: str | None = "agent",
    phase: str | None = None,
    status: str | None = None,
) -> list[CallRecord]:
    """The calls whose label or prompt matches as for `FakeVendor`, in the order they were made.

    `kind=None` takes commands, reads, writes and the rest too.
    """
    _check("kind", kind, tuple(EFFECTS))
    _check("status", status, get_args(Status))
    return [
        record
        for record in report.records
        if kind in (None, record.kind)
        and phase in (None, record.phase)
        and status in (None, record.status)
        and (pattern is None or matches(pattern, record.label, record.prompt))
    ]


def _check(name: str, given: str | None, known: tuple[str, ...]) -> None:
    """A slip would give no calls, and `assert not calls(...)` would pass."""
    if given is not None and given not in known:
        raise ValueError(f"no call has {name}={given!r}{suggest(given, known)}: {', '.join(known)}")
