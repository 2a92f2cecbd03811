"""The two questions of a resume, in words: what is stale, and what cannot be taken back unasked."""

from pyflow._api.reports import Question
from pyflow._base.text import count, headline
from pyflow._cli.styles import Line, money

_NAMED = 10
_MEANINGS = {
    "--redo-stale": "run them again",
    "--keep-stale": "keep them as they are",
    "--rewind": "take them back all the same",
    "--no-rewind": "leave them in, as your own edits",
    "": "bring the run up to date",
}


def answers_to(question: Question) -> dict[str, str]:
    """What each flag does."""
    return {flag: _MEANINGS[flag] for flag in question.flags or [""]}


def in_lines(question: Question) -> list[Line]:
    calls = question.calls
    heading = f"{count(len(calls), 'call')} may not be true of the files"
    if question.kind == "rewind":
        heading = f"{count(len(calls), 'write')} cannot be taken back unasked"
    usd = sum(each.cost_usd or 0 for each in calls)
    unpriced = sum(each.cost_usd is None for each in calls)
    lines: list[Line] = [
        [(heading, "yellow"), f" ({money(usd, unpriced)} last time)" * bool(usd or unpriced)]
    ]
    for each in calls[:_NAMED]:
        cost = f" ({money(each.cost_usd)})" if each.cost_usd and len(calls) > 1 else ""
        lines.append([f"  {headline(each.label, 60)}: {each.why}", (cost, "dim")])
    if len(calls) > _NAMED:
        lines.append([(f"  … and {len(calls) - _NAMED:,} more: pyflow show --json", "dim")])
    if question.later_calls:
        later, spent = count(question.later_calls, "agent call"), question.later_cost
        follow = f"{later} that came after may have to run again too"
        lines.append([(f"  {follow} ({money(spent.usd, spent.unpriced)})", "dim")])
    return lines
