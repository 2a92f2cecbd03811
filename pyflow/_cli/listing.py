"""Runs as a person reads of them: a page of runs, and gc's verdicts."""

import os
import time

from pyflow._api.history import GcVerdict, Page, Summary
from pyflow._base.text import headline
from pyflow._cli.styles import Line, Piece, Tone, mark, money, span, table

UNDONE = {"all": "undone", "part": "partly undone"}
_TONES: dict[str, Tone] = {"keep": "green", "delete": "yellow", "failed": "red"}


def page_of_runs(page: Page, limit: int, width: int) -> list[Line]:
    if not page.runs:
        return [["No runs here. Start one with ", ("pyflow run FLOW", "bold")]]
    heads: list[Piece] = [(x, "dim") for x in ("RUN", "FLOW", "STATUS", "CALLS", "COST", "ENDED")]
    lines = table([heads, *map(_row, page.runs)], width, elastic=1, right=[3, 4, 5])
    if page.has_more:
        lines.append([("More: ", "dim"), f"pyflow runs --limit {limit} --before {page.cursor}"])
    return lines


def _row(run: Summary) -> list[Piece]:
    cached = f" + {run.cache_hits:,} cached" if run.cache_hits else ""
    return [
        run.id,
        f"{'↳ ' if run.parent else ''}{headline(run.flow)}",
        _standing(run),
        "?" if run.calls is None else f"{run.calls:,}{cached}",
        cost_of(run),
        "" if run.finished is None else (f"{span(time.time() - run.finished)} ago", "dim"),
    ]


def _standing(run: Summary) -> Piece:
    if run.undone:
        return f"{run.status}, {UNDONE[run.undone]}", "yellow"
    return ("dry run", "dim") if run.dry_run and run.status == "ok" else status_of(run.status)


def status_of(status: str) -> Piece:
    return status, mark(status)[1]


def cost_of(run: Summary) -> str:
    return "?" if run.cost_usd is None else money(run.cost_usd, run.unpriced_calls)


def verdict_line(verdict: GcVerdict, *, dry_run: bool, short: bool) -> Line:
    """A `short` one leaves out the part of the path that the run's name already gives."""
    action = "would delete" if dry_run and verdict.action == "delete" else verdict.action
    age = "age unknown" if verdict.age is None else f"{span(verdict.age)} old"
    path = verdict.path.removeprefix(os.getcwd() + os.sep)
    _, inside, rest = path.partition(f"runs{os.sep}{verdict.run}")
    if short and inside:
        path = rest.lstrip(os.sep) or "(its folder)"
    said = f"{verdict.run}  {age:>10}  {verdict.reason}  "
    return [(action.ljust(13 if dry_run else 7), _TONES[verdict.action]), said, (path, "dim")]
