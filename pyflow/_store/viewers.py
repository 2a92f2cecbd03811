"""Viewers: people whom the owner has let see some flows, each by a token of their own.

Only a token's hash is kept. Issuing and revoking both append a line, and the file is read anew
for every request, so a revocation holds from the very next request.
"""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from pyflow._base.text import suggest
from pyflow._store.append_only import AppendOnlyLog
from pyflow.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Viewer:
    name: str
    flows: tuple[str, ...]
    issued: float
    digest: str


@dataclass(frozen=True, kw_only=True)
class _Revocation:
    name: str
    revoked: float


@dataclass
class Viewers:
    admitted: dict[str, Viewer] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)
    """Those shut out by a damaged line, which may have been the revocation of any of them."""


_ENTRY: TypeAdapter[Viewer | _Revocation] = TypeAdapter(Viewer | _Revocation)


def digest_of(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class ViewerStore:
    def __init__(self, project: Path) -> None:
        self._log = AppendOnlyLog(project, "viewers", _ENTRY)

    def read(self) -> Viewers:
        found = Viewers()
        for entry in self._log.read():
            if entry is None:
                found = Viewers(lost={*found.lost, *found.admitted})
                continue
            found.lost.discard(entry.name)
            if isinstance(entry, Viewer):
                found.admitted[entry.name] = entry
            else:
                found.admitted.pop(entry.name, None)
        return found

    def add(self, viewer: Viewer) -> None:
        with self._log.writing() as append:
            if viewer.name in self.read().admitted:
                raise UsageError(
                    f"{viewer.name!r} has a token already. To replace it, revoke it first"
                )
            append(viewer)

    def revoke(self, name: str, at: float) -> None:
        with self._log.writing() as append:
            viewers = self.read()
            if name not in (known := [*viewers.admitted, *viewers.lost]):
                raise UsageError(
                    f"there is no viewer {name!r}{suggest(name, known)}. "
                    "`pyflow viewers` lists them"
                )
            append(_Revocation(name=name, revoked=at))
