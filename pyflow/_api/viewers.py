"""Issuing, listing and revoking the tokens that let someone see named flows on the web page."""

import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from pyflow._api import caller
from pyflow._api.suggestions import MAX_NAME, flow_name
from pyflow._store.viewers import Viewer, Viewers, ViewerStore, digest_of
from pyflow.errors import UsageError

__all__ = ["digest_of"]


def issue(project: Path, name: str, flows: Sequence[str]) -> str:
    """A new viewer's token. It is not kept, so it cannot be shown again."""
    caller.require_person("issue a viewer's token")
    if not (name.strip() == name and name.isprintable() and 0 < len(name) <= MAX_NAME):
        raise UsageError(f"a viewer's name is one line of 1 to {MAX_NAME} characters: {name!r:.80}")
    if not flows:
        raise UsageError("name at least one flow that this viewer may see, with --flow")
    names = tuple(sorted({flow_name(project, flow) for flow in flows}))
    token = secrets.token_hex(32)
    viewer = Viewer(name=name, flows=names, issued=round(time.time(), 3), digest=digest_of(token))
    ViewerStore(project).add(viewer)
    return token


def list_viewers(project: Path) -> Viewers:
    return ViewerStore(project).read()


def revoke(project: Path, name: str) -> None:
    caller.require_person("revoke a viewer's token")
    ViewerStore(project).revoke(name, round(time.time(), 3))
