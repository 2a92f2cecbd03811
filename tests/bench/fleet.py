"""A fleet on one machine: throughput by workers, a call's overhead, and what a running call holds.

The agent is scripted and only sleeps. Run .ci/install-temporal first.
"""

import json
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.bench.measure import environment, table
from tests.fleet.rig import Fleet, Server
from tests.support.project import Project, finished, wait_until

FILES = 200
SLOTS, SLOW, ROUNDS = 4, 5, 4
IN_A_ROW = 40
HELD, HELD_TIMEOUT, WINDOW = 1000, 300, 45

# The first round starts the agents and makes the worktrees, and is not timed.
TIMED = """
    import time

    async def main(prompt: str, access: str, width: int, calls: int):
        await parallel(agent(prompt, access=access) for _ in range(width))
        began = time.monotonic()
        asked = (agent(prompt.replace("#", str(n)), access=access) for n in range(calls))
        await parallel(asked, limit=2 * width - 1)
        return time.monotonic() - began
"""
HOLD = """
    async def main(calls: int, go: str):
        await agent(f"@await({go})", access="none")
        await parallel(agent("@hang()", access="none") for _ in range(calls))
"""


@contextmanager
def fresh_fleet(flow, **settings):
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch, "server")) as server:
        project = Project(Path(scratch, "project"))
        for n in range(FILES):
            project.write(f"src/{n}.py", f"NUMBER = {n}\n" * 200)
        project.flow(flow)
        with Fleet(project, server, **settings) as fleet:
            yield fleet


def start(fleet, **args):
    return fleet.project.spawn("run", "flow.py", "--vendor=fleet", "--args", json.dumps(args))


def timed(fleet, **args):
    report = finished(start(fleet, **args)).json
    assert report["status"] == "ok", report
    return report["result"]


def throughput():
    rows = []
    for workers in (1, 2, 4):
        width = workers * SLOTS
        with fresh_fleet(TIMED) as fleet:
            fleet.hire(workers, slots=SLOTS)
            work = {"prompt": f"@sleep({SLOW})", "access": "read", "calls": ROUNDS * width}
            rate = work["calls"] / timed(fleet, width=width, **work)
        rows.append((workers, work["calls"], f"{rate:.2f}", f"{rate * SLOW / width:.0%}"))
    table(("Workers", "Calls", "Calls a second", "Of the ideal"), *rows)


def overhead():
    rows = []
    with fresh_fleet(TIMED) as fleet:
        fleet.hire()
        for access, prompt in (("none", "Hi."), ("read", "Hi."), ("write", "@edit(new#)")):
            before = os.times()
            seconds = timed(fleet, prompt=prompt, access=access, width=1, calls=IN_A_ROW)
            middle = os.times()
            timed(fleet, prompt=prompt, access=access, width=1, calls=0)
            # Less the run with no timed calls, which is what starting up costs.
            cpu = 2 * sum(middle[2:4]) - sum(before[2:4]) - sum(os.times()[2:4])
            rows.append((access, *(f"{each / IN_A_ROW * 1e3:.0f} ms" for each in (seconds, cpu))))
    table(("`access`", "Time added to a call", "Coordinator's CPU"), *rows)


def holding():
    with fresh_fleet(HOLD, heartbeat_timeout=HELD_TIMEOUT) as fleet:
        [worker] = fleet.hire(slots=HELD)
        go = fleet.project.root.parent / "go"
        run = start(fleet, calls=HELD, go=str(go))
        parts = {"Coordinator": run, "Worker": worker.process, "Server": fleet.server.process}
        processes = [psutil.Process(each.pid) for each in parts.values()]
        try:
            wait_until(lambda: fleet.prompts)
            idle = [each.memory_info().rss for each in processes]
            go.touch()
            while len(fleet.prompts) <= HELD:
                assert run.poll() is None, finished(run).stdout
                time.sleep(1)
            before = [sum(each.cpu_times()[:2]) for each in processes]
            time.sleep(WINDOW)
            rows = [
                (
                    name,
                    f"{rss / 1e6:.0f} MB",
                    f"{(each.memory_info().rss - rss) / HELD / 1e3:.0f} kB",
                    f"{(sum(each.cpu_times()[:2]) - cpu) / WINDOW:.0%}",
                )
                for name, each, rss, cpu in zip(parts, processes, idle, before, strict=True)
            ]
            assert len(fleet.prompts) == HELD + 1, "a call was hired twice"
        finally:
            run.kill()
            run.communicate()
    table(("Process", "Memory, 1 call", "For each further call", f"Of a core, {HELD} calls"), *rows)


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(environment(home), PYFLOW_HOME=home)
        Path(home, ".gitconfig").write_text("[user]\nname = bench\nemail = bench@example.invalid\n")
        limits = f"[limits]\nparallel = {HELD}\nmax_agents = {2 * HELD}\nspawn_rate = 25\n"
        Path(home, "config.toml").write_text(limits)
        throughput()
        overhead()
        holding()


if __name__ == "__main__":
    main()
