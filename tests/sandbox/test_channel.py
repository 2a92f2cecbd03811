"""The host against a child that says anything at all."""

import json
import os
import random
from types import SimpleNamespace

import pytest

from pyflow import Limits
from pyflow._effects import EFFECTS
from pyflow._engine.effect import KeyInputs
from pyflow._engine.flow import Flow
from pyflow._journal.matching import Matcher
from pyflow._sandbox.channel import ChildLost

CALL = {
    "op": "call", "number": 1, "kind": "agent", "checked": False, "phase": None, "task": "t",
    "line": [0], "previous": "", "progress": 0, "writes": "", "latest": "",
    "after": 0,
    "request": {"prompt": "p", "schema": {"type": "array", "items": {"$ref": "#/$defs/a"}}},
}  # fmt: skip
JUNK = [None, 7, -1.5, "", "x\ud800", [], [[]], {}, {"$ref": 1}, {"$defs": 1, "allOf": 1}, True]


def mutated(value, rng):
    if not isinstance(value, dict) or not value or rng.random() < 0.2:
        return rng.choice([*JUNK, rng.choice(list(EFFECTS))])
    name = rng.choice([*value, *["request"] * 9 * ("request" in value)])
    return value | {name: mutated(value[name], rng)}


async def calls_made(said):
    """The calls that the host takes from a child that says `said` and then dies."""
    (receive, feed), (drain, send) = os.pipe(), os.pipe()
    os.write(feed, said)
    os.close(feed)
    child = SimpleNamespace(receive_fd=receive, send_fd=send, last_words=str, cpu_seconds=float)
    matcher = Matcher([])
    try:
        await Flow(child, Limits(), KeyInputs(), EFFECTS).start(matcher)
    finally:
        for fd in (receive, drain, send):
            os.close(fd)
    return matcher.take_live()


async def test_any_message_is_taken_or_refused_cleanly():
    rng, taken = random.Random(0), 0
    for _ in range(1500):
        line = json.dumps(mutated(CALL, rng)).encode()
        line = line[: rng.randrange(len(line))] + rng.randbytes(2) if rng.random() < 0.1 else line
        try:
            taken += len(await calls_made(line + b"\n\n\n"))
        except ChildLost as error:
            assert str(error).startswith("the flow's process")
    assert 100 < taken < 1400


@pytest.mark.parametrize("said", [b"[" * 50_000 + b"\n\n", b'{"op":"end","result":NaN}\n\n', b"{"])
async def test_a_message_that_cannot_be_ends_the_flow(said):
    with pytest.raises(ChildLost):
        await calls_made(said)
