"""Binding a loopback port, and serving the page on it until told to stop."""

import os
import socket
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from pyflow._api.people import caller
from pyflow._web.app import make_app
from pyflow._web.authentication import Authentication
from pyflow.errors import UsageError

_HOST = "127.0.0.1"
_USUAL_PORT = 7357


def serve(
    project: Path, port: int | None, *, open_browser: bool, announce: Callable[[str], None]
) -> None:
    """Serve until a signal. `announce` is given the owner's link, once that can be opened."""
    caller.require_person("open the owner's page")
    authentication = Authentication(make_app(project), project)
    config = uvicorn.Config(
        authentication,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,  # A link holds a token.
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    with _listen(port) as listener, suppress(KeyboardInterrupt):
        address = f"http://{_HOST}:{listener.getsockname()[1]}/"
        announce(f"{address}?token={authentication.owner_token}")
        if open_browser:
            # Other users can read a browser's command line, so it gets a link that works once.
            link = f"{address}?ticket={authentication.ticket}"
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        uvicorn.Server(config).run([listener])


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((_HOST, _USUAL_PORT))
    try:
        return socket.create_server((_HOST, port or 0))
    except OSError as error:
        raise UsageError(
            f"cannot listen on port {port or 0}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port, or --port 0 for any that is free"
        ) from None
