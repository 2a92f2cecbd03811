"""`ui`, and `viewers`: who else may open it."""

from importlib.util import find_spec

import click

from pyflow._base.extras import install_command
from pyflow._base.text import printable
from pyflow._cli import output
from pyflow._cli.options import complete_flow, current_project, json_option
from pyflow.errors import UsageError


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
    from pyflow._api.viewers import list_viewers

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
    from pyflow._api.viewers import issue

    click.echo(issue(current_project(), name, flows))
    output.tell(
        "Their link is the address of `pyflow ui`, with this after ?token= in place of yours."
    )


@viewers.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End NAME's access, from their next request."""
    from pyflow._api.viewers import revoke

    revoke(current_project(), name)
    output.tell("Revoked.")


COMMANDS = [ui, viewers]
