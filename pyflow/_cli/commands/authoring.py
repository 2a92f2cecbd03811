"""`new`, `list` and `check`."""

import sys

import click

from pyflow._cli.options import json_option


@click.command()
@click.argument("name", required=False)
@click.argument("steps", nargs=-1, metavar="[--chain SKILL:TYPE...]")
@click.option("--chain", is_flag=True, help="Write a chain of these steps. SKILL: may be left out.")
@click.option("--commands", is_flag=True, help="Also write the skills NAME-spike and NAME-step.")
@click.option("--manual", is_flag=True, help="Print the manual, and write nothing.")
def new(
    name: str | None, steps: tuple[str, ...], chain: bool, commands: bool, manual: bool
) -> None:
    """Start flows/NAME.py, and print a one-page manual for writing it."""
    from pyflow._api import authoring
    from pyflow._cli.output import tell
    from pyflow._config import find_project

    if manual and (name is not None or chain or commands):
        raise click.UsageError("--manual writes nothing, so it takes no NAME and no other option")
    if manual:
        click.echo(authoring.manual(), nl=False)
        return
    if name is None:
        raise click.UsageError("give the flow a NAME, or ask for --manual")
    if chain != bool(steps):
        raise click.UsageError("for a chain, write: pyflow new NAME --chain SKILL:TYPE SKILL:TYPE")
    created = authoring.new(find_project(), name, chain=steps, commands=commands)
    click.echo(authoring.manual())
    for line in (*(f"Wrote {path}" for path in created.paths), *created.notes):
        tell(line)


@click.command("list")
@json_option
def list_flows(as_json: bool) -> None:
    """Show the flows that can be run by name: the project's, yours, and those that ship."""
    import json
    from dataclasses import asdict

    from pyflow._api import authoring
    from pyflow._config import find_project
    from pyflow._text import headline, printable

    flows = authoring.list_flows(find_project())
    if as_json or not sys.stdout.isatty():
        click.echo(json.dumps([asdict(flow) for flow in flows], indent=2))
        return
    for flow in flows:
        place = flow.origin if flow.origin == "shipped" else f"{flow.origin}: {flow.path}"
        click.echo(f"{click.style(printable(flow.name), bold=True)}  ({printable(place)})")
        about = f"cannot be read: {flow.problem}" if flow.problem else flow.description
        lines = [headline(about.partition("\n\n")[0], 200), *(f"  {a}" for a in flow.arguments)]
        click.echo(printable("".join(f"  {line}\n" for line in lines if line)))


@click.command()
@click.argument("flows", nargs=-1, required=True, metavar="FLOW...")
def check(flows: tuple[str, ...]) -> None:
    """Find mistakes in a flow without running it. Exits with 1 if there are any."""
    from pyflow._api import authoring
    from pyflow._cli.output import tell
    from pyflow._config import find_project
    from pyflow._text import count, printable

    project = find_project()
    findings = sorted({each for flow in flows for each in authoring.check(project, flow)})
    for finding in findings:
        click.echo(printable(str(finding)))
    tell(f"Found {count(len(findings), 'problem')}" if findings else "Found no problem")
    sys.exit(bool(findings))


COMMANDS = [new, list_flows, check]
