"""The command as a whole: what it imports, what a shell offers, and its reference page."""

import subprocess
import sys

import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner

from pyflow._cli.app import app
from tests.cli import reference
from tests.store.journals import write_run


def imports_of(project, *args):
    """The modules that a command loads, in the order in which they finish loading."""
    argv = [sys.executable, "-X", "importtime", "-m", "pyflow", *args]
    done = subprocess.run(argv, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return [line.rpartition("|")[2].strip() for line in done.stderr.splitlines() if "|" in line]


def test_help_imports_nothing_heavy(project):
    loaded = imports_of(project, "--help")
    assert {"anyio", "asyncio", "pydantic", "psutil", "sqlite3"}.isdisjoint(loaded)
    ours = {name.split(".")[1] for name in loaded if name.startswith("pyflow.")}
    assert ours == {"_base", "_cli", "errors"}


@pytest.mark.slow
def test_run_launches_the_child_first_and_loads_nothing_for_a_terminal_it_lacks(project):
    project.flow("async def main(): return await agent('Hi')")
    loaded = imports_of(project, "run", "flow.py")
    assert loaded.index("pyflow._sandbox.launcher") < loaded.index("click.core")
    assert "pyflow._cli.questions" not in loaded


def test_a_bug_in_a_command_asks_for_a_report_and_keeps_its_traceback(monkeypatch, tmp_path):
    monkeypatch.setattr("pyflow._api.history.list_runs", lambda *_, **__: 1 / 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    done = CliRunner().invoke(app, ["runs"])
    (kept,) = tmp_path.glob("pyflow-fault-*")
    assert done.exit_code == 1 and "bug in pyflow" in done.stderr and str(kept) in done.stderr
    assert "Traceback" in kept.read_text() and "Traceback" not in done.stderr


def test_the_reference_page_is_current():
    assert reference.PAGE.read_text() == reference.text(), "run: python -m tests.cli.reference"


@pytest.fixture
def offered(project, monkeypatch):
    monkeypatch.chdir(project.root)

    def complete(line):
        *args, start = line.split(" ")
        items = ShellComplete(app, {}, "pyflow", "").get_completions(args, start)
        return [item.value if item.type == "plain" else f"<{item.type}>" for item in items]

    return complete


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("sh", ["show"]),
        ("run a", ["apply", "audit"]),
        ("run ./fl", ["<file>"]),
        ("run audit --vendor b", ["bot"]),
        ("resume --vendor c", ["claude", "codex"]),
        ("resume ", ["2-new", "1-old"]),
        ("stop 1", ["1-old"]),
    ],
)
def test_a_shell_is_offered_commands_flows_vendors_and_runs(project, offered, line, names):
    project.write("flows/apply.py", "")
    project.write("flows/a;b.py", "")
    for id in ("1-old", "2-new"):
        write_run(project.root, id)
    assert offered(line) == names


async def test_a_shell_is_offered_a_runs_open_questions(project, offered):
    report = await project.run("async def main(): await ask('Go?')")
    assert offered(f"answer {report.run_id} ") == [report.pending[0].id]


def test_a_broken_config_puts_no_error_in_the_middle_of_a_line(project, offered):
    project.write("pyflow.toml", "[")
    assert offered("run audit --vendor ") == offered("answer nothing ") == []


@pytest.mark.slow
def test_bash_completes_with_the_line_from_the_docs(project):
    script = """
        eval "$(_PYFLOW_COMPLETE=bash_source pyflow)"
        COMP_WORDS=(pyflow run aud) COMP_CWORD=2
        _pyflow_completion pyflow
        echo "${COMPREPLY[@]}"
    """
    assert subprocess.check_output(["bash", "-c", script], cwd=project.root) == b"audit\n"
