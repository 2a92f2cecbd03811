"""Writing to stdout and stderr: JSON for programs, and lines for people."""

import json
import os
import sys
from collections.abc import Iterable
from typing import TextIO

from pyflow._base.text import printable
from pyflow._cli import styles


def tell(text: str) -> None:
    """A line on stderr. That nobody is listening any more is no error."""
    _write(sys.stderr, printable(text))


def wants_json(as_json: bool) -> bool:
    return as_json or not styles.is_terminal(sys.stdout)


def columns() -> int:
    return styles.size_of(sys.stdout)[0]


def print_json(data: object) -> None:
    _print(json.dumps(data, indent=2))


def print_lines(lines: Iterable[styles.Line]) -> bool:
    """False once nobody reads them, as after `| head`."""
    colour = styles.has_colour(sys.stdout)
    return _print("\n".join(styles.render(line, colour=colour) for line in lines))


def print_either(as_json: bool, data: object, lines: Iterable[styles.Line]) -> None:
    """`data` for a program, or `lines` for a person."""
    if wants_json(as_json):
        print_json(data)
    else:
        print_lines(lines)


def print_outcome(
    as_json: bool, data: object, summary: list[styles.Line], details: Iterable[styles.Line] = ()
) -> None:
    """The same, but that beside the JSON the `summary` goes to stderr."""
    print_either(as_json, data, [*details, *summary])
    if wants_json(as_json):
        tell("\n".join(styles.render(line, colour=False) for line in summary))


def print_bytes(data: bytes) -> None:
    """Just as they are, for a program to read."""
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        _silence(sys.stdout)
        _fail(error)


def _print(text: str) -> bool:
    if error := _write(sys.stdout, text):
        _fail(error)
    return error is None


def _fail(error: OSError) -> None:
    if not isinstance(error, BrokenPipeError):
        tell(f"pyflow: cannot write to stdout: {error.strerror}")
        sys.exit(1)


def _write(stream: TextIO, text: str) -> OSError | None:
    try:
        fitting = text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
        print(fitting, file=stream, flush=True)
    except OSError as error:
        _silence(stream)
        return error
    return None


def _silence(stream: TextIO) -> None:
    """Or Python would try again as it exits, and change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
