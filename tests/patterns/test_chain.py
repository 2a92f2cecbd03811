import pytest

from pyflow import Limits, UsageError
from pyflow._documents import SHIPPED
from pyflow.patterns import chain
from pyflow.patterns._catalogue import parse
from pyflow.testing import FakeVendor
from tests.patterns.test_panels import flow
from tests.patterns.writer import draft, writer

CHAIN = flow('chain("Export it", [(None, "spec"), (None, "plan"), (None, "change-summary")])')
MEMO = (
    "---\ndescription: A memo.\noptional: [PS]\n---\n## To\n<who>\n## Out of scope\n<what>\n## PS"
)


def labels(vendor):
    return [each.label for each in vendor.requests]


async def test_a_chain_runs_straight_through_and_logs_its_decisions(project):
    vendor = writer()
    report = await project.run(CHAIN, vendor)
    files = sorted(project.run_dir.glob("*.md"))
    names = ["01-spec.md", "02-plan.md", "03-change-summary.md", "04-spike-log.md"]
    assert [each.name for each in files] == names
    spec, plan, _, spike_log = (each.read_text() for each in files)
    assert [each.access for each in vendor.requests] == ["read", "read", "write"]
    assert spec in vendor.requests[1].prompt
    assert plan in vendor.requests[2].prompt
    assert spike_log == report.result["spike_log"]
    assert spike_log.count("**Which format?** CSV.") == 3
    assert parse("spike-log", SHIPPED["spike-log"]).check(spike_log)


async def test_a_document_that_lacks_a_section_is_repaired_in_its_conversation(project):
    def reply(request):
        whole = draft(vendor.requests[0].prompt)
        if len(vendor.requests) == 1:
            return {"document": whole["document"].replace("## Acceptance", "Acceptance")}
        return whole

    vendor = FakeVendor(reply)
    report = await project.run(flow('chain("R", [(None, "spec")])'), vendor)
    first, repair = vendor.requests
    assert (report.status, report.calls.total) == ("ok", 1)
    assert "missing or not filled in: ## Acceptance" in repair.prompt
    assert [each.prompt for each in repair.history] == [first.prompt]


async def test_a_document_that_is_never_whole_fails_and_is_no_checkpoint(project):
    report = await project.run(CHAIN, FakeVendor(lambda request: {"document": "# Spec"}))
    assert (report.status, report.records[-1].error["kind"]) == ("failed", "schema")
    assert list(project.run_dir.glob("*.md")) == []


async def test_editing_a_checkpoint_runs_what_follows_it_with_the_persons_text(project):
    await project.run(CHAIN, writer())
    (project.run_dir / "01-spec.md").write_text("No sections: just do it in JSON.")
    vendor = writer()
    report = await project.run(vendor=vendor)
    assert labels(vendor) == ["plan", "change-summary"]
    assert all("just do it in JSON" in each.prompt for each in vendor.requests)
    assert [each["edited"] for each in report.result["documents"]] == [True, False, False]
    assert "A person edited" in (project.run_dir / "04-spike-log.md").read_text()
    assert (await project.run(vendor=writer())).calls.live == 0


async def test_a_run_may_switch_modes(project):
    vendor = writer()
    report = await project.run(CHAIN, vendor, limits=Limits(max_agents=1))
    assert (report.status, labels(vendor)) == ("braked", ["spec"])
    report = await project.run(vendor=vendor, step=True, limits=Limits(max_agents=9))
    assert (report.status, report.pending[0].path[-10:]) == ("paused", "02-plan.md")
    report = await project.run(vendor=vendor, step=False)
    assert (report.status, labels(vendor)) == ("ok", ["spec", "plan", "change-summary"])


async def test_the_spike_log_waits_for_no_approval(project):
    asked = []
    report = await project.run(CHAIN, writer(), step=True, answers=lambda q: not asked.append(q))
    assert report.status == "ok"
    assert [each.split("'")[1] for each in asked] == ["spec", "plan", "change-summary"]


async def test_a_chain_can_be_dry_run(project):
    report = await project.run(CHAIN, dry_run=True)
    assert (report.status, report.calls.total) == ("ok", 3), report.error


@pytest.mark.parametrize("title", ["\ufeffa\r\nb\rc\0d\u2028é", "Video encoding: faster"])
async def test_whatever_an_agent_writes_is_not_taken_for_a_persons_edit(project, title):
    vendor = FakeVendor(lambda request: draft(request.prompt, title))
    report = await project.run(flow('chain("R\\r\\nS", [(None, "spec")])'), vendor)
    assert report.result["documents"][0]["edited"] is False


async def test_a_no_ends_the_chain(project):
    vendor = writer()
    report = await project.run(CHAIN, vendor, step=True, answers=lambda q: "plan" not in q)
    assert (report.error.type, labels(vendor)) == ("Rejected", ["spec", "plan"])


async def test_a_projects_types_add_to_those_that_ship_and_replace_them(project):
    project.write(".agents/documents/memo.md", "").write_text(MEMO, "utf-8-sig", newline="\r\n")
    project.write(".agents/documents/plan.md", "---\naccess: none\n---\n## Our way\n<how>")
    vendor = writer()
    steps = '[(None, "memo"), Step(None, "plan", "Be brief.", {"model": "big"})]'
    report = await project.run(flow(f'chain("R", {steps}, model="small")'), vendor)
    assert report.result["documents"][1]["text"] == "## Our way\nFilled in.\n"
    assert [(r.access, r.model) for r in vendor.requests] == [("read", "small"), ("none", "big")]
    assert "Be brief." in vendor.requests[1].prompt


async def test_an_unknown_type_in_the_last_step_costs_nothing(project):
    vendor = writer()
    report = await project.run(flow('chain("R", [(None, "spec"), (None, "paln")])'), vendor)
    assert "no document type 'paln'" in report.error.message
    assert vendor.requests == []


@pytest.mark.parametrize("given", [("R", []), ("R", ["spec"]), ("R", [("spec",)]), (1, [(0, 0)])])
async def test_a_chain_that_is_called_wrongly_shows_the_right_call(given):
    with pytest.raises(TypeError, match=r"write chain\(request, "):
        await chain(*given)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_template_passes_once_it_is_filled_in_and_not_before(name):
    kind = parse(name, SHIPPED[name])
    assert kind.description
    assert kind.check(draft(f"<template>\n{kind.template}\n</template>")["document"])
    with pytest.raises(ValueError, match=kind.required[-1]):
        kind.check(kind.template)


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("## To\nAll\n## Out of scope\nNone.", True),
        ("### 1. **to:**\r\nAll\r\n# Out of Scope ##\r\n### Later\r\nTea", True),
        ("## To\n```sh\n# a comment\n```\n## Out of scope\nNone.", True),
        ("## To\n\n## Out of scope\nNone.", False),
        ("## To\n```\n```sh\n## Out of scope\nNone.\n```", False),
        ("## To\nAll\n````\n```\n## Out of scope\nNone.\n````", False),
    ],
)
def test_what_counts_as_a_section(text, whole):
    if whole:
        assert parse("memo", MEMO).check(text) == text
    else:
        with pytest.raises(ValueError, match="missing or not filled in"):
            parse("memo", MEMO).check(text)


def test_frontmatter_may_have_quotes_and_comments():
    kind = parse("memo", "---\naccess: write  # it edits\ndescription: 'No. #1' # ok\n---\n## To")
    assert (kind.access, kind.description) == ("write", "No. #1")


def test_frontmatter_may_be_written_as_yaml_usually_is():
    head = "# ours\nname: memo\ndescription: >\n  Two: short\n  lines.\noptional:\n  - PS\n  - 'To'"
    kind = parse("memo", f"---\n{head}\n---\n## To\n## Body\n## PS")
    assert (kind.description, kind.required) == ("Two: short lines.", ["Body"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("## To", "begin with frontmatter"),
        ("---\n---\nText", "has no section"),
        ("---\nacess: write\n---\n## To", "The keys are"),
        ("---\naccess: all\n---\n## To", "none, read or write"),
        ("---\noptional: [Cc]\n---\n## To", "none of its sections"),
    ],
)
def test_a_bad_type_names_its_file_and_its_fault(text, words):
    with pytest.raises(UsageError, match=rf"\.agents/documents/memo\.md.*{words}"):
        parse("memo", text)
