import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import pyflow
from pyflow import UsageError, patterns
from pyflow._api.project import authoring
from pyflow.testing import FakeVendor
from tests.patterns.writer import writer


def files_in(project):
    return sorted(str(p.relative_to(project.root)) for p in project.root.rglob("*") if p.is_file())


async def test_a_new_flow_passes_check_and_runs_without_an_agent(project):
    done = project.cli("new", "résumé-2")
    assert (done.returncode, done.stderr) == (0, "Wrote flows/résumé-2.py\n")
    assert done.stdout.strip() == authoring.manual().strip()
    assert authoring.check(project.root, "résumé-2") == []
    report = await pyflow.run("résumé-2", project=project.root)
    assert (report.status, report.result, report.calls.total) == ("ok", ["flows/résumé-2.py"], 0)


def test_the_manual_alone_writes_nothing(project):
    assert project.cli("new", "--manual").stdout == authoring.manual()
    assert files_in(project) == []


async def test_the_manual_is_one_page_with_every_primitive_and_a_flow_that_works(project):
    manual = authoring.manual()
    assert len(manual.splitlines()) <= 90
    for name in (*pyflow._FOR_FLOWS, *patterns.__all__):
        assert name[0].isupper() or f"{name}(" in manual
    source = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    assert authoring.check_source(source) == []
    project.write("flow.py", source)
    project.write("src/a.py", "1 / 0")
    bugs, ballot = [{"line": 1, "problem": "zero"}], {"reason": "so it is", "answer": "yes"}
    vendor = FakeVendor(lambda request: bugs if request.label.startswith("review") else ballot)
    assert (await project.run(vendor=vendor)).result == {"src/a.py": bugs}


def test_nothing_is_written_if_any_file_is_there(project):
    project.write(".claude/skills/mine-step/SKILL.md", "my own")
    with pytest.raises(UsageError, match=r"SKILL\.md exists already"):
        authoring.new(project.root, "mine", commands=True)
    assert files_in(project) == [".claude/skills/mine-step/SKILL.md"]


def test_nothing_is_left_if_a_later_file_cannot_be_made(project):
    project.write(".claude", "a file where a folder should be")
    with pytest.raises(UsageError, match="cannot create"):
        authoring.new(project.root, "mine", commands=True)
    assert files_in(project) == [".claude"]


def test_of_many_who_pass_the_first_look_one_makes_the_file(project, monkeypatch):
    def make(_):
        try:
            return authoring.new(project.root, "mine")
        except UsageError:
            return None

    monkeypatch.setattr(os.path, "lexists", lambda path: False)
    with ThreadPoolExecutor(8) as pool:
        assert sum(each is not None for each in pool.map(make, range(8))) == 1
    assert files_in(project) == ["flows/mine.py"]
    assert "async def main" in project.read("flows/mine.py")


@pytest.mark.parametrize("name", ["", "../up", "a b", "-x", "a.b", "x" * 51])
def test_a_bad_name_is_refused(project, name):
    with pytest.raises(UsageError, match="cannot name a flow"):
        authoring.new(project.root, name)


async def test_a_new_chain_runs_with_its_skills(project):
    project.write(".agents/skills/dig/SKILL.md", "Dig deep.")
    done = project.cli("new", "study", "--chain", "dig:findings", "decision-record")
    assert (done.returncode, done.stderr) == (0, "Wrote flows/study.py\n")
    assert authoring.check(project.root, "study") == []
    vendor = writer()
    report = await pyflow.run("study", args={"request": "?"}, vendor=vendor, project=project.root)
    assert report.status == "ok"
    skills = [each.request.get("skill") for each in report.records if each.kind == "agent"]
    assert skills == ["Dig deep.", None]


def test_a_chain_with_an_unknown_type_is_refused_and_a_missing_skill_is_told(project):
    with pytest.raises(UsageError, match="no document type 'sepc'"):
        authoring.new(project.root, "a", chain=["dig:sepc"])
    hides, lacks = authoring.new(project.root, "audit", chain=['pack:"dig":spec']).notes
    assert re.fullmatch(r"It hides .*/audit\.py", hides)
    assert lacks.startswith("It cannot run yet")
    assert authoring.check(project.root, "audit") == []


def test_commands_are_skills_for_each_mode_in_folders_that_may_be_one(project):
    (project.root / ".agents").mkdir()
    (project.root / ".claude").symlink_to(".agents")
    assert len(authoring.new(project.root, "ship", chain=["spec"], commands=True).paths) == 3
    for mode, start in ("spike", "run ship --json"), ("step", "run ship --step --json"):
        _, head, body = project.read(f".claude/skills/ship-{mode}/SKILL.md").split("---\n")
        assert yaml.safe_load(head)["name"] == f"ship-{mode}"
        assert f"pyflow {start}" in body


@pytest.mark.parametrize(
    ("name", "skill"), [("my_flow", "my-flow"), ("_Big--Café_", "big-cafe"), ("v2", "v2")]
)
def test_a_skill_has_a_valid_name_and_runs_the_flow_by_its_own(project, name, skill):
    authoring.new(project.root, name, commands=True)
    _, head, body = project.read(f".agents/skills/{skill}-spike/SKILL.md").split("---\n")
    assert yaml.safe_load(head)["name"] == f"{skill}-spike"
    assert f"pyflow run {name} --json" in body


def test_a_name_that_no_skill_can_have_writes_nothing(project):
    with pytest.raises(UsageError, match="cannot name a skill"):
        authoring.new(project.root, "監査", commands=True)
    assert list(project.root.iterdir()) == []


def test_list_gives_the_flow_that_run_would_find_and_runs_none(project):
    project.write(
        "flows/audit.py",
        '''
        """Mine."""
        raise SystemExit(7)
        async def main(path, depth: Annotated[int, Field(ge=1)] = 2, *, tag: str | None = None): ...
        ''',
    )
    project.write("flows/helper.py", "X = 1")
    project.write("flows/_private.py", "async def main(): ...")
    project.write(".agents/flows/broken.py", "\nasync def main(:")
    project.write(Path.home() / ".pyflow/flows/daily.py", 'async def main():\n    "Every day."')
    flows = {each["name"]: each for each in project.cli("list").json}
    assert {name: each["origin"] for name, each in flows.items()} == {
        "audit": "project",
        "broken": "project",
        "daily": "user",
        **dict.fromkeys(
            ["backlog", "branch_review", "feature", "migrate", "research", "until_green"], "shipped"
        ),
    }
    assert (flows["audit"]["description"], flows["daily"]["description"]) == ("Mine.", "Every day.")
    assert [tuple(each.values()) for each in flows["audit"]["arguments"]] == [
        ("path", None, None, True),
        ("depth", "int", "2", False),
        ("tag", "str | None", "None", False),
    ]
    assert flows["broken"]["problem"].startswith("line 2: ")
