"""pyflow as people get it: installed outside the checkout, with no extra."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import scripted_agent
from tests.support.project import Finished

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

REPOSITORY = Path(__file__).parents[1]
NEWEST = REPOSITORY / ".tools" / "python" / "bin" / "python"
BUG = {"problem": "It divides by zero.", "line": 4, "severity": "high"}
SCRIPT = {
    "Be skeptical": '@say({"reason": "It does.", "reviewer_is_right": true})',
    "stats.py": f"@say({json.dumps({'bugs': [BUG]})})",
    ".": '@say({"bugs": []})',
}


def run(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return Finished(argv, 0, done.stdout, done.stderr)


def install(folder, *what, python=sys.executable):
    """The `bin` of a new venv."""
    run(python, "-m", "venv", folder)
    run(folder / "bin" / "pip", "install", "--quiet", *what)
    return folder / "bin"


def audit(project, bin):
    shutil.copytree(REPOSITORY / "tests" / "sample", project.root / "src")
    project.write("pyflow.toml", scripted_agent.toml("bot", script=SCRIPT))
    report = run(bin / "pyflow", "run", "audit", "--vendor", "bot", cwd=project.root).json
    assert [(each["path"], each["line"]) for each in report["result"]["confirmed"]] == [
        ("src/stats.py", 4)
    ]
    return report


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, as a release would be."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


def test_from_git(project, tmp_path):
    audit(project, install(tmp_path / "venv", f"git+{REPOSITORY.as_uri()}"))


def test_a_run_of_the_wheel_replays_on_the_newest_python_with_no_vendor(project, tmp_path, wheel):
    recorded = audit(project, install(tmp_path / "venv", wheel))
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    shutil.copy(Path(recorded["run_dir"], "journal.jsonl"), elsewhere)
    shutil.rmtree(project.root)
    newest = install(tmp_path / "newest", wheel, python=NEWEST)
    replayed = run(newest / "pyflow", "replay", "journal.jsonl", cwd=elsewhere).json
    assert (replayed["result"], replayed["calls"]["reused"]) == (recorded["result"], 5)


def test_a_recorded_test_passes_with_no_extra_and_each_extra_says_how_to_get_it(
    project, tmp_path, wheel
):
    bin = install(tmp_path / "venv", wheel, "pytest", "pytest-asyncio")
    for part in ("flows", "tests/sample", "tests/flows"):
        shutil.copytree(REPOSITORY / part, project.root / part)
    test = ["tests/flows/test_audit_replay.py", "--asyncio-mode=auto"]
    assert "1 passed" in run(bin / "pytest", *test, cwd=project.root).stdout
    project.write("pyflow.toml", "[vendors.fleet]\ntype = 'temporal'\nvendor = 'claude'")
    for extra, args in {
        "ui": ["ui", "--no-browser"],
        "mcp": ["mcp"],
        "fleet": ["worker", "fleet"],
        "otel": ["run", "audit", "--otel"],
        "local": ["run", "audit", "--vendor", "local"],
        "api": ["run", "audit", "--vendor", "openai"],
    }.items():
        done = subprocess.run([bin / "pyflow", *args], cwd=project.root, capture_output=True)
        advice = done.stderr.decode().partition(f"{extra} extra: ")[2]
        assert done.returncode == 2 and advice, done.stderr
        if extra == "ui":
            run(*shlex.split(advice))
            run(bin / "python", "-c", "import starlette, uvicorn")
