"""`diff`, `undo` and `apply`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from pyflow._cli import output, styles
from pyflow._cli.options import dry_run_option, json_option, run_argument, run_folder


@click.command()
@run_argument
@click.argument("call", required=False)
@click.option("--stat", is_flag=True, help="List the files, with lines added and removed.")
def diff(run: str | None, call: str | None, stat: bool) -> None:
    """Print what a run or one call changed, as a patch for `git apply`.

    RUN and CALL are as for `show`. It exits with 1 if the run has no record of some changes.
    """
    from pyflow._api import changes
    from pyflow._cli import diffs

    report = changes.settled_report(run_folder(run))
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
@run_argument
@click.argument("call", required=False)
@dry_run_option
@click.option("--yes", is_flag=True, help="Take back the changes that are unsure too.")
@click.option(
    "--keep", multiple=True, metavar="GLOB", help="Leave the paths that match as they are."
)
@json_option
def undo(
    run: str | None, call: str | None, dry_run: bool, yes: bool, keep: Sequence[str], as_json: bool
) -> None:
    """Take back what a run or one call changed.

    RUN and CALL are as for `show`. Later edits to the same files are kept. If one conflicts,
    or a change may be someone else's, nothing is changed and it exits with 1. `pyflow resume` puts
    the changes back.
    """
    import anyio

    from pyflow._api.undo import undo
    from pyflow._cli import diffs

    run_dir = run_folder(run)
    take_back = partial(undo, run_dir, call, dry_run=dry_run, keep=keep)
    done = anyio.run(partial(take_back, yes=yes))
    can_ask = styles.can_ask() and not dry_run
    if can_ask and done.unsure and not done.conflicts and _confirmed(run_dir, call, done.unsure):
        done = anyio.run(partial(take_back, yes=True))
    output.print_outcome(as_json, asdict(done), diffs.undo_summary(done), diffs.files_of(done))
    sys.exit(int(done.problem is not None))


@click.command()
@run_argument
@click.option("--keep", multiple=True, metavar="GLOB", help="Leave matching paths as they are.")
@dry_run_option
@json_option
def apply(run: str | None, keep: tuple[str, ...], dry_run: bool, as_json: bool) -> None:
    """Put an isolated run's change into your checkout, uncommitted.

    It is merged with your edits. If one conflicts, nothing is changed and it exits with 1.
    """
    import anyio

    from pyflow._api.apply import apply
    from pyflow._cli import diffs

    run_dir = run_folder(run)
    done = anyio.run(partial(apply, run_dir, keep=keep, dry_run=dry_run))
    output.print_outcome(as_json, asdict(done), diffs.apply_summary(done), diffs.files_of(done))
    sys.exit(int(done.problem is not None))


def _confirmed(run_dir: Path, call: str | None, unsure: list[str]) -> bool:
    """Show the changes that may be someone else's, and ask whether they are to go too."""
    from pyflow._api import changes
    from pyflow._cli import diffs
    from pyflow._cli.screen import Screen

    report, screen = changes.settled_report(run_dir), Screen()
    found = changes.diff_of(report, None if call is None else report.find_call(call).id)
    for line in diffs.patch_lines(b"".join(map(found.patch, unsure))):
        screen.put(*line)
    screen.put(("That changed while commands ran, and may be someone else's work.", "yellow"))
    screen.flush()
    return click.confirm("Take it back too?", err=True)
