"""`new`, `list`, `check`, `eval` and `export`."""

import sys
from dataclasses import asdict
from pathlib import Path
from textwrap import wrap
from typing import Any

import click

from pyflow._base.text import count, headline, printable
from pyflow._cli.options import (
    complete_flow,
    current_project,
    json_option,
    run_argument,
    run_options,
    unconfined_option,
)
from pyflow._cli.output import columns, print_json, print_lines, tell, wants_json

_GRADED_TOO_LOW = 5


@click.command()
@click.argument("name", required=False)
@click.argument("steps", nargs=-1, metavar="[--chain SKILL:TYPE...]")
@click.option("--chain", is_flag=True, help="Write a chain of these steps. SKILL: may be left out.")
@click.option("--commands", is_flag=True, help="Also write the skills NAME-spike and NAME-step.")
@click.option("--manual", is_flag=True, help="Print the manual, and write nothing.")
def new(
    name: str | None, steps: tuple[str, ...], chain: bool, commands: bool, manual: bool
) -> None:
    """Start flows/NAME.py, and print a manual for writing it."""
    from pyflow._api.project import authoring

    if manual and (name is not None or chain or commands):
        raise click.UsageError("--manual writes nothing, so it takes no NAME and no other option")
    if manual:
        click.echo(authoring.manual(), nl=False)
        return
    if name is None:
        raise click.UsageError("give the flow a NAME, or ask for --manual")
    if chain != bool(steps):
        raise click.UsageError("for a chain, write: pyflow new NAME --chain SKILL:TYPE SKILL:TYPE")
    created = authoring.new(current_project(), name, chain=steps, commands=commands)
    click.echo(authoring.manual())
    for line in (*(f"Wrote {path}" for path in created.paths), *created.notes):
        tell(line)


@click.command("list")
@json_option
def list_flows(as_json: bool) -> None:
    """Show the flows that can be run by name.

    They are the project's, your own, and those that ship.
    """
    from pyflow._api.project import authoring

    flows = authoring.list_flows(current_project())
    if wants_json(as_json):
        print_json([asdict(flow) for flow in flows])
        return
    for flow in flows:
        place = flow.origin if flow.origin == "shipped" else f"{flow.origin}: {flow.path}"
        about = f"cannot be read: {flow.problem}" if flow.problem else flow.description
        lines = wrap(headline(about.partition("\n\n")[0], 200), max(columns() - 2, 20))
        lines += [f"  {argument}" for argument in flow.arguments]
        print_lines([[(flow.name, "bold"), (f"  ({place})", "dim")]])
        print_lines([*([f"  {line}"] for line in lines), []])


@click.command()
@click.argument("flows", nargs=-1, required=True, metavar="FLOW...", shell_complete=complete_flow)
def check(flows: tuple[str, ...]) -> None:
    """Find mistakes in a flow without running it. Exits with 1 if there are any."""
    from pyflow._api.project import authoring

    project = current_project()
    findings = sorted({each for flow in flows for each in authoring.check(project, flow)})
    for finding in findings:
        click.echo(printable(str(finding)))
    tell(f"Found {count(len(findings), 'problem')}" if findings else "Found no problem")
    sys.exit(bool(findings))


@click.command("eval")
@run_argument
@click.option(
    "--min-score", type=click.FloatRange(1, 10), metavar="N", help="Exit with 5 if any is lower."
)
@run_options
def evaluate(run: str | None, min_score: float | None, as_json: bool, **options: Any) -> None:
    """Score a finished run, and propose edits to its flow.

    This is an ordinary run of the flow `_eval`. Scores are from 1 to 10; higher is better.
    """
    from pyflow._api import evaluation
    from pyflow._cli.reporting import present
    from pyflow._cli.running import options_from, run_watched
    from pyflow._cli.screen import Screen

    wanted, screen = options_from(flow=evaluation.FLOW, **options), Screen()
    if not isinstance(given := wanted.args or {}, dict) or "run" in given | dict(wanted.typed_args):
        raise click.UsageError("the arguments are those of your own `_eval`, other than `run`")
    wanted.args = given | {"run": evaluation.subject(current_project(), run)}
    grading = run_watched(wanted, screen)
    present(grading, as_json=as_json, screen=screen)
    try:
        name, worst = evaluation.worst_score(grading)
    except evaluation.NoGrade as error:
        tell(f"pyflow: there is no grade: {error}")
        sys.exit(grading.exit_code() or 1)
    # Written so that a minimum of `nan` lets nothing through.
    if min_score is not None and not worst >= min_score:
        tell(f"The worst score is {worst:g}, for {name}: below the minimum of {min_score:g}")
        sys.exit(_GRADED_TOO_LOW)
    tell(f"The worst score is {worst:g}, for {name}")
    sys.exit(grading.exit_code(strict=wanted.strict is not False))


@click.command()
@run_argument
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
