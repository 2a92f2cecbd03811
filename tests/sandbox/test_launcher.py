"""A child's life: how it starts, what it is told of the host, and how it ends."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pyflow._sandbox.launcher import launch
from tests.support.processes import running
from tests.support.project import wait_until

either_way = pytest.mark.parametrize("warm", [False, True], ids=["fresh", "forked"])


def load_message(source):
    modules = {"flow": {"file": "flow.py", "source": source, "package": False}}
    program = {"name": "flow", "entry": "flow", "modules": modules, "pickle": None}
    message = {"op": "load", "program": program, "seed": "", "wall": 0, "args": {}, "typed_in": []}
    message |= {"limits": {"memory_mb": 500}, "policy": False, "unconfined": False}
    return json.dumps(message).encode() + b"\n"


def load(child, source="async def main(): ..."):
    """The child's answer to a flow, which is empty if it died."""
    os.write(child.send_fd, load_message(source))
    return os.read(child.receive_fd, 1 << 16)


@pytest.fixture
def start():
    children = []

    def start(warm):
        children.append(launch(warm=warm))
        return children[-1]

    yield start
    for child in children:
        child.kill()


@either_way
def test_a_child_holds_nothing_of_the_hosts(start, warm, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    start(True)  # Nor of another run's.
    child = start(warm)
    assert b"loaded" in load(child)

    process = psutil.Process(child.pid)
    assert "SOME_API_KEY" not in process.environ()
    assert process.num_fds() == 5
    assert process.cwd() == "/"
    assert os.getsid(child.pid) != os.getsid(0)


@either_way
def test_kill_reaps_and_closes_and_can_be_repeated(start, warm):
    child = start(warm)
    child.kill()
    child.kill()

    assert not psutil.pid_exists(child.pid)
    for fd in (child.send_fd, child.receive_fd):
        with pytest.raises(OSError, match="Bad file descriptor"):
            os.fstat(fd)


@either_way
def test_last_words_give_the_exit_code_and_the_end_of_a_flood(start, warm):
    child = start(warm)
    source = "import os\nos.write(2, b'x' * 5_000_000 + b'the end')\nos._exit(7)"
    assert load(child, source) == b""

    words = child.last_words()
    assert words.startswith("exit code 7")
    assert words.endswith("the end")
    assert len(words) < 3000


def test_last_words_name_the_signal(start):
    child = start(True)
    load(child)
    os.kill(child.pid, signal.SIGTERM)
    assert os.read(child.receive_fd, 1) == b""
    assert child.last_words() == "killed by SIGTERM"


def test_cpu_seconds_grow_in_a_busy_loop_and_outlast_the_child(start):
    child = start(True)
    os.write(child.send_fd, load_message("while True: pass"))
    wait_until(lambda: child.cpu_seconds() > 0.05)
    child.kill()
    assert child.cpu_seconds() > 0.05


@either_way
def test_a_busy_child_and_the_fork_server_die_with_the_host(warm):
    script = f"""
import os, sys, time
from pyflow._sandbox.launcher import launch
assert not {{"asyncio", "anyio", "pydantic", "psutil"}} & set(sys.modules)
child = launch(warm={warm})
os.write(child.send_fd, {load_message("import os; os.write(2, b'busy'); sum(range(10**15))")!r})
while not child._tail:
    time.sleep(0.01)
print("busy", flush=True)
time.sleep(300)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as host:
        try:
            assert host.stdout.readline() == b"busy\n"
            family = psutil.Process(host.pid).children(recursive=True)
        finally:
            host.kill()
    assert len(family) == 1 + warm
    wait_until(lambda: not any(running(process.pid) for process in family))


def test_children_outlive_the_threads_that_launched_them(start):
    with ThreadPoolExecutor(4) as pool:
        children = list(pool.map(start, [False, *[True] * 8]))

    assert all(b"loaded" in load(child) for child in children)
    assert len({child.pid for child in children}) == 9


def test_a_dead_fork_server_is_replaced_and_its_children_can_still_be_ended(start):
    orphan = start(True)
    load(orphan)
    server = psutil.Process(orphan.pid).ppid()
    os.kill(server, signal.SIGKILL)
    wait_until(lambda: not running(server))

    assert b"loaded" in load(start(True))
    orphan.kill()
    wait_until(lambda: not running(orphan.pid))


def test_a_child_imports_nothing_from_the_project(start, tmp_path, monkeypatch):
    for name in ("json", "sitecustomize", "difflib"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported from the project')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    assert b"loaded" in load(start(False), "import difflib\nasync def main(): ...")
