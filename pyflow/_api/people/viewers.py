"""Viewers: people whom the owner has let see some flows, each by a token of their own.

Only a token's hash is kept. Issuing and revoking both append a line, and the file is read anew
for every request, so a revocation holds from the very next request.
"""

import hashlib
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from pyflow._api.people import caller
from pyflow._api.people.suggestions import MAX_NAME, identify
from pyflow._base.text import suggest
from pyflow._store.append_only import AppendOnlyLog
from pyflow._store.flows import find_named_flow, identity
from pyflow.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Viewer:
    name: str
    flows: tuple[str, ...]
    issued: float
    digest: str
    files: tuple[str, ...] | None = None
    """The `identity` of each flow, since names are not unique."""

    def granted(self, project: Path) -> frozenset[str]:
        """Its `files`. A token that holds only names covers the files that those find."""
        files = set(self.files or ())
        for name in self.flows if self.files is None else ():
            with suppress(UsageError):
                files.add(identity(find_named_flow(project, name), project))
        return frozenset(files)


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


def _log(project: Path) -> AppendOnlyLog[Viewer | _Revocation]:
    return AppendOnlyLog(project, "viewers", _ENTRY)


def digest_of(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def list_viewers(project: Path) -> Viewers:
    found = Viewers()
    for entry in _log(project).read():
        if entry is None:
            found = Viewers(lost={*found.lost, *found.admitted})
            continue
        found.lost.discard(entry.name)
        if isinstance(entry, Viewer):
            found.admitted[entry.name] = entry
        else:
            found.admitted.pop(entry.name, None)
    return found


def issue(project: Path, name: str, flows: Sequence[str]) -> str:
    """A new viewer's token. It is not kept, so it cannot be shown again."""
    caller.require_person("issue a viewer's token")
    if not (name.strip() == name and name.isprintable() and 0 < len(name) <= MAX_NAME):
        raise UsageError(f"a viewer's name is one line of 1 to {MAX_NAME} characters: {name!r:.80}")
    if not flows:
        raise UsageError("name at least one flow that this viewer may see, with --flow")
    files = tuple(sorted({identify(project, flow) for flow in flows}))
    names = tuple(sorted({Path(file).stem for file in files}))
    token, now = secrets.token_hex(32), round(time.time(), 3)
    with _log(project).writing() as append:
        if name in list_viewers(project).admitted:
            raise UsageError(f"{name!r} has a token already. To replace it, revoke it first")
        append(Viewer(name=name, flows=names, files=files, issued=now, digest=digest_of(token)))
    return token


def revoke(project: Path, name: str) -> None:
    caller.require_person("revoke a viewer's token")
    with _log(project).writing() as append:
        viewers = list_viewers(project)
        if name not in (known := [*viewers.admitted, *viewers.lost]):
            raise UsageError(
                f"there is no viewer {name!r}{suggest(name, known)}. `pyflow viewers` lists them"
            )
        append(_Revocation(name=name, revoked=round(time.time(), 3)))
