"""`runs`, `show`, `wait`, `stop` and `gc`."""

import sys
from collections import Counter
from dataclasses import asdict
from functools import partial

import click

from pyflow._base.text import count, megabytes
from pyflow._cli import output, styles
from pyflow._cli.options import current_project, json_option, run_argument, run_folder
from pyflow.errors import FlowError

_TIMED_OUT = 124  # As timeout(1) has it.


@click.command()
@click.option("--limit", type=int, default=20, metavar="N", help="Runs on a page.  [20]")
@click.option("--before", metavar="CURSOR", help="Go on from the page that gave this cursor.")
@json_option
def runs(limit: int, before: str | None, as_json: bool) -> None:
    """List the project's runs: running ones, then the latest to end."""
    from pyflow._api.history import list_runs
    from pyflow._cli import listing

    page = list_runs(current_project(), limit=limit, before=before)
    output.print_either(as_json, asdict(page), listing.page_of_runs(page, limit, output.columns()))


@click.command()
@run_argument
@click.argument("call", required=False)
@json_option
def show(run: str | None, call: str | None, as_json: bool) -> None:
    """Show a run's calls, or one call in full.

    RUN is an id, the start of one, or a folder; by default, the latest. RUN@2 is its second
    attempt. CALL is an id, the start of one, or a label.
    """
    from pyflow._api import history
    from pyflow._api.comparing.attempts import find_attempt
    from pyflow._cli import showing

    project = current_project()
    report = find_attempt(project, run)
    record = None if call is None else report.find_call(call)
    if output.wants_json(as_json):
        output.print_json(asdict(record) if record else report.to_dict(records=True))
    elif record:
        output.print_lines(showing.call_in_full(record, report, output.columns()))
    else:
        children = partial(history.children_of, project)
        output.print_lines(showing.run_in_full(report, children, output.columns()))


@click.command()
@run_argument
@click.option("--timeout", metavar="1h", help="Give up after this long, and leave it running.")
@json_option
def wait(run: str | None, timeout: str | None, as_json: bool) -> None:
    """Wait for a run to end or pause, print its report, and exit as it did.

    RUN is an id, the start of one, or a folder; by default, the latest. On the timeout this exits
    with 124.
    """
    from pyflow._api import background
    from pyflow._cli.reporting import finish, present

    seconds = None if timeout is None else _seconds(timeout, "--timeout")
    report = background.wait(run_folder(run), seconds)
    if report.status == "running":
        present(report, as_json=as_json)
        sys.exit(_TIMED_OUT)
    finish(report, as_json=as_json)


@click.command()
@run_argument
@json_option
def stop(run: str | None, as_json: bool) -> None:
    """Cancel a running run's calls, and wait for it to end.

    It can be resumed. With no RUN, this stops the project's one running run.
    """
    from pyflow._api import background
    from pyflow._cli.reporting import present

    run_dir = background.only_running(current_project()) if run is None else run_folder(run)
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
    from pyflow._cli import listing

    seconds = _seconds(older_than, "--older-than")
    # A bare 14 would be seconds, and was most likely meant as days.
    if seconds and not older_than.strip()[-1].isalpha():
        problem = f"{older_than} has no unit; write it like 12h or 14d"
        raise click.BadParameter(problem, param_hint="--older-than")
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


def _seconds(text: str, flag: str) -> float:
    from pyflow._base.config import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=flag) from None


def _free_snapshots(*, dry_run: bool) -> None:
    from pyflow._api.history import free_snapshots, snapshot_bytes

    if not snapshot_bytes(project := current_project()):
        return
    try:
        freed = "" if dry_run else f", after {megabytes(free_snapshots(project))} was freed"
    except FlowError as error:
        freed = f". None was freed: {error}"
    output.tell(f"Snapshots take {megabytes(snapshot_bytes(project))}{freed}")
