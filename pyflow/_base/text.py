"""Reading and writing text files, and showing text safely on a terminal."""

import codecs
import re
from fnmatch import fnmatchcase
from pathlib import Path

from pyflow._base import line_ends
from pyflow.errors import UsageError

# UTF-32's little-endian mark begins with UTF-16's, so it has to be tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CODING_LINE = re.compile(rb"[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class NotText(ValueError):
    """Bytes that are binary, or in an encoding that could only be guessed."""


class WrongEncoding(NotText):
    """Bytes that may well be text, in another encoding."""


def _sniff(data: bytes, name: str) -> tuple[bytes, str]:
    """The byte-order mark that `data` begins with, if any, and its encoding."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return mark, encoding
    head = data[:1024]
    if len(head) >= 4 and len(data) % 2 == 0:
        # Unmarked UTF-16 shows as a zero beside nearly every Latin letter.
        even, odd, most = head[0::2].count(0), head[1::2].count(0), len(head) * 0.4
        if odd > most and not even:
            return b"", "utf-16-le"
        if even > most and not odd:
            return b"", "utf-16-be"
    # Outside Python, "# Video encoding: faster" is more likely a heading than a coding line.
    return b"", _declared_in(head) if _is_python(name) or not _is_utf8(data) else "utf-8"


def _declared_in(data: bytes) -> str:
    """The encoding that a coding line at the top names, else UTF-8."""
    found = filter(None, map(_CODING_LINE.match, data[:1024].splitlines()[:2]))
    return next((each[1].decode() for each in found), "utf-8")


def _is_python(name: str) -> bool:
    return name.endswith((".py", ".pyi", ".pyw"))


def _is_utf8(data: bytes) -> bool:
    try:
        codecs.utf_8_decode(data, "strict", False)  # It may have been cut inside a character.
    except UnicodeError:
        return False
    return True


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text of the file `name`, with `\\n` for every line end."""
    mark, encoding = (b"", encoding) if encoding else _sniff(data, name)
    try:
        text = data[len(mark) :].decode(encoding)
    except LookupError:
        raise WrongEncoding(f"{name} declares the unknown encoding {encoding!r}") from None
    except UnicodeError as error:
        if b"\0" in data[:8192] and not encoding.startswith(("utf-16", "utf-32")):
            raise NotText(f"{name} is binary, not text") from None
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise WrongEncoding(f"{name}, line {line}: not valid {encoding}") from None
    if "\0" in text:
        raise NotText(f"{name} is binary, not text")
    return with_lf(text)


def encode(text: str, old: bytes, name: str, encoding: str | None = None) -> bytes:
    """`text` as the file `name`, which now holds `old`. What `decode` hides stays as it is."""
    mark, found = _sniff(old, name)
    try:
        before = old[len(mark) :].decode(found if mark else encoding or found, "replace")
    except (LookupError, UnicodeError):
        before, found = "", "utf-8"
    if "\0" not in before:
        text = line_ends.restored(text, before)
    if encoding:
        # "utf-16" and "utf-32" leave the byte order open.
        in_order = mark and found in (f"{encoding}-le", f"{encoding}-be")
        return mark + text.encode(found) if in_order else text.encode(encoding)
    if mark or found.startswith("utf-16") or (found == "utf-8" and not _is_python(name)):
        return mark + text.encode(found)
    try:
        return text.encode(_declared_in(text[:1024].encode()))
    except LookupError:
        return text.encode()


def with_lf(text: str) -> str:
    """`text` with `\\n` for every line end."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_input(path: Path, *, limit: int = 16 << 20) -> str:
    """The text of a file that the user named; any trouble with it is a `UsageError`."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise UsageError(f"{path} is over the limit of {limit >> 20} MiB")
        return decode(data, str(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except WrongEncoding as error:
        raise UsageError(f"{error}; save it as UTF-8") from None
    except NotText as error:
        raise UsageError(str(error)) from None


def printable(text: str) -> str:
    """`text` with everything that could steer a terminal spelt out as an escape."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def headline(text: str, width: int = 60) -> str:
    """The start of `text` as one line of at most `width` characters."""
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def fits(name: str, pattern: str) -> bool:
    """Whether `name` matches a wildcard pattern, or equals it, as `[id].tsx` may."""
    return name == pattern or fnmatchcase(name, pattern)


def count(number: int, noun: str) -> str:
    """`1 call`, `2 calls`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: list[str], most: int = 10) -> str:
    """`a, b and 3 more`."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def dollars(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"


def megabytes(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MB"


def suggest(word: str, known: "list[str] | tuple[str, ...]") -> str:
    """` (did you mean 'x'?)` when one of `known` is close to `word`, else nothing."""
    from difflib import get_close_matches

    close = get_close_matches(word[:200], known, n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""
