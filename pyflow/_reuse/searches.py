"""Which files a search takes in. pyflow judges that itself, and errs toward yes.

An input's path is from the top of its tree. One outside the tree starts with `../` if it is in the
same repository, else with `~/` if it is in the home folder, and else is absolute.
"""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from pyflow._base.git import top_around
from pyflow._files.globs import Glob, split_at_wildcard
from pyflow._files.paths import real
from pyflow._files.scanning import parents
from pyflow._journal.events import Search

_SECONDS = 1.0
_UPS = re.compile(r"(\.\.(/|$))*")
_NO_FILES = re.compile(r"/+(proc|sys|dev(?!/shm))(/|$)")


class Unsure(Exception):
    """Why it cannot be told what an input holds."""


def name_of(root: Path, place: Path) -> str:
    if place.is_relative_to(root):
        return "/".join(place.relative_to(root).parts)
    if (top := top_around(root)) and place.is_relative_to(top):
        return os.path.relpath(place, root)
    home = real(Path.home())
    return str(Path("~", place.relative_to(home)) if place.is_relative_to(home) else place)


def place_of(root: Path, path: str) -> Path:
    if "\0" in path or _NO_FILES.match(os.path.normpath(os.path.join(root, path))):
        raise Unsure(f"it read {path}, which is no file")
    if path.partition("/")[0] != "~":
        return root / path
    if os.path.lexists(root / "~"):
        raise Unsure("the project has a file that is named ~")
    return Path.home() / path[2:]


def is_outside(path: str) -> bool:
    """Whether it is outside the repository."""
    return path.startswith(("/", "~/")) or path == "~"


def is_the_agents_own(search: Search, path: str) -> bool:
    """Whether a search met `path` in the folder where an agent keeps its user's settings."""
    return search.kind == "user" or (search.kind == "upward" and path.startswith("~/."))


def covers(search: Search, path: str) -> bool:
    """Whether a file of the tree is among those that a search goes through."""
    (levels, rest), (search_levels, search_rest) = _climb(path), _climb(search.path)
    if search.kind == "upward":
        return fits(search.glob if levels else f"**/{search.glob}", rest)
    if levels != search_levels or path == search.path:
        # From further up, a search meets the file under a name that is not known here.
        return path == search.path or (levels < search_levels and not search_rest)
    top = f"{search.path}/" if search.path else ""
    below = path.removeprefix(top)
    # A listing may show a folder that the file is in.
    names = [below, *(parents(below) if search.pattern is None else ())]
    return path.startswith(top) and any(fits(search.glob, name) for name in names)


def _climb(path: str) -> tuple[int, str]:
    """How many levels a path goes up, and the rest of it."""
    rest = _UPS.sub("", path, count=1)
    return path.removesuffix(rest).count(".."), rest


def fits(glob: str, path: str) -> bool:
    """In any case, since some tools and some disks ignore that."""
    return glob == "**" or any(each.matches(name) for each, name in _forms(glob, path))


def leads_into(glob: str, folder: str) -> bool:
    """Whether anything below `folder` may fit."""
    return glob[:2] == "**" or any(each.leads_into(name) for each, name in _forms(glob, folder))


def _forms(glob: str, path: str) -> set[tuple[Glob, str]]:
    return {(_glob(glob), path), (_glob(glob.casefold()), path.casefold())}


@lru_cache(256)
def _glob(pattern: str) -> Glob:
    try:
        return Glob(pattern)
    except ValueError:
        return Glob("**")


def at_any_depth(glob: str, paths: Iterable[str]) -> list[str]:
    """Those of many paths that an upward search for `glob` covers."""
    starts = "|".join(re.escape(each.path) for each in alternatives(glob))
    search = Search("", glob, kind="upward")
    return [path for path in filter(re.compile(starts).search, paths) if covers(search, path)]


@lru_cache(64)
def alternatives(glob: str) -> list[Search]:
    """A search for the files of each of a glob's alternatives, ignored or not."""
    return [_from_its_folder(parts) for parts in _glob(glob).alternatives]


def named_by(glob: str) -> Search:
    """The files that one of a call's `inputs` stands for. Raises `ValueError`."""
    Glob(glob)
    parts = [part for part in glob.split("/") if part not in ("", ".")]
    if glob.startswith(("/", "~/")) or ".." in parts or "\0" in glob:
        raise ValueError(f"{glob!r:.80} is not a path or a glob below the top of the project")
    return replace(_from_its_folder(parts), skips_ignored=True)


def _from_its_folder(parts: list[str]) -> Search:
    plain, rest = split_at_wildcard(parts)
    return Search("/".join(plain), rest or "**", "")


def is_found(pattern: str, data: bytes) -> bool:
    """Whether a pattern occurs in `data`, in any case. Yes for a binary, or if it is too slow."""
    import regex

    if not pattern or b"\0" in data:
        return True
    text = data.decode("utf-8-sig", "replace")
    try:
        wanted = regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE)
        return any(wanted.search(t, timeout=_SECONDS) for t in {text, text.replace("\r\n", "\n")})
    except (regex.error, TimeoutError, RecursionError, OverflowError):
        return True
