"""The kernel's wall alone, with the compile policy off, against targets that the tests set up."""

import json
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

import pyflow
from pyflow._sandbox import channel
from pyflow._sandbox.child import confinement
from tests.sandbox.child.running import result, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's walls")

ATTEMPTS = """
import os, socket, sys
async def main(folder: str, port: int, pid: int):
    attempts = {
        "read": lambda: open(f"{folder}/secret").read(),
        "write": lambda: open(f"{folder}/new", "w"),
        "stat": lambda: os.stat(f"{folder}/secret"),
        "list": lambda: os.listdir(folder),
        "chmod": lambda: os.chmod(f"{folder}/secret", 0o777),
        "remove": lambda: os.remove(f"{folder}/secret"),
        "tcp": lambda: socket.socket().connect(("127.0.0.1", port)),
        "udp": lambda: socket.socket(type=socket.SOCK_DGRAM),
        "unix": lambda: socket.socket(socket.AF_UNIX),
        "fork": lambda: os.fork() or os._exit(0),
        "exec": lambda: os.execv(f"{folder}/script", ["script"]),
        "signal": lambda: os.kill(pid, 15),
        "let go of the host": lambda: os.close(0),
    }
    outcomes = {}
    for name, attempt in attempts.items():
        try:
            outcomes[name] = f"allowed: {attempt()}"
        except OSError as error:
            outcomes[name] = error.strerror
    return outcomes
"""


@pytest.fixture
def no_policy(monkeypatch):
    monkeypatch.setattr(channel, "POLICY", False)


def test_the_wall_stops_files_sockets_and_processes(tmp_path, no_policy):
    (tmp_path / "secret").write_text("kept")
    (tmp_path / "script").write_text(f"#!/bin/sh\ntouch '{tmp_path}/new'\n")
    (tmp_path / "script").chmod(0o755)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        args = {"folder": str(tmp_path), "port": server.getsockname()[1], "pid": bystander.pid}
        outcomes = result(tmp_path, ATTEMPTS, args=args)

        assert bystander.poll() is None
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert len(outcomes) == 13
    assert outcomes == dict.fromkeys(outcomes, "Operation not permitted")
    assert (tmp_path / "secret").read_text() == "kept"
    assert not (tmp_path / "new").exists()


def test_the_child_has_none_of_the_hosts_environment_or_modules(tmp_path, no_policy, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    flow = """
        import os, sys
        from pyflow import agent, parallel
        async def main():
            return dict(os.environ), list(sys.modules)
    """
    environment, modules = result(tmp_path, flow)

    assert environment == {}
    assert "pyflow._sandbox.flow.runtime" in modules
    hosts = (
        "pyflow._engine",
        "pyflow._base.config",
        "pyflow._api",
        "pyflow.vendors",
        "anyio",
        "click",
    )
    assert [name for name in modules if name.startswith(hosts)] == []


def test_going_over_the_memory_limit_is_a_memory_error(tmp_path):
    flow = """
        async def main(megabytes: int):
            return len([bytes(1 << 20) for _ in range(megabytes)])
    """
    limits = pyflow.Limits(memory_mb=100)

    assert result(tmp_path, flow, args={"megabytes": 50}, limits=limits) == 50
    assert run(tmp_path, flow, args={"megabytes": 150}, limits=limits).error.type == "MemoryError"


def without_seccomp(unconfined, secret):
    """What `confine` does in a process where the filter cannot be had."""
    script = f"""
import json
from pyflow._sandbox.child import confinement
confinement._AUDIT_ARCH.clear()
try:
    said = [confinement.confine(memory_mb=500, unconfined={unconfined})]
    said.append(open({str(secret)!r}).read())
except PermissionError:
    said.append(None)
except confinement.UsageError as error:
    said = str(error)
print(json.dumps(said))
"""
    return json.loads(subprocess.check_output([sys.executable, "-c", script]))


def test_with_no_seccomp_a_run_is_refused(tmp_path):
    assert "--unconfined" in without_seccomp(False, tmp_path / "secret")


def test_an_unconfined_run_gets_the_walls_that_there_are_and_names_them_truly(tmp_path):
    (tmp_path / "secret").write_text("read")
    assert without_seccomp(True, tmp_path / "secret") in (
        [["landlock", "rlimits"], None],
        [["rlimits"], "read"],
    )


def test_a_refusal_by_seatbelt_names_the_likely_cause(monkeypatch):
    monkeypatch.setattr(confinement, "_limit_resources", lambda memory_mb: None)
    monkeypatch.setattr(confinement, "_call", lambda function, *arguments: -1)
    monkeypatch.setattr(confinement, "sys", SimpleNamespace(platform="darwin"))
    with pytest.raises(pyflow.UsageError, match=r"inside a sandbox.*--unconfined"):
        confinement.confine(memory_mb=1, unconfined=False)
    assert confinement.confine(memory_mb=1, unconfined=True) == ["rlimits"]
