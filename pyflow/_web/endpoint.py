"""A route is a plain function from a `Visit` to JSON data, text or bytes. It runs in a thread.

Its other parameters are what a request may say, in its query or its body. The rest is refused.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import anyio
from pydantic import BaseModel, ConfigDict, create_model
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pyflow._api import history
from pyflow._api.calls import CallRecord
from pyflow._api.following import Followers
from pyflow._api.reports import RunView
from pyflow._base.config import validated
from pyflow._base.protocol import MAX_LINE, Json, check_nesting, encode, unpack
from pyflow._web.authentication import Visitor
from pyflow._web.hiding import for_viewer
from pyflow.errors import UsageError

_SMALL_BODY = 256 << 10


@dataclass(frozen=True)
class Visit:
    project: Path
    followers: Followers
    visitor: Visitor
    path: Mapping[str, str]

    def folder_of(self, id: str | None) -> Path | None:
        """Where the run with exactly this id lies, if there is one that the visitor may see."""
        if not id or id.startswith(".") or "/" in id or "\0" in id:
            return None
        folder = history.runs_folder(self.project) / id
        if not history.has_journal(folder):
            return None
        if self.visitor.is_owner:  # Who is also told what is wrong with a damaged journal.
            return folder.resolve()
        with suppress(UsageError, OSError):
            if self.visitor.files.issuperset(self.followers.glimpse(folder.resolve()).flow_files):
                return folder.resolve()
        return None

    @cached_property
    def run_dir(self) -> Path:
        """Of the run that the route names."""
        return self.folder_of(self.path["run"]) or missing("run")

    @contextmanager
    def run(self) -> Iterator[RunView]:
        """That run as it stands. It stays so until the block is left."""
        with self.followers.caught_up(self.run_dir) as follower:
            yield follower.report

    def call_in(self, run: RunView) -> CallRecord:
        """The call that the route names."""
        try:
            return run.call(self.path["call"])
        except KeyError:
            missing("call")

    def as_seen(self, data: Json, run_dir: Path | None = None) -> Json:
        """Without what the visitor is not told. Whatever a route gives passes through this."""
        if self.visitor.is_owner:
            return data
        return for_viewer(data, self.project, run_dir or self.folder_of(self.path.get("run")))


def endpoint(
    function: Callable[..., Json], *, owner_only: bool = False
) -> Callable[[Request], Awaitable[Response]]:
    form = _form_of(function)

    def answer(request: Request, body: bytes) -> Response:
        state = request.app.state
        visit = Visit(state.project, state.followers, request.user, request.path_params)
        query = {name: x for name, x in request.query_params.items() if name != "token"}
        try:
            said = _parsed(body) if request.method == "POST" else query
            given = visit.as_seen(function(visit, **dict(validated(form, said, "the request"))))
        except UsageError as error:
            raise HTTPException(400, visit.as_seen(str(error))) from None
        except OSError as error:
            raise HTTPException(503, f"the project cannot be read: {error.strerror}") from None
        if isinstance(given, str):
            given = given.encode(errors="replace")
        if isinstance(given, bytes):
            return Response(given, media_type="text/plain")
        return json_response(given)

    async def respond(request: Request) -> Response:
        if owner_only and not request.user.is_owner:
            raise HTTPException(403, "only the owner decides. A viewer can leave a suggestion")
        body = await _body_of(request, MAX_LINE if owner_only else _SMALL_BODY)
        return await anyio.to_thread.run_sync(answer, request, body)

    return respond


def json_response(data: Json, status: int = 200) -> Response:
    return Response(encode(data), status, media_type="application/json")


def missing(what: str) -> NoReturn:
    """What is hidden from a viewer gets this answer too, word for word."""
    raise HTTPException(404, f"there is no such {what}")


async def _body_of(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, f"the request is over the limit of {limit >> 10:,} KiB")
    return bytes(body)


def _parsed(body: bytes) -> Json:
    try:
        data = unpack(body or b"{}")
        check_nesting(data, "it")
    except ValueError as error:
        raise UsageError(f"the request is not valid JSON: {error}") from None
    return data


def _form_of(route: Callable[..., Json]) -> type[BaseModel]:
    _, *said = inspect.signature(route).parameters.values()
    fields: dict[str, Any] = {
        each.name: (each.annotation, ... if each.default is each.empty else each.default)
        for each in said
    }
    return create_model("Form", __config__=ConfigDict(extra="forbid"), **fields)
