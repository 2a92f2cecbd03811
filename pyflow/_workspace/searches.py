"""Which files a search takes in. pyflow judges that itself, and errs toward yes."""

from functools import lru_cache

from pyflow._journal.events import Search
from pyflow._workspace.globs import Glob

_SECONDS = 1.0


def covers(search: Search, path: str) -> bool:
    """Whether `path` is among the files that a search goes through."""
    if path == search.path:
        return True
    top = f"{search.path}/" if search.path else ""
    if not path.startswith(top):
        return False
    try:
        wanted, below = _glob(search.glob), path.removeprefix(top)
    except ValueError:
        return True
    if search.pattern is not None:
        return wanted.matches(below)
    # A listing shows a folder only as long as there is a file in it.
    names = below.split("/")
    return any(wanted.matches("/".join(names[: depth + 1])) for depth in range(len(names)))


@lru_cache(256)
def _glob(pattern: str) -> Glob:
    return Glob(pattern)


def is_found(pattern: str, data: bytes) -> bool:
    """Ignoring case. Content that is not plain text, and a pattern that is too slow, count."""
    import regex

    if not pattern or b"\0" in data:
        return True
    text = data.decode("utf-8-sig", "replace")
    try:
        wanted = regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE)
        return any(wanted.search(t, timeout=_SECONDS) for t in {text, text.replace("\r\n", "\n")})
    except (regex.error, TimeoutError, RecursionError, OverflowError):
        return True
