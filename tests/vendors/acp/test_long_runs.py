"""Nothing builds up in the host, or is left open in the agent, however many calls are made."""

import asyncio
import gc
import random
import tracemalloc
from collections import Counter

import psutil
import pytest

from pyflow.errors import AgentError
from pyflow.vendors import Request, SessionOpened, Text
from tests.support.scripted_agent import log

pytestmark = pytest.mark.slow
PROMPTS = ("@big(50000)", "@edit(a) @cost(1)", "@fail(500)", "@say(half) @hang()")


async def call(bot, prompt):
    """As the engine makes one. A call that hangs is cancelled."""
    sessions, task = [], asyncio.current_task()

    def emit(event):
        if isinstance(event, SessionOpened):
            sessions.append(event.session)
        elif event == Text("half"):
            task.cancel()

    try:
        await bot.vendor.turn(Request(prompt=prompt, root=bot.project, cwd=bot.project), emit)
    except (AgentError, asyncio.CancelledError):
        assert prompt in PROMPTS[2:] or "crash" in prompt
    await bot.vendor.release(*sessions)


async def load(bot, prompts):
    """What the host holds after these calls, made 20 at a time."""
    for start in range(0, len(prompts), 20):
        await asyncio.gather(*(call(bot, prompt) for prompt in prompts[start : start + 20]))
    await bot.ask("Leave a process running.")
    gc.collect()
    held = psutil.Process().num_fds(), len(asyncio.all_tasks()), len(bot.processes())
    return held, tracemalloc.get_traced_memory()[0]


@pytest.fixture(autouse=True)
def traced():
    tracemalloc.start()
    yield
    tracemalloc.stop()


@pytest.mark.parametrize("quirks", [[], ["no-close"]])
async def test_500_calls_leave_no_more_than_100_do(script, state, quirks):
    prompts = random.Random(0).choices(PROMPTS, k=500)
    async with script(quirks=quirks) as bot:
        held, memory = await load(bot, prompts[:100])
        held_later, memory_later = await load(bot, prompts[100:])
    assert held_later == held
    opened = Counter(row["pid"] for row in log(state, "session/new"))
    if quirks:
        assert max(opened.values()) < 100 and memory_later - memory < 500_000
    else:
        assert list(opened.values()) == [502] and len(log(state, "session/close")) == 500
        assert memory_later - memory < 100_000


async def test_nor_do_crashes(bot):
    held, _ = await load(bot, [])
    for _ in range(20):
        await call(bot, "@spawn(pids) @crash(1)")
    assert (await load(bot, []))[0] == held
