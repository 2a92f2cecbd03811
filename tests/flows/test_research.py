import zlib
from pathlib import Path

from markdown_it import MarkdownIt

import pyflow
from pyflow import AgentError
from pyflow.testing import FakeVendor, calls

SOURCE = (Path(__file__).parents[2] / "flows/research.py").read_text()
DOWN = AgentError("signed out", kind="auth")


def claim(statement, url="https://tides.test/noon"):
    return {"statement": statement, "url": url, "quote": "at noon"}


def skeptic(request):
    reason = f"Read it ({zlib.crc32(request.prompt.encode())})."
    return {"reason": reason, "holds": "never" not in request.prompt}


ANSWERS = {
    "split": ["When?", "Why?"],
    "search 1 *": [claim("It is at noon."), claim("It is never.")],
    "search 2 primary": [claim("The moon pulls.", "https://tides.test/moon")],
    "search *": [],
    "check *": skeptic,
    "report": [{"text": "At noon, by the moon.", "cites": [1, 2]}],
}


async def research(project, answers=None, source=SOURCE, allow=("web",)):
    project.write("flow.py", "").write_text(source)
    vendor = FakeVendor(
        (answers or {}) | {k: v for k, v in ANSWERS.items() if k not in (answers or {})}
    )
    return await project.run(vendor=vendor, args={"question": "High tide?"}, allow=allow)


def page(report):
    return Path(report.artifacts["research.md"]).read_text()


async def test_the_answer_cites_what_held_and_an_edit_to_a_check_pays_for_no_search(project):
    report = await research(project)
    assert [each["statement"] for each in report.result["refuted"]] == ["It is never."]
    assert "never" not in calls(report, "report")[0].prompt
    assert page(report).startswith(
        "# High tide?\n\nAt noon, by the moon. [1] [2]\n\n## Sources\n\n"
        '1. It is at noon. <https://tides.test/noon> "at noon"\n2. The moon pulls.'
    )
    on_the_web = {each.label.split()[0] for each in calls(report) if each.request.get("web")}
    assert on_the_web == {"search", "check"}

    report = await research(project, source=SOURCE.replace("Does it say this?", "Is it there?"))
    live = sorted(each.label for each in calls(report) if not each.reused)
    assert live == ["check 1.1 support", "check 1.2 support", "check 2.1 support", "report"]


async def test_a_claim_that_was_not_checked_is_not_used_and_a_failure_is_told(project):
    report = await research(project, {"check * dispute": DOWN, "search 2 recent": DOWN})
    assert report.status == "failed" and "no claim was confirmed" in report.error.message
    assert "## Unverified\n\n- It is at noon." in page(report)
    assert "- search 2 recent: signed out" in page(report)


async def test_a_citation_of_no_source_is_sent_back(project):
    report = await research(project, {"report": [{"text": "So.", "cites": [3]}]})
    assert calls(report, "report")[0].cause == "schema" and "## Sources" in page(report)


async def test_what_agents_say_stays_text(project):
    texts = [
        "![x](http://a.test) <b>&amp; `c` *d* www.a.test\n# e",
        "1. one",
        "- a",
        "[1]: /x",
        "---",
    ]
    answers = {
        "search 1 *": [claim(texts[0], "https://a.test/><img>")],
        "report": [{"text": text, "cites": [1]} for text in texts],
    }
    tokens = MarkdownIt().parse(page(await research(project, answers)))
    lines = [token.children for token in tokens if token.type == "inline"]
    for text, [shown] in zip(texts, lines[1:], strict=False):
        assert (shown.type, shown.content) == ("text", f"{' '.join(text.split())} [1]")
    links = [each.attrs["href"] for line in lines for each in line if each.attrs]
    assert links == ["https://a.test/%3E%3Cimg%3E", "https://tides.test/moon"]


async def test_it_needs_the_grant_and_a_dry_run_says_so(project):
    assert "--allow web" in (await research(project, allow=())).error.message
    options = {"args": {"question": "Why?"}, "project": project.root, "dry_run": True}
    report = await pyflow.run("research", **options)
    assert report.status == "ok" and calls(report, "report")
    assert {grant for each in report.records for grant in each.missing_grants} == {"web"}
