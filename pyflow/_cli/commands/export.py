"""`export`."""

from pathlib import Path

import click

from pyflow._base.text import count
from pyflow._cli.options import complete_run, unconfined_option
from pyflow._cli.output import tell


@click.command()
@click.argument("run", required=False, shell_complete=complete_run)
@click.option("-o", "--output", required=True, type=Path, metavar="JOURNAL", help="Write it here.")
@click.option("--no-redact", is_flag=True, help="Leave secrets and this machine's paths in.")
@unconfined_option
def export(run: str | None, output: Path, no_redact: bool, unconfined: bool | None) -> None:
    """Turn a run into a journal for a test to replay.

    It holds the last attempt, without secrets and home paths, and is written only once it has
    been seen to replay. Read it before you commit it: it holds every prompt, answer and file read.
    """
    import anyio

    from pyflow._api.export import export_run

    exported = anyio.run(
        lambda: export_run(run, output, redact=not no_redact, unconfined=bool(unconfined))
    )
    report = exported.report
    if exported.altered:
        tell("warning: redaction changed what the flow goes on to ask or return")
    calls = count(report.calls.total, "agent call")
    tell(f"Wrote {output}: {calls}. It replays as {report.status}.")


COMMANDS = [export]
