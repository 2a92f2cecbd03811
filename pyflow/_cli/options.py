"""Options that several commands share, and what a shell offers for their arguments."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

_F = TypeVar("_F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, as when piped.")
unconfined_option = click.option(
    "--unconfined", is_flag=True, default=None, help="Go on where no kernel wall can be raised."
)
detach_option = click.option(
    "--detach", is_flag=True, help="Run in the background, and return once it has begun."
)

_RUN_OPTIONS = [
    click.option("--arg", multiple=True, metavar="NAME=VALUE|NAME=@FILE", help="One argument."),
    click.option("--args", metavar="JSON|@FILE", help="All the arguments, as a JSON object."),
    click.option("--vendor", metavar="V", help="The vendor for calls that name none."),
    click.option("--model", metavar="M", help="The model for that vendor."),
    click.option("--parallel", type=int, metavar="N", help="Agent calls at once.  [32]"),
    click.option("--max-agents", type=int, metavar="N", help="Agent calls in all.  [100]"),
    click.option("--max-cost", type=float, metavar="USD", help="Start nothing once this is spent."),
    click.option("--max-tokens", type=int, metavar="N", help="Start nothing once these are used."),
    click.option("--deadline", metavar="30m", help="Start nothing after this long."),
    click.option(
        "--allow", multiple=True, metavar="PATTERN", help="Grant 'pytest *', 'read:.env'."
    ),
    click.option("--step/--no-step", default=None, help="Wait for a person at each checkpoint."),
    click.option("--strict/--no-strict", default=None, help="Exit with 1 if any call failed."),
    unconfined_option,
    json_option,
]


def run_options(command: _F) -> _F:
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return command


def complete_flow(_: click.Context, __: click.Parameter, start: str) -> list[CompletionItem]:
    from pyflow._config import find_project
    from pyflow._store.places import flow_names

    names = [name for name in flow_names(find_project()) if _offered(name, start)]
    return [CompletionItem(name) for name in names] or [CompletionItem(start, type="file")]


def complete_run(_: click.Context, __: click.Parameter, start: str) -> list[CompletionItem]:
    from pyflow._config import find_project
    from pyflow._store.places import run_ids

    ids = [id for id in run_ids(find_project(), start) if _offered(id, start)]
    return [CompletionItem(id) for id in ids] or [CompletionItem(start, type="file")]


def _offered(name: str, start: str) -> bool:
    # A shell puts a completion on the line unquoted.
    return name.startswith(start) and re.fullmatch(r"[\w.+-]+", name) is not None
