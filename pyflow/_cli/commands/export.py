"""`export`."""

from pathlib import Path

import click

from pyflow._cli.options import unconfined_option


@click.command()
@click.argument("run", required=False)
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
    from pyflow._text import count, printable

    exported = anyio.run(
        lambda: export_run(run, output, redact=not no_redact, unconfined=bool(unconfined))
    )
    report = exported.report
    if exported.altered:
        click.echo("warning: redaction changed what the flow goes on to ask or return", err=True)
    calls = count(report.calls.total, "agent call")
    click.echo(printable(f"Wrote {output}: {calls}. It replays as {report.status}."), err=True)


COMMANDS = [export]
