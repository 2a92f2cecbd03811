"""Taking secrets and one machine's paths out of JSON data, and knowing a request without them.

Each is replaced by a mark. A token of a well-known shape gets `<secret>` on every machine. The
other marks stand for what only the recording machine knew: `<secret:NAME>` for a variable's value,
`<home>` and `<project>`. So on replay any one word will do in their place.
"""

import json
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from pyflow._base.protocol import Json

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
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|(TOKEN|KEY)S?(_|\d|$)|(^|_)(PASS|AUTH|PAT|DSN|COOKIE)$"
)
_ABOUT_A_SECRET = re.compile(r"_(FILE|PATH|DIR|NAME|ENV|TYPE|MODE|LIMIT)$|MAX_")
# Words that the variables of a test rig hold, and that are everywhere in ordinary text.
_NO_SECRET = re.compile(
    r"(?i).{0,5}|\d{1,7}|password|secret|postgres|example|testing|default|enabled|disabled"
)
_TELLING_START = 16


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


class Redactor:
    """Replaces secrets and folders in JSON data. Redacting twice is the same as redacting once."""

    def __init__(
        self, secrets: Mapping[str, str] | None = None, folders: Mapping[str, str] | None = None
    ) -> None:
        """`secrets` and `folders` map a text to its mark."""
        self._secrets = sorted((secrets or {}).items(), key=lambda each: -len(each[0]))
        self._folders = [
            (
                folder,
                re.compile(rf"(?:(?<![\w.>-])|(?<=\\[nrt])){re.escape(folder)}(?![\w-])"),
                mark,
            )
            for folder, mark in sorted((folders or {}).items(), key=lambda each: -len(each[0]))
        ]

    @classmethod
    def here(cls, project: Path | None) -> Self:
        """A redactor for this process's secret variables, its home folder and `project`."""
        secrets = {
            spelling: f"<secret:{re.sub(r'[^A-Za-z0-9]', '_', name)}>"
            for name, value in sorted(os.environ.items())
            if names_a_secret(name)
            if not _NO_SECRET.fullmatch(value.strip())
            for spelling in _spellings(value.strip())
        }
        home = Path(os.path.expanduser("~"))
        folders = {str(each): "<home>" for each in (home, home.resolve()) if len(each.parts) > 1}
        if project is not None and len(project.parts) > 2:  # `/app` is a route as often as not.
            folders.setdefault(str(project), "<project>")
        return cls(secrets, folders)

    def __call__(self, value: Json) -> Json:
        return map_text(self.text, value)

    def holds_a_secret(self, value: Json) -> bool:
        """Whether a secret variable's value is in it. A token that only looks like one is not."""
        text = json.dumps(value, ensure_ascii=False)
        return any(secret in text for secret, _ in self._secrets)

    def text(self, text: str) -> str:
        # Whole values first: a shape may cover only a part of one.
        for secret, mark in self._secrets:
            text = text.replace(secret, mark)
        for shape, mark in _SHAPES:
            text = shape.sub(mark, text)
        for secret, mark in self._secrets:
            text = _without_starts(text, secret, mark)
        for folder, pattern, mark in self._folders:
            if folder in text:
                text = pattern.sub(mark, text)
        return text


def _spellings(secret: str) -> set[str]:
    escaped = quote(secret, safe="", errors="replace")
    return {secret, escaped, json.dumps(secret)[1:-1], repr(secret)[1:-1]}


def _without_starts(text: str, secret: str, mark: str) -> str:
    """Mark the start of a secret too, since a message that was cut short may hold most of it."""
    if len(secret) <= _TELLING_START or secret.startswith(("/", "http", "{", "-----")):
        return text
    first, *rests = text.split(secret[:_TELLING_START])
    tail = secret[_TELLING_START:]
    return mark.join([first, *(rest[_in_common(rest, tail) :] for rest in rests)])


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
