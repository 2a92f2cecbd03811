"""Suggestions: anyone who can reach a flow may leave one, and only its owner passes a verdict.

A suggestion is words and nothing else. Accepting one changes no file and starts nothing.
"""

import secrets
import time
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from pyflow._api import history, reports
from pyflow._api.people import caller
from pyflow._store import lineage
from pyflow._store.decisions import Answer, DecisionStore, Entries, Source, Suggestion, Verdict
from pyflow._store.flows import find_flow, identity
from pyflow.errors import UsageError

__all__ = ["Answer", "Entries", "Suggestion"]

_LONGEST_TEXT = 10_000
MAX_NAME = 200


def suggest(
    project: Path,
    flow: str,
    text: str,
    *,
    reason: str | None = None,
    label: str | None = None,
    source: Source,
    by: str,
    on_behalf_of: str | None = None,
    file: str | None = None,
) -> Suggestion:
    """Leave a suggestion for a flow, given by name or path. The front fixes `source`.

    `by` is who is speaking; if that is a bot, `on_behalf_of` is the person it speaks for.
    `file` is the flow's identity, if the front knows it.
    """
    inside_run, file = caller.enclosing_run(), file or identify(project, flow)
    suggestion = Suggestion(
        id=secrets.token_hex(4),
        at=round(time.time(), 3),
        flow=Path(file).stem,
        file=file,
        text=_required(text, "the suggestion", _LONGEST_TEXT),
        reason=_optional(reason, "the reason", _LONGEST_TEXT),
        label=_optional(label, "the call's label", MAX_NAME),
        source=source,
        by=_required(by, "the name of who suggests", MAX_NAME),
        on_behalf_of=_optional(on_behalf_of, "the name of the person spoken for", MAX_NAME),
        inside_run=inside_run and inside_run[:MAX_NAME],
    )
    _store_of(project).add(suggestion)
    return suggestion


def decide(
    project: Path,
    id: str,
    status: Literal["accepted", "declined"],
    *,
    reason: str | None = None,
    via: str,
) -> Suggestion:
    """Pass the owner's verdict on the suggestion with this id, or unique start of one."""
    caller.require_person("accept or decline a suggestion")
    reason = _optional(reason, "the reason", _LONGEST_TEXT)
    if status == "declined" and reason is None:
        raise UsageError("declining needs a reason, for the person who made the suggestion to read")
    store = _store_of(project)
    matches = [each for each in store.read().suggestions if id and each.startswith(id)]
    if len(matches) != 1:
        raise UsageError(
            f"{id!r:.80} does not name one suggestion. `pyflow suggestions` lists them"
        )
    verdict = Verdict(
        at=round(time.time(), 3),
        suggestion=matches[0],
        status=status,
        reason=reason,
        by=caller.user_name(),
        via=via,
    )
    return store.judge(verdict)


def decisions_of(project: Path, flows: Collection[str] | None = None) -> Entries:
    """The suggestions and answers that these flows have had, or all flows."""
    return _store_of(project).read(flows)


def _store_of(project: Path) -> DecisionStore:
    # What an agent says from its worktree has to outlive that worktree.
    return DecisionStore(lineage.main_checkout(project))


def identify(project: Path, flow: str) -> str:
    """The `identity` of the flow with this name or path."""
    try:
        return identity(find_flow(project, flow), project)
    except UsageError:
        # A flow that is run by its path, or from Python, is known by its runs alone.
        if not (runs := flow and history.list_runs(project, flows=[flow]).runs):
            raise
    files = {reports.report(Path(run.folder)).flow_files(project)[0] for run in runs}
    if len(files) > 1:
        raise UsageError(f"{flow!r} could be any of {', '.join(sorted(files))}. Give its path")
    return files.pop()


def _optional(text: str | None, what: str, limit: int) -> str | None:
    text = (text or "").strip()
    if len(text) > limit:
        raise UsageError(f"{what} has {len(text):,} characters, and the limit is {limit:,}")
    # A command line can carry bytes that are no text at all.
    return text.encode(errors="replace").decode() or None


def _required(text: str, what: str, limit: int) -> str:
    if (checked := _optional(text, what, limit)) is None:
        raise UsageError(f"{what} is empty")
    return checked
