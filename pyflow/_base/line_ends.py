"""Putting back the line ends that reading a file has turned into `\\n`."""

import re
from collections.abc import Iterator
from itertools import groupby

_DIFF_SECONDS = 10  # After this, what is left to compare counts as one edit.
_END = re.compile(r"(\r\n|\r|\n)")


def restored(text: str, old: str) -> str:
    """`text`, which is to replace `old`, with the line ends that `old` has.

    A line that stays, or is edited in place, keeps its own. A new one gets the usual one. Text with
    a `\\r` in it has chosen its own line ends.
    """
    if "\r" in text or "\r" not in old:
        return text
    parts = _END.split(old)
    old_lines, old_ends = parts[:-1:2], parts[1::2]
    # Among other line ends, a lone `\r` is more likely data, as in a quoted CSV field.
    usual = max(("\n", "\r\n"), key=old_ends.count) if "\n" in old else "\r"
    if set(old_ends) == {usual}:
        return text.replace("\n", usual)

    *lines, rest = text.split("\n")
    ends = [usual] * len(lines)
    for was, now in _counterparts(old_lines, lines):
        ends[now] = old_ends[was]
    for number in range(1, len(lines)):
        if (ends[number - 1], lines[number], ends[number]) == ("\r", "", "\n"):
            ends[number] = "\r\n"  # Or the two ends would be read as one.
    return "".join(line + end for line, end in zip(lines, ends, strict=True)) + rest


def _counterparts(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """The old and the new number of each line that stayed or was edited in place."""
    # Not difflib, which loses its place among lines that are alike.
    from diff_match_patch import diff_match_patch

    if set(old).isdisjoint(new):
        return
    differ = diff_match_patch()
    differ.Diff_Timeout = _DIFF_SECONDS
    *a_letter_a_line, _ = differ.diff_linesToChars("\n".join([*old, ""]), "\n".join([*new, ""]))
    steps = differ.diff_main(*a_letter_a_line, checklines=False)
    was = now = 0
    for _, group in groupby(steps, key=lambda step: step[0] == differ.DIFF_EQUAL):
        block = list(group)
        had = sum(len(lines) for how, lines in block if how != differ.DIFF_INSERT)
        has = sum(len(lines) for how, lines in block if how != differ.DIFF_DELETE)
        if had == has:
            yield from ((was + each, now + each) for each in range(had))
        was, now = was + had, now + has
