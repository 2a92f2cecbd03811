"""A client's flow runs. What it sends is a name and JSON data, and never passes a command line."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pyflow._api.hires.host import Host
from pyflow._base.config import Limits
from pyflow._base.protocol import Access, Json
from pyflow._engine.plan import RunOptions
from pyflow._journal.fold import Run
from pyflow._store import places
from pyflow._store.hires import Entry
from pyflow._workspace.files import Workspace
from pyflow.errors import UsageError


def locate(project: Path, flow: str) -> Path:
    """The file of a flow that has this name, or lies at this path inside the project."""
    if flow.endswith(".py"):
        return places.find_flow(project, Workspace(project).locate(flow))
    if not re.fullmatch(r"[^/\0]{1,200}", flow):
        raise UsageError(f"{flow!r:.80} is neither a flow's name nor the path of a .py file")
    return places.find_named_flow(project, flow)


def start(
    host: Host,
    flow: str,
    args: Mapping[str, Json],
    *,
    key: str | None,
    access: Access | None,
    limits: Limits,
    allow: Sequence[str] | None,
) -> tuple[Entry, bool]:
    """Start a run, unless `key` has done so. Says whether it is new."""
    request = ["flow", flow, args, access, limits.model_dump(exclude_unset=True), allow]
    if entry := host.repeated(key, request):
        return entry, False
    order = host.allowance.order(access=access, limits=limits, allow=allow)
    order = replace(order, flow=locate(host.allowance.project, flow), args=args)
    return host.start("flow", key, request, order)


def resume(
    host: Host, id: str, *, access: Access | None, limits: Limits, allow: Sequence[str] | None
) -> tuple[Entry, bool]:
    """Go on with a run that a client started, on today's terms. Says whether it was idle."""

    def order_for(run: Run) -> RunOptions:
        return host.allowance.order(access=access, limits=limits, allow=allow, resuming=run)

    entry = host.find(id, "flow")
    return entry, host.resume(entry, order_for)
