import pytest

from pyflow import Limits
from tests.support.vendors import Scripted, by_prompt

EACH = """
    async def change(item):
        async with worktree(NAME) as tree:
            await agent(item, access="write")
            diff = await tree.diff()
            try:
                await tree.merge()
            except MergeConflict as error:
                return error.paths, tree.branch
            return diff
    async def main(items: list[str]):
        return await parallel(map(change, items))
""".replace("NAME", "item")


def editor(**options):
    """An agent for which the prompt `a.txt=one` means: add that line to that file."""

    def reply(request, emit):
        name, _, line = request.prompt.partition("=")
        with (request.cwd / name).open("a") as file:
            file.write(f"{line}\n")
        return "done"

    return Scripted(reply, **options)


@pytest.fixture
def repo(project):
    project.write("a.txt", "")
    project.write(".gitignore", "flow.py\n")
    project.commit()
    return project


def tidy(repo):
    return (
        repo.git("status", "--short") == "" and len(repo.git("worktree", "list").splitlines()) == 1
    )


async def test_a_worktree_forks_from_head_and_leaves_the_checkout_alone(repo):
    repo.git("switch", "-qc", "feature")
    repo.write("on-feature.txt", "committed")
    repo.commit()
    repo.write("on-feature.txt", "dirty")
    flow = """
        async def main():
            async with worktree("--upload-pack=x; $(rm) ../é") as tree:
                await write_text("new.txt", "work")
                return await read_text("on-feature.txt"), await glob("*.txt"), tree.branch
    """
    text, files, branch = (await repo.run(flow)).result
    assert (text, files) == ("committed", ["a.txt", "new.txt", "on-feature.txt"])
    assert (repo.git("status", "--short"), repo.read("on-feature.txt")) == (
        "M on-feature.txt",
        "dirty",
    )
    assert repo.git("show", f"{branch}:new.txt") == "work"


async def test_merges_land_one_by_one_and_a_resume_repeats_none(repo):
    items = ["a.txt=one", "b.txt=two", "c.txt=three"]
    report = await repo.run(EACH, editor(), args={"items": items})
    assert "+++ b/b.txt\n@@ -0,0 +1 @@\n+two\n" in report.result[1]
    assert all(record.reused for record in (await repo.run(args={"items": items[::-1]})).records)
    assert [repo.read(f"{name}.txt") for name in "abc"] == ["one\n", "two\n", "three\n"]
    assert (tidy(repo), repo.git("branch")) == (True, "* main")


async def test_a_conflict_changes_nothing_and_keeps_the_work_on_its_branch(repo):
    vendor = editor(latency=by_prompt(**{"a.txt=two": 100}))
    paths, branch = (
        await repo.run(EACH, vendor, args={"items": ["a.txt=one", "a.txt=two"]})
    ).result[1]
    assert (paths, repo.read("a.txt"), tidy(repo)) == (["a.txt"], "one\n", True)
    assert repo.git("show", f"{branch}:a.txt") == "two"


@pytest.mark.slow
async def test_uncommitted_work_in_the_way_is_a_conflict_that_a_resume_retries(repo):
    repo.write("a.txt", "mine")
    report = await repo.run(EACH, editor(), args={"items": ["a.txt=one"]})
    assert (report.result[0][0], repo.read("a.txt")) == (["a.txt"], "mine")
    repo.git("restore", "a.txt")
    report = await repo.run()
    assert (report.calls.live, repo.read("a.txt"), tidy(repo)) == (0, "one\n", True)


async def test_a_closed_tree_comes_back_for_an_edited_call(repo):
    await repo.run(EACH, editor(), args={"items": ["a.txt=one"]})
    await repo.run(EACH.replace("agent(item", "agent(item + '!'"), editor())
    assert (repo.read("a.txt"), tidy(repo)) == ("one\none!\n", True)


async def test_work_survives_a_brake_inside_the_tree(repo):
    flow = EACH.replace("diff = ", "await agent('a.txt=more', access='write'); diff = ")
    braked = await repo.run(
        flow, editor(), args={"items": ["a.txt=one"]}, limits=Limits(max_agents=1)
    )
    assert (braked.status, repo.read("a.txt")) == ("braked", "")
    await repo.run(vendor=editor(), limits=Limits(max_agents=2))
    assert (repo.read("a.txt"), tidy(repo)) == ("one\nmore\n", True)


async def test_a_new_item_is_not_handed_an_old_items_unnamed_tree(repo):
    flow = EACH.replace("worktree(item)", "worktree()").replace("await tree.merge()", "pass")
    await repo.run(flow, editor(), args={"items": ["old.txt=x"]})
    report = await repo.run(vendor=editor(), args={"items": ["new.txt=y"]})
    assert ("new.txt" in report.result[0], "old.txt" in report.result[0]) == (True, False)


async def test_a_project_inside_a_repository_gets_its_own_folder_of_the_tree(project):
    inner = type(project)(project.root / "inner")
    inner.run_dir = project.run_dir
    inner.write("a.txt", "")
    project.commit()
    await inner.run(EACH, editor(), args={"items": ["a.txt=one"]})
    assert inner.read("a.txt") == "one\n"


async def test_without_a_repository_it_says_so(project):
    report = await project.run(EACH, args={"items": ["a"]})
    assert "needs a git repository" in report.error.message
