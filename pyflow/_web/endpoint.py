"""A route is a plain function from a `Visit` to JSON data, text or bytes. It runs in a thread."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeVar

import anyio
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pyflow._api import history
from pyflow._api.following import Followers
from pyflow._base.protocol import MAX_LINE, Json, check_nesting, encode
from pyflow._web.authentication import Visitor
from pyflow._web.hiding import without_places
from pyflow.errors import UsageError

_SMALL_BODY = 256 << 10


class Form(BaseModel):
    """What a request may say, in its query or its body. Anything else is refused."""

    model_config = ConfigDict(extra="forbid")


_F = TypeVar("_F", bound=Form)


@dataclass(frozen=True)
class Visit:
    project: Path
    followers: Followers
    visitor: Visitor
    path: Mapping[str, str]
    _query: Mapping[str, str]
    _body: bytes

    def query(self, form: type[_F]) -> _F:
        return _filled(form, {name: x for name, x in self._query.items() if name != "token"})

    def body(self, form: type[_F]) -> _F:
        try:
            data = json.loads(self._body or b"{}", parse_constant=_not_json)
            check_nesting(data, "it")
        except (ValueError, RecursionError) as error:
            raise UsageError(f"the request is not valid JSON: {error}") from None
        return _filled(form, data)

    def as_seen(self, data: Json) -> Json:
        """Without what the visitor is not told. Whatever a route gives passes through this."""
        if self.visitor.is_owner:
            return data
        folder = history.runs_folder(self.project) / self.path.get("run", "")
        run_dir = folder.resolve() if history.has_journal(folder) else None
        return without_places(data, self.project, run_dir)


def endpoint(
    function: Callable[[Visit], Json], *, owner_only: bool = False
) -> Callable[[Request], Awaitable[Response]]:
    def answer(visit: Visit) -> Response:
        try:
            given = visit.as_seen(function(visit))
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
        state = request.app.state
        visit = Visit(
            state.project,
            state.followers,
            request.user,
            request.path_params,
            request.query_params,
            body,
        )
        return await anyio.to_thread.run_sync(answer, visit)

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


def _not_json(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a number")


def _filled(form: type[_F], data: Json) -> _F:
    try:
        return form.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the request"
        raise UsageError(f"{where:.80}: {first['msg']}") from None
