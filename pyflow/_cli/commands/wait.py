"""`wait`."""

import sys

import click

from pyflow._cli.options import complete_run, current_project, json_option

_TIMED_OUT = 124  # As timeout(1) has it.


@click.command()
@click.argument("run", required=False, shell_complete=complete_run)
@click.option("--timeout", metavar="1h", help="Give up after this long, and leave it running.")
@json_option
def wait(run: str | None, timeout: str | None, as_json: bool) -> None:
    """Wait for a run to end or pause, print its report, and exit as it did.

    RUN is an id, the start of one, or a folder; by default, the latest. On the timeout this exits
    with 124.
    """
    from pyflow._api import background, history
    from pyflow._base.config import parse_duration
    from pyflow._cli.reporting import finish, present

    try:
        seconds = None if timeout is None else parse_duration(timeout)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--timeout") from None
    report = background.wait(history.find_run(current_project(), run), seconds)
    if report.status == "running":
        present(report, as_json=as_json)
        sys.exit(_TIMED_OUT)
    finish(report, as_json=as_json)


COMMANDS = [wait]
