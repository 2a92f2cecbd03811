"""Each shipped flow against a committed journal, which fails if a prompt or a schema drifts.

Such a change makes users' runs pay again on resume. If it is meant, record the journals anew with
`--pyflow-record=rewrite`: that hires the scripted agent, and needs no network.
"""

import json
from pathlib import Path

import pytest

from pyflow._api import runs
from tests.api.test_eval import GRADE
from tests.flows.test_branch_review import REVIEWS
from tests.flows.test_feature import SCRIPT
from tests.support import scripted_agent

FLOWS = Path(__file__).parents[2] / "flows"


@pytest.fixture
def run(flow, project, request):
    async def run(name, script, files=None, allow=(), **args):
        """The agent's `script` and the branch that adds `files` exist only while recording."""
        if request.config.getoption("pyflow_record") not in (None, "none"):
            project.write("pyflow.toml", 'vendor = "bot"\n' + scripted_agent.toml(script=script))
            project.commit()
            project.git("switch", "-qc", "topic")
            for path, text in (files or {}).items():
                project.write(path, text)
            project.commit()
        # By its name, a shipped flow would be replayed from the source that the journal holds.
        path = FLOWS / f"{name}.py" if isinstance(name, str) else name
        report = await flow.run(path, args=args, project=project.root, allow=allow)
        assert (report.status, report.calls.live) == ("ok", 0)
        return report.result

    return run


def say(answer):
    return f"@say({json.dumps(answer)})"


async def test_branch_review(run):
    script = {
        "gets wrong": say(REVIEWS["bugs"]),
        "security weaknesses": say(REVIEWS["security"]),
        "no test covers": say(REVIEWS["tests"]),
    }
    result = await run("branch_review", script, {"pay.py": "charge(-1)\n"}, ["git diff *"])
    assert [each["line"] for each in result["findings"]] == [60, 40, 20, 1]


async def test_research(run):
    claim = {"statement": "It is at noon.", "url": "https://example.com/tides", "quote": "noon"}
    script = {
        "Split this": say(["When?"]),
        "Search the web": say([claim]),
        "Be skeptical": say({"reason": "It says so.", "holds": True}),
        "claims alone": say([{"text": "At noon.", "cites": [1]}]),
    }
    result = await run("research", script, allow=["web"], question="High tide?")
    assert result["answer"] == [{"text": "At noon.", "cites": [1]}]


async def test_until_green(run):
    script = {
        "got 0": "@shell(echo 41 > answer) @say(Raised it.)",
        "got 41": "@shell(echo 42 > answer) @say(Added one.)",
    }
    files = {"answer": "0\n", "test.sh": 'echo "got $(cat answer)"; grep -qx 42 answer'}
    result = await run("until_green", script, files, ["sh *"], test="sh test.sh")
    assert result == ["Raised it.", "Added one."]


async def test_a_journal_of_migrate_from_format_2_still_replays():
    """It holds the flow as it was then, and is never recorded anew."""
    report = await runs.replay(Path(__file__).parent / "journals/test_replays/test_migrate.jsonl")
    assert report.status == "ok"
    assert report.result == {"merged": ["a.txt", "c.txt"], "unchanged": ["b.txt"]}


async def test_migrate_lands(run):
    script = {"a.txt": "@shell(echo new > a.txt)", "now fails": "@shell(echo new > c.txt)"}
    files = {"a.txt": "old\n", "b.txt": "new\n", "c.txt": "old\n"}
    args = {"task": "Renew it.", "pattern": "*.txt", "test": "grep new {path}"}
    result = await run("migrate", script, files, ["grep *"], **args)
    assert result == {"merged": ["a.txt", "c.txt"], "unchanged": ["b.txt"]}


async def test_backlog(run):
    script = {
        "Review a change": say({"note": "It is fine.", "verdict": "approve"}),
        "Renew a": "@shell(echo broken > a.txt)",
        "The test fails": "@shell(echo new > a.txt) @say(Renewed it.)",
    }
    args = {"tasks": "Renew a\nLeave b", "test": "grep -v broken a.txt", "approve": False}
    result = await run("backlog", script, {"a.txt": "old\n"}, ["grep *"], **args)
    assert (result["landed"], result["unchanged"]) == (["Renew a"], ["Leave b"])


async def test_feature(run):
    result = await run("feature", SCRIPT, request="Export the table.")
    assert "## Verification\nBuilt." in result
    assert "# Spike log" in result


async def test_eval(run):
    graded = {"source": {"flow.py": 'await agent("Greet")'}, "calls": [{"label": "Greet"}]}
    assert await run("_eval", {"": say(GRADE)}, run=graded) == GRADE


async def test_panels(run, project):
    """No shipped flow uses these two, and their prompts must not drift either."""
    source = """
        from pyflow.patterns import judge, vote
        async def main():
            return (await vote("Safe?")).verdict, (await judge("Best?", ["this"])).scores
    """
    script = {
        "Safe": say({"reason": "It is small.", "answer": "yes"}),
        "Best": say({"candidate_1": {"reason": "It works.", "score": 7}}),
    }
    assert await run(project.flow(source), script) == ["yes", [7]]
