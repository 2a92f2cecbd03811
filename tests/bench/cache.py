"""What hits cost in a large repository: python -m tests.bench.cache [FILES [HITS]]"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

from pyflow._base.config import CacheSettings
from pyflow._reuse.fingerprints import digest
from pyflow._store.cache import Cache
from tests.bench.measure import environment, table, verdict
from tests.support import reader
from tests.support.project import PYFLOW, Project

MOST_SECONDS = 10
FLOW = """
async def main(prompts: list[str], in_a_row: bool = False):
    if in_a_row:
        return len([await agent(prompt) for prompt in prompts])
    return len(await parallel(map(agent, prompts)))
"""


def path_of(number):
    return f"src/{number // 500}/{number // 20}/{number}.py"


def night(project, hits, *more):
    """The seconds that a new run takes, from the start of its process to the end."""
    argv = [*PYFLOW, "run", "flow.py", "--vendor", "reader", "--cache", "--args", "@../args.json"]
    began = time.perf_counter()
    done = subprocess.run([*argv, *more], cwd=project.root, capture_output=True)
    took = time.perf_counter() - began
    assert done.returncode == 0, done.stderr[-2000:]
    assert json.loads(done.stdout)["cache"]["hits"] == hits, done.stderr[-2000:]
    return took


def multiply(project, times):
    """Copy every entry under further keys."""
    cache = Cache(project.root / ".pyflow/cache", CacheSettings())
    for file in list(cache.folder.rglob("*.json")):
        [(_, entry)], _ = cache.entries(file.parent.name)
        for copy in range(times - 1):
            cache.put(replace(entry, key=digest([entry.key, copy])))
    return cache.usage().entries


def measure(project, files, hits):
    for number in range(files):
        project.write(path_of(number), f"value = {number}\n" * 200)
    project.flow(FLOW)
    project.write("pyflow.toml", "[limits]\nmax_agents = 1_000_000\nspawn_rate = 1_000_000\n")
    project.commit()
    # Each agent reads a file, and searches the folder that it is in.
    paths = map(path_of, range(0, files, files // hits))
    prompts = [f"read {path}; grep {os.path.dirname(path)} value" for path in paths][:hits]
    project.write("../args.json", json.dumps({"prompts": prompts}))
    night(project, 0)

    def row(entries):
        times = [night(project, hits, *more) for more in ((), ("--arg", "in_a_row=true"))]
        return f"{entries:,}", *(f"{t:.1f} s" for t in times), verdict(max(times) < MOST_SECONDS)

    heading = f"{hits:,} hits in {files:,} files, among entries", "At once", "In a row", "Target"
    table(heading, row(hits), row(multiply(project, 10)))


def main(files=20_000, hits=2_000):
    with tempfile.TemporaryDirectory() as folder:
        path = [reader.install(Path(folder, "site")), Path(__file__).parents[2]]
        env = environment(folder) | {"PYTHONPATH": os.pathsep.join(map(str, path))}
        Path(folder, ".gitconfig").write_text("[user]\nname = bench\nemail = bench@example.invalid")
        with patch.dict(os.environ, env, clear=True):
            measure(Project(Path(folder, "project")), files, hits)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
