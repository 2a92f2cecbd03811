"""`doctor`."""

import click

from pyflow._cli.options import json_option

_COLOURS = {
    "ok": "green",
    "agrees": "green",
    "warning": "yellow",
    "unobserved": "yellow",
    "problem": "red",
    "drift": "red",
}


@click.command()
@click.option("--vendor", metavar="V", help="Take this vendor as the one in use.")
@click.option(
    "--contract", is_flag=True, help="Start each agent, and check it against its profile."
)
@json_option
def doctor(vendor: str | None, contract: bool, as_json: bool) -> None:
    """Check the config, sandbox, git, hook and vendors, with no paid call.

    Exits with 0 if all is well, 1 on a problem or drift, and 2 if something could not be observed.
    """
    import json
    import os
    import sys
    from dataclasses import asdict

    import anyio

    from pyflow._api.doctor import check_contracts, examine, exit_code
    from pyflow._config import find_project
    from pyflow._text import printable

    findings = anyio.run(check_contracts if contract else examine, find_project(), vendor)
    if as_json or not sys.stdout.isatty():
        click.echo(json.dumps({"findings": [asdict(each) for each in findings]}, indent=2))
    else:
        width = max(len(each.subject) for each in findings)
        for each in findings:
            state = click.style(f"{each.state:10}", fg=_COLOURS.get(each.state))
            text = printable(f"{each.subject:{width}}  {each.detail}")
            line = f"{state}  {text}".replace("\n", "\n" + " " * (width + 14))
            click.echo(line, color=not os.environ.get("NO_COLOR"))
    sys.exit(exit_code(findings))


COMMANDS = [doctor]
