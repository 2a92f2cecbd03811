import json
import re
import shutil
from pathlib import Path

import pytest

import pyflow
from pyflow.errors import AgentError
from pyflow.testing import FakeVendor
from tests.support.model_server import ModelServer

ROOT = Path(__file__).parents[2]
AUDIT = ROOT / "flows/audit.py"
ZERO = "Divides by zero when there are no prices."


def bug(problem=ZERO, line=4, severity="high"):
    return {"problem": problem, "line": line, "severity": severity}


def vote(real):
    return {"reason": "I looked.", "reviewer_is_right": real}


def team(bugs, votes=lambda request: True):
    """Reviewers who find `bugs` by file, and skeptics who vote as `votes` says."""

    def reply(request):
        verb, _, name = request.label.partition(" ")
        answer = bugs.get(name, []) if verb == "review" else votes(request)
        if answer is None:
            raise AgentError("it fell over", kind="timeout")
        return {"bugs": answer} if verb == "review" else vote(answer)

    return FakeVendor(reply)


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "tests/sample", tmp_path / "sample", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "pyflow.toml").touch()
    return tmp_path


@pytest.fixture
def audit(project):
    async def audit(vendor, max_agents=100, run_dir=None, **args):
        limits = pyflow.Limits(max_agents=max_agents)
        return await pyflow.run(
            AUDIT, args=args, vendor=vendor, project=project, limits=limits, run_dir=run_dir
        )

    return audit


def problems(findings):
    return [finding["problem"] for finding in findings]


async def test_findings_are_checked_once_each_and_ranked(audit):
    again = bug("It divides by zero when there are no prices.", line=3, severity="low")
    vendor = team(
        {
            "sample/cart.py": [bug("Slow.", severity="low"), bug("Made up.")],
            "sample/stats.py": [again, bug(), bug("Loses precision.", severity="medium")],
        },
        lambda request: "Made up." not in request.prompt,
    )
    report = await audit(vendor)
    assert report.status == "ok"
    assert problems(report.result["confirmed"]) == [ZERO, "Loses precision.", "Slow."]
    assert report.result["confirmed"][0]["line"] == 4
    assert problems(report.result["refuted"]) == ["Made up."]
    assert report.calls.total == 3 + 4 * 2
    about_stats = [request for request in vendor.requests if "stats" in request.label]
    assert all("4:     return total / len(prices)" in request.prompt for request in about_stats)


async def test_a_dead_skeptic_is_neither_a_yes_nor_a_no(audit):
    votes = {
        1: (True, None, None),
        2: (False, None, None),
        3: (True, False, None),
        4: (True, True, None),
        5: (False, False, None),
    }

    def cast(request):
        line, skeptic = map(int, re.findall(r"\d+", request.label))
        return votes[line][skeptic - 1]

    vendor = team({"sample/cart.py": [bug(str(line), line) for line in votes]}, cast)
    report = await audit(vendor, path="sample/cart.py", skeptics=3)
    assert report.status == "partial"
    assert problems(report.result["unverified"]) == ["1", "2", "3"]
    assert problems(report.result["confirmed"]) == ["4"]
    assert problems(report.result["refuted"]) == ["5"]
    assert "it fell over" in report.result["unverified"][0]["checks"][1]


async def test_whatever_was_not_reviewed_is_listed_with_the_reason(audit, project):
    folder = (project / "sample").rename(project / "[id] é")
    (folder / "empty.py").touch()
    (folder / "blob.js").write_bytes(b"\0\xff\0\0\xfe")
    (folder / "app.min.js").write_text("x;" * 5000)
    (folder / "logo.png").write_text("png")
    report = await audit(team({"[id] é/cart.py": None}), path="./[id] é/")
    assert report.result["reviewed"] == ["[id] é/stats.py", "[id] é/users.py"]
    why = {Path(it).name: why for why, all in report.result["skipped"].items() for it in all}
    assert "it fell over" in why.pop("cart.py")
    assert "binary" in why.pop("blob.js")
    assert why == {
        "empty.py": "empty",
        "app.min.js": "minified or generated",
        "*.png": "not source code",
    }


async def test_a_long_file_is_reviewed_in_parts_that_keep_their_line_numbers(audit, project):
    (project / "long.txt").write_text("".join(f"value = {n}\n" for n in range(1, 2001)))
    vendor = team({})
    await audit(vendor, path="long.txt")
    assert len(vendor.requests) == 3
    seen = re.findall(r"^(\d+): value = \1$", "\n".join(r.prompt for r in vendor.requests), re.M)
    assert sorted(map(int, seen)) == list(range(1, 2001))


async def test_a_large_project_stays_under_the_cap_and_a_higher_one_adds_the_rest(audit, project):
    names = [f"many/{n:02}.py" for n in range(40)]
    (project / "many").mkdir()
    for name in names:
        (project / name).write_text("x = 1\n")
    bugs = {name: [bug("Mild.", severity="low"), bug()] for name in names}
    options = {"path": "many", "run_dir": project / "run"}

    report = await audit(team(bugs), **options)
    assert (report.status, report.calls.total) == ("ok", 99)
    assert problems(report.result["confirmed"]) == [ZERO] * 33
    assert problems(report.result["unverified"]) == ["Mild."] * 33
    assert list(report.result["skipped"].values()) == [names[33:]]

    same = await audit(team(bugs), **options)
    assert (same.result, same.calls.live) == (report.result, 0)
    more = await audit(team(bugs), max_agents=200, **options)
    assert (len(more.result["confirmed"]), more.calls.reused) == (80, 99)


@pytest.mark.parametrize(
    ("path", "cause"), [("nowhere", "no files"), ("sample/cart.py", "it fell over")]
)
async def test_an_audit_of_nothing_is_a_failure(audit, path, cause):
    report = await audit(team({"sample/cart.py": None}), path=path)
    assert report.status == "failed"
    assert cause in report.error.message


@pytest.mark.parametrize(
    ("model", "suffix"), [("openai:qwen3", "/v1"), ("anthropic:claude-sonnet-5-5", "")]
)
async def test_on_a_model_api(audit, project, model, suffix):
    def script(request):
        if "bugs" in request.schema["properties"]:
            return json.dumps({"bugs": [bug()] if "stats.py" in request.prompt else []})
        return json.dumps(vote(True))

    with ModelServer(script) as server:
        (project / "pyflow.toml").write_text(
            f'[vendors.mine]\ntype = "api"\nmodel = "{model}"\nbase_url = "{server.url}{suffix}"\n'
            "price = { input = 1, output = 10 }"
        )
        report = await audit("mine", path="sample")
    [finding] = report.result["confirmed"]
    assert (report.status, finding["path"], finding["line"]) == ("ok", "sample/stats.py", 4)
    assert report.cost_usd == pytest.approx(5 * 0.0017)


@pytest.mark.local
async def test_on_the_local_model(audit):
    report = await audit("local", path="sample")
    assert (report.status, report.cost_usd, len(report.result["reviewed"])) == ("ok", 0, 3)
    found = [
        f for verdict in ("confirmed", "unverified", "refuted") for f in report.result[verdict]
    ]
    assert found
    assert all(len(finding["checks"]) == 2 for finding in found)
