"""The live view: phases, running calls and totals. Its size is the terminal's, never the run's."""

import time

from pyflow._api.calls import CallRecord
from pyflow._api.reports import RunView
from pyflow._base.text import headline
from pyflow._cli.progress import Progress, Tally
from pyflow._cli.styles import Line, Piece, Tone, fit, mark, money, span, table, width_of

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ASIDES: dict[str, Tone] = {"reused": "dim", "failed": "red", "braked": "yellow"}
_MOST_PHASES = 6
_MOST_CALLS = 10


def frame(progress: Progress, columns: int, rows: int) -> list[Line]:
    if progress.run is None:
        return []
    now = time.time()
    # The engine's thread goes on meanwhile, and `list` copies in one step.
    running = list(progress.running.values())
    at_work = sum(call.facts.is_work for call in running)
    foot = _totals(progress.run, progress.total, at_work, now, columns)
    top = _phases(progress, columns, min(_MOST_PHASES, (rows - len(foot)) // 2), "running")
    room = min(_MOST_CALLS, rows - len(top) - len(foot))
    return [*top, *_calls(running, now, columns, room), *foot]


def last_frame(progress: Progress, columns: int) -> list[Line]:
    """What stays on the terminal when the run has ended."""
    return _phases(progress, columns, 2 * _MOST_PHASES, "interrupted")


def _phases(progress: Progress, columns: int, rows: int, if_open: str) -> list[Line]:
    """A bar for each phase. When they do not all fit, those with work left come first."""
    every = [(title, tally) for title, tally in list(progress.phases.items()) if tally.asked]
    if rows < 1 or not every:
        return []
    shown = every
    if len(every) > rows:
        busy = [each for each in every if each[1].open]
        shown = (busy or every[len(every) - rows + 1 :])[: rows - 1]
    length = max(5, min(20, columns // 4))
    names = [headline(title or "Calls", max(8, columns // 3)) for title, _ in shown]
    counts = [f"{tally.done:,}/{tally.asked:,}" for _, tally in shown]
    wide, digits = max((width_of([x]) for x in names), default=0), max(map(len, ["", *counts]))
    lines: list[Line] = []
    for name, counted, (_, tally) in zip(names, counts, shown, strict=True):
        status = if_open if tally.open else "partial" if tally.failed or tally.braked else "ok"
        gap = " " * (wide - width_of([name]) + 2)
        bar = [*_bar(tally, length), f" {counted:>{digits}}", *_asides(tally, "  ")]
        lines.append(fit([mark(status), " ", (name, "bold"), gap, *bar], columns))
    if left_out := len(every) - len(shown):
        lines.append([(f"  … {left_out:,} more phases", "dim")])
    return lines


def _bar(tally: Tally, length: int) -> Line:
    done = min(length, length * tally.done // max(tally.asked, 1))
    failed = min(done, -(-length * tally.failed // max(tally.asked, 1)))
    return [("━" * (done - failed), "green"), ("━" * failed, "red"), ("─" * (length - done), "dim")]


def _asides(tally: Tally, gap: str) -> list[Piece]:
    pieces: list[Piece] = []
    for word, tone in _ASIDES.items():
        if calls := getattr(tally, word):
            pieces += [gap, (f"{calls:,} {word}", tone)]
    return pieces


def _calls(running: list[CallRecord], now: float, columns: int, rows: int) -> list[Line]:
    """The oldest first: those are the ones to wonder about."""
    if rows < 1:
        return []
    shown = running if len(running) <= rows else running[: rows - 1]
    cells: list[list[Piece]] = [
        [
            headline(call.label, max(8, columns * 2 // 5)),
            (span(now - (call.started or now)), "dim"),
            ("waits for an answer", "yellow") if call.asks_a_person else (call.doing, "dim"),
        ]
        for call in shown
    ]
    spinner: Piece = (_SPINNER[int(now * 10) % len(_SPINNER)], "cyan")
    lines: list[Line] = [
        ["  ", spinner, " ", *line] for line in table(cells, columns - 4, elastic=2, right=[1])
    ]
    if left_out := len(running) - len(shown):
        lines.append([(f"    … {left_out:,} more running", "dim")])
    return lines


def _totals(run: RunView, total: Tally, running: int, now: float, columns: int) -> list[Line]:
    limits, dot = run.limits, " · "
    calls: list[Piece] = [f"{total.done:,}/{total.asked:,} done", dot, f"{running:,} running"]
    if (waiting := total.open - running) > 0:
        calls += [dot, f"{waiting:,} waiting"]
    calls += _asides(total, dot)
    spent = [money(run.total_cost.usd, run.total_cost.unpriced), span(now - run.attempts[-1][0])]
    if limits.get("max_cost") is not None:
        spent[0] += f" of {money(limits['max_cost'])}"
    if limits.get("deadline") is not None:
        spent[1] += f" of {span(limits['deadline'])}"
    if limits.get("max_tokens") is not None:
        spent.insert(1, f"{run.total_cost.tokens:,} of {limits['max_tokens']:,} tokens")
    whole = [*calls, dot, dot.join(spent)]
    return [whole] if width_of(whole) <= columns else [calls, [dot.join(spent)]]
