"""A scratch project, and pyflow run in it from Python or as a command."""

import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pyflow
from pyflow.testing import FakeVendor

PYFLOW = [str(Path(sys.executable).with_name("pyflow"))]
PRELUDE = "import asyncio\nfrom pyflow import *\n"


class Project:
    def __init__(self, root):
        self.root = root
        self.run_dir = root.parent / "the run"
        root.mkdir()

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def read(self, path):
        return (self.root / path).read_text()

    def flow(self, source, path="flow.py"):
        """Write a flow that has asyncio and all of pyflow imported on its first two lines."""
        return self.write(path, PRELUDE + textwrap.dedent(source).lstrip("\n"))

    async def run(self, source=None, vendor=None, **options):
        """Run flow.py, as `source` if that is given. Every call after the first is a resume."""
        if source is not None:
            self.flow(source)
        options.setdefault("run_dir", self.run_dir)
        vendor = vendor or FakeVendor(lambda request: f"re: {request.prompt}")
        return await pyflow.run(self.root / "flow.py", vendor=vendor, project=self.root, **options)

    def git(self, *args):
        done = subprocess.run(["git", *args], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self):
        """Commit everything, in a repository that is made if need be."""
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-qm", "Work", "--allow-empty")

    def spawn(self, *args, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv = [*PYFLOW, *map(str, args)]
        return subprocess.Popen(argv, cwd=self.root, text=True, **pipes | options)

    def cli(self, *args, **options):
        """Run the command to its end."""
        return finished(self.spawn(*args, **options))


class Finished(subprocess.CompletedProcess):
    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)


def finished(process):
    stdout, stderr = process.communicate(timeout=200)
    return Finished(process.args, process.returncode, stdout, stderr)


def wait_until(condition, seconds=60):
    """What `condition` gives, once that is true."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.01)
    return value
