"""Real SIGKILLs at chosen instants of pyflow's work on files.

The host is a fork of this process, so a kill costs no imports. It counts what it does on disk
within one kind of work, and dies at the one that it is told: so it is sure to die inside that work.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from functools import partial
from typing import NamedTuple

import anyio

from pyflow._api import runs
from pyflow._journal.file import Writer
from pyflow._sandbox.launcher import launch

# The functions that each kind of work takes place in. The first kind that is on the stack counts.
WORK = {
    "move": ("Mover.", "Tree.plan", "Tree.apply", "_add_commits"),
    "update": ("UpdateTree.perform", "Checkout.update"),
    "check": ("Command.perform",),
    "merge": ("MergeTree.perform", "Checkout.merge", "settle_after_a_kill"),
    "creation": ("OpenTree.perform", "Checkout.begin", "Checkout.finish", "TreeBranch.uncommit"),
    "closing": ("Checkout.close", "Checkout.discard", "Checkout.save"),
    "snapshot": ("Tree.take", "Tracker._take_in", "Tracker.close_claim"),
    "call": ("Dispatcher.", "WriteText.", "Workspace.write"),
}
_ON_DISK = {"os.rename", "os.remove", "os.symlink", "os.link", "os.mkdir", "os.rmdir", "os.chmod"}


class Kill(NamedTuple):
    works: list[str]
    """The kinds of work whose steps are counted."""
    step: int
    with_git: bool = False
    """Whether a git command that is running then dies too, as in a power cut. Else it goes on."""


class Ending(NamedTuple):
    killed_in: str | None
    value: object = None
    steps: Counter | None = None


def _arm(kill, tell):
    steps = Counter()

    def step(process=None):
        frames = traceback.walk_stack(sys._getframe())
        names = [frame.f_code.co_qualname for frame, _ in frames]
        work = next((w for w, at in WORK.items() if any(n.startswith(at) for n in names)), "other")
        steps[work] += 1
        if kill and work in kill.works and sum(map(steps.__getitem__, kill.works)) == kill.step:
            tell(Ending(work))
            if process:
                time.sleep(kill.step % 4 / 1000)
                if kill.with_git:
                    process.kill()
            os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, args):
        if event in _ON_DISK or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
            step()

    communicate, append = subprocess.Popen.communicate, Writer.append
    subprocess.Popen.communicate = lambda self, *a, **k: step(self) or communicate(self, *a, **k)
    Writer.append = lambda self, event: step() or append(self, event)
    sys.addaudithook(audit)
    return steps


def in_a_host(work, kill=None):
    """Await `work()` in a process of its own, unless that is killed first."""
    with tempfile.TemporaryFile(buffering=0) as result:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of threads.
            pid = os.fork()
        if pid == 0:
            try:
                tell = partial(pickle.dump, file=result)
                steps = _arm(kill, tell)
                tell(Ending(None, anyio.run(work), steps))
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL), "the host raised"
        result.seek(0)
        ending = pickle.load(result)
        assert (code == 0) == (ending.killed_in is None)
        return ending


def attempt(project, kill=None, **options):
    """Run or resume the project's flow. The value is the event that ends the attempt."""
    child = launch(warm=True)

    async def work():
        child.kill = lambda: None  # It is this process's parent that has to reap it.
        places = {"project": project.root, "run_dir": project.run_dir, "child": child}
        view = await runs.start(runs.options_of(project.root / "flow.py", **places | options))
        return view._run.last.end

    try:
        return in_a_host(work, kill)
    finally:
        child.kill()
