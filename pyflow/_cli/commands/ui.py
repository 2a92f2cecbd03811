"""`ui`, and `viewers`: who else may open it."""

import click

from pyflow._cli.options import complete_flow, json_option


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="0 is any free port.  [7357]"
)
@click.option("--no-browser", is_flag=True, help="Print the link, and open nothing.")
def ui(port: int | None, no_browser: bool) -> None:
    """Watch runs and make decisions on a local web page."""
    from importlib.util import find_spec

    from pyflow._base.config import find_project
    from pyflow.errors import UsageError

    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise UsageError("the web page needs the ui extra: pip install 'pyflow-agents[ui]'")

    from pyflow._web.server import serve

    def announce(link: str) -> None:
        click.echo(link)
        click.echo("Whoever has this link decides for you. Press Ctrl-C to stop.", err=True)

    serve(find_project(), port, open_browser=not no_browser, announce=announce)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def viewers(context: click.Context, as_json: bool) -> None:
    """List, issue and revoke the tokens of the web page's viewers."""
    if context.invoked_subcommand:
        return
    from pyflow._api.viewers import list_viewers
    from pyflow._base.config import find_project
    from pyflow._base.text import printable
    from pyflow._cli import output

    found = list_viewers(find_project())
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
    from pyflow._base.config import find_project

    click.echo(issue(find_project(), name, flows))
    click.echo(
        "Their link is the address of `pyflow ui`, with this after ?token= in place of yours.",
        err=True,
    )


@viewers.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End NAME's access, from their next request."""
    from pyflow._api.viewers import revoke
    from pyflow._base.config import find_project

    revoke(find_project(), name)
    click.echo("Revoked.", err=True)


COMMANDS = [ui, viewers]
