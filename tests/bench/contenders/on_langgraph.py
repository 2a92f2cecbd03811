"""LangGraph's functional API, with SQLite and durability="sync"."""

import asyncio
import json
import os
import uuid

import work
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.types import CachePolicy

CACHED = work.JOB.get("cached", False)


@task(cache_policy=CachePolicy() if CACHED else None)
async def step(prompt):
    return await work.step(prompt)


async def steps(_):
    if work.JOB["width"] > 1:
        return sum(map(len, await asyncio.gather(*map(step, work.prompts()))))
    return sum([len(await step(prompt)) for prompt in work.prompts()])


@task
async def repair_one(prompts):
    return [await step(prompt) for prompt in prompts]


async def repair(_):
    items = await asyncio.gather(*map(repair_one, work.JOB["items"]))
    overall = await step(work.JOB["overall"])
    votes = await asyncio.gather(*map(step, work.JOB["votes"]))
    await asyncio.sleep(0.5)  # Its last writes are made in the background.
    await work.step(work.LAST + json.dumps([*items, [overall], votes]))


async def main():
    resumes = os.path.exists("state.db") and not CACHED
    config = {"configurable": {"thread_id": uuid.uuid4().hex if CACHED else "one"}}
    cache = None
    if CACHED:
        from langgraph.cache.sqlite import SqliteCache

        cache = SqliteCache(path="cache.db")
    if work.JOB.get("width", 1) > 1:
        config["max_concurrency"] = work.JOB["width"]
    async with AsyncSqliteSaver.from_conn_string("state.db") as saver:
        flow = repair if "latency" in work.JOB else steps
        graph = entrypoint(checkpointer=saver, cache=cache)(flow)
        return await graph.ainvoke(None if resumes else 1, config, durability="sync")


work.check(asyncio.run(main()))
