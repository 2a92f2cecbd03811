"""Real SIGKILLs at random moments."""

import json
import random
import subprocess
import sys
import time

import pytest

from tests.support.project import wait_until

HOST = """
import asyncio, json, os, random, sys, uuid
import pyflow
from pyflow.testing import FakeVendor

asked = os.open("asked", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

async def reply(request):
    os.write(asked, f"{request.prompt}\\n".encode())
    await asyncio.sleep(random.random() / 100)
    return uuid.uuid4().hex

report = pyflow.run_sync(
    "flow.py", args={"steps": int(sys.argv[2])}, vendor=FakeVendor(reply), run_dir=sys.argv[1],
    limits=pyflow.Limits(max_agents=10**6),
)
print(json.dumps(report.result))
"""
# Each prompt holds the answer before it, so the vendor's log shows every answer that was delivered.
FLOW = """
    async def lane(name, steps):
        answers = ["start"]
        for step in range(steps):
            access = "write" if step % 3 else "read"
            answers.append(await agent(f"{name} {step} {answers[-1]}", access=access))
        return answers
    async def main(steps: int):
        return await parallel(lane(name, steps) for name in range(4))
"""


@pytest.mark.parametrize(
    "kills", [3, pytest.param(50, marks=[pytest.mark.slow, pytest.mark.timeout(600)])]
)
def test_no_delivered_result_is_lost(project, kills):
    project.flow(FLOW)
    asked, rng = project.write("asked", ""), random.Random(kills)
    argv = [sys.executable, "-c", HOST, str(project.run_dir)]
    for _ in range(kills):
        size = asked.stat().st_size
        with subprocess.Popen([*argv, "100000"], cwd=project.root) as host:
            if rng.random() < 0.25:
                time.sleep(rng.random() / 2)  # Anywhere in starting up or in reusing.
            else:
                wait_until(lambda size=size: asked.stat().st_size > size)
                time.sleep(rng.random() / 30)
            assert host.poll() is None
            host.kill()
    seen = [line.split() for line in asked.read_text().splitlines()]
    steps = max(int(step) for _, step, _ in seen) + 1
    lanes = json.loads(subprocess.check_output([*argv, str(steps)], cwd=project.root))
    assert len(seen) > kills
    assert all(lanes[int(name)][int(step)] == answer for name, step, answer in seen)
