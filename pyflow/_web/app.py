"""The routes. `Authentication` stands in front of them all."""

from collections.abc import Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from pyflow._api.following import Followers
from pyflow._base.protocol import Json
from pyflow._web import (
    comparing,
    decisions,
    files,
    live_calls,
    questions,
    runs,
    steering,
    suggestions,
)
from pyflow._web.endpoint import Visit, endpoint, json_response, missing

_Routes = list[tuple[str, str, Callable[..., Json]]]

_STATIC = Path(__file__).with_name("static")
_FILES = {str(path.relative_to(_STATIC)): path for path in _STATIC.rglob("*.*")}
# Named here, since some systems' tables give scripts a type that browsers refuse to run.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}


def make_app(project: Path) -> Starlette:
    # What lies under /page is the page's own, and may change with it. The rest is public.
    for_anyone: _Routes = [
        ("GET", "/me", _me),
        ("GET", "/runs", runs.listing),
        ("GET", "/runs/{run}", runs.report),
        ("GET", "/suggestions", suggestions.listing),
        ("POST", "/suggestions", suggestions.suggest),
        ("GET", "/page/decisions", decisions.panel),
        ("GET", "/page/flows", runs.flows),
        ("GET", "/page/runs/{run}", runs.changes),
        ("GET", "/page/runs/{run}/search", runs.search),
        ("GET", "/page/runs/{run}/compare", comparing.comparison),
        ("GET", "/page/runs/{run}/log", runs.log),
        ("GET", "/page/runs/{run}/output", runs.output),
        ("GET", "/page/runs/{run}/output/{part}", runs.whole_output),
        ("GET", "/page/runs/{run}/change", files.change),
        ("GET", "/page/runs/{run}/patch", files.patch),
        ("GET", "/page/runs/{run}/stale", files.stale),
        ("GET", "/page/runs/{run}/artifact", files.artifact),
        ("GET", "/page/runs/{run}/artifact/whole", files.whole_artifact),
        ("GET", "/page/runs/{run}/calls/{call}", runs.call),
        ("GET", "/page/runs/{run}/calls/{call}/change", files.change),
        ("GET", "/page/runs/{run}/calls/{call}/patch", files.patch),
        ("GET", "/page/runs/{run}/calls/{call}/live", live_calls.watch),
        ("GET", "/page/runs/{run}/calls/{call}/{part}", runs.whole_part),
        ("GET", "/page/runs/{run}/questions/{call}", questions.question),
    ]
    for_owner: _Routes = [
        ("POST", "/page/runs/{run}/questions/{call}", questions.answer),
        ("POST", "/page/runs/{run}/calls/{call}/steer", live_calls.steer),
        ("POST", "/page/runs/{run}/resume", steering.resume),
        ("POST", "/page/runs/{run}/resume/preview", steering.preview_resume),
        ("POST", "/page/runs/{run}/undo", steering.undo),
        ("POST", "/page/runs/{run}/undo/preview", steering.preview_undo),
        ("POST", "/page/runs/{run}/stop", steering.stop),
        ("POST", "/page/runs/{run}/kill", steering.kill),
        ("POST", "/page/suggestions/{id}", suggestions.judge),
    ]
    routes = [
        Route(f"/api{path}", endpoint(function, owner_only=table is for_owner), methods=[method])
        for table in (for_anyone, for_owner)
        for method, path, function in table
    ]
    routes += [Route("/", _file), Route("/static/{name:path}", _file)]
    app = Starlette(
        routes=routes, exception_handlers={HTTPException: _error, ClientDisconnect: _left}
    )
    app.router.redirect_slashes = False
    app.state.project, app.state.followers = project, Followers(project)
    return app


def _me(visit: Visit) -> Json:
    visitor = visit.visitor
    role = "owner" if visitor.is_owner else "viewer"
    return {
        "name": visitor.name,
        "role": role,
        "flows": visitor.flows,
        "project": visit.project.name,
    }


def _file(request: Request) -> Response:
    path = _FILES.get(request.path_params.get("name", "index.html")) or missing("file")
    return FileResponse(path, media_type=_TYPES.get(path.suffix))


async def _error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return json_response({"error": error.detail}, error.status_code)


async def _left(request: Request, error: Exception) -> Response:
    """A tab was closed in mid-request. Nobody gets this, and it is not worth a traceback."""
    return Response(status_code=400)
