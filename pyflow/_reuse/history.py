"""git's revisions as inputs: what some names stand for now. Everything here blocks.

A name is a revision, or one of a few fixed questions. So whoever chose the names, as the author of
a cache entry may have, chose nothing that is run.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pyflow._base.git import attempt, git_dir_of, top_around
from pyflow._files.states import content_id

Revisions = dict[str, str | None]

INDEX, BRANCH, REFS = "git's index", "the checked-out branch", "git's refs"
DEPTH, MAILMAP, SUBMODULES = "the clone's depth", ".mailmap", "the submodules' commits"
OF_A_CHECKOUT = ("HEAD", INDEX, BRANCH)
_BRANCHES = "refs/heads/"
_RAW = ("--raw", "--no-abbrev", "--no-renames", "--no-relative", "--no-color")
_QUESTIONS = {
    # As a difference from HEAD, which a commit of everything leaves as it was.
    INDEX: ("diff", *_RAW, "--cached", "--ita-visible-in-index"),
    BRANCH: ("symbolic-ref", "HEAD"),
    SUBMODULES: ("submodule", "foreach", "--quiet", "--recursive", "git rev-parse HEAD"),
}


def resolve(root: Path, names: Iterable[str]) -> Revisions:
    """`REFS` brings each branch with it, so that one which a run has moved can be told apart."""
    names = list(names)
    found = _refs(root) if REFS in names else {}
    rest = [name for name in names if not (found and name.startswith((_BRANCHES, REFS)))]
    return found | {name: _value(root, name) for name in rest}


def _value(root: Path, name: str) -> str | None:
    top = top_around(root) or root
    if name == SUBMODULES and not os.path.exists(top / ".gitmodules"):
        return None
    if name == MAILMAP:
        return _content_of(top / MAILMAP)
    if name == DEPTH:
        return _content_of(
            root / os.fsdecode(_ask(root, "rev-parse", "--git-path", "shallow")[:-1])
        )
    if name in _QUESTIONS:
        return content_id(name.encode() + _ask(root, *_QUESTIONS[name]))
    if not re.fullmatch(r"[\w@][^\s:]{0,250}", name) or not name.isprintable():
        return None
    return _ask(root, "rev-parse", "--verify", "-q", f"{name}^{{object}}").decode().strip() or None


def _content_of(file: Path) -> str | None:
    return content_id(file.read_bytes()) if os.path.isfile(file) else None


def _refs(root: Path) -> Revisions:
    listed = os.fsdecode(_ask(root, "for-each-ref", "--format=%(refname) %(objectname)"))
    refs = dict(line.split(" ") for line in listed.split("\n") if line)
    branches: Revisions = {name: refs.pop(name) for name in [*refs] if name.startswith(_BRANCHES)}
    return branches | {REFS: content_id(ascii(refs).encode())}


def _ask(root: Path, *args: str) -> bytes:
    return attempt(root, *args, env={"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}).stdout


def of_the_checkout(root: Path) -> Revisions:
    """What a commit, a switch or `git add` changes. Asked again only if git has been at work."""
    if top := top_around(root):
        with suppress(OSError):
            return _as_of(root, os.stat(git_dir_of(top) or top).st_ctime_ns)
    return {}


@lru_cache(64)
def _as_of(root: Path, stamp: int) -> Revisions:
    return resolve(root, OF_A_CHECKOUT)


def with_parents(root: Path, commits: Iterable[str]) -> list[list[str]]:
    """Each commit that is there, and the one that it was made on."""
    asked = "".join(f"{commit}\n" for commit in commits).encode()
    listing = ("rev-list", "--no-walk", "--parents", "--ignore-missing", "--stdin")
    lines = attempt(root, *listing, input=asked).stdout.decode().splitlines() if asked else []
    return [line.split()[:2] for line in lines]
