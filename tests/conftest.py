"""No test sees this machine's keys, agents or config."""

import gc
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

# Only what reaching a package or model cache needs, and what points at the suites' own tools.
KEPT = ("SSL_CERT_", "HF_", "PIP_", "UV_", "PYTEST_", "PYFLOW_TEST_", "COVERAGE_")
KEPT_SUFFIXES = ("_CA_BUNDLE", "_CA_CERTS", "_CAINFO")
TOOLS = (
    "git", "sh", "bash", "env", "cat", "echo", "printf", "sleep", "true", "false", "ls", "rm",
    "mkdir", "touch", "head", "sed", "grep", "tr", "dirname", "basename", "uname", "setsid", "ln",
)  # fmt: skip


def pytest_configure():
    # In a background job Ctrl-C is ignored, and the processes that tests start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # Or each full garbage collection goes through every test module.


@pytest.fixture(scope="session")
def machine_path():
    """The PATH that pytest was started with, for suites that need a system tool."""
    return os.environ["PATH"]


@pytest.fixture(scope="session")
def tool_folder(tmp_path_factory, machine_path):
    """A PATH of everyday tools, with no agent program on it."""
    folder = tmp_path_factory.mktemp("bin")
    for tool in TOOLS:
        if found := shutil.which(tool, path=machine_path):
            (folder / tool).symlink_to(found)
    return folder


@pytest.fixture(autouse=True)
def scrubbed(monkeypatch, tmp_path_factory, tool_folder):
    models = os.environ.get("HF_HOME") or str(Path.home() / ".cache/huggingface")
    for name in list(os.environ):
        if name == "HF_TOKEN" or not (name.startswith(KEPT) or name.endswith(KEPT_SUFFIXES)):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    (home / ".gitconfig").write_text("[user]\nname = pyflow tests\nemail = tests@example.invalid\n")
    if os.environ.get("PYFLOW_TEST_GIT") == "reftable":
        monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("HF_HOME", models)
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{tool_folder}")


@pytest.fixture
def project(tmp_path):
    from tests.support.project import Project

    return Project(tmp_path / "a projéct")
