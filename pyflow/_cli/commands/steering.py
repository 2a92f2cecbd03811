"""`tail`, `tell`, `retry` and `skip`."""

import sys
from typing import TYPE_CHECKING

import click

from pyflow._base.text import headline
from pyflow._cli import output
from pyflow._cli.options import complete_run, run_argument, run_folder
from pyflow._cli.styles import Piece

if TYPE_CHECKING:
    from pyflow._api.people.steering import Verb

_MARKS: dict[str, Piece] = {"text": "  ", "tool": ("▸ ", "cyan"), "act": ("! ", "yellow")}
_DONE = {"tell": "Told", "retry": "Started afresh:", "skip": "Skipped"}

_run = click.argument("run", shell_complete=complete_run)
_yes = click.option("--yes", is_flag=True, help="Take back what may be someone else's change too.")


@click.command()
@run_argument
@click.argument("call", required=False)
def tail(run: str | None, call: str | None) -> None:
    """Print what an agent says and does, as it happens.

    CALL is a label or an id. Without it, every call's lines are printed, by label, until the run
    ends. RUN is by default the latest.
    """
    from pyflow._api.people import steering

    for label, line in steering.follow(run_folder(run), call):
        whose: list[Piece] = [] if call else [(f"{headline(label)} ", "dim")]
        if not output.print_lines([[*whose, _MARKS[line.kind], line.text]]):
            return


@click.command(context_settings={"ignore_unknown_options": True})  # TEXT may begin with a dash.
@_run
@click.argument("call")
@click.argument("text")
def tell(run: str, call: str, text: str) -> None:
    """Interrupt an agent, and have it go on in the same conversation with TEXT."""
    _steer(run, call, "tell", text)


@click.command()
@_run
@click.argument("call")
@click.option("--note", default="", metavar="TEXT", help="Put this after its prompt.")
@_yes
def retry(run: str, call: str, note: str, yes: bool) -> None:
    """Cancel an agent call, take its change back, and start it afresh."""
    _steer(run, call, "retry", note, yes=yes)


@click.command()
@_run
@click.argument("call")
@_yes
def skip(run: str, call: str, yes: bool) -> None:
    """Cancel an agent call, take its change back, and go on without it."""
    _steer(run, call, "skip", yes=yes)


def _steer(run: str, name: str, verb: "Verb", text: str = "", *, yes: bool = False) -> None:
    from pyflow._api.people import steering

    run_dir = run_folder(run)
    try:
        call = steering.steer(run_dir, name, verb, text, even_unsure=yes)
    except steering.Refused as refusal:
        output.tell(f"pyflow: {refusal}")
        sys.exit(1)
    output.tell(f"{_DONE[verb]} `{headline(call.label, 200)}`.")
