"""`ui`, `mcp` and `worker`, which serve until they are stopped; and the page's `viewers`."""

import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from pyflow._base.extras import install_command
from pyflow._base.text import printable
from pyflow._cli import output
from pyflow._cli.options import complete_flow, current_project, json_option, run_options
from pyflow.errors import AgentError, UsageError

_FOR_AN_OPERATOR = {
    *("access", "project", "vendor", "model", "allow", "step", "otel", "unconfined"),
    *("parallel", "max_agents", "max_cost", "max_tokens", "deadline"),
}


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="0 is any free port.  [7357]"
)
@click.option("--no-browser", is_flag=True, help="Print the link, and open nothing.")
def ui(port: int | None, no_browser: bool) -> None:
    """Watch runs and make decisions on a local web page."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise UsageError(f"the web page needs the ui extra: {install_command('ui')}")

    from pyflow._web.server import serve

    def announce(link: str) -> None:
        click.echo(link)
        output.tell("Whoever has this link decides for you. Press Ctrl-C to stop.")

    serve(current_project(), port, open_browser=not no_browser, announce=announce)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def viewers(context: click.Context, as_json: bool) -> None:
    """List, issue and revoke the tokens of the web page's viewers."""
    if context.invoked_subcommand:
        return
    from pyflow._api.people.viewers import list_viewers

    found = list_viewers(current_project())
    admitted = found.admitted.values()
    if output.wants_json(as_json):
        listed = [{"name": x.name, "flows": x.flows, "issued": x.issued} for x in admitted]
        output.print_json({"viewers": listed})
    elif admitted:
        for each in admitted:
            click.echo(printable(f"{each.name}: {', '.join(each.flows)}"))
    else:
        output.tell("No viewers. Add one with `pyflow viewers issue NAME --flow FLOW`.")
    if found.lost:
        output.tell(
            f"The list of viewers is damaged, which shuts out {', '.join(sorted(found.lost))}. "
            "Issue a new token for each, or revoke them."
        )


@viewers.command()
@click.argument("name")
@click.option(
    "--flow",
    "flows",
    multiple=True,
    metavar="FLOW",
    shell_complete=complete_flow,
    help="A flow that NAME may see. Repeat it for more.",
)
def issue(name: str, flows: tuple[str, ...]) -> None:
    """Print a new token for NAME. It is shown this once."""
    from pyflow._api.people.viewers import issue

    click.echo(issue(current_project(), name, flows))
    output.tell(
        "Their link is the address of `pyflow ui`, with this after ?token= in place of yours."
    )


@viewers.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End NAME's access, from their next request."""
    from pyflow._api.people.viewers import revoke

    revoke(current_project(), name)
    output.tell("Revoked.")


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


@click.command()
@click.argument("vendor")
@click.option("--slots", type=click.IntRange(1, 10_000), metavar="N", help="Calls at once.")
def worker(vendor: str, slots: int | None) -> None:
    """Take a fleet's agent calls, in this clone.

    SIGTERM or Ctrl-C lets the calls in hand finish. A second one stops them.
    """
    import asyncio

    from pyflow._api.project.worker import worker

    async def serve() -> None:
        async with worker(vendor, current_project(), slots=slots, say=output.tell) as serving:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, serving.leave)
            await serving.run()

    try:
        asyncio.run(serve())
    except AgentError as error:
        output.tell(f"pyflow: {error}")
        sys.exit(1)
