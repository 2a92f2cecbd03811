"""How a command ends: a run's report on stdout, its summary on stderr, and its exit code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from pyflow._api.reports import RunView
from pyflow._base.faults import internal_error
from pyflow._cli import styles
from pyflow._cli.output import columns, print_json, print_lines, tell, wants_json
from pyflow._cli.pretty import pretty
from pyflow._cli.screen import Screen
from pyflow._cli.summary import summary


@contextmanager
def only_display() -> Iterator[None]:
    """A fault in here is reported, and costs the run neither its report nor its exit code."""
    try:
        yield
    except Exception as error:
        fault = internal_error(error)
        tell(f"warning: this could not be displayed, and the run is not affected: {fault}")


def present(
    report: RunView, *, as_json: bool, replayed: bool = False, screen: Screen | None = None
) -> None:
    screen, is_readable = screen or Screen(), not wants_json(as_json)
    if not is_readable:
        print_json(report.to_dict())
    with only_display():
        if is_readable and report.result is not None:
            print_lines([[], *pretty(report.result, columns())])
        screen.hide = report.hide
        lines = summary(report, replayed=replayed)
        if is_readable and not styles.is_terminal(sys.stderr):
            print_lines([[], *lines])
        for line in [[], *lines] if screen.is_live else lines:
            screen.say(*line)
    screen.flush()


def finish(
    report: RunView, *, as_json: bool, replayed: bool = False, screen: Screen | None = None
) -> NoReturn:
    """Present the report, and exit with its code."""
    present(report, as_json=as_json, replayed=replayed, screen=screen)
    sys.exit(report.exit_code(strict=report.options.get("strict", True)))
