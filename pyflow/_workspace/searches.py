"""Which files a search takes in. pyflow judges that itself, and errs toward yes."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile

from pyflow._journal.events import Search
from pyflow._workspace.globs import Glob

_SECONDS = 1.0
_WILD = re.compile(r"[*?[{]")


def covers(search: Search, path: str) -> bool:
    """Whether `path` is among the files that a search goes through."""
    return bool(_taken_in(search, path))


def scope(search: Search, paths: Iterable[str]) -> list[str]:
    """Those of `paths` that a search goes through. For a listing, the names that it shows."""
    return list(dict.fromkeys(name for path in paths for name in _taken_in(search, path)))


def _taken_in(search: Search, path: str) -> list[str]:
    top = f"{search.path}/" if search.path else ""
    if not path.startswith(top):
        return [path] if path == search.path else []
    if search.glob == "**":
        return [path]
    try:
        wanted, below = _glob(search.glob), path.removeprefix(top)
    except ValueError:
        return [path]
    if search.pattern is not None:
        return [path] if wanted.matches(below) else []
    # A listing shows a folder only as long as there is a file in it.
    names = below.split("/")
    starts = ("/".join(names[: depth + 1]) for depth in range(len(names)))
    return [top + start for start in starts if wanted.matches(start)]


def named_by(glob: str) -> Search:
    """The files that one of a call's `inputs` stands for. Raises `ValueError`."""
    Glob(glob)
    parts = [part for part in glob.split("/") if part not in ("", ".")]
    if glob.startswith(("/", "~/")) or ".." in parts or "\0" in glob:
        raise ValueError(f"{glob!r:.80} is not a path or a glob below the top of the project")
    plain = list(takewhile(lambda part: not _WILD.search(part), parts))
    return Search("/".join(plain), "/".join(parts[len(plain) :]) or "**", "", skips_ignored=True)


@lru_cache(256)
def _glob(pattern: str) -> Glob:
    return Glob(pattern)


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
