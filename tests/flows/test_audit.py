import json
import random
import re
import shutil
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

import pyflow
from pyflow.errors import AgentError
from pyflow.testing import FakeVendor
from tests.support.model_server import ModelServer
from tests.support.project import Project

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


async def test_source_in_another_encoding_or_with_one_long_line_is_reviewed(audit, project):
    (project / "sample/old.c").write_bytes("/* café */\nint x;\n".encode("latin-1"))
    (project / "sample/data.py").write_text("x = 1\n" * 50 + "#" * 20_000)
    report = await audit(vendor := team({}))
    assert report.result["complete"] and len(report.result["reviewed"]) == 5
    assert any("café" in request.prompt for request in vendor.requests)


async def test_an_empty_submodule_and_a_name_that_is_no_utf8_leave_it_incomplete(tmp_path):
    project = Project(tmp_path / "repository")
    project.write("caf\udce9.py", "x = 1\n")
    project.write(".gitmodules", "")
    project.write("a.py", "x = 1\n")
    project.commit()
    (project.root / "lib").mkdir()
    project.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    report = await pyflow.run(AUDIT, vendor=team({}), project=project.root)
    assert (report.result["complete"], report.result["reviewed"]) == (False, ["a.py"])
    assert report.result["skipped"]["not in this checkout"] == ["lib/"]


@pytest.mark.parametrize("cone", ["--cone", "--no-cone"])
async def test_a_sparse_checkout_is_incomplete_and_sarif_starts_at_the_repository(tmp_path, cone):
    repository = Project(tmp_path / "repository")
    for path in ("web/src/a.py", "web/lib/deep/b.py", "other/c.py"):
        repository.write(path, "x = 1\n")
    repository.commit()
    repository.git("sparse-checkout", "set", cone, "web/src")

    async def audit(**args):
        vendor = team({"src/a.py": [bug(line=1)]})
        return await pyflow.run(AUDIT, args=args, vendor=vendor, project=repository.root / "web")

    report = await audit()
    assert report.result["skipped"] == {"not in this checkout": ["lib/"]}
    assert not report.result["complete"] and list(report.artifacts) == ["audit.md"]
    [result] = sarif_results(await audit(exclude="lib"))
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "web/src/a.py"


def spotting(*marks):
    """Reviewers who find a bug on each line that has one of `marks`, and skeptics who look."""

    def reply(request):
        lines = dict(re.findall(r"^(\d+): (.*)$", request.prompt, re.M))
        marked = [int(n) for n, line in lines.items() if any(mark in line for mark in marks)]
        if claim := re.search(r"^A reviewer claims a bug on line (\d+)", request.prompt, re.M):
            return vote(int(claim[1]) in marked)
        return {"bugs": [bug(lines[str(n)].strip(), n) for n in marked]}

    return FakeVendor(reply)


def written(report, name):
    return Path(report.artifacts[name]).read_text()


def sarif_results(report):
    [run] = json.loads(written(report, "audit.sarif"))["runs"]
    assert {each["ruleId"] for each in run["results"]} <= {run["tool"]["driver"]["rules"][0]["id"]}
    return run["results"]


async def test_a_long_file_is_reviewed_in_parts_and_findings_have_its_line_numbers(audit, project):
    (project / "long.txt").write_text("".join(f"value = {n};\n" for n in range(1, 2001)))
    vendor = spotting("= 1;", "000;")
    report = await audit(vendor, path="long.txt")
    reviews = [each.prompt for each in vendor.requests if each.label.startswith("review")]
    assert max(map(len, reviews)) < 16_500
    seen = re.findall(r"^\d+: value = (\d+);$", "\n".join(reviews), re.M)
    assert sorted(map(int, seen)) == list(range(1, 2001))
    assert [finding["line"] for finding in report.result["confirmed"]] == [1, 1000, 2000]


async def test_a_new_line_at_the_top_changes_one_request_and_no_fingerprint(audit, project):
    source = Path(click.__file__).parent
    shutil.copytree(source, project / "click", ignore=lambda *_: ["__pycache__"])
    edited = ["click/core.py", "click/types.py", "click/utils.py"]
    before, after = (spotting("raise TypeError(", "os.path.expanduser") for _ in range(2))
    old = await audit(before, 500, path="click")
    for name in edited:
        first, _, rest = (project / name).read_text().partition("\n")
        (project / name).write_text(f"{first}\nimport this\n{rest}")
    new = await audit(after, 500, path="click")

    known = {request.prompt for request in before.requests}
    assert sum(request.prompt not in known for request in after.requests) in (3, 4)
    assert {finding["path"] for finding in old.result["confirmed"]} >= set(edited)
    assert new.result["confirmed"] == [
        {**each, "line": each["line"] + (each["path"] in edited)}
        for each in old.result["confirmed"]
    ]
    for each in new.result["confirmed"]:
        lines = (project / each["path"]).read_text().split("\n")
        assert lines[each["line"] - 1].strip() == each["problem"]


async def test_excerpts_begin_at_definitions(audit, project):
    dice = random.Random(1)
    bodies = ["    work()\n\n" * dice.randint(1, 200) for _ in range(40)]
    (project / "a.py").write_text("".join(f"@wrap\ndef f{n}():\n{b}" for n, b in enumerate(bodies)))
    vendor = team({})
    await audit(vendor, path="a.py")
    assert len(vendor.requests) > 3
    assert all("\n\n1: @wrap\n" in request.prompt for request in vendor.requests)


async def test_fingerprints_tell_findings_apart_whatever_their_words(audit, project):
    (project / "a.py").write_text("def a():\n    f()\n    g()\n    f()\n\ndef b():\n    f()\n")

    async def fingerprints(*bugs):
        results = sarif_results(await audit(team({"a.py": list(bugs)}), path="a.py"))
        return [each["partialFingerprints"]["sourceLine/v1"] for each in results]

    marks = await fingerprints(bug("One", 2), bug("Two", 2), bug("Three", 4), bug("Four", 7))
    assert len(set(marks)) == 4
    assert await fingerprints(bug("In other words", 4, "low")) == [marks[2]]


async def test_short_of_agents_it_brakes_with_what_it_has_and_a_resume_goes_on(audit, project):
    names = [f"many/{n:03}.py" for n in range(120)]
    (project / "many").mkdir()
    for name in names:
        (project / name).write_text("x = 1\n")
    bugs = {name: [bug()] for name in names[:2]}
    options = {"path": "many", "run_dir": project / "run"}

    report = await audit(team(bugs), 9, **options)
    result, needed = report.result, report.result["calls_needed"]
    assert (report.status, result["complete"], needed) == ("braked", False, 124 - 9)
    assert result["reviewed"] + next(iter(result["skipped"].values())) == names
    assert len(result["confirmed"] + result["unverified"]) == 2
    assert f"{needed} calls were waiting" in report.brake.message
    assert list(report.artifacts) == ["audit.md"]
    assert f"needs {needed} more agent calls" in written(report, "audit.md")

    more = await audit(team(bugs), 9 + needed, **options)
    assert (more.status, more.calls.reused, more.calls.live) == ("ok", 9, needed)
    assert (len(sarif_results(more)), more.result["reviewed"]) == (2, names)


@pytest.mark.parametrize("found", [None, [bug()]], ids=["review", "check"])
async def test_after_a_failed_call_there_is_no_sarif(audit, found):
    report = await audit(team({"sample/cart.py": found}, lambda request: None))
    assert (report.status, list(report.artifacts)) == ("partial", ["audit.md"])
    assert "Incomplete" in written(report, "audit.md")


@pytest.mark.parametrize(
    ("level", "status"), [("high", "ok"), ("medium", "failed"), ("low", "failed")]
)
async def test_it_fails_at_a_severity_once_the_reports_are_written(audit, level, status):
    bugs = {"sample/cart.py": [bug(severity="medium"), bug("Made up.", 1)]}
    vendor = team(bugs, lambda request: "Made up." not in request.prompt)
    report = await audit(vendor, fail_on=level)
    assert report.status == status
    assert [each["level"] for each in sarif_results(report)] == ["warning"]
    assert ZERO in written(report, "audit.md")


@pytest.mark.parametrize(
    ("exclude", "left"),
    [("**/c*.py", ["stats", "users"]), (["sample/{cart,stats}.py", "gone"], ["users"])],
)
async def test_it_leaves_out_what_is_excluded_and_passes_the_focus_on(
    audit, project, exclude, left
):
    vendor = team({})
    report = await audit(vendor, exclude=exclude, focus="SQL injection")
    assert report.result["reviewed"] == [f"sample/{name}.py" for name in left]
    assert len(report.result["skipped"]["excluded"]) == 1
    assert all("SQL injection" in request.prompt for request in vendor.requests)


async def test_agents_text_and_file_names_stay_text_in_the_reports(audit, project):
    name = "a b#é.py"
    (project / name).write_text("x\n")
    words = "`` [a](https://example.com) ![b](c) <img src=x> @all {0} \x1b[2J\n\n# Title \\"
    report = await audit(team({name: [bug(words, 1)]}), exclude="sample")
    page = MarkdownIt().render(written(report, "audit.md"))
    assert "<code>`` [a](https://example.com) ![b](c) &lt;img src=x&gt; @all {0} [2J # T" in page
    [result] = sarif_results(report)
    assert result["message"]["text"] == (
        r"`` \[a\](https://example.com) !\[b\](c) <img src=x> @all {{0}} \[2J # Title \\"
    )
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%20b%23%C3%A9.py"},
        "region": {"startLine": 1},
    }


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
