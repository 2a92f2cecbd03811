"""`runs`, `show`, `stop` and `gc`."""

import sys
from collections import Counter
from dataclasses import asdict
from functools import partial

import click

from pyflow._base.text import count, megabytes
from pyflow._cli import output, styles
from pyflow._cli.options import complete_run, current_project, json_option
from pyflow.errors import FlowError


@click.command()
@click.option("--limit", type=int, default=20, metavar="N", help="Runs on a page.  [20]")
@click.option("--before", metavar="CURSOR", help="Go on from the page that gave this cursor.")
@json_option
def runs(limit: int, before: str | None, as_json: bool) -> None:
    """List the project's runs: running ones, then the latest to end."""
    from pyflow._api.history import list_runs
    from pyflow._cli import listing

    page = list_runs(current_project(), limit=limit, before=before)
    if output.wants_json(as_json):
        output.print_json(page.to_dict())
    else:
        output.print_lines(listing.page_of_runs(page, limit, output.columns()))


@click.command()
@click.argument("run", required=False, shell_complete=complete_run)
@click.argument("call", required=False)
@json_option
def show(run: str | None, call: str | None, as_json: bool) -> None:
    """Show a run's calls, or one call in full.

    RUN is an id, the start of one, or a folder; by default, the latest. CALL is an id, the start of
    one, or a label.
    """
    from pyflow._api import history, reports
    from pyflow._cli import showing

    project = current_project()
    report = reports.report(history.find_run(project, run))
    record = None if call is None else report.find_call(call)
    if output.wants_json(as_json):
        output.print_json(asdict(record) if record else report.to_dict(records=True))
    elif record:
        output.print_lines(showing.call_in_full(record, report, output.columns()))
    else:
        children = partial(history.children_of, project)
        output.print_lines(showing.run_in_full(report, children, output.columns()))


@click.command()
@click.argument("run", required=False, shell_complete=complete_run)
@json_option
def stop(run: str | None, as_json: bool) -> None:
    """Cancel a running run's calls, and wait for it to end.

    It can be resumed. With no RUN, this stops the project's one running run.
    """
    from pyflow._api import background, history
    from pyflow._cli.reporting import present

    project = current_project()
    run_dir = background.only_running(project) if run is None else history.find_run(project, run)
    present(background.stop(run_dir), as_json=as_json)


@click.command()
@click.option(
    "--older-than", default="14d", metavar="AGE", help="How long a run has lain untouched.  [14d]"
)
@click.option("--dry-run", is_flag=True, help="Give the verdicts, and delete nothing.")
def gc(older_than: str, dry_run: bool) -> None:
    """Delete old runs, and say of every run why it goes or stays.

    It keeps a run that is live, waits for a person, has unmerged work, or cannot be read. It
    frees the snapshots that no kept run needs.
    """
    from pyflow._api.history import GcVerdict, collect
    from pyflow._base.config import parse_duration
    from pyflow._cli import listing

    try:
        seconds = parse_duration(older_than)
        # A bare 14 would be seconds, and was most likely meant as days.
        if seconds and not older_than.strip()[-1].isalpha():
            raise ValueError(f"{older_than} has no unit; write it like 12h or 14d")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--older-than") from None
    actions: Counter[str] = Counter()

    def tell(verdict: GcVerdict) -> None:
        actions[verdict.action] += 1
        line = listing.verdict_line(verdict, dry_run=dry_run, short=styles.is_terminal(sys.stdout))
        output.print_lines([line])

    collect(current_project(), seconds, dry_run=dry_run, tell=tell)
    deleted = count(actions["delete"] - actions["failed"], "run")
    verbs = ("Would delete", "keep") if dry_run else ("Deleted", "kept")
    output.tell(f"{verbs[0]} {deleted} and {verbs[1]} {actions['keep']:,}")
    _free_snapshots(dry_run=dry_run)
    if actions["failed"]:
        raise click.ClickException(f"{count(actions['failed'], 'run')} could not be deleted")


def _free_snapshots(*, dry_run: bool) -> None:
    from pyflow._api.history import free_snapshots, snapshot_bytes

    if not snapshot_bytes(project := current_project()):
        return
    try:
        freed = "" if dry_run else f", after {megabytes(free_snapshots(project))} was freed"
    except FlowError as error:
        freed = f". None was freed: {error}"
    output.tell(f"Snapshots take {megabytes(snapshot_bytes(project))}{freed}")


COMMANDS = [runs, show, stop, gc]
