"""What coordinator and worker say to each other, as JSON. No I/O.

A `Job` goes out. A `Report` comes back, with every heartbeat and once more as the result. Each
report holds all that has happened so far, because the server keeps only the last one.
"""

import json
import os
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import TypeAdapter

from pyflow._base.protocol import MAX_LINE
from pyflow._git.packing import Commit, PackedTree
from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors._base import (
    Activity,
    Denied,
    Event,
    Notice,
    QuotaWindow,
    Request,
    SessionOpened,
    Spend,
    ToolCall,
    Used,
)

_T = TypeVar("_T")

_FORMAT = 2
"""Format 1 is read too: it only lacks some fields."""
LIMIT = 2_000_000
"""Temporal refuses a payload of 2 MiB, its own framing included."""
BEATS = 20
"""How many heartbeats a worker sends within one heartbeat timeout."""
_COMPRESS_FROM = 16_000

# The activities. A worker serves the first on the shared queue, and all but the last on its own.
TURN, COLLECT, RELEASE, ROLL_CALL = (
    f"pyflow.{name}" for name in ("turn", "collect", "release", "roll-call")
)

Envelope = dict[str, Any]


def own_queue(queue: str, worker: str) -> str:
    return f"{queue}@{worker}"


def roll_call_queue(queue: str) -> str:
    """A busy worker stops polling the shared queue, but never this one."""
    return f"{queue}@roll-call"


class Address(NamedTuple):
    """Where a conversation lives. As text, this is the session that the engine knows."""

    worker: str
    tree: str
    session: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def of(cls, session: str | None) -> "Address | None":
        parts = (session or "").split("/", 2)
        return cls(*parts) if len(parts) == 3 and parts[1].isalnum() else None


@dataclass(frozen=True, kw_only=True)
class Job:
    vendor: str
    request: Request
    """Its `root` and `cwd` are relative to the top of the repository."""
    snapshot: PackedTree | None = None
    unfinished: str = ""
    """The patch that this call had got to when it was cut short."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]+", self.request.id):  # Files are named for it.
            raise ValueError(f"{self.request.id!r} is not a call's id")


@dataclass(frozen=True)
class Fault:
    message: str
    kind: ErrorKind
    retry_after: float | None = None


@dataclass(kw_only=True)
class Report:
    ending: Literal["answered", "failed", "stopped", "declined", "behind"] | None = None
    """The last two began nothing: the worker will not, or lacks the commit and has `base`."""
    session: str | None = None
    doing: str = ""
    text: str = ""
    """The answer, or as much of it as there is."""
    spends: list[Spend] = field(default_factory=list)
    denials: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    windows: dict[str, QuotaWindow] = field(default_factory=dict)
    fault: Fault | None = None
    patch: str | None = None
    """What a write changed. `None` if that was not looked at."""
    base: Commit | None = None
    tree: str = ""
    """The top of the repository on the worker, as the paths in `used` and `tools` have it."""
    used: list[Used] | None = None
    """`None` if that is unknown. This and `tools` come only with the result, as they are large."""
    tools: list[ToolCall] = field(default_factory=list)

    def steps(self, top: Path | None) -> Iterator[Used | ToolCall]:
        """What the agent looked at and did, as if it had worked in the repository at `top`."""

        def here(text: str) -> str:
            return text.replace(self.tree, str(top)) if self.tree and top else text

        if self.used is None:
            yield Used("other", detail="the worker did not say what the agent read")
        for used in self.used or ():
            if used.path is None:
                yield replace(used, detail=here(used.detail))
            elif used.how == "history":  # The worker's is not the project's.
                yield Used("history")
            elif top and self.tree and Path(os.path.normpath(used.path)).is_relative_to(self.tree):
                yield replace(used, path=Path(here(str(used.path))))
            elif used.how != "load":
                yield Used("other", detail=f"{used.how} {used.path} on the worker")
        for call in self.tools:
            paths = [*map(here, call.paths)]
            yield replace(call, title=here(call.title), paths=paths, output=here(call.output))

    def news(self, since: "Report") -> Iterator[Event]:
        """What the engine has yet to hear, when it has heard `since`."""
        if self.session and self.session != since.session:
            yield SessionOpened(self.session)
        yield Activity(self.doing)
        yield from self.spends[len(since.spends) :]
        yield from map(Denied, self.denials[len(since.denials) :])
        yield from map(Notice, self.notices[len(since.notices) :])
        yield from (each for each in self.windows.values() if each != since.windows.get(each.name))


_READERS: dict[type, TypeAdapter[Any]] = {Job: TypeAdapter(Job), Report: TypeAdapter(Report)}


def seal(message: Job | Report, what: str) -> Envelope:
    """`message` as a payload. It goes as text, since Temporal would sort a schema's keys."""
    data = json.dumps(asdict(message), default=os.fspath).encode()
    if len(data) < _COMPRESS_FROM:
        return {"pyflow": _FORMAT, "json": data.decode()}
    if len(data) > MAX_LINE:
        raise AgentError(f"{what} take over {MAX_LINE >> 20} MiB", kind="unavailable")
    packed = b64encode(zlib.compress(data)).decode()
    if len(packed) > LIMIT:
        raise AgentError(
            f"{what} take {len(packed) / 1e6:.1f} MB even when compressed, and Temporal's "
            f"payload limit is {LIMIT / 1e6:.0f} MB",
            kind="unavailable",
        )
    return {"pyflow": _FORMAT, "zlib": packed}


def unseal(kind: type[_T], envelope: Envelope) -> _T:
    try:
        if envelope["pyflow"] not in (1, _FORMAT):
            raise ValueError(f"it is in format {envelope['pyflow']}")
        text = envelope.get("json") or zlib.decompressobj().decompress(
            b64decode(envelope["zlib"]), MAX_LINE
        )
        message: _T = _READERS[kind].validate_python(json.loads(text))
    except (LookupError, TypeError, ValueError, zlib.error) as error:
        raise AgentError(
            f"a {kind.__name__.lower()} from the fleet cannot be read ({error!s:.200}). "
            "Run the same version of pyflow on the coordinator and on every worker",
            kind="unavailable",
        ) from None
    return message


def as_text(patch: bytes) -> str:
    """A patch holds files' bytes in whatever encoding they have, and must keep every one."""
    return patch.decode(errors="surrogateescape")


def as_bytes(patch: str) -> bytes:
    return patch.encode(errors="surrogateescape")
