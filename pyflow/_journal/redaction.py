"""Taking secrets and one machine's paths out of JSON data, and knowing a request without them.

Each is replaced by a mark. A token of a well-known shape gets `<secret>` on every machine. The
other marks stand for what only the recording machine knew: `<secret:NAME>` for a variable's value,
`<home>` and `<project>`. So on replay any one word will do in their place.
"""

import hashlib
import json
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import starmap, takewhile
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from msgspec import Struct, convert, to_builtins

from pyflow._base import atomic
from pyflow._base.protocol import Json
from pyflow._base.secret_files import committed, dotenv_settings

FINGERPRINTS = ".secrets"
"""The file in a run's folder by which its secrets are known again."""

_LOCAL_MARK = re.compile(r"<(?:secret:\w+|home|project)>")
_MARK = re.compile(rf"<secret>|{_LOCAL_MARK.pattern}")
# Not in the middle of a word, where the letter of an escape such as \n is no part of one.
_APART = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_TOKENS = (
    r"sk-(?=[\w-]{0,200}\d)[\w-]{20,}",  # OpenAI, Anthropic
    r"[sr]k_(?:live|test)_\w{16,}",  # Stripe
    r"gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"AIza[\w-]{35}|ya29\.[\w-]{30,}",  # Google
    r"xox[abeprs]-[\w-]{10,}",  # Slack
    r"(?:hf|npm|gsk)_[A-Za-z0-9]{30,}|xai-[A-Za-z0-9]{30,}|pypi-AgE[\w-]{30,}",
    r"eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]{8,}",  # A JSON Web Token
)
_SHAPES = tuple(
    (re.compile(shape, re.ASCII), mark)
    for shape, mark in (
        (
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?:[\w\s+/=:,\\]|-(?!-)){32,}+"
            r"(?:-----END [A-Z ]{0,40}-----)?",
            "<secret>",
        ),
        (rf"(?=[sgrAyxhnpe]){_APART}(?:{'|'.join(_TOKENS)})", "<secret>"),
        (r"(Bearer |Authorization: Basic )[\w.~+/-]{16,}=*", r"\1<secret>"),
        (r"(://[\w.%+-]{0,100}:)[^\s/@{}<>\"'$]{1,200}@", r"\1<secret>@"),
    )
)
_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|(TOKEN|KEY)S?(_|\d|$)|PASS$"
    r"|_PWD?$|(^|_)(AUTH|PAT|DSN|COOKIE)$"
)
_ABOUT_A_SECRET = re.compile(r"_(FILE|PATH|DIR|NAME|ENV|TYPE|MODE|LIMIT)$|MAX_")
# Words that the variables of a test rig hold, and that are everywhere in ordinary text.
_NO_SECRET = re.compile(
    r"(?i).{0,5}|\d{1,7}|password|secret|postgres|example|testing|default|enabled|disabled"
)
_PLAIN_SETTING = re.compile(
    r"[a-z]{1,12}|[A-Z]{1,8}|[\d.:]{1,21}|\.{1,2}/[\w./-]*|\$\{?\w+\}?"
    r"|(\w+://)?(localhost|127\.0\.0\.1|0\.0\.0\.0)(:\d+)?(/\w{0,12})?"
)
_TELLING_START = 16
_COMMON_START = re.compile(r"[/{]|-----|[\w+]+(://|%3A)")
_FOLDER = r"(?:(?<![\w.>-])|(?<=\\[nrt])){}(?![\w-])"


def map_text(change: Callable[[str], str], value: Json) -> Json:
    """`value` with every string in it changed, keys too."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): map_text(change, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(change, each) for each in value]
    return value


def is_marked(value: Json) -> bool:
    """Whether something has been taken out of `value`."""
    return _MARK.search(json.dumps(value)) is not None


def names_a_secret(variable: str) -> bool:
    name = variable.upper()
    return bool(_SECRET_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)


class _Fingerprint(Struct, frozen=True, array_like=True):
    """Enough to know a secret where it stands in a text, and too little to tell it."""

    mark: str
    start: str
    length: int
    digest: str

    @classmethod
    def of(cls, secret: str, mark: str) -> Self:
        return cls(mark, secret[:2], len(secret), _digest(secret))

    def found_in(self, text: str) -> str | None:
        at = text.find(self.start)
        while at >= 0:
            if _digest(candidate := text[at : at + self.length]) == self.digest:
                return candidate
            at = text.find(self.start, at + 1)
        return None


class Redactor:
    """Replaces secrets and folders in JSON data. Redacting twice is the same as redacting once."""

    def __init__(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        """Each of `secrets` is a name and a value."""
        marks = {
            spelling: f"<secret:{re.sub(r'[^A-Za-z0-9]', '_', name)}>"
            for name, value in secrets
            if not _NO_SECRET.fullmatch(value)
            for spelling in _spellings(value)
        }
        self._secrets = dict(sorted(marks.items(), key=lambda each: -len(each[0])))
        self._earlier: list[_Fingerprint] = []
        self._folders: dict[str, str] = {}

    @classmethod
    def here(cls, project: Path | None, more: Iterable[tuple[str, str]] = ()) -> Self:
        """A redactor for this process's secret variables, its home folder and `project`."""
        variables = sorted(os.environ.items())
        redactor = cls([*more, *_secrets_among(variables)])
        home = Path(os.path.expanduser("~"))
        folders = {str(each): "<home>" for each in (home, home.resolve()) if len(each.parts) > 1}
        if project is not None and len(project.parts) > 2:  # `/app` is a route as often as not.
            folders.setdefault(str(project), "<project>")
        redactor._folders = dict(sorted(folders.items(), key=lambda each: -len(each[0])))
        return redactor

    @classmethod
    def of_run(cls, project: Path | None, run_dir: Path | None) -> Self:
        """As `here`, with the project's `.env` files, and what was secret in the run's attempts."""
        redactor = cls.here(project, _dotenv_secrets(project) if project else ())
        if run_dir:
            with suppress(FileNotFoundError, NotADirectoryError):
                saved = convert(
                    json.loads((run_dir / FINGERPRINTS).read_bytes()), list[_Fingerprint]
                )
                known = set(map(_digest, [*redactor._secrets, *redactor._starts]))
                redactor._earlier = [each for each in saved if each.digest not in known]
        return redactor

    def remember(self, run_dir: Path) -> None:
        """Let a later process, which may not have these secrets, still know them."""
        if known := {**self._starts, **self._secrets}:
            prints = [*self._earlier, *starmap(_Fingerprint.of, known.items())]
            prints = sorted(set(prints), key=lambda each: -each.length)
            atomic.replace(
                run_dir / FINGERPRINTS, json.dumps(to_builtins(prints)).encode(), mode=0o600
            )

    @property
    def values(self) -> list[str]:
        """Every spelling of the secrets that this process has."""
        return list(self._secrets)

    def __call__(self, value: Json) -> Json:
        return map_text(self.text, value)

    def holds_a_secret(self, value: Json) -> bool:
        """Whether a known secret is in it. A token that only looks like one is not."""
        text = json.dumps(value, ensure_ascii=False)
        return self.hide(text) != text

    def hide(self, text: str) -> str:
        """`text` without the known secrets, and otherwise as it is."""
        return self._without_starts(self._without_wholes(text))

    def text(self, text: str) -> str:
        # Whole values first: a shape may cover only a part of one.
        text = self._without_wholes(text)
        for shape, mark in _SHAPES:
            text = shape.sub(mark, text)
        text = self._without_starts(text)
        for folder, mark in self._folders.items():
            if folder in text:
                text = re.sub(_FOLDER.format(re.escape(folder)), mark, text)
        return text

    def _without_wholes(self, text: str) -> str:
        for secret, mark in self._secrets.items():
            text = text.replace(secret, mark)
        for earlier in self._earlier:
            if found := earlier.found_in(text):
                rest = r"[\w+/=-]*" if earlier.length == _TELLING_START else ""
                text = re.sub(re.escape(found) + rest, earlier.mark, text)
        return text

    def _without_starts(self, text: str) -> str:
        for start, mark in self._starts.items():
            if start in text:
                tail = next(each for each in self._secrets if each.startswith(start))[len(start) :]
                first, *rests = text.split(start)
                text = mark.join([first, *(rest[_in_common(rest, tail) :] for rest in rests)])
        return text

    @cached_property
    def _starts(self) -> dict[str, str]:
        """The start of a secret is marked too, since a text that was cut may hold most of it."""
        return {
            secret[:_TELLING_START]: mark
            for secret, mark in self._secrets.items()
            if len(secret) > _TELLING_START and not _COMMON_START.match(secret)
        }


def _dotenv_secrets(project: Path) -> list[tuple[str, str]]:
    """Whatever its name, a value is one unless it is as plain as `production`, or committed."""
    settings = [(name, value.strip()) for name, value in dotenv_settings(project)]
    others = {value for name, value in settings if not names_a_secret(name)}
    others = {each for each in others if not _is_plain(each)}
    others -= committed(project, frozenset(others))
    return [*(each for each in settings if each[1] in others), *_secrets_among(settings)]


def _is_plain(value: str) -> bool:
    return bool(_PLAIN_SETTING.fullmatch(value) or _NO_SECRET.fullmatch(value))


def _secrets_among(settings: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for name, value in settings:
        if names_a_secret(name):
            yield name, value.strip()
        with suppress(ValueError):
            if password := urlsplit(value).password:
                yield from ((name, password), (name, unquote(password)))


def _spellings(secret: str) -> set[str]:
    escaped = quote(secret, safe="", errors="replace")
    quoted = json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)
    return {secret, escaped, *(each[1:-1] for each in quoted)}


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _in_common(one: str, other: str) -> int:
    """The length of the start that they share."""
    return sum(takewhile(bool, map(operator.eq, one, other)))


class Recogniser:
    """Turns a request into the redacted one that was recorded for it, on whatever machine."""

    def __init__(self, recorded: Iterable[dict[str, Any]], here: Redactor) -> None:
        self._recorded = {_canonical(request): request for request in recorded}
        self._marked = [each for text, each in self._recorded.items() if _LOCAL_MARK.search(text)]
        self._here, self._anywhere = here, Redactor()

    def __call__(self, request: Json) -> Json:
        if _canonical(request) in self._recorded:
            return request
        # The second is for a machine whose variables hold words that were no secret on the other.
        forms = [self._here(request), self._anywhere(request)]
        for form in forms:
            if _canonical(form) in self._recorded:
                return form
        alike = (each for form in forms for each in self._marked if _fits(each, form))
        # The one that leaves the least to its marks: `<home>` alone would fit any word.
        return max(alike, key=lambda each: len(_canonical(each)), default=forms[0])


def _canonical(request: Json) -> str:
    return json.dumps(request, sort_keys=True)


def _fits(recorded: Json, asked: Json) -> bool:
    if isinstance(recorded, dict) and isinstance(asked, dict):
        return recorded.keys() == asked.keys() and all(_fits(recorded[k], asked[k]) for k in asked)
    if isinstance(recorded, list) and isinstance(asked, list):
        return len(recorded) == len(asked) and all(map(_fits, recorded, asked))
    if isinstance(recorded, str) and isinstance(asked, str) and _LOCAL_MARK.search(recorded):
        first, *middle, last = map(re.escape, _LOCAL_MARK.split(recorded))
        # Atomic groups, as in fnmatch, so that many marks cannot make this slow.
        pattern = first + "".join(rf"(?>\S+?{part})" for part in middle) + rf"\S+{last}"
        return re.fullmatch(pattern, asked) is not None
    return bool(recorded == asked)
