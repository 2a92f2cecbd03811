"""What a search depends on, whichever dialect of regular expressions it was written in."""

import re
from collections.abc import Iterable
from typing import Literal

Dialect = Literal["fixed", "basic", "extended"]
_TOKEN = re.compile(
    r"""(?P<plain>[A-Za-z0-9_ !"#%&',/:;<=>@~-])
    | \\(?P<escaped>[][(){}.*+?|^$/\\"-])
    | (?P<repeat>[*+?]|\{\d*,?\d*\})
    | (?P<open>\((?:\?:|(?![?*]))) | (?P<close>\)) | (?P<or>\|)
    | [.^$] | \\[bBdDsSwW<>] | \[\^?[^][\\\n]+\] | [^\x00-\x7f]""",
    re.VERBOSE,
)


def required_text(patterns: Iterable[str], dialect: Dialect = "extended") -> str:
    """A pattern for `re` that matches every file that any of `patterns` does, and perhaps more.

    It is a choice of plain texts, so it means the same in any engine and cannot take long. It is
    empty, and matches every file, if there is no text that a match must hold.
    """
    texts = [text for pattern in patterns for text in _texts(pattern, dialect)]
    return "|".join(map(re.escape, dict.fromkeys(texts))) if all(texts) else ""


def _texts(pattern: str, dialect: Dialect) -> list[str]:
    """For each alternative, its longest run of plain characters outside any group."""
    if dialect == "fixed":
        return [max(re.split(r"[^ -~]", line), key=len) for line in pattern.split("\n")]
    if dialect == "basic":  # The same operators, but with a backslash before them.
        pattern = re.sub(r"\[[^]]*\]|\\?.", lambda found: _SWAPPED.get(found[0], found[0]), pattern)
    alternatives, depth, position = [[""]], 0, 0
    while position < len(pattern):
        if not (token := _TOKEN.match(pattern, position)):
            return [""]
        position, runs = token.end(), alternatives[-1]
        depth += bool(token["open"]) - bool(token["close"])
        if depth < 0:
            return [""]
        if depth == 0 and token["or"]:
            alternatives.append([""])
        elif depth == 0 and (character := token["plain"] or token["escaped"]):
            runs[-1] += character
        else:
            if token["repeat"]:
                runs[-1] = runs[-1][:-1]
            runs.append("")
    return [max(runs, key=len) for runs in alternatives]


_SWAPPED = {a: b for each in "(){}|+?" for a, b in ((each, f"\\{each}"), (f"\\{each}", each))}
