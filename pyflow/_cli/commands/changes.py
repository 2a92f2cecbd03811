"""`diff` and `undo`."""

import sys
from dataclasses import asdict
from functools import partial

import click

from pyflow._cli import output, styles
from pyflow._cli.options import complete_run, current_project, json_option


@click.command()
@click.argument("run", required=False, shell_complete=complete_run)
@click.argument("call", required=False)
@click.option("--stat", is_flag=True, help="List the files, with lines added and removed.")
def diff(run: str | None, call: str | None, stat: bool) -> None:
    """Print what a run or one call changed, as a patch for `git apply`.

    RUN and CALL are as for `show`. It exits with 1 if the run has no record of some changes.
    """
    from pyflow._api import changes, history
    from pyflow._cli import diffs

    report = changes.settled_report(history.find_run(current_project(), run))
    found = changes.diff_of(report, None if call is None else report.find_call(call).id)
    if found.files and stat:
        output.print_lines(diffs.stat_lines(found.files))
    elif found.files and styles.is_terminal(sys.stdout):
        output.print_lines(diffs.patch_lines(found.patch()))
    else:
        output.print_bytes(found.patch())
    for note in found.notes or ([] if found.files else ["no file was changed"]):
        output.tell(f"note: {note}")
    sys.exit(int(found.is_lost))


@click.command()
@click.argument("run", required=False, shell_complete=complete_run)
@click.argument("call", required=False)
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@json_option
def undo(run: str | None, call: str | None, dry_run: bool, as_json: bool) -> None:
    """Take back what a run or one call changed.

    RUN and CALL are as for `show`. Later edits to the same files are kept. If one conflicts,
    nothing is changed and it exits with 1. `pyflow resume` puts the changes back.
    """
    import anyio

    from pyflow._api import history
    from pyflow._api.undo import undo
    from pyflow._cli import diffs

    run_dir = history.find_run(current_project(), run)
    done = anyio.run(partial(undo, run_dir, call, dry_run=dry_run))
    if output.wants_json(as_json):
        output.print_json(asdict(done))
        for line in diffs.undo_summary(done):
            output.tell(styles.render(line, colour=False))
    else:
        output.print_lines([*diffs.undone_files(done), *diffs.undo_summary(done)])
    sys.exit(int(done.problem is not None))


COMMANDS = [diff, undo]
