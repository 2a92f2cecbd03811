"""Options that several commands share, and what a shell offers for their values."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from pyflow.errors import UsageError

_F = TypeVar("_F", bound=Callable[..., Any])
_Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def current_project() -> Path:
    from pyflow._base.config import find_project  # Only now, so that `--help` need not load it.

    return find_project()


def run_folder(run: str | None) -> Path:
    """The folder of the run that a command names, or else of the latest."""
    from pyflow._api.history import find_run

    return find_run(current_project(), run)


def _offering(*, or_a_file: bool) -> Callable[[Callable[..., Iterable[str]]], _Completer]:
    """Makes a completer of a function that gives names, from the project and the line so far."""

    def completer_of(find: Callable[[Path, dict[str, Any]], Iterable[str]]) -> _Completer:
        def complete(ctx: click.Context, _: click.Parameter, start: str) -> list[CompletionItem]:
            try:
                names = [x for x in find(current_project(), ctx.params) if x.startswith(start)]
            except (UsageError, OSError):  # The command will say so when it is run.
                names = []
            # A shell puts a completion on the line unquoted.
            items = [CompletionItem(name) for name in names if re.fullmatch(r"[\w.+-]+", name)]
            return items or ([CompletionItem(start, type="file")] if or_a_file else [])

        return complete

    return completer_of


@_offering(or_a_file=True)
def complete_flow(project: Path, _: dict[str, Any]) -> list[str]:
    from pyflow._api.project.authoring import named_flows

    return [*named_flows(project)]


@_offering(or_a_file=True)
def complete_run(project: Path, _: dict[str, Any]) -> list[str]:
    from pyflow._api.history import run_ids

    return run_ids(project)[::-1]


@_offering(or_a_file=False)
def complete_vendor(project: Path, _: dict[str, Any]) -> list[str]:
    from pyflow._api.project import vendors

    return vendors.names(project)


@_offering(or_a_file=False)
def complete_question(project: Path, given: dict[str, Any]) -> list[str]:
    from pyflow._api.history import find_run
    from pyflow._api.reports import report

    return [question.id for question in report(find_run(project, given["run"])).pending]


run_argument = click.argument("run", required=False, shell_complete=complete_run)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, as when piped.")
unconfined_option = click.option(
    "--unconfined", is_flag=True, default=None, help="Run even if the kernel cannot confine it."
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Say what would be done, and change nothing."
)
detach_option = click.option(
    "--detach", is_flag=True, help="Run in the background; return once it has begun."
)

_RUN_OPTIONS = [
    click.option("--arg", multiple=True, metavar="NAME=VALUE", help="One argument, or NAME=@FILE."),
    click.option("--args", metavar="JSON|@FILE", help="All the arguments, as a JSON object."),
    click.option(
        "--vendor",
        metavar="V",
        shell_complete=complete_vendor,
        help="The vendor for calls that name none.",
    ),
    click.option("--model", metavar="M", help="The model for that vendor."),
    click.option("--parallel", type=int, metavar="N", help="Agent calls at once.  [32]"),
    click.option("--max-agents", type=int, metavar="N", help="Agent calls in all.  [100]"),
    click.option("--max-cost", type=float, metavar="USD", help="Start nothing once this is spent."),
    click.option("--max-tokens", type=int, metavar="N", help="Start nothing once these are used."),
    click.option("--deadline", metavar="30m", help="Start nothing after this long."),
    click.option(
        "--allow", multiple=True, metavar="PATTERN", help="Grant 'pytest *', 'read:.env' or web."
    ),
    click.option("--artifacts", metavar="DIR", help="Copy the run's artifacts here."),
    click.option("--cache/--no-cache", default=None, help="Reuse answers from other runs."),
    click.option("--cache-dir", metavar="DIR", help="Use the cache in this folder."),
    click.option(
        "--cache-read-only", is_flag=True, default=None, help="Use the cache; store nothing."
    ),
    click.option("--step/--no-step", default=None, help="Wait for a person at each checkpoint."),
    click.option(
        "--strict/--no-strict", default=None, help="Exit with 1 if it ends partial.  [on]"
    ),
    click.option("--redo-stale", is_flag=True, help="Run the calls that are stale again."),
    click.option("--keep-stale", is_flag=True, help="Count the calls that are stale as current."),
    click.option(
        "--rewind/--no-rewind",
        default=None,
        help="Take back a write that is in doubt, or leave all.",
    ),
    click.option("--otel/--no-otel", default=None, help="Send OpenTelemetry spans."),
    unconfined_option,
    json_option,
]


def run_options(command: _F) -> _F:
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return command
