"""DBOS with SQLite. Its version is pinned, or it would not resume edited code at all."""

import asyncio
import json
import os

import work
from dbos import DBOS, SetWorkflowID

RESUMES = os.path.exists("state.db")
DBOS(
    config={
        "name": "bench",
        "application_version": "1",
        "system_database_url": "sqlite:///state.db",
        "log_level": "ERROR",
    }
)


@DBOS.step()
async def step(prompt):
    return await work.step(prompt)


@DBOS.workflow()
async def steps():
    prompts, width = list(work.prompts()), work.JOB["width"]
    if width == 1:
        return sum([len(await step(prompt)) for prompt in prompts])
    # Steps have to start in a fixed order, so they go in batches.
    batches = (prompts[at : at + width] for at in range(0, len(prompts), width))
    return sum([sum(map(len, await asyncio.gather(*map(step, each)))) for each in batches])


@DBOS.workflow()
async def repair_one(prompts):
    return [await step(prompt) for prompt in prompts]


@DBOS.workflow()
async def repair():
    started = [await DBOS.start_workflow_async(repair_one, each) for each in work.JOB["items"]]
    items = [await each.get_result() for each in started]
    overall = await step(work.JOB["overall"])
    votes = await asyncio.gather(*map(step, work.JOB["votes"]))
    await work.step(work.LAST + json.dumps([*items, [overall], votes]))


async def main():
    DBOS.launch()
    if RESUMES:
        recovered = await DBOS.retrieve_workflow_async("one")
        return await recovered.get_result(polling_interval_sec=0.02)
    with SetWorkflowID("one"):
        return await (repair if "latency" in work.JOB else steps)()


work.check(asyncio.run(main()))
