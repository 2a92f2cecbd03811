"""Many steps that take 200 bytes each: in a row, or some at a time."""

from pyflow import agent, parallel


async def main(job: dict):
    async def step(number):
        return len(await agent(f"{number:<200}", access=job.get("access", "read")))

    if job["width"] > 1:
        sizes = await parallel(map(step, range(job["steps"])), limit=job["width"])
    else:
        sizes = [await step(number) for number in range(job["steps"])]
    if job.get("crash"):
        await agent("last: ")
    return sum(sizes)
