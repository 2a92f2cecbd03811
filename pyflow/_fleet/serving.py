"""Setting a worker up in a clone: its config, its vendor and its worktrees."""

import os
import re
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from pyflow._base.config import load_config, user_folder
from pyflow._base.git import GitError, UntrustedRepository, git
from pyflow._base.os_errors import explained
from pyflow._files.paths import protected
from pyflow._fleet.dispatcher import Dispatcher
from pyflow._git.worker_trees import WorkerTrees
from pyflow.errors import AgentError, UsageError
from pyflow.vendors import Site, VendorSettings
from pyflow.vendors._registry import settings_of, unusable
from pyflow.vendors._temporal import TemporalSettings

if TYPE_CHECKING:
    from pyflow._fleet.worker import Worker

_SLOTS = 8


@asynccontextmanager
async def worker(
    name: str, project: Path, *, slots: int | None, say: Callable[[str], None]
) -> AsyncIterator["Worker"]:
    """A worker for the vendor `name`, connected and ready to `run`. Raises `UsageError`."""
    fleet, inner = _settings(name, project)
    try:
        repository = Path(git(project, "rev-parse", "--show-toplevel"))
    except UntrustedRepository as error:
        raise UsageError(str(error)) from None
    except GitError:
        raise UsageError(
            f"a worker runs in a clone of the project, and {project} is none"
        ) from None

    from pyflow._fleet.worker import Worker
    from pyflow.vendors._temporal.server import Server

    server = Server(fleet)
    try:
        await server.client()
    except AgentError as error:
        raise UsageError(str(error)) from None

    def tell_of(left: list[Path]) -> None:
        for path in left:
            say(f"Work that no coordinator received is kept in {path}")

    host = re.sub(r"[^\w.-]", "-", socket.gethostname())[:60]
    me = f"{host}-{os.getpid()}-{secrets.token_hex(2)}"
    home = user_folder().resolve() / "fleet" / sha256(bytes(repository)).hexdigest()[:8]
    with explained(f"keep worktrees in {home}", UsageError):
        trees = WorkerTrees(repository, home / me)
    tell_of(trees.sweep())
    env = {fleet.api_key_env: ""} if fleet.api_key_env else {}  # The key is not the agent's.
    vendor = inner.build(Site(project=project, protected=protected(project), env=env))
    slots = slots or inner.slots or vendor.capabilities.slots or _SLOTS
    try:
        yield Worker(server, Dispatcher(me, inner, vendor, trees, slots), say)
    finally:
        with anyio.CancelScope(shield=True):
            await vendor.aclose()
        tell_of(trees.close())


def _settings(name: str, project: Path) -> tuple[TemporalSettings, VendorSettings]:
    tables = load_config(project).vendors
    fleet = settings_of(name, tables)
    if not isinstance(fleet, TemporalSettings):
        raise UsageError(f'a worker serves a vendor with type = "temporal", and {name} is not one')
    inner = settings_of(fleet.vendor, tables)
    if isinstance(inner, TemporalSettings):
        raise UsageError(f"[vendors.{name}]: vendor has to name what the worker runs, not a fleet")
    if error := unusable(fleet) or unusable(inner):
        raise error
    return fleet, inner
