"""One run: what its page says of it, and what the owner can do to it."""

import re
import signal

import pytest
from playwright.sync_api import expect

from pyflow.errors import AgentError
from pyflow.testing import FakeVendor
from tests.support.project import finished
from tests.web.browser.finding import (
    button,
    figure,
    labels,
    link,
    panel,
    result,
    resume,
    row,
    show,
    status,
    tab,
)

pytestmark = pytest.mark.browser


def test_watch_a_live_run_open_a_call_and_approve_its_checkpoint(project, watch):
    source = """
        async def main():
            with phase("Draft"):
                draft = await agent("Plan. @await(go) @cost(0.25) @say(Step one)", label="draft")
            busy = asyncio.create_task(agent("@await(end)", label="busy"))
            built = await agent(f"@say(did {await checkpoint('plan', draft)})", label="build")
            await busy
            return built
    """
    page, process = watch(source, "--step")
    expect(row(page, "draft")).to_contain_class("is-running")
    row(page, "draft").click()
    expect(panel(page).locator(".part-prompt")).to_contain_text("Plan.")

    project.write("go", "")
    expect(panel(page).locator(".part-answer pre")).to_have_text("Step one")
    expect(panel(page)).to_contain_text("$0.25")
    for group, found in {"Running": "busy", "Waiting": "checkpoint plan"}.items():
        show(page, group).click()
        expect(labels(page)).to_have_text([found])
    show(page, "All").click()
    button(page, "Approve").click()
    expect(row(page, "build")).to_contain_class("is-ok")
    project.write("end", "")
    expect(result(page)).to_have_text("did Step one")
    assert finished(process).json["result"] == "did Step one"


def test_stop_edit_and_resume_tell_reused_replaced_and_failed_calls_apart(project, watch):
    source = """
        async def main():
            await agent("Same", label="kept")
            await agent("Before", label="edited")
            await agent("@hang()", label="last")
    """
    page, process = watch(source)
    expect(row(page, "last")).to_contain_class("is-running")
    button(page, "Stop").click()
    expect(status(page)).to_have_text("interrupted")
    expect(page.get_by_text("Its process died")).to_be_hidden()
    finished(process)

    changed = source.replace("Before", "After").replace("@hang()", "@stop(refusal)")
    project.flow(changed, "flows/shown.py")
    row(page, "edited").click()
    resume(page)
    expect(status(page)).to_have_text("failed")
    for label, state in {"kept": "reused", "edited": "done", "last": "failed"}.items():
        expect(row(page, label).get_by_role("img")).to_have_accessible_name(state)

    expect(panel(page).locator(".pill")).to_have_text("replaced")
    expect(panel(page).locator(".part-prompt pre")).to_have_text("Before")
    link(page, "Open the new call").click()
    expect(panel(page)).to_contain_text("Why it ran again: prompt changed")
    expect(panel(page).locator(".part-prompt pre")).to_have_text("After")
    why = row(page, "edited").get_by_text("again: prompt changed")
    assert why.evaluate("why => why.scrollWidth <= why.clientWidth")
    show(page, "Reused").click()
    expect(labels(page)).to_have_text(["kept"])


def test_a_run_that_does_not_stop_is_killed_and_says_what_is_known(project, watch):
    source = """
        async def main():
            await agent("@cost(0.25)", label="paid")
            await agent("@edit(half.txt) @hang()", access="write", label="cut short")
    """
    page, process = watch(source)
    row(page, "cut short").click()
    expect(panel(page).locator(".tool")).to_contain_text("edit half.txt")
    process.send_signal(signal.SIGSTOP)
    button(page, "Stop").click()
    button(page, "Kill").click()
    assert finished(process).returncode == -signal.SIGKILL

    notice = page.locator(".notice", has_text="Its process died")
    expect(notice).to_contain_text(re.compile(r"last heard at \d+:\d\d:\d\d.*the 1 call under way"))
    expect(figure(page, "Cost").locator("strong")).to_have_text("$0.25+")
    at_least = re.compile(r"s\+$")
    expect(figure(page, "Time").locator("strong")).to_have_text(at_least)
    expect(row(page, "cut short").locator(".figure")).to_have_text([at_least, "unknown"])

    expect(panel(page).locator(".file .path")).to_have_text("half.txt")
    button(panel(page), "Undo…").click()
    button(page.get_by_role("dialog"), "Undo").click()
    expect(panel(page)).to_contain_text("Its change has been taken out of the files")
    assert not (project.root / "half.txt").exists()


def test_a_cost_that_a_kill_cut_short_stays_a_lower_bound(project, watch):
    source = """
        async def main():
            await agent("@cost(0.25)", label="paid", access="none")
            await agent("@await(go) @cost(0.5)", label="cut short")
    """
    page, process = watch(source, "--max-cost", 10)
    expect(row(page, "cut short")).to_contain_class("is-running")
    expect(figure(page, "Cost").locator("strong")).to_have_text("$0.25")
    process.kill()
    finished(process)
    assert project.cli("show").json["unpriced_calls"] == 1
    project.write("go", "")
    assert project.cli("resume").json["status"] == "ok"

    expect(status(page)).to_have_text("ok")
    expect(figure(page, "Cost").locator("strong")).to_have_text("$0.75+")
    expect(figure(page, "Cost")).to_contain_text("$0.50 this attempt")
    expect(figure(page, "Time").locator("strong")).to_contain_text("+")
    expect(row(page, "cut short")).to_contain_text("$0.50+")
    link(page, "Runs").click()
    expect(page.locator(".run")).to_contain_text("$0.75+")


def test_calls_that_a_stopped_run_never_began_are_not_waiting(project, watch):
    source = "async def main(): await parallel(agent(f'{n} @hang()') for n in range(5))"
    page, process = watch(source, "--parallel", 2)
    counts = figure(page, "Calls").locator(".facts > *")
    expect(counts).to_have_text(["2 running", "3 waiting"])
    button(page, "Stop").click()
    expect(counts).to_have_text(["2 stopped", "3 not started"])
    expect(row(page, "4 @hang()")).to_contain_text("not started")
    finished(process)


@pytest.mark.parametrize("label", [None, "review"])
def test_a_call_whose_prompt_changed_links_to_the_old_call_for_its_item(project, run, visit, label):
    source = f"""
        async def main(paths: list[str]):
            await parallel(agent(f"List the bugs in {{path}}", label={label!r}) for path in paths)
    """
    first = run(source=source, args={"paths": ["cart.py", "tax.py"]})
    edited = source.replace("List the bugs", "Find every fault")
    run(source=edited, args={"paths": ["new.py", "tax.py", "cart.py"]}, run_dir=first.run_dir)
    page = visit(f"runs/{first.run_id}")
    expect(page.locator(".call .why")).to_have_text(["again: prompt changed"] * 2)
    for place, path in ((1, "tax.py"), (2, "cart.py")):
        page.locator(".call").nth(place).click()
        expect(panel(page).locator(".part-prompt pre")).to_have_text(f"Find every fault in {path}")
        link(page, "Open the earlier call").click()
        expect(panel(page).locator(".part-prompt pre")).to_have_text(f"List the bugs in {path}")


def test_what_fell_short_is_not_green_and_is_marked_if_it_is_reused(visit, ran):
    source = """
        async def main():
            await command(["true"], label="passes")
            await command(["false"], label="fails", check=False)
            await checkpoint("plan", "Do it")
    """
    page = visit(ran(source, "--step", "--allow", "true", "--allow", "false"))
    expect(row(page, "fails").get_by_role("img")).to_have_accessible_name("failed")
    button(page, "Reject").click()
    expect(status(page)).to_have_text("failed")
    states = {"passes": "reused", "fails": "reused", "checkpoint plan": "rejected"}
    for label, state in states.items():
        expect(row(page, label).get_by_role("img")).to_have_accessible_name(state)
    red = page.locator(".figures .bad").evaluate("each => getComputedStyle(each).color")
    for label, remark in {"fails": "exit code 1", "checkpoint plan": "rejected"}.items():
        expect(row(page, label).get_by_text(remark)).to_have_css("color", red)
    expect(figure(page, "Calls").locator(".facts > *")).to_have_text(["2 reused", "1 failed"])
    row(page, "fails").click()
    expect(panel(page).locator(".pill")).to_have_text(["failed", "reused from attempt 1"])


def test_a_braked_run_counts_its_calls_one_way_and_resumes_with_a_higher_limit(visit, ran):
    source = "async def main(): return len(await parallel(agent(str(n)) for n in range(4)))"
    page = visit(ran(source, "--max-agents", 2))
    expect(page.locator(".notice")).to_contain_text("Braked: the limit of 2 agent calls is reached")
    expect(figure(page, "Calls").locator("strong, .facts > *")).to_have_text(
        ["4", "2 done", "2 braked"]
    )
    for group, count in {"All": 4, "Done": 2, "Braked": 2, "Failed": 0}.items():
        expect(show(page, group)).to_have_text(f"{group} {count}")

    button(page, "Resume…").click()
    expect(page.get_by_label("Agent call limit")).to_have_value("4")
    expect(page.get_by_role("dialog").locator("summary")).to_have_text(
        ["2Would run", "2Would be reused"]
    )
    page.keyboard.press("Enter")
    expect(result(page)).to_have_text("4")


def test_a_cost_that_is_unknown_is_never_shown_as_nothing(project, visit, ran):
    source = """
        async def main():
            with phase("Work"):
                await agent("@usage(100,10)", label="unpriced")
    """
    place = ran(source)
    project.flow(
        source.replace('"unpriced")', '"unpriced"), await agent("silent")'), "flows/shown.py"
    )
    project.cli("resume")
    page = visit(place)
    row(page, "silent").click()
    expect(figure(page, "Cost")).to_contain_text("unknown this attempt")
    expect(panel(page).locator(".call-facts")).to_contain_text("Costunknown")
    assert "$" not in page.locator("main").inner_text()
    link(page, "Runs").click()
    expect(page.locator(".run")).to_contain_text("unknown")


def test_calls_are_found_by_prompt_and_error_and_sorted_by_cost_and_time(visit, ran):
    source = """
        async def main():
            await agent("About Émile @cost(0.2)", label="a")
            await agent("@cost(0.1) @sleep(2)", label="b")
            await agent("@cost(0.3)", label="c")
            await read_text("absent.txt")
    """
    page, lost = visit(ran(source)), re.compile("absent.txt")
    for text, found in {"éMILE": ["a"], "there is no": [lost], "": [*"abc", lost]}.items():
        page.get_by_label("Find a call").fill(text)
        expect(labels(page)).to_have_text(found)
    button(page, "Sort by cost").click()
    expect(labels(page)).to_have_text([*"cab", lost])
    button(page, "Sort by time").click()
    expect(button(page, "Sort by time")).to_have_attribute("aria-pressed", "true")
    times = page.locator(".call .figure:not(.wide)").all_inner_texts()
    assert times == sorted(times, key=lambda time: -float(time.removesuffix("s")))


def test_a_child_run_hangs_under_its_parent_and_its_call(visit, ran):
    source = "async def main(): await command(['pyflow', 'run', 'secret'], label='delegate')"
    ran(source, "--allow", "pyflow *")
    page = visit()
    expect(page.locator(".run strong")).to_have_text(["shown", "secret"])
    expect(page.locator(".run:has(.branch) strong")).to_have_text("secret")
    link(page, "shown").click()
    tab(page, "Child runs")
    expect(page.locator(".run strong")).to_have_text("secret")
    tab(page, "Calls")
    expect(row(page, "delegate")).to_contain_text("1 child run")
    row(page, "delegate").click()
    link(panel(page), "secret").click()
    expect(page.get_by_text("Started by")).to_be_visible()


def test_runs_are_filtered_and_back_finds_the_place_again(run, visit):
    def refuse(request):
        raise AgentError("No", kind="refusal")

    failed = run(vendor=FakeVendor(refuse))
    run("secret")
    ids = [run().run_id for _ in range(8)]
    page = visit(viewport={"width": 1000, "height": 300})
    page.get_by_label("Status").select_option("failed")
    expect(page.locator(".run .id")).to_have_text([failed.run_id])
    page.get_by_label("Flow").select_option("secret")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.get_by_label("Status").select_option("ok")
    expect(page.locator(".run strong")).to_have_text(["secret"])

    page.get_by_label("Flow").select_option("shown")
    expect(page.locator(".run")).to_have_count(8)
    link(page, ids[0]).scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 100
    link(page, ids[0]).click()
    expect(status(page)).to_have_text("ok")
    page.go_back()
    expect(page.get_by_label("Flow")).to_have_value("shown")
    expect(link(page, ids[0])).to_be_in_viewport()
    assert page.evaluate("scrollY") == scrolled
