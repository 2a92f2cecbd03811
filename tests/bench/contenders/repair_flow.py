"""Review, fix and test each item; test them all; then vote."""

import json

from pyflow import agent, parallel


async def repair(review, fix=None, test=None):
    if fix is None:
        return [await agent(review)]
    return [await agent(review), await agent(fix, access="write"), await agent(test)]


async def main(job: dict):
    items = await parallel(repair(*prompts) for prompts in job["items"])
    overall = await agent(job["overall"])
    votes = await parallel(agent(vote, access="none") for vote in job["votes"])
    await agent("last: " + json.dumps([*items, [overall], votes]))
