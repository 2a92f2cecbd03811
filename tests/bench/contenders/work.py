"""What every contender does. Each is a script that runs in its own folder, on the job in job.json.

Running it there a second time resumes. Nothing here may import more than the floor does.
"""

import asyncio
import json
import os

with open("job.json") as file:
    JOB = json.load(file)

ANSWER = "a" * 1024
LAST = "last: "


def prompts():
    """200 bytes for each step, and then a last one if the job is to crash."""
    for number in range(JOB["steps"]):
        yield f"{number:<200}"
    if JOB.get("crash"):
        yield LAST


async def step(prompt):
    if prompt.startswith(LAST):
        note("last", prompt.removeprefix(LAST))
        os._exit(0)
    if "latency" not in JOB:
        return ANSWER
    await asyncio.sleep(JOB["latency"][prompt])
    if prompt == JOB.get("dies_in"):
        os._exit(0)
    note("live", prompt)
    return prompt


def note(name, line):
    with open(name, "a") as file:
        print(line, file=file)


def check(answers):
    assert answers == JOB["steps"] * len(ANSWER), answers
    note("last", answers)
