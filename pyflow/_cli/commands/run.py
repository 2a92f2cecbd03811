"""`run`, `resume` and `replay`."""

from pathlib import Path
from typing import Any

import click

from pyflow._cli.options import (
    complete_flow,
    complete_run,
    detach_option,
    dry_run_option,
    json_option,
    run_argument,
    run_folder,
    run_options,
    unconfined_option,
)


class _TakesArguments(click.Command):
    """Points to `--arg` when a flow's argument is typed as if it were the command's."""

    allow_extra_args = True  # So that they are refused here, and not by click.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        how = "To give the flow an argument, write --arg NAME=VALUE"
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            ctx.fail(f"{error.format_message()}\n{how}")
        if rest and not ctx.resilient_parsing:
            ctx.fail(f"Got an extra argument, {rest[0]!r}.\n{how}")
        return rest


@click.command(cls=_TakesArguments)
@click.argument("flow", shell_complete=complete_flow)
@run_options
@detach_option
@click.option("--run-dir", type=Path, metavar="DIR", help="Keep the run here; resume it if it is.")
@click.option("--dry-run", is_flag=True, help="Use placeholder answers, and change nothing.")
@click.option(
    "--isolate/--no-isolate", default=None, help="Work in a tree of its own; see `pyflow apply`."
)
@click.option("--parent", metavar="ID", help="Make this a child of RUN or RUN/CALL.")
@click.option("--run-id", hidden=True)  # For a process that is detached: its starter has to know.
def run(detach: bool, **options: Any) -> None:
    """Run a flow: a path, or a name from `pyflow list`.

    Progress goes to stderr and the report to stdout. It exits with 0 if the run is ok, 1 if it is
    partial or failed, 2 on bad input, 3 at a limit, 4 if it waits for a person, 130 if interrupted.
    """
    if detach:
        from pyflow._cli.detaching import run_detached

        run_detached("run", options["flow"], options["run_dir"])
    from pyflow._cli.running import run_and_exit

    run_and_exit(**options)


@click.command(cls=_TakesArguments)
@run_argument
@click.option(
    "--redo", multiple=True, metavar="GLOB", help="Run calls again, by label, command or path."
)
@dry_run_option
@run_options
@detach_option
def resume(run: str | None, detach: bool, dry_run: bool, **options: Any) -> None:
    """Go on with a run, paying only for what is new or changed.

    RUN is an id, the start of one, or a folder; by default, the latest. The flow is read as it is
    now. Arguments and options are remembered.
    """
    from pyflow._cli.running import run_and_exit

    run_dir = run_folder(run)
    if dry_run:
        from pyflow._cli.previewing import preview_and_exit

        preview_and_exit(run_dir=run_dir, **options)
    if detach:
        from pyflow._cli.detaching import run_detached

        run_detached("resume", str(run_dir), run_dir)
    run_and_exit(run_dir=run_dir, **options)


@click.command()
@click.argument("run", metavar="[RUN|JOURNAL]", required=False, shell_complete=complete_run)
@click.option(
    "--flow", metavar="FILE", shell_complete=complete_flow, help="In place of the recorded one."
)
@unconfined_option
@json_option
@click.pass_context
def replay(
    context: click.Context, run: str | None, flow: str | None, unconfined: bool, as_json: bool
) -> None:
    """Run a flow against its journal, executing nothing."""
    import anyio

    from pyflow._api import runs
    from pyflow._cli.reporting import finish

    report = anyio.run(
        lambda: runs.replay(run, flow=flow, unconfined=bool(unconfined), child=context.obj)
    )
    finish(report, as_json=as_json, replayed=True)
