"""`mcp`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from pyflow._base.extras import install_command
from pyflow._cli.options import run_options
from pyflow.errors import UsageError

_FOR_AN_OPERATOR = {
    *("access", "project", "vendor", "model", "allow", "step", "otel", "unconfined"),
    *("parallel", "max_agents", "max_cost", "max_tokens", "deadline"),
}


@click.command()
@click.option(
    "--access",
    type=click.Choice(["none", "read", "write"]),
    default="read",
    help="The most that an agent call, or a call in a flow, may do.  [read]",
)
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Serve this folder's project, and not the current folder's.",
)
@run_options
def mcp(access: Any, project: Path | None, **options: Any) -> None:
    """Let an MCP client call agents and run flows, over stdio.

    The limits hold for all of its agent calls and flow runs together. It can narrow them and the
    grants, and never widen them.
    """
    if find_spec("mcp") is None:
        raise UsageError(f"the MCP server needs the mcp extra: {install_command('mcp')}")

    import anyio

    from pyflow._base.config import find_project
    from pyflow._cli.running import options_from
    from pyflow._mcp.server import serve

    anyio.run(serve, find_project(project), options_from(**options), access)


mcp.params = [each for each in mcp.params if each.name in _FOR_AN_OPERATOR]
COMMANDS = [mcp]
