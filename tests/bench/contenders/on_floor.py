"""The least that a durable step can cost: a hash, and a row that is synced."""

import asyncio
import hashlib
import json
import os

import work


class Journal:
    def __init__(self):
        self.fd = os.open("journal.jsonl", os.O_RDWR | os.O_CREAT | os.O_APPEND)
        with open("journal.jsonl") as file:
            self.known = dict(map(json.loads, file))
        self.synced = 0

    async def step(self, prompt):
        key = hashlib.sha256(prompt.encode()).hexdigest()
        if key not in self.known:
            self.known[key] = await work.step(prompt)
            os.write(self.fd, json.dumps([key, self.known[key]]).encode() + b"\n")
            rows = len(self.known)
            await asyncio.sleep(0)  # Steps that end together share a sync.
            if self.synced < rows:
                os.fdatasync(self.fd)
                self.synced = len(self.known)
        return self.known[key]


async def main():
    journal, prompts = Journal(), work.prompts()

    async def lane():
        return sum([len(await journal.step(prompt)) for prompt in prompts])

    return sum(await asyncio.gather(*(lane() for _ in range(work.JOB["width"]))))


work.check(asyncio.run(main()))
