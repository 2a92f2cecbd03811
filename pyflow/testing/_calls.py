"""Picking calls out of a report, to assert on."""

import re

from pyflow._journal.report import CallRecord, Report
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
    return [
        record
        for record in report.records
        if kind in (None, record.kind)
        and phase in (None, record.phase)
        and status in (None, record.status)
        and (pattern is None or matches(pattern, record.label, record.prompt))
    ]
