"""Text that matches a regular expression, made by walking the tree that `re` parses it to."""

import re
import string
from collections.abc import Iterator
from importlib import import_module
from typing import Any

_LETTERS = string.ascii_lowercase + "1234567890" + string.ascii_uppercase + string.punctuation + " "
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}
_VARIANTS = 12


def matching(pattern: str, shortest: int, longest: int) -> Iterator[str]:
    """Some different texts in which `pattern` is found. None, if it is beyond this search."""
    try:
        compiled, tree = re.compile(pattern), import_module("re._parser").parse(pattern)
    except re.error:
        return
    seen = set()
    for variant in range(_VARIANTS):
        for extra in dict.fromkeys([0, *range(max(0, shortest - 64), shortest + 1), -1]):
            text = _Writer(variant, extra).text(tree)
            for padded in (text, text.ljust(shortest, "a"), text.rjust(shortest, "a")):
                fits = shortest <= len(padded) <= longest and compiled.search(padded)
                if fits and padded not in seen:
                    seen.add(padded)
                    yield padded


class _Writer:
    """Repeats once, and spends `extra` further repeats where it first can; with -1, the fewest."""

    def __init__(self, variant: int, extra: int) -> None:
        self._variant, self._extra = variant, extra
        self._groups: dict[int | None, str] = {}

    def text(self, nodes: Any) -> str:
        return "".join(self._piece(str(kind), detail) for kind, detail in nodes)

    def _piece(self, kind: str, detail: Any) -> str:
        match kind:
            case "LITERAL":
                return chr(detail)
            case "ANY" | "NOT_LITERAL":
                return self._pick([each for each in _LETTERS if ord(each) != detail])
            case "IN":
                return self._pick(_members([(str(kind), item) for kind, item in detail]))
            case "BRANCH":
                return self.text(detail[1][self._variant % len(detail[1])])
            case "SUBPATTERN":
                self._groups[detail[0]] = self.text(detail[-1])
                return self._groups[detail[0]]
            case "ATOMIC_GROUP":
                return self.text(detail)
            case "GROUPREF":
                return self._groups.get(detail, "")
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, nodes = detail
                times = least if self._extra < 0 else min(max(least, 1), most)
                more = min(max(self._extra, 0), most - times)
                self._extra -= more
                return str(self.text(nodes) * min(times + more, 10_000))[:100_000]
        return ""  # An anchor or a look-around, which the search then checks.

    def _pick(self, letters: list[str]) -> str:
        return letters[self._variant % len(letters)] if letters else ""


def _members(items: list[tuple[str, Any]]) -> list[str]:
    def holds(kind: str, detail: Any, letter: str) -> bool:
        if kind == "CATEGORY":
            name = str(detail)
            return bool(re.match(_CATEGORIES[name.rpartition("_")[2]], letter)) != ("NOT" in name)
        if kind == "RANGE":
            return bool(detail[0] <= ord(letter) <= detail[1])
        return kind == "LITERAL" and ord(letter) == detail

    named = [d[0] if kind == "RANGE" else d for kind, d in items if kind in ("RANGE", "LITERAL")]
    negated = items[0][0] == "NEGATE"
    letters = dict.fromkeys([*_LETTERS, *map(chr, named)])
    return [each for each in letters if any(holds(*item, each) for item in items) != negated]
