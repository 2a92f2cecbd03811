"""`pyflow eval`."""

import json
from pathlib import Path

import pytest

from pyflow import AgentError, UsageError
from pyflow._api import evaluation
from pyflow.testing import FakeVendor
from tests.support import scripted_agent

GRADE = {
    "reasons": "The prompt says little.",
    "scores": {"clarity": 4, "vendor_fit": 9, "waste": 8},
    "edits": [{"file": "flow.py", "old": "Greet", "new": "Greet world", "why": "It names nobody."}],
}
GREETS = 'async def main(): return await agent("Greet", label="greeting")'


def grader(project, directives):
    table = scripted_agent.toml(state=project.root.parent / "bot", script={"": directives})
    project.write("pyflow.toml", f'vendor = "bot"\n{table}')


@pytest.fixture
async def run(project):
    return (await project.run(GREETS)).run_id


def test_the_shipped_grader_sees_the_run_and_edits_nothing(project, run):
    grader(project, f"@edit(flow.py) @say({json.dumps(GRADE)})")
    done = project.cli("eval", run[:-2], "--min-score", "5")
    assert (done.returncode, done.json["flow"], done.json["result"]) == (5, "_eval", GRADE)
    assert "The worst score is 4, for clarity: below the minimum of 5" in done.stderr
    [prompt] = scripted_agent.prompts(project.root.parent / "bot")
    assert all(each in prompt for each in (GREETS, run, '"greeting"', "re: Greet"))
    assert GREETS in project.read("flow.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("directives", "options", "code", "words"),
    [
        (f"@say({json.dumps(GRADE)})", ["--min-score", "4"], 0, "The worst score is 4"),
        (f"@say({json.dumps(GRADE)})", [], 0, "The worst score is 4"),
        (f"@say({json.dumps(GRADE)})", ["--min-score", "nan"], 5, "below the minimum"),
        ("@say(Looks fine!)", [], 1, "there is no grade"),
        ("@say(Looks fine!)", ["--min-score", "4"], 1, "there is no grade"),
        ("", ["--min-score", "4", "--max-agents", "0"], 3, "there is no grade"),
        ("", ["--min-score", "11"], 2, "--min-score"),
        ("", ["--arg", "run=1"], 2, "other than `run`"),
        ("", ["--args", "[1]"], 2, "other than `run`"),
    ],
)
def test_the_exit_code_tells_a_low_grade_from_none(project, run, directives, options, code, words):
    grader(project, directives)
    done = project.cli("eval", *options)
    assert (done.returncode, words in done.stderr) == (code, True), done.stderr


@pytest.mark.slow
def test_the_projects_grader_replaces_the_users_which_replaces_the_shipped_one(project, run):
    source = "async def main(run, bonus=0): return {'scores': {%r: len(run['calls']) + bonus}}"
    project.write(Path.home() / ".pyflow/flows/_eval.py", source % "mine")
    assert project.cli("eval", run).json["result"] == {"scores": {"mine": 1}}
    project.write("flows/_eval.py", source % "ours")
    assert project.cli("eval", run, "--arg", "bonus=2").json["result"] == {"scores": {"ours": 3}}
    assert "itself a grading" in project.cli("eval").stderr


@pytest.mark.parametrize(
    "result", [None, {"scores": {}}, *({"scores": {"a": 9, "b": b}} for b in (0, 11, True, "8"))]
)
async def test_anything_but_scores_from_1_to_10_is_no_grade(project, result):
    report = await project.run(f"async def main(): return {result!r}")
    with pytest.raises(evaluation.NoGrade):
        evaluation.worst_score(report)


async def test_a_run_that_is_not_finished_is_not_graded(project):
    report = await project.run('async def main(): await ask("Well?")')
    with pytest.raises(UsageError, match="the run is paused"):
        evaluation.subject(project.root, report.run_id)


async def test_a_large_run_is_cut_to_size_and_keeps_its_failures(project, monkeypatch):
    def reply(request):
        if request.label == "49":
            raise AgentError("It will not.", kind="model_refused")
        return "y" * 50_000

    monkeypatch.setattr(evaluation, "_CALLS", 20_000)
    calls = 'await parallel((agent("x" * 50_000, label=str(n)) for n in range(50)), settle=True)'
    report = await project.run(f"async def main(): {calls}", FakeVendor(reply))
    run = evaluation.subject(project.root, report.run_id)
    assert len(json.dumps(run)) < 25_000
    assert len(run["calls"]) + run["calls_left_out"] == 50
    assert run["calls"][-1]["error"]["message"] == "It will not."
    assert "characters cut]" in run["calls"][0]["prompt"]
