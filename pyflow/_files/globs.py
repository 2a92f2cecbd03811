"""Glob patterns over relative paths: `*`, `?`, `[a-z]`, `{a,b}`, and `**` for any folders."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from pyflow._base.text import fits
from pyflow._files.scanning import parents

BRACES = re.compile(r"\{([^{},]*(?:,[^{},]*)+)\}")
_MOST_ALTERNATIVES = 256
_LONGEST = 4096


class Glob:
    def __init__(self, pattern: str) -> None:
        if not 0 < len(pattern) <= _LONGEST:
            raise ValueError(f"a pattern has 1 to {_LONGEST} characters")
        self.alternatives = [
            [part for part in each.split("/") if part not in ("", ".")] for each in _expand(pattern)
        ]

    def matches(self, path: str) -> bool:
        names = path.split("/")
        return any(_matches(parts, names) for parts in self.alternatives)

    def leads_into(self, folder: str) -> bool:
        """Whether a path below `folder` may match."""
        names = folder.split("/")
        return any(_leads_into(parts, names) for parts in self.alternatives)


def _leads_into(parts: list[str], names: list[str]) -> bool:
    for part, name in zip(parts, names, strict=False):
        if part == "**" or not fits(name, part):
            return part == "**"
    return len(parts) > len(names)


def split_at_wildcard(parts: Sequence[str], wildcard: str = r"[*?[{]") -> tuple[list[str], str]:
    """The plain names that a glob's `parts` begin with, and the glob that follows them."""
    plain = list(takewhile(lambda part: not re.search(wildcard, part), parts))
    return plain, "/".join(parts[len(plain) :])


def is_named_by(patterns: Iterable[str], path: str) -> bool:
    """As for `--keep`: a `*` takes in slashes, and a folder stands for all that is in it."""
    plain = map(posixpath.normpath, patterns)
    forms = [form for pattern in plain for form in (pattern, pattern.replace("**/", ""))]
    return any(fits(name, form) for name in (path, *parents(path)) for form in forms)


def _expand(pattern: str) -> list[str]:
    expanded = [""]
    for at, piece in enumerate(BRACES.split(pattern)):
        choices = piece.split(",") if at % 2 else [piece]
        if len(expanded) * len(choices) > _MOST_ALTERNATIVES:
            raise ValueError(f"a pattern has at most {_MOST_ALTERNATIVES} alternatives")
        expanded = [start + choice for start in expanded for choice in choices]
    return expanded


def _matches(parts: list[str], names: list[str]) -> bool:
    if parts and parts[-1] != "**" and not fits(names[-1], parts[-1]):
        return False  # Most paths fail here, and a large tree has many.
    # How many names the parts so far can have used up. No backtracking, so no blow-up.
    used = {0}
    for part in parts:
        if part == "**":
            used = set(range(min(used), len(names) + 1))
        else:
            used = {n + 1 for n in used if n < len(names) and fits(names[n], part)}
        if not used:
            return False
    return len(names) in used
