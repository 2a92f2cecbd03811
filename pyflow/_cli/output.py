"""What a command leaves behind: data or a readable report on stdout, and a last word on stderr."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from pyflow._cli import ink
from pyflow._cli.outline import outline
from pyflow._cli.screen import Screen
from pyflow._cli.summary import summary
from pyflow._journal.report import Report
from pyflow._protocol import Json
from pyflow._text import printable


def tell(text: str) -> None:
    """A line on stderr. That nobody is listening any more is no error."""
    with suppress(OSError, ValueError):
        print(printable(text), file=sys.stderr, flush=True)


def wants_json(as_json: bool) -> bool:
    return as_json or not ink.is_terminal(sys.stdout)


def columns() -> int:
    return ink.size_of(sys.stdout)[0]


def print_json(data: Json) -> None:
    _print(json.dumps(data, indent=2))


def print_lines(lines: Iterable[ink.Line]) -> None:
    colour = ink.has_colour(sys.stdout)
    _print("\n".join(ink.render(line, colour=colour) for line in lines))


def _print(text: str) -> None:
    try:
        print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding), flush=True)
    except OSError as error:
        # Or Python would try again as it exits, and change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            tell(f"pyflow: cannot write to stdout: {error.strerror}")
            sys.exit(1)


def present(
    report: Report, *, as_json: bool, replayed: bool = False, screen: Screen | None = None
) -> None:
    last_word = summary(report, replayed=replayed)
    if wants_json(as_json):
        print_json(report.to_dict())
    else:
        if report.result is not None:
            print_lines([[], *outline(report.result, columns()), []])
        if not ink.is_terminal(sys.stderr):
            print_lines(last_word)
    screen = screen or Screen()
    for line in last_word:
        screen.say(*line)
    screen.flush()


def finish(
    report: Report, *, as_json: bool, replayed: bool = False, screen: Screen | None = None
) -> NoReturn:
    """Present the report, and exit with its code."""
    present(report, as_json=as_json, replayed=replayed, screen=screen)
    sys.exit(report.exit_code(strict=report._run.last.options.get("strict", False)))
