"""One run through minutes of faults: `python -m tests.soak [MINUTES]`. Linux only.

Its agent fails throughout. At first one host lives on, and is watched for leaks. Then hosts are
killed, and their disk, a small tmpfs, is filled. Each prompt holds the answer before it, so the
agent's log shows every answer that the flow ever saw, and none of those may change.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median_low

import psutil

from pyflow._journal import file
from tests.support import scripted_agent
from tests.support.project import Project, finished, wait_until

FLOW = """
    async def lane(name, steps):
        answers = ["start"]
        while len(answers) <= steps:
            try:
                answers.append(await agent(f"{name} {len(answers) - 1} {answers[-1]}"))
            except AgentError:
                pass
        return answers

    async def main(steps: int):
        return await parallel(lane(name, steps) for name in range(8))
"""
LIMITS = "[limits]\nmax_agents = 1_000_000\nspawn_rate = 100\n"
MARK = "PYFLOW_SOAK"
FOLD_BYTES_A_CALL = 4000


class Soak:
    def __init__(self, folder):
        self.disk, self.state = folder / "disk", folder / "agent"
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "soak", self.disk], check=True)
        self.project, self.mark = Project(self.disk / "project"), str(folder)
        self.environment = {"HOME": str(folder), "TMPDIR": str(folder), MARK: self.mark}
        agent = {
            "type": "acp",
            "command": [sys.executable, "-m", "tests.soak.agent", str(self.state)],
            "env": {"PYTHONPATH": str(Path(__file__).parents[2]), "PATH": os.defpath},
        }
        self.project.write("pyflow.toml", LIMITS + scripted_agent.as_toml("bot", agent))
        self.project.flow(FLOW)

    def start(self, steps=10**6):
        options = ["--vendor", "bot", "--run-dir", self.project.run_dir, "--arg", f"steps={steps}"]
        quiet = {"env": self.environment, "stderr": subprocess.DEVNULL}
        return self.project.spawn("run", "flow.py", *options, **quiet)

    def processes(self):
        marked = psutil.process_iter(["environ"])
        return [each for each in marked if (each.info["environ"] or {}).get(MARK) == self.mark]

    def asked(self):
        return [prompt.split() for prompt in scripted_agent.prompts(self.state)]

    def wait_for_a_live_call(self):
        log = self.state / "log.jsonl"
        size = log.stat().st_size
        wait_until(lambda: log.stat().st_size > size, 120)

    def watch_for_leaks(self, seconds):
        """Compares the second quarter with the last, by medians: an agent may be down just then."""
        host, samples = self.start(), []
        for _ in range(40):
            time.sleep(seconds / 40)
            with suppress(psutil.NoSuchProcess):
                own = psutil.Process(host.pid)
                (flow,) = (each for each in own.children() if "_sandbox" in str(each.cmdline()))
                memory = own.memory_info().rss, flow.memory_info().rss
                samples.append((len(self.asked()), own.num_fds(), own.num_threads(), *memory))
        print("Its descriptors:", *(each[1] for each in samples))
        print("Its threads:", *(each[2] for each in samples))
        host.terminate()
        assert finished(host).returncode == 130
        early, late = (
            [*map(median_low, zip(*each, strict=True))] for each in (samples[10:20], samples[-10:])
        )
        calls, descriptors, threads, of_host, of_flow = map(int.__sub__, late, early)
        print(
            f"Over {calls:,} turns one host gained {descriptors} descriptors, {threads} threads, "
            f"{of_host // calls:,} bytes a turn, and its flow {of_flow // calls:,}."
        )
        assert descriptors <= 0 and threads <= 1
        assert max(of_host, of_flow) < calls * FOLD_BYTES_A_CALL + (4 << 20)

    def kill(self, host):
        time.sleep(random.random() * 3)
        host.kill()
        assert finished(host).returncode == -9

    def kill_early(self, host):
        time.sleep(random.random())
        host.kill()
        finished(host)

    def fill_the_disk(self, host):
        filler = self.disk / "filler"
        with suppress(OSError), filler.open("wb", buffering=0) as stream:
            while True:
                stream.write(bytes(1 << 20))
        assert "No space left" in finished(host).json["error"]["message"]
        filler.unlink()

    def cause_faults(self, seconds):
        until, caused = time.monotonic() + seconds, Counter()
        while time.monotonic() < until:
            fault = random.choice([self.kill, self.kill, self.kill_early, self.fill_the_disk])
            host = self.start()
            if fault != self.kill_early:
                self.wait_for_a_live_call()
            fault(host)
            wait_until(lambda: not self.processes())
            caused[fault.__name__] += 1
        print(f"No process outlived its host, after {dict(caused)}.")

    def finish(self):
        asked = self.asked()
        report = finished(self.start(max(int(step) for _, step, _ in asked) + 1)).json
        lanes = report["result"]
        assert all(lanes[int(name)][int(step)] == answer for name, step, answer in asked)
        run = file.read(self.project.run_dir / file.NAME)
        assert not run.damaged and not self.processes()
        print(f"In {len(asked):,} turns and {len(run.attempts)} attempts, no answer was lost.")


def main():
    if MARK not in os.environ:
        again = [sys.executable, "-m", "tests.soak", *sys.argv[1:]]
        os.execvpe("unshare", ["unshare", "-r", "--mount", *again], os.environ | {MARK: "inside"})
    seconds = 60 * float(sys.argv[1] if sys.argv[1:] else 10)
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder))
        try:
            soak.watch_for_leaks(seconds * 0.4)
            soak.cause_faults(seconds * 0.6)
            soak.finish()
        finally:
            for each in soak.processes():
                each.kill()
            subprocess.run(["umount", "--lazy", soak.disk], check=True)


main()
