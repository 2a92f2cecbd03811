"""A pipeline with uneven latencies, against the same schedule with no overhead at all."""

import asyncio
import heapq
import itertools
import random
import tempfile

import pyflow
from pyflow.testing import FakeVendor
from tests.bench.measure import table, verdict

ITEMS, STAGES, SLOTS = 200, 3, 32
RNG = random.Random(0)
LATENCY = [[RNG.uniform(0.2, 2) for _ in range(STAGES)] for _ in range(ITEMS)]


async def flow():
    def stage(number):
        return lambda _, item: pyflow.agent(f"{item} {number}")

    await pyflow.pipeline(range(ITEMS), *map(stage, range(STAGES)))


async def reply(request):
    item, stage = map(int, request.prompt.split())
    await asyncio.sleep(LATENCY[item][stage])
    return "done"


def measured():
    """From the first request to the last result."""
    limits = pyflow.Limits(max_agents=ITEMS * STAGES, parallel=SLOTS)
    with tempfile.TemporaryDirectory() as folder:
        report = pyflow.run_sync(flow, vendor=FakeVendor(reply), project=folder, limits=limits)
    assert report.calls.live == ITEMS * STAGES, report
    return max(each.ended for each in report.records) - report._run.last.records[0].asked


def simulated():
    """A free slot goes to the item that has come furthest, then to the oldest request."""
    now, running, ages = 0, [], itertools.count()
    waiting = [(0, next(ages), item) for item in range(ITEMS)]
    while waiting or running:
        while waiting and len(running) < SLOTS:
            behind, _, item = heapq.heappop(waiting)
            heapq.heappush(running, (now + LATENCY[item][-behind], item, 1 - behind))
        now, item, done = heapq.heappop(running)
        if done < STAGES:
            heapq.heappush(waiting, (-done, next(ages), item))
    return now


def main():
    real, ideal = measured(), simulated()
    over = real / ideal - 1
    table(
        ["Pipeline", "pyflow", "Simulation", "Overhead", "At most 3%"],
        [
            "200 items, 3 stages",
            f"{real:.2f} s",
            f"{ideal:.2f} s",
            f"{over:.1%}",
            verdict(over <= 0.03),
        ],
    )


if __name__ == "__main__":
    main()
