"""Changes to files, for a person: a patch, a list of files, and what an undo came to."""

import re

from pyflow._api.apply import Applied
from pyflow._api.changes import FileStat
from pyflow._api.undo import Undone
from pyflow._base.text import count
from pyflow._cli.styles import Line, Piece, Tone, table

_TONES: dict[str, Tone] = {"+": "green", "-": "red", "@": "cyan"}
_BINARY = re.compile(r"^GIT binary patch\n.*?(?=^diff --git |\Z)", re.MULTILINE | re.DOTALL)
_UNDOING = {"added": "remove", "modified": "revert", "deleted": "bring back"}


def patch_lines(patch: bytes) -> list[Line]:
    text = _BINARY.sub("(a binary file)\n", patch.decode(errors="backslashreplace"))
    lines: list[Line] = []
    is_header = False
    for line in text.split("\n")[:-1]:
        is_header = line.startswith("diff --git ") or (is_header and not line.startswith("@@"))
        lines.append([(line.removesuffix("\r"), "bold" if is_header else _TONES.get(line[:1], ""))])
    return lines


def stat_lines(files: list[FileStat]) -> list[Line]:
    added, removed = (sum(each.lines[side] for each in files if each.lines) for side in (0, 1))
    rows = table([[each.status, each.path, *_counts(each)] for each in files], None, elastic=1)
    return [*rows, [f"{count(len(files), 'file')} changed, +{added:,} -{removed:,}"]]


def _counts(file: FileStat) -> list[Piece]:
    if file.lines is None:
        return [("binary" if file.stored else "not stored", "dim"), ""]
    return [(f"+{file.lines[0]:,}", "green"), (f"-{file.lines[1]:,}", "red")]


def files_of(done: Undone | Applied) -> list[Line]:
    rows = [[each["status"], each["path"]] for each in done.changes]
    if isinstance(done, Undone):
        rows = [[_UNDOING[status], path] for status, path in rows]
    return table(rows, None, elastic=1)


def undo_summary(done: Undone) -> list[Line]:
    lines: list[Line] = [[("conflict: ", "red"), path] for path in done.conflicts]
    lines += [[("cannot take back ", "yellow"), what] for what in done.stays]
    if done.problem:
        return [*lines, [(f"Cannot undo: {done.problem}", "red")]]
    if not (done.calls or done.changes):
        return [*lines, [f"Nothing to take back in {done.run_id}"]]
    files = count(len(done.changes), "file")
    what = "the apply" if done.was_applied else count(len(done.calls), "write")
    what += f" of {done.run_id}, in {files}"
    if done.dry_run:
        return [*lines, [f"Would take back {what}"]]
    verb = "apply" if done.was_applied else "resume"
    redo: Line = ["To put that back: ", (f"pyflow {verb} {done.run_id}", "bold")]
    return [*lines, [f"Took back {what}"], redo]


def apply_summary(done: Applied) -> list[Line]:
    lines: list[Line] = [[("conflict: ", "red"), path] for path in done.conflicts]
    lines += [[("note: ", "yellow"), note] for note in done.notes]
    if done.problem:
        return [*lines, [(f"Cannot apply: {done.problem}", "red")]]
    if not done.changes:
        return [*lines, [f"Nothing of {done.run_id} is left to apply"]]
    what = f"{done.run_id} to {count(len(done.changes), 'file')}"
    if done.dry_run:
        return [*lines, [f"Would apply {what}"]]
    undo: Line = ["To take that back: ", (f"pyflow undo {done.run_id}", "bold")]
    return [*lines, [f"Applied {what}"], undo]
