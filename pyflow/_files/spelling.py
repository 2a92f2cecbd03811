"""How a path is spelled on a disk that ignores case, as a Mac's does. Everything here blocks.

There `button.js` opens `Button.js`. pyflow names a file only as the disk lists it, or a rename from
the one to the other would look like a second file, and taking that back would delete the only one.
"""

import os
import unicodedata
from contextlib import suppress
from functools import lru_cache
from pathlib import Path


class Spelling:
    """The names below `root`. Each folder is listed once, so make a new one after a change."""

    def __init__(self, root: Path) -> None:
        self._root, self._listed = root, dict[str, dict[str, str]]()
        self.matters = False
        with suppress(OSError, StopIteration):
            self.matters = _ignores_case(root)

    def of(self, path: str) -> str:
        """`path`, with each part that exists as the disk has it."""
        if not (self.matters and path):
            return path
        above, slash, name = path.rpartition("/")
        folder = self.of(above)
        if folder not in self._listed:
            self._listed[folder] = {}
            with suppress(OSError):
                self._listed[folder] = {_folded(it): it for it in os.listdir(self._root / folder)}
        listed = self._listed[folder].get(_folded(name), name)
        # git gives a name with composed accents, whichever way the disk keeps them.
        return folder + slash + (name if _composed(listed) == _composed(name) else listed)

    def first_difference(self, path: str) -> str | None:
        """The start of `path` as the disk has it, as far as a part that is spelled otherwise."""
        parts = self.of(path).split("/")
        ends = (n for n, part in enumerate(path.split("/"), 1) if part != parts[n - 1])
        return "/".join(parts[:end]) if (end := next(ends, None)) else None


@lru_cache(256)
def _ignores_case(root: Path) -> bool:
    """It raises if no name there can tell, so that this is not remembered."""
    names = set(os.listdir(root))
    other = next(
        name.swapcase() for name in names if name.isascii() and name.swapcase() not in names
    )
    return os.path.lexists(root / other)


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    return _composed(name).lower()
