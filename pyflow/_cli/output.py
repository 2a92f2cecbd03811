"""What a command leaves behind: data or a readable report on stdout, and a last word on stderr."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn, TextIO

from pyflow._api.reports import RunView
from pyflow._base.protocol import Json
from pyflow._base.text import printable
from pyflow._cli import styles
from pyflow._cli.outline import outline
from pyflow._cli.screen import Screen


def tell(text: str) -> None:
    """A line on stderr. That nobody is listening any more is no error."""
    _write(sys.stderr, printable(text))


def wants_json(as_json: bool) -> bool:
    return as_json or not styles.is_terminal(sys.stdout)


def columns() -> int:
    return styles.size_of(sys.stdout)[0]


def print_json(data: Json) -> None:
    _print(json.dumps(data, indent=2))


def print_lines(lines: Iterable[styles.Line]) -> None:
    colour = styles.has_colour(sys.stdout)
    _print("\n".join(styles.render(line, colour=colour) for line in lines))


def _print(text: str) -> None:
    if (error := _write(sys.stdout, text)) and not isinstance(error, BrokenPipeError):
        tell(f"pyflow: cannot write to stdout: {error.strerror}")
        sys.exit(1)


def _write(stream: TextIO, text: str) -> OSError | None:
    try:
        fitting = text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
        print(fitting, file=stream, flush=True)
    except OSError as error:
        # Or Python would try again as it exits, and change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None


@contextmanager
def only_display() -> Iterator[None]:
    """A fault in here is told of, and costs the run neither its report nor its exit code."""
    try:
        yield
    except Exception as error:
        tell(f"warning: this could not be displayed, and the run is not affected: {error!r}")


def present(
    report: RunView, *, as_json: bool, replayed: bool = False, screen: Screen | None = None
) -> None:
    from pyflow._cli.summary import summary

    screen, is_readable = screen or Screen(), not wants_json(as_json)
    if not is_readable:
        print_json(report.to_dict())
    with only_display():
        if is_readable and report.result is not None:
            print_lines([[], *outline(report.result, columns())])
        last_word = summary(report, replayed=replayed)
        if is_readable and not styles.is_terminal(sys.stderr):
            print_lines([[], *last_word])
        for line in [[], *last_word] if screen.is_live else last_word:
            screen.say(*line)
    screen.flush()


def finish(
    report: RunView, *, as_json: bool, replayed: bool = False, screen: Screen | None = None
) -> NoReturn:
    """Present the report, and exit with its code."""
    present(report, as_json=as_json, replayed=replayed, screen=screen)
    sys.exit(report.exit_code(strict=report.options.get("strict", False)))
