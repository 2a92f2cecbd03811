"""A journal's rows, to bytes and back.

A row is one line of JSON whose last field, `crc`, is the CRC-32 of the bytes before that field.
Its `type` is one of:

    run       the first row: format, run id, flow, seed, parent
    attempt   a start or a resume: sources, arguments, options, and the records it sets aside
    call      a request that goes live, under its execution id
    start     that call has passed admission
    note      news of a running call: its session, spending, a denial, a question
    result    how the call ended. The order of these rows is the order of delivery
    reuse     an earlier result is delivered again
    log       a line for a person
    files     what the files that the run read looked like when it stopped
    end       how the attempt ended
"""

import zlib
from typing import Any

from pyflow._base.protocol import pack, unpack

FORMAT = 1
Row = dict[str, Any]

_SEAL = b',"crc":"%08x"}'
_SEAL_LENGTH = len(_SEAL % 0)


def to_line(row: Row) -> bytes:
    body = pack(row)[:-1]
    return b"%s%s\n" % (body, _SEAL % zlib.crc32(body))


def from_line(line: bytes) -> Row | None:
    """The row, or `None` if it is damaged. Either kind of line end will do."""
    line = line.rstrip(b"\r\n")
    body = line[:-_SEAL_LENGTH]
    if line[-_SEAL_LENGTH:] != _SEAL % zlib.crc32(body):
        return None
    try:
        row = unpack(body + b"}")
    except ValueError:
        return None
    return row if isinstance(row, dict) else None
