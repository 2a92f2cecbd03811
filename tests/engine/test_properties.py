"""Random flows, crashes and edits, held against a model that knows nothing of keys.

The flow is an interpreter of a random plan. It works out from the plan's shape alone which writes
precede each call, and tells the vendor in the call's label. The vendor answers with the call's
execution id, so every answer can be traced to the moment at which it was paid for.
"""

import heapq
import json
import random
from types import SimpleNamespace

import pytest

from pyflow import Limits
from pyflow._api import runs
from pyflow._engine import flow as flow_module
from pyflow._journal import matching
from tests.support.vendors import Scripted, fail

INTERPRETER = """
import json
trace, shared = [], []

async def call(name, node, seen, last):
    tails = {"plain": "", "chained": last, "summary": " ".join(shared)}
    prompt = node["prompt"] + tails[node["style"]]
    asked = json.dumps([name, sorted(seen) if node["access"] != "none" else []])
    try:
        answer = await agent(prompt, access=node["access"], label=asked, retries=0)
    except AgentError as error:
        answer = str(error)
    trace.append([asked, answer])
    shared.append(answer)
    return seen | {answer} if node["access"] == "write" else seen, answer

async def run(name, seen, last):
    node = PLAN[name]
    if node["op"] == "call":
        return await call(name, node, seen, last)
    if node["op"] == "sequence":
        for part in node["parts"]:
            seen, last = await run(part, seen, last)
        return seen, last
    if node["op"] == "timeout":
        try:
            async with asyncio.timeout(node["seconds"]):
                return await run(node["parts"][0], seen, last)
        except TimeoutError:
            return seen, "late"
    branches = [run(part, seen, last) for part in node["parts"]]
    if node["op"] == "parallel":
        ends = await parallel(branches, limit=node["limit"])
    elif node["op"] == "gather":
        ends = await asyncio.gather(*branches)
    elif node["op"] == "group":
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(branch) for branch in branches]
        ends = [task.result() for task in tasks]
    else:
        tasks = [asyncio.create_task(branch) for branch in branches]
        done, late = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in late:
            task.cancel()
        ends = [task.result() for task in done]
    return seen.union(*(each for each, _ in ends)), ends[0][1]

async def main():
    await run("0", frozenset(), "")
    return trace
"""
OPS = ["sequence"] * 3 + ["parallel", "gather", "group", "race", "timeout"]


def random_plan(rng):
    plan = {}

    def add(depth):
        name = str(len(plan))
        plan[name] = node = {
            "op": "call" if depth == 3 or rng.random() < depth / 5 else rng.choice(OPS)
        }
        if node["op"] == "call":
            node["prompt"] = "the same " if rng.random() < 0.25 else f"call {name} "
            node["access"] = rng.choice(["none", "read", "write"])
            node["style"] = rng.choice(["plain", "plain", "chained", "summary"])
        else:
            node.update(seconds=rng.choice([0.5, 2, 50]), limit=rng.choice([None, 1, 2]))
            node["parts"] = [
                add(depth + 1) for _ in range(1 if node["op"] == "timeout" else rng.randint(2, 3))
            ]
        return name

    add(0)
    return plan


class World:
    """One run through several attempts, and everything that its vendor was ever asked."""

    def __init__(self, project, run_dir, seed):
        self.project, self.run_dir, self.rng = project, run_dir, random.Random(seed)
        self.journal, self.seed = run_dir / "journal.jsonl", seed
        self.plan = random_plan(self.rng)
        self.failure_rate = self.rng.choice([0, 0, 0.15])
        self.asked = {}

    def reply(self, request, emit):
        self.asked[request.id] = json.loads(request.label), request.prompt
        return fail("schema", request.id) if self.rng.random() < self.failure_rate else request.id

    async def attempt(self):
        vendor = Scripted(self.reply, latency=lambda request: self.rng.expovariate(1))
        source = f"PLAN = {self.plan!r}\n{INTERPRETER}"
        limits = Limits(max_agents=10_000)
        report = await self.project.run(source, vendor, run_dir=self.run_dir, limits=limits)
        assert report.status in ("ok", "partial"), report.error
        for asked, answer in report.result:
            (_, writes_now), ((_, writes_then), _) = json.loads(asked), self.asked[answer]
            assert writes_now == writes_then, f"a stale answer was served (seed {self.seed})"
        replayed = await runs.replay(self.run_dir)
        assert replayed.result == report.result, f"the replay is not exact (seed {self.seed})"
        return report.result, vendor.requests

    def crash(self):
        """Cut the journal somewhere in its last attempt. Gives the calls that had finished."""
        data = self.journal.read_bytes()
        begun = data.index(b"\n", data.rindex(b'{"type":"attempt"')) + 1
        self.journal.write_bytes(kept := data[: self.rng.randint(begun, len(data))])
        rows = map(json.loads, kept.split(b"\n")[:-1])
        return [
            row["id"] for row in rows if row.get("status") == "ok" and row.get("id") in self.asked
        ]

    def edit(self):
        calls = [node for node in self.plan.values() if node["op"] == "call"]
        groups = [node for node in self.plan.values() if node["op"] != "call"]
        node = self.rng.choice(calls)
        if groups and self.rng.random() < 0.25:
            self.rng.choice(groups)["parts"].reverse()
        else:  # Made twice, it is taken back.
            node["prompt"] = node["prompt"].swapcase()


async def check(project, tmp_path, seed):
    world = World(project, tmp_path / f"run {seed}", seed)
    result, _ = await world.attempt()
    if not world.failure_rate:
        assert await world.attempt() == (result, []), f"a call was paid twice (seed {seed})"
        world.journal.unlink()
        await world.attempt()
        for _ in range(2):
            paid = {world.asked[id][0][0] for id in world.crash()}
            _, requests = await world.attempt()
            again = paid & {json.loads(request.label)[0] for request in requests}
            assert not again, f"a call was paid twice (seed {seed})"
    for _ in range(3):
        if world.rng.random() < 0.4:
            world.crash()
        world.edit()
        await world.attempt()


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 100, 4))]
)
async def test_replay_is_exact_nothing_is_paid_twice_and_nothing_is_stale(project, tmp_path, first):
    for seed in range(first, first + 4):
        await check(project, tmp_path, seed)


async def test_a_key_that_ignores_writes_is_caught(project, tmp_path, monkeypatch):
    monkeypatch.setattr(flow_module, "key_of", lambda *parts: matching.key_of(*parts[:3], ""))
    with pytest.raises(AssertionError, match="stale answer"):
        for seed in range(40):
            await check(project, tmp_path, seed)


async def test_delivery_in_request_order_is_caught(project, tmp_path, monkeypatch):
    def push(heap, entry):
        heapq.heappush(heap, (0, *entry[1:]))

    monkeypatch.setattr(matching, "heapq", SimpleNamespace(heappush=push, heappop=heapq.heappop))
    with pytest.raises(AssertionError, match=r"not exact|paid twice"):
        for seed in range(40):
            await check(project, tmp_path, seed)
