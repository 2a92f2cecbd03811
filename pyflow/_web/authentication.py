"""Every request passes here first: a loopback Host, our own Origin, and a token.

A token comes as a bearer header or in the link. The link also leaves a cookie, by which the browser
fetches the page's own files. Browsers send a cookie to every port of a host, even to a server
that an agent starts here: so it holds only the token's hash, and opens nothing under `/api/`.
"""

import re
import secrets
from dataclasses import dataclass
from pathlib import Path

import anyio
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pyflow._api.people import caller, viewers
from pyflow._api.people.viewers import digest_of
from pyflow.errors import UsageError

# Any port, since a tunnel may end on another. It is the name that gives DNS rebinding away.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Visitor:
    name: str
    flows: tuple[str, ...] | None
    """The names of what a viewer may see. The owner has `None`, and sees everything."""
    files: frozenset[str] = frozenset()
    """Which flows of those names."""

    @property
    def is_owner(self) -> bool:
        return self.flows is None

    def narrowed(self, flow: str | None) -> tuple[str, ...] | None:
        """The names to list for someone who asks for `flow`, or for all."""
        if flow is None:
            return self.flows
        return (flow,) if self.flows is None or flow in self.flows else ()


class Authentication:
    """ASGI middleware. What it lets through has its `Visitor` in `scope["user"]`."""

    def __init__(self, app: ASGIApp, project: Path) -> None:
        self.owner_token = secrets.token_hex(32)
        self.ticket: str | None = secrets.token_hex(32)
        """Exchanged for the owner's link, once."""
        self._app = app
        self._project = project

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        extra = dict(_HEADERS)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(extra)
            await send(message)

        app = await self._turn_away(Request(scope), extra) or self._app
        await app(scope, receive, send_with_headers)

    async def _turn_away(self, request: Request, extra: dict[str, str]) -> Response | None:
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return _refusal(request, 403, "this page answers only as 127.0.0.1 or localhost")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return _refusal(request, 403, "this page takes no requests from other sites")
        if self.ticket and _same(request.query_params.get("ticket", ""), self.ticket):
            self.ticket = None
            return RedirectResponse(f"/?token={self.owner_token}", 303)

        cookie = f"pyflow-{request.scope['server'][1]}"
        if token := _token_in(request):
            digest = digest_of(token)
        else:
            digest = "" if _is_api(request) else request.cookies.get(cookie, "")
        try:
            visitor = await anyio.to_thread.run_sync(self._visitor_with, digest)
        except UsageError:
            return _refusal(request, 503, "the list of viewers cannot be read. Tell the owner")
        if visitor is None:
            extra["WWW-Authenticate"] = "Bearer"
            return _refusal(
                request,
                401,
                "this needs a token that still holds. "
                "Open the link that `pyflow ui` printed, or ask the owner for one",
            )
        # Tabs share the cookie, and the owner's must outlive a viewer's link that is revoked.
        is_owners = _same(request.cookies.get(cookie, ""), digest_of(self.owner_token))
        if token and not _is_api(request) and not is_owners:
            extra["Set-Cookie"] = f"{cookie}={digest}; Path=/; HttpOnly; SameSite=Lax"
        request.scope["user"] = visitor
        return None

    def _visitor_with(self, digest: str) -> Visitor | None:
        if _same(digest, digest_of(self.owner_token)):
            return Visitor(caller.user_name(), None)
        for viewer in viewers.list_viewers(self._project).admitted.values():
            if _same(digest, viewer.digest):
                return Visitor(viewer.name, viewer.flows, viewer.granted(self._project))
        return None


def _token_in(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else request.query_params.get("token", "")


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _is_api(request: Request) -> bool:
    return bool(request.scope["path"].startswith("/api/"))


def _refusal(request: Request, status: int, message: str) -> Response:
    if _is_api(request):
        return JSONResponse({"error": message}, status)
    return PlainTextResponse(f"pyflow: {message}.\n", status)
