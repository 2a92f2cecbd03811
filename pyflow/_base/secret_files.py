"""The files in which a project keeps its secrets, known by their names, and what `.env` holds."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path

from pyflow._base import git
from pyflow._base.text import decode

_DOTENV = re.compile(r"#?\.env.*|.*\.env~?|\.dev\.vars|\.flaskenv", re.IGNORECASE)
_KEYS = re.compile(
    r""".*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|tfvars|tfstate) | id_(rsa|dsa|ecdsa|ed25519)[\w-]*
    | \.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)
    | (.*[._-])?(secrets?|credentials|service.?account)(\.(json|ya?ml|toml|ini|txt))?""",
    re.IGNORECASE | re.VERBOSE,
)
_TEMPLATE = re.compile(r"[._-](example|sample|template|dist)\b", re.IGNORECASE)
_NOT_THE_PROJECTS = {".git", ".pyflow", "node_modules", "site-packages", "__pycache__"}
_SETTING = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*(?:=|:\ )[ \t]*
    (?: "(?P<double>(?:[^"\\]|\\.)*+)" | (?P<mark>['`]) (?P<single>(?s:.*?)) (?P=mark)
    | (?P<bare>(?:(?![ \t]\#).)*+) )""",
    re.MULTILINE | re.VERBOSE,
)
_COMMENTED_OUT = re.compile(r"^[ \t]*+#++[ \t]*+((?:export[ \t]++)?\w++=.*)", re.MULTILINE)
# How far below a project's top `.env` files are looked for. Every run pays for that walk.
_DOTENV_DEPTH = 3
_LARGEST = 1 << 20


def is_named_like_a_secret(name: str) -> bool:
    return bool(_DOTENV.fullmatch(name) or _KEYS.fullmatch(name)) and not _TEMPLATE.search(name)


def secret_files(folder: Path, depth: int = 100) -> Iterator[Path]:
    """The files below `folder` that are named like a secret, but for installed packages'."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                if is_named_like_a_secret(entry.name) and os.path.isfile(entry):
                    yield Path(entry)
            elif depth and entry.name not in _NOT_THE_PROJECTS:
                yield from secret_files(Path(entry), depth - 1)


def dotenv_settings(project: Path) -> Iterator[tuple[str, str]]:
    """Each name and value in the `.env` files of the project, and above it in its repository."""
    top = git.top_around(project) or project
    above = (secret_files(folder, 0) for folder in project.parents if folder.is_relative_to(top))
    for file in sorted(chain(secret_files(project, _DOTENV_DEPTH), *above)):
        text = text_in(file) if _DOTENV.fullmatch(file.name) else ""
        # Each apart from the rest, or an open quote in a comment would hide the next setting.
        texts = [text, *_COMMENTED_OUT.findall(text)]
        for found in chain.from_iterable(map(_SETTING.finditer, texts)):
            yield found["name"], found["double"] or found["single"] or found["bare"] or ""
            if "\\" in (escaped := found["double"] or ""):
                yield found["name"], re.sub(r"\\(.)", r"\1", escaped.replace("\\n", "\n"))
            if "#" in (found["bare"] or ""):  # To some readers, that starts a comment.
                yield found["name"], found["bare"].partition("#")[0]


@lru_cache(16)
def committed(project: Path, values: frozenset[str]) -> frozenset[str]:
    """Those of `values` in a tracked path, or in a committed file not named like a secret.

    It searches the checkout and not HEAD, which a partial clone would have to download.
    """
    lines = [value for value in values if value.isprintable()]
    if not (lines and git.top_around(project)):
        return frozenset()
    with suppress(git.GitError):
        plain = ("--no-color", "--no-line-number", "--no-column", "--no-full-name")
        found = git.git(
            project, "grep", "-zIoFf-", *plain, input="\n".join(lines).encode(), ok=(0, 1)
        )
        changes = ("diff", "-z", "--name-only", "--no-renames", "--relative", "HEAD")
        edited = {*git.names(git.git(project, "--no-optional-locks", *changes))}
        texts = {
            text
            for path, _, text in (line.partition("\0") for line in found.split("\n"))
            if path not in edited and not is_named_like_a_secret(Path(path).name)
        }
        public = "\0".join([*texts, git.git(project, "ls-files", "-z")])
        return frozenset(value for value in lines if value in public)
    return frozenset()


def text_in(file: Path) -> str:
    """As much as can be read of a small file, whatever its encoding."""
    try:
        with file.open("rb") as stream:
            data = stream.read(_LARGEST)
    except OSError:
        return ""
    try:
        return decode(data, file.name)
    except ValueError:
        return data.decode(errors="replace")
