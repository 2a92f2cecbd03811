"""`suggest`, and `suggestions`: the owner's list, and their verdicts."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from pyflow._base.text import count, headline
from pyflow._cli import output
from pyflow._cli.options import complete_flow, current_project, json_option

if TYPE_CHECKING:
    from pyflow._api.people.suggestions import Suggestion


@click.command()
@click.argument("flow", shell_complete=complete_flow)
@click.argument("text")
@click.option("--reason", metavar="WHY", help="What led you to it.")
@click.option("--label", metavar="LABEL", help="The label of the call that it is about.")
@click.option("--by", metavar="NAME", help="Who is speaking, such as a bot.  [your user name]")
@click.option("--on-behalf-of", metavar="NAME", help="The person that a bot speaks for.")
@json_option
def suggest(flow: str, text: str, by: str | None, as_json: bool, **details: str | None) -> None:
    """Leave a suggestion for a flow's owner. It changes nothing."""
    from pyflow._api.people import caller, suggestions

    by = by or caller.user_name()
    made = suggestions.suggest(
        current_project(), flow, text, source="command line", by=by, **details
    )
    output.print_either(as_json, made.to_dict(), [[_describe(made)]])


@click.group(invoke_without_command=True)
@click.option("--flow", metavar="FLOW", help="Only this flow's.")
@click.option("--open", "only_open", is_flag=True, help="Only those with no verdict yet.")
@json_option
@click.pass_context
def suggestions(context: click.Context, flow: str | None, only_open: bool, as_json: bool) -> None:
    """List suggestions, newest first; accept or decline one."""
    if context.invoked_subcommand:
        return

    from pyflow._api.people.suggestions import decisions_of

    flows = None if flow is None else [Path(flow).name.removesuffix(".py")]
    decisions = decisions_of(current_project(), flows)
    found = [x for x in reversed(decisions.suggestions.values()) if not (only_open and x.verdict)]
    said = "\n\n".join(map(_describe, found)) or "No suggestions."
    output.print_either(as_json, {"suggestions": [each.to_dict() for each in found]}, [[said]])
    if decisions.damaged:
        output.tell(f"{count(decisions.damaged, 'damaged line')} could not be read.")


@suggestions.command()
@click.argument("id")
@click.option("--reason", metavar="WHY", help="A word for the person who made it.")
@json_option
def accept(id: str, reason: str | None, as_json: bool) -> None:
    """Accept a suggestion. No file changes, and nothing starts."""
    _decide(id, "accepted", reason, as_json)


@suggestions.command()
@click.argument("id")
@click.option("--reason", metavar="WHY", help="Why not. Required.")
@json_option
def decline(id: str, reason: str | None, as_json: bool) -> None:
    """Decline a suggestion, and say why."""
    _decide(id, "declined", reason, as_json)


def _decide(
    id: str, status: Literal["accepted", "declined"], reason: str | None, as_json: bool
) -> None:
    from pyflow._api.people.suggestions import decide

    judged = decide(current_project(), id, status, reason=reason, via="command line")
    output.print_either(as_json, judged.to_dict(), [[_describe(judged)]])


def _describe(each: "Suggestion") -> str:
    about = each.flow + (f", call `{each.label}`" if each.label else "")
    speaker = each.by + (f" for {each.on_behalf_of}" if each.on_behalf_of else "")
    source = each.source + (f", inside run {each.inside_run}" if each.inside_run else "")
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.at))
    # Names stay on one line and words are quoted, so that neither can pass for a verdict.
    lines = [
        headline(f"{each.id} {each.status}: {about}", 500),
        f"  {when} via {headline(f'{source}, by {speaker}', 800)}",
        *_quoted(each.text),
    ]
    if each.reason:
        lines += ["  because", *_quoted(each.reason)]
    if verdict := each.verdict:
        lines += [f"  {verdict.status} by {verdict.by}", *_quoted(verdict.reason or "")]
    return "\n".join(lines)


def _quoted(text: str) -> list[str]:
    return [f"  > {line}" for line in text.splitlines()]
