"""`runs`, `show` and `gc` as a person and a script read them."""

import json
import re

import pytest
from click.testing import CliRunner

from pyflow._cli import styles
from pyflow._cli.app import app
from pyflow.errors import AgentError
from pyflow.testing import FakeVendor
from tests.store.journals import DAY, age, write_run

FLOW = """
    async def main(depth: int = 2):
        with phase("Review"):
            await parallel((agent(f"Look at {x}", label=f"review {x}") for x in "ab"), settle=True)
        with phase("Sum up"):
            return {"verdict": await agent("Sum\\nit up \\x1b[2J", label="sum")}
"""


@pytest.fixture
def pyflow(project, monkeypatch):
    """The command in this process, on what it takes for a terminal unless it is `piped`."""
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("NO_COLOR", "1")

    def invoke(*args, piped=False, code=0):
        monkeypatch.setattr(styles, "is_terminal", lambda stream: not piped)
        done = CliRunner().invoke(app, args, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return json.loads(done.stdout) if piped and args[0] != "gc" else done.output

    return invoke


@pytest.fixture
async def report(project):
    def reply(request):
        if request.label == "review b":
            raise AgentError("it declined", kind="model_refused", raw="I would rather not")
        return "All is well"

    return await project.run(FLOW, FakeVendor(reply))


def test_runs_prints_a_table_and_the_command_for_the_next_page(project, pyflow):
    assert "No runs here" in pyflow("runs")
    for n in range(3):
        write_run(project.root, f"run-{n}", began=1000 + n, calls=n, flow="long" * 30)
    head, first, _, more = pyflow("runs", "--limit", "2").splitlines()
    assert head.split() == ["RUN", "FLOW", "STATUS", "CALLS", "COST", "ENDED"]
    assert re.fullmatch(r"run-2  [long]+…  ok +2  \$0.50  \d+d ago", first)
    assert len(first) == 80
    page = pyflow(*more.split()[2:], piped=True)
    assert ([run["id"] for run in page["runs"]], page["has_more"]) == (["run-0"], False)


def test_runs_and_show_say_that_a_run_was_undone(project, pyflow):
    project.cli("run", project.flow("async def main(): await write_text('a.txt', 'a')"))
    pyflow("undo")
    assert "ok, undone" in pyflow("runs")
    assert "It has been undone" in pyflow("show")


def test_show_prints_the_calls_by_phase_with_child_runs_under_them(project, pyflow, report):
    call = report.records[0].id
    write_run(project.root, "child", parent=report.run_id, parent_call=call)
    write_run(project.root, "grandchild", parent="child")
    shown = pyflow("show", report.run_id)
    assert re.search(
        rf"""
Review
  ✓ {call[:6]}  review a .*
 {{12}}↳ child  audit  ok  1 call  \$0.25
 {{14}}↳ grandchild .*
  ✗ \w+  review b .*
 +model_refused: it declined

Sum up
  ✓ \w+  sum .*

Result
  verdict  All is well
""",
        shown,
    ), shown
    assert shown.splitlines()[-1].startswith("partial: 3 calls, 1 failed (model_refused)")


async def test_show_tells_reused_calls_from_those_that_ran_again_and_why(project, pyflow, report):
    await project.run()
    assert re.search(
        r"↺ \w+  review a .*\n  ✓ \w+  review b .*\n +why: failed last", pyflow("show")
    )


def test_show_prints_one_call_in_full_by_label_or_by_the_start_of_its_id(pyflow, report):
    shown = pyflow("show", report.run_id, "sum")
    assert "Prompt\n  Sum\n  it up \\x1b[2J\n\nAnswer\n  All is well" in shown
    failed = pyflow("show", report.run_id, report.records[1].id[:6])
    assert "What came back\n  I would rather not" in failed
    assert "did you mean 'sum'" in pyflow("show", report.run_id, "summ", code=2)


def test_show_as_json_is_the_report_and_a_record_for_each_call(pyflow, report):
    assert pyflow("show", piped=True) == report.to_dict(records=True)
    assert pyflow("show", report.run_id, "sum", piped=True)["value"] == "All is well"


@pytest.mark.slow
def test_show_has_what_a_real_agent_was_denied_and_what_it_cost(project, pyflow):
    project.flow("async def main(): await agent('@edit(x) @cost(0.5) @usage(30,4)', label='look')")
    id = project.cli("run", "flow.py").json["run_id"]
    shown = pyflow("show", id, "look")
    assert re.search(r"cost +\$0.50\ntokens +30 in, 4 out\n", shown)
    assert re.search(r'Denied\n  • edit\s.*access="write"', shown, re.DOTALL)


def test_gc_prints_a_verdict_with_age_reason_and_path_for_every_run(project, pyflow):
    old = age(write_run(project.root, "old"), 20 * DAY)
    age(write_run(project.root, "paused", status="paused"), 20 * DAY)
    assert "would delete old" in pyflow("gc", "--dry-run")
    assert "Deleted 0 runs and kept 2" in pyflow("gc", "--older-than", "3w")
    assert [" ".join(line.split()) for line in pyflow("gc", piped=True).splitlines()] == [
        "delete old 20d old it is old .pyflow/runs/old/journal.jsonl",
        "keep paused 20d old it waits for a person .pyflow/runs/paused/journal.jsonl",
        "Deleted 1 run and kept 1",
    ]
    assert not old.exists()


@pytest.mark.parametrize(("age", "cause"), [("14", "has no unit"), ("-1d", "not a duration")])
def test_gc_refuses_an_age_that_it_would_have_to_guess_at(pyflow, age, cause):
    assert cause in pyflow("gc", f"--older-than={age}", code=2)
