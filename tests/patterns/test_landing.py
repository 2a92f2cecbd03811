"""`land`, on real repositories. Each tree's work is a shell command, and so is each mending."""

import subprocess

import pytest

from pyflow import AgentError
from pyflow.testing import FakeVendor

FLOW = """
    from pyflow.patterns import land

    async def one(name, work, check, tries):
        async with worktree(name) as tree:
            await command(["sh", "-c", work])
            await BOTH_HAVE_WORKED.wait()
            await asyncio.sleep(0.01 * (name == "b"))
            try:
                return await land(tree, f"Do {name}", check=["sh", "-c", check], tries=tries)
            except (MergeConflict, CommandError) as error:
                return [type(error).__name__, tree.branch]

    async def main(works: dict, check: str, tries: int):
        global BOTH_HAVE_WORKED
        BOTH_HAVE_WORKED = asyncio.Barrier(len(works))
        return await parallel(one(name, work, check, tries) for name, work in works.items())
"""


@pytest.fixture
def run(project):
    project.write("list", "one\n")
    project.flow(FLOW)
    project.commit()

    async def run(*mendings, check="true", tries=2, **works):
        left = list(mendings)

        def mend(request):
            if isinstance(mending := left.pop(0), Exception):
                raise mending
            subprocess.run(mending, shell=True, cwd=request.cwd, check=True)
            return "Mended."

        vendor, args = FakeVendor(mend), {"works": works, "check": check, "tries": tries}
        return await project.run(vendor=vendor, args=args, allow=["sh *"]), vendor.requests

    return run


@pytest.mark.slow
async def test_a_conflict_is_settled_and_markers_never_land(run, project):
    works = {"a": "echo a > list", "b": "echo b > list"}
    report, requests = await run("true", "echo ab > list", **works)
    assert (report.status, report.result) == ("ok", [[], ["Mended."] * 2])
    assert [each.label for each in requests] == ["settle b"] * 2
    assert project.git("log", "--format=%s").split("\n") == ["Do b", "Do a", "Work"]
    assert project.read("list") == "ab\n"
    report, requests = await run(**works)
    assert (report.status, requests, project.git("rev-list", "--count", "HEAD")) == ("ok", [], "3")


@pytest.mark.slow
async def test_work_that_merges_cleanly_and_fails_the_check_is_mended_before_it_lands(run, project):
    works = {"a": "git mv list items", "b": "echo 'cat list' > use"}
    check = "test ! -e use || sh use"
    report, [request] = await run("echo 'cat items' > use", check=check, **works)
    assert "cat: list: No such file" in request.prompt
    assert (report.status, project.read("use")) == ("ok", "cat items\n")
    assert project.git("log", "--format=%s", "--", "use") == "Do b"


@pytest.mark.parametrize(
    ("work", "error"), [("echo b > list", "MergeConflict"), ("echo b > bad", "CommandError")]
)
@pytest.mark.slow
async def test_with_no_tries_it_gives_up_and_the_work_stays_on_its_branch(
    run, project, work, error
):
    report, requests = await run(check="test ! -e bad", tries=0, a="echo a > list", b=work)
    raised, branch = report.result[1]
    assert (raised, requests, project.git("log", "-1", "--format=%s")) == (error, [], "Do a")
    assert "b" in project.git("show", f"{branch}:{work.split()[-1]}").split("\n")


@pytest.mark.slow
async def test_a_commit_made_during_the_check_is_checked_too_and_is_no_failure(run, project):
    commit = f"cd '{project.root}' && echo theirs > new && git add new && git commit -qm Theirs"
    report, requests = await run(check=f"test -e new || ({commit})", a="echo a > list")
    assert (report.status, requests) == ("ok", [])
    assert [each.label for each in report.records].count("check a") == 2
    assert project.git("log", "--format=%s").split("\n") == ["Do a", "Theirs", "Work"]


@pytest.mark.slow
async def test_what_the_hook_refuses_is_mended(run, project):
    project.write(".git/hooks/pre-commit", "#!/bin/sh\n! grep token list").chmod(0o755)
    report, [request] = await run("echo clean > list", a="echo my token > list")
    assert "my token" in request.prompt
    assert (report.status, project.read("list")) == ("ok", "clean\n")


@pytest.mark.slow
async def test_what_the_check_itself_changes_has_to_pass_it(run, project):
    check = "! grep formatted list && echo formatted > list"
    report, _ = await run(check=check, tries=0, a="echo a > list")
    assert (report.result[0][0], project.read("list")) == ("CommandError", "one\n")


@pytest.mark.slow
async def test_no_agent_is_sent_after_a_persons_uncommitted_work(run, project):
    project.write("list", "mine\n")
    report, requests = await run(a="echo a > list")
    assert (report.status, requests, project.read("list")) == ("partial", [], "mine\n")


@pytest.mark.slow
async def test_a_skipped_call_is_not_tried_again(run):
    report, requests = await run(AgentError("skipped", kind="skipped"), check="false", a="touch a")
    assert (report.error.type, len(requests)) == ("AgentError", 1)


async def test_it_refuses_a_tree_that_its_check_would_not_run_in(run, project):
    source = """
        from pyflow.patterns import land
        async def main():
            async with worktree("a") as tree:
                pass
            await land(tree, check=["true"])
    """
    assert "that tree's own `async with` block" in (await project.run(source)).error.message


@pytest.mark.slow
async def test_what_passed_only_with_another_branchs_files_does_not_land(project):
    project.commit()
    project.git("switch", "-qc", "feature")
    project.write("helper", "")
    project.commit()
    project.git("switch", "-q", "main")
    flow = """
        from pyflow.patterns import land

        async def main():
            async with worktree("t", base="feature") as tree:
                await write_text("d", "needs the helper")
                await land(tree, check=["cat", "helper"])
    """
    report = await project.run(flow, allow=["cat *"])
    assert "began with changes to helper" in report.error.message
    assert not (project.root / "d").exists()
