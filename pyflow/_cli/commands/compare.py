"""`compare`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from pyflow._base.text import count, headline
from pyflow._cli import output
from pyflow._cli.options import complete_run, current_project, json_option
from pyflow._cli.styles import Line, Piece, Tone, mark, money, span, table, wrap

if TYPE_CHECKING:
    from pyflow._api.calls import CallRecord
    from pyflow._api.comparing.differences import Difference
    from pyflow._api.comparing.pairs import Comparison, Pair, Side

_MOST_EDITS = 3
_MOST_FIELDS = _MOST_LABELS = 10
_TONES: dict[str, Tone] = {"-": "red", "+": "green", "@": "dim", "\\": "dim"}


@click.command()
@click.argument("a", shell_complete=complete_run)
@click.argument("b", shell_complete=complete_run)
@json_option
def compare(a: str, b: str, as_json: bool) -> None:
    """Set the agent calls of two runs or attempts side by side.

    A and B are runs as for `show`. RUN@2 is a run's second attempt, and @2 the latest run's.
    """
    from pyflow._api.comparing import attempts, pairs

    project = current_project()
    found = pairs.compare(attempts.find_attempt(project, a), attempts.find_attempt(project, b))
    if output.wants_json(as_json):
        output.print_json(asdict(found))
    else:
        output.print_lines(_in_full(found, output.columns()))


def _in_full(found: "Comparison", width: int) -> Iterator[Line]:
    yield from table([_totals("A", found.a), _totals("B", found.b)], width, elastic=2)
    only_a = f", {found.only_a:,} only in A" if found.only_a else ""
    only_b = f", {found.only_b:,} only in B" if found.only_b else ""
    yield [(f"{found.same:,} same, {found.different:,} different{only_a}{only_b}", "bold")]
    edits = found.edits
    for edit in edits[:_MOST_EDITS]:
        example = f", such as {edit.label}" if edit.calls > 1 else f": {edit.label}"
        yield []
        yield [(f"Asked otherwise in {count(edit.calls, 'call')}", "cyan"), (example, "dim")]
        yield from _differences([edit.example], width)
    yield from _more(len(edits) - _MOST_EDITS, "edit")
    for pair in found.pairs:
        if pair.got:
            yield []
            yield _heading(pair)
            yield from _differences(pair.got, width)
    yield from _only_in("A", [pair.label for pair in found.pairs if pair.b is None], width)
    yield from _only_in("B", [pair.label for pair in found.pairs if pair.a is None], width)
    if in_result := found.in_result:
        yield []
        yield [("The flow's result", "bold")]
        yield from _differences(in_result, width)


def _only_in(side: str, labels: list[str], width: int) -> Iterator[Line]:
    if labels:
        yield []
        yield [(f"Only in {side}", "bold")]
        yield from ([f"  {headline(label, width - 2)}"] for label in labels[:_MOST_LABELS])
        yield from _more(len(labels) - _MOST_LABELS, "call")


def _totals(name: str, side: "Side") -> list[Piece]:
    return [
        (name, "red" if name == "A" else "green"),
        f"{side.run_id}@{side.attempt}",
        (side.flow, "bold"),
        (side.status, mark(side.status)[1]),
        count(side.calls, "call") + (f", {side.failed:,} failed" if side.failed else ""),
        money(side.cost_usd, side.unpriced_calls),
        span(side.agent_seconds),
    ]


def _heading(pair: "Pair") -> Line:
    assert pair.a and pair.b
    return [(headline(pair.label, 200), "bold"), (f"  {_took(pair.a)} → {_took(pair.b)}", "dim")]


def _took(call: "CallRecord") -> str:
    from pyflow._api.comparing.pairs import cost_and_time

    usd, seconds = cost_and_time(call)
    return f"{money(usd or 0, usd is None)} {span(seconds)}"


def _differences(found: "list[Difference]", width: int) -> Iterator[Line]:
    for each in found[:_MOST_FIELDS]:
        yield [f"  {headline(each.field, 200)}"]
        for line in each.lines[each.lines[0].startswith("@") :]:
            text = "…" if line.startswith("@") else f"{line[:1]} {line[1:]}"
            yield from wrap([(f"    {text}", _TONES.get(line[:1], ""))], width)
        yield from _more(each.left_out, "line")
    yield from _more(len(found) - _MOST_FIELDS, "field")


def _more(more: int, noun: str) -> Iterator[Line]:
    if more > 0:
        yield [(f"  … and {count(more, f'more {noun}')}, which --json has", "dim")]
