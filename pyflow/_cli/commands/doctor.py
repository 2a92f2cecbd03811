"""`doctor`."""

import sys
from dataclasses import asdict

import click

from pyflow._cli import output
from pyflow._cli.options import current_project, json_option
from pyflow._cli.styles import Line, Tone

_TONES: dict[str, Tone] = {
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
    import anyio

    from pyflow._api.project.doctor import check_contracts, examine, exit_code

    findings = anyio.run(check_contracts if contract else examine, current_project(), vendor)
    width = max(len(each.subject) for each in findings)
    lines: list[Line] = []
    for each in findings:
        detail = each.detail.replace("\n", "\n" + " " * (width + 14))
        text = f"  {each.subject:{width}}  {detail}"
        lines.append([(f"{each.state:10}", _TONES.get(each.state, "")), text])
    output.print_either(as_json, {"findings": [asdict(each) for each in findings]}, lines)
    sys.exit(exit_code(findings))
