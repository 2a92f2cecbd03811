"""Events to bytes and back.

A row is one line of JSON whose last field, `crc`, is the CRC-32 of the bytes before that field.
"""

import zlib
from contextlib import suppress
from enum import Enum, auto
from typing import Any, get_args

import msgspec

from pyflow._base.protocol import pack, unpack
from pyflow._journal.events import AnyEvent, Event

FORMAT = 3

_SEAL = b',"crc":"%08x"}'
_SEAL_LENGTH = len(_SEAL % 0)
_TYPES = [event.__struct_config__.tag for event in get_args(AnyEvent)]
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(AnyEvent).decode


class Unusable(Enum):
    """Why a row is no event."""

    DAMAGED = auto()
    UNKNOWN = auto()
    """It is whole, but of a type that only a later pyflow writes."""


def to_line(event: Event | dict[str, Any]) -> bytes:
    try:
        body = _encode(event)[:-1]
    except UnicodeError:  # It holds a lone surrogate, which only an escape can spell.
        body = pack(msgspec.to_builtins(event))[:-1]
    return b"%s%s\n" % (body, _SEAL % zlib.crc32(body))


def _is_sealed(line: bytes) -> bool:
    return line[-_SEAL_LENGTH:] == _SEAL % zlib.crc32(line[:-_SEAL_LENGTH])


def sealed_row(line: bytes) -> dict[str, Any] | None:
    """A row as plain data, without its seal. None if it is damaged."""
    line = line.rstrip(b"\r\n")
    with suppress(ValueError):
        if _is_sealed(line) and isinstance(row := unpack(line[:-_SEAL_LENGTH] + b"}"), dict):
            return row if "type" in row else None
    return None


def from_line(line: bytes) -> Event | Unusable:
    """The event in a row, which may end in LF or CRLF."""
    line = line.rstrip(b"\r\n")
    if not _is_sealed(line):
        return Unusable.DAMAGED
    try:
        event: Event = _decode(line)
    except (ValueError, RecursionError):
        return _look_closer(line)
    return event


def _look_closer(line: bytes) -> Event | Unusable:
    try:
        row = unpack(line)  # Unlike the quick decoder, this takes a lone surrogate.
        if isinstance(row["type"], str) and row["type"] not in _TYPES:
            return Unusable.UNKNOWN
        event: Event = msgspec.convert(row, AnyEvent, str_keys=True)
    except (ValueError, LookupError):
        return Unusable.DAMAGED
    return event
