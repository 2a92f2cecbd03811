"""The patterns of JSON Schema: putting one in the dialect of `re`, and making text that fits."""

import re
import string
import sys
from collections.abc import Iterator
from functools import cache

_TOKEN = re.compile(
    r"""
    (?P<reference> \\[1-9] | \\k<\w+> | \(\?P=\w+\) )
    | (?P<anchor> [$^] | \\[AbBZ] | \(\?[a-z]+\) )
    | (?P<look> \(\?<?[=!] )
    | (?P<group> \((?:\?P?<\w+>)?(?!\?) )
    | (?P<bracket> \(\?[a-z-]*[:>] )
    | (?P<repeat> (?:[*+?] | \{\d*,\d*\} | \{\d+\}) [?+]? )
    | \[\^?\]?(?:\\.|[^\]\\])*\]
    | \\(?:[pPN]\{[^}]*\} | c[A-Za-z] | x\w{2} | u\w{4} | U\w{8} | .) | .
    """,
    re.VERBOSE | re.DOTALL,
)
_LETTERS = string.ascii_lowercase + "1234567890" + string.ascii_uppercase + string.punctuation + " "
_REPEATS = {"*": "0,", "+": "1,", "?": "0,1"}
_VARIANTS = 12
_LONGEST = 10_000


class _Translated(str):
    """A pattern for `re`, which messages show as its author wrote it."""

    written: str

    def __repr__(self) -> str:
        return repr(self.written)


def for_python(pattern: str) -> str:
    """JSON Schema has JavaScript's patterns, and `jsonschema` hands them to `re` as they are."""
    translated = _Translated(_TOKEN.sub(lambda token: _translate(token[0]), pattern))
    translated.written = pattern
    return translated


@cache
def _translate(token: str) -> str:
    if re.search(r"\\[pP]\{", token):
        import regex

        try:
            runs = [run.span() for run in regex.finditer(f"{token}+", _every_character())]
        except regex.error:
            return token  # `re` refuses it in turn, and the schema's check says where it stands.
        return "[" + "".join(rf"\U{start:08x}-\U{end - 1:08x}" for start, end in runs) + "]"
    if re.search(r"\\[dDwW]", token):
        return f"(?a:{token})"
    if re.fullmatch(r"\\c.", token):
        return chr(ord(token[2]) % 32)
    if name := re.fullmatch(r"(?:\(\?|\\k)<(\w+)>", token):
        return f"(?P<{name[1]}>" if token[0] == "(" else f"(?P={name[1]})"
    return r"$(?!\n\Z)" if token == "$" else token


def matching(pattern: str, shortest: int, longest: int) -> Iterator[str]:
    """Some different texts in which `pattern` is found. None, if it is beyond this search."""
    compiled, seen = re.compile(for_python(pattern)), set()
    for variant in range(_VARIANTS):
        for extra in dict.fromkeys([0, *range(max(0, shortest - 64), shortest + 1), -1]):
            text = _Writer(pattern, variant, extra).text()
            for padded in (text, text.ljust(shortest, "a"), text.rjust(shortest, "a")):
                fits = shortest <= len(padded) <= longest and compiled.search(padded)
                if fits and padded not in seen:
                    seen.add(padded)
                    yield padded


class _Writer:
    """Repeats once, and spends `extra` further repeats where it first can; with -1, the fewest."""

    def __init__(self, pattern: str, variant: int, extra: int) -> None:
        self._tokens, self._variant, self._extra = _TOKEN.finditer(pattern), variant, extra
        self._groups: dict[str, str] = {}
        self._opened = 0

    def text(self) -> str:
        """For the rest of the group that is open, or of the pattern."""
        branches = [[""]]
        for token in self._tokens:
            if token[0] == ")":
                break
            if token[0] == "|":
                branches.append([""])
            elif token.lastgroup == "repeat":
                branches[-1][-1] = (branches[-1][-1] * self._times(token[0]))[:_LONGEST]
            else:
                branches[-1].append(self._piece(token.lastgroup, token[0]))
        return "".join(branches[self._variant % len(branches)])

    def _piece(self, kind: str | None, token: str) -> str:
        name = re.sub(r"^\(\?P?|^\\k?|\W", "", token)
        match kind:
            case "group":
                number = self._opened = self._opened + 1
                self._groups[name] = self._groups[str(number)] = self.text()
                return self._groups[name]
            case "bracket":
                return self.text()
            case "reference":
                return self._groups.get(name, "")
            case "look":
                self.text()
            case None if letters := _letters_for(token):
                return letters[self._variant % len(letters)]
        return ""  # An anchor or a look-around, which the search then checks.

    def _times(self, repeat: str) -> int:
        bounds = (_REPEATS.get(repeat[0]) or repeat.strip("{}?+")).split(",")
        least, most = min(int(bounds[0] or 0), _LONGEST), int(bounds[-1] or _LONGEST)
        times = least if self._extra < 0 else min(max(least, 1), most)
        more = min(max(self._extra, 0), most - times)
        self._extra -= more
        return times + more


@cache
def _letters_for(token: str) -> list[str]:
    """Some characters that `token` stands for: plain ones, if there are any."""
    one = re.compile(_translate(token))
    return one.findall(_LETTERS) or one.findall(_every_character())[:_VARIANTS]


@cache
def _every_character() -> str:
    return "".join(map(chr, range(sys.maxunicode + 1)))
