"""Time, randomness and set order are the same in every process that is told the same things."""

import json
import os
from contextlib import ExitStack

import pytest

from pyflow._sandbox import launcher, program
from tests.sandbox.child.running import write

FLOW = """
import datetime, os, random, secrets, time, uuid
from dataclasses import dataclass
from pydantic import BaseModel

class Plain: ...
class Slotted:
    __slots__ = ("n",)
@dataclass(frozen=True)
class Finding:
    line: int
    fix: str | None = None

def order(things):
    things = list(things)
    return [things.index(thing) for thing in set(things)]

async def main():
    return {
        "time": [
            time.time(), time.time_ns(), time.strftime("%F %T"), time.gmtime()[:3], time.ctime(),
            datetime.datetime.now(), datetime.datetime.now(datetime.UTC), datetime.date.today(),
            datetime.datetime.today(), time.monotonic(), time.perf_counter(), time.process_time(),
        ],
        "random": [
            random.random(), random.Random().random(), random.SystemRandom().random(),
            uuid.uuid4(), uuid.uuid1(), secrets.token_hex(), os.urandom(8).hex(),
        ],
        "order": [
            order("abcdefghijklmnop"),
            order(Plain() for _ in range(20)),
            order(Slotted() for _ in range(20)),
            order(Finding(n) for n in range(20)),
            order(type(f"C{n}", (), {}) for n in range(20)),
            order(type(f"M{n}", (BaseModel,), {"__module__": __name__}) for n in range(20)),
            order([main, order, Plain, Slotted, Finding, None]),
        ],
        "shown": [repr(Plain()), f"{Slotted()}"],
    }
"""


def play(flow, *, seed, warm):
    """The flow's result, with this test in the host's place so that it can fix seed and time."""
    load = {"op": "load", "program": flow, "seed": seed, "wall": 1e9, "args": {}, "typed_in": []}
    load |= {"limits": {"memory_mb": 500}, "policy": True, "unconfined": False}
    child = launcher.launch(warm=warm)
    with ExitStack() as stack:
        stack.callback(child.kill)
        for message in (load, {"op": "start", "expected": []}):
            os.write(child.send_fd, f"{json.dumps(message)}\n".encode())
        lines = stack.enter_context(open(child.receive_fd, closefd=False))
        said = (json.loads(line) for line in lines if line.strip())
        last = next(message for message in said if message["op"] in ("end", "refused"))
    assert "result" in last, last
    return last["result"]


@pytest.fixture
def flow(tmp_path):
    return program.from_file(write(tmp_path, FLOW))


def test_a_fresh_child_and_a_forked_one_agree_on_everything(flow):
    assert play(flow, seed="a", warm=False) == play(flow, seed="a", warm=True)


def test_every_clock_reads_the_runs_time(flow):
    assert play(flow, seed="a", warm=True)["time"] == [
        *(1e9, 10**18, "2001-09-09 01:46:40", [2001, 9, 9], "Sun Sep  9 01:46:40 2001"),
        *("2001-09-09T01:46:40", "2001-09-09T01:46:40Z", "2001-09-09", "2001-09-09T01:46:40"),
        *(0, 0, 0),
    ]


def test_another_seed_changes_every_random_value(flow):
    first, second = (play(flow, seed=seed, warm=True)["random"] for seed in "ab")
    assert not set(first) & set(second)


def test_an_inline_flow_is_as_deterministic_as_a_file():
    from datetime import datetime
    from random import choice, random
    from time import time
    from uuid import uuid4

    class Plain:
        def __init__(self, n):
            self.n = n

    async def flow():
        order = [each.n for each in {Plain(n) for n in range(20)}]
        return time(), datetime.now(), random(), choice(range(10**9)), uuid4(), order

    first = play(program.from_function(flow), seed="a", warm=False)
    random()  # The host's own generator moves on.

    assert first[:2] == [1e9, "2001-09-09T01:46:40"]
    assert play(program.from_function(flow), seed="a", warm=True) == first
