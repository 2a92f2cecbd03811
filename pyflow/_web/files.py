"""The routes about what a run has made: its change to the files, and its artifacts."""

import re
from dataclasses import asdict
from pathlib import Path

from pyflow._api import changes
from pyflow._api.reports import RunView
from pyflow._base.protocol import Json
from pyflow._base.text import count
from pyflow._web import markdown, views
from pyflow._web.endpoint import Visit, missing

_SHOWN_PATCH_BYTES = 2_000_000
_SHOWN_ARTIFACT_CHARACTERS = 500_000
_FILE_BEGINS = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_CONTENT_BEGINS = re.compile(rb"^(?=@@ |GIT binary patch)", re.MULTILINE)


def change(visit: Visit) -> Json:
    """The run's, or one call's."""
    with visit.run() as run:
        diff = _diff(visit, run)
        calls = [] if "call" in visit.path else run.all_records
    shown, left_out = _readable(diff.patch())
    notes = [*diff.notes]
    if left_out:
        notes.append(f"the lines of {count(left_out, 'file')} are too many to show and to count")
    return {
        "patch": shown.decode(errors="replace"),
        "notes": notes,
        "taken_back": [{"id": call.id, "label": call.label} for call in calls if call.taken_back],
    }


def patch(visit: Visit) -> bytes:
    with visit.run() as run:
        diff = _diff(visit, run)
    return diff.patch()


def _diff(visit: Visit, run: RunView) -> changes.Diff:
    call = visit.call_in(run).id if "call" in visit.path else None
    return changes.diff_of(changes.settled_report(visit.run_dir) if run.died_at else run, call)


def _readable(patch: bytes) -> tuple[bytes, int]:
    """Every file's heading, and the lines of as many as fit. Also, of how many they did not."""
    kept, room, left_out = [], _SHOWN_PATCH_BYTES, 0
    for file in _FILE_BEGINS.split(patch):
        heading, *content = _CONTENT_BEGINS.split(file, 1)
        lines = content[0] if content and content[0].startswith(b"@@") else b""
        if len(lines) > room:
            lines, left_out = b"", left_out + 1
        room -= len(lines)
        kept += [heading, lines]
    return b"".join(kept), left_out


def stale(visit: Visit) -> Json:
    with visit.run() as run:
        return [asdict(each) for each in run.stale]


def artifact(visit: Visit, name: str) -> Json:
    path = _artifact(visit, name)
    # Before it is parsed, which could split a path in two.
    text = visit.as_seen(path.read_text("utf-8-sig", "replace"))
    view = views.clipped(text, _SHOWN_ARTIFACT_CHARACTERS)
    if path.suffix.lower() in (".md", ".markdown"):
        view["markdown"] = markdown.tree_of(view["text"])
    return view


def whole_artifact(visit: Visit, name: str) -> bytes:
    return _artifact(visit, name).read_bytes()


def _artifact(visit: Visit, name: str) -> Path:
    with visit.run() as run:
        return Path(run.artifacts.get(name) or missing("artifact"))
