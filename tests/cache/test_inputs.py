"""When the files make a hit, and when a miss."""

import os
from functools import partial

import pytest

from pyflow._effects.cache_views import Views
from pyflow._workspace.snapshots import Tree
from tests.support import reader


async def test_a_call_misses_for_what_it_used_and_says_so(project):
    asked = ("read a.py", "read none.py", "ls src", "rg src needle", "run pytest")
    assert await project.misses(*asked) == ["new"] * 5
    assert await project.misses(*asked) == [None] * 5
    opaque = "opaque: ran pytest"

    project.write("src/c.py", "hay = 4\n")
    assert await project.misses(*asked) == [None, None, None, None, opaque]

    project.write("a.py", "a = 2\n")
    project.write("none.py", "")
    project.write("src/d.py", "NEEDLE")
    changed = ["a.py changed", "none.py changed", "src/d.py changed", "src/d.py changed"]
    assert await project.misses(*asked) == [*changed, opaque]

    # Each state of the files keeps its entry.
    project.git("stash", "-u")
    assert await project.misses(*asked) == [None] * 5

    project.write("src/CLAUDE.md", "Be brief.")
    assert await project.misses(*asked) == ["src/CLAUDE.md changed"] * 5


async def test_an_edit_that_keeps_size_and_time_is_a_miss(project):
    asked, file = ("read src/b.py", "rg src needle", "run it"), project.root / "src/b.py"
    await project.ask(*asked)
    before = file.stat()
    file.write_text("needle = 3\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert all(await project.misses(*asked))


async def test_another_clone_and_a_worktree_get_hits(project):
    asked = ("read a.py", "find src", "grep . needle", "run it", "where")
    await project.ask(*asked)
    other = project.clone("elsewhere")
    (other.root / "a.py").chmod(0o600)
    assert await other.misses(*asked) == [*[None] * 4, "its answer names another folder"]
    report = await other.night("""
        async def main():
            async with worktree("tree"):
                return await agent("read a.py")
    """)
    assert (report.status, report.cache.hits, reader.calls) == ("ok", 1, [])


async def test_a_run_does_not_keep_a_view_of_every_worktree(project, monkeypatch):
    held, take = [], Views.take

    async def counted(views, tree):
        taken = await take(views, tree)
        held.append(len(views._latest))
        return taken

    await project.ask("grep . a", "grep . b")
    monkeypatch.setattr(Views, "take", counted)
    await project.night("""
        async def main():
            for name in "ab":
                async with worktree(name):
                    await agent(f"grep . {name}")
    """)
    assert held == [1, 1]


async def test_ignored_files_count_for_a_search_that_goes_through_them(project):
    project.write("src/build/gen.py", "needle")
    project.write("src/run.log", "hay")
    asked = ("grep src needle", "rg src needle", "rg src/build needle", "find src")
    await project.ask(*asked)
    project.write("src/run.log", "more hay")
    project.write("src/build/gen.py", "needle, again")
    generated = "src/build/gen.py changed"
    assert await project.misses(*asked) == [generated, None, generated, None]
    project.write("src/new.log", "needle")
    new = "src/new.log changed"
    assert await project.misses(*asked) == [new, new, None, new]


async def test_a_file_that_was_missing_may_come_as_an_ignored_one_or_a_folder(project):
    asked = ("read x.log", "read build", "ls build")
    await project.ask(*asked)
    project.write("x.log", "")
    project.write("build/out", "")
    assert await project.misses(*asked) == ["x.log changed", "build changed", "build/out changed"]


async def test_a_link_stands_for_what_it_leads_to(project):
    def link(name, to):
        (project.root / name).unlink(missing_ok=True)
        (project.root / name).symlink_to(to)

    project.write("other/none.py", "here")
    link("first", "second"), link("second", "a.py"), link("lib", "src")
    link("other/alias.py", "../a.py")
    asked = ("read first", "read lib/none.py", "grep other a")
    await project.ask(*asked)
    assert await project.misses(*asked) == [None] * 3
    link("second", "src/c.py"), link("lib", "other")
    assert await project.misses(*asked) == ["first, second changed", "lib/none.py changed", None]
    project.write("a.py", "a = 2\n")
    assert await project.misses("grep other a") == ["other/alias.py changed"]


async def test_what_snapshots_do_not_cover_is_not_stored(project):
    project.write("run.log", "")
    report = await project.ask("read run.log", "web x", "read ../outside", "ls .git")
    assert report.cache.stored == 0 and not project.entries()
    reasons = [call.not_stored for call in report.records]
    assert reasons[:2] == ["it read run.log, which snapshots do not cover", "it used the web"]
    assert "outside the tree" in reasons[2] and ".git" in reasons[3]


@pytest.mark.parametrize("prompt", ["read src/b.py", "rg src needle", "run it"])
async def test_an_input_that_changes_while_the_call_runs_keeps_it_out(project, prompt):
    def there_and_back():
        project.write("src/b.py", "other")
        project.write("src/b.py", "needle = 2\n")

    for edit in (there_and_back, (project.root / "src/b.py").unlink):
        reader.meanwhile.append(edit)
        [call] = (await project.ask(prompt)).records
        assert call.not_stored == "src/b.py changed while it ran"
    reader.meanwhile.append(partial(project.write, "src/b.py", "needle"))
    assert (await project.ask(prompt)).cache.stored == 0
    reader.meanwhile.append(partial(project.write, "a.py", "another file"))
    assert (await project.ask(prompt)).cache.stored == (prompt != "run it")


async def test_the_runs_own_writes_are_seen_by_the_next_look_up(project):
    source = """
        async def main(text: str):
            before = await agent("rg src needle")
            await write_text("src/d.py", text)
            return before, await agent("rg src needle; read a.py")
    """
    first = await project.night(source, args={"text": "hay"})
    (project.root / "src/d.py").unlink()
    second = await project.night(args={"text": "needle"})
    assert reader.calls == ["rg src needle; read a.py"] and first.result[1] != second.result[1]


async def test_named_inputs_take_the_place_of_what_is_seen(project):
    project.write("run.log", "one")
    named = {"inputs": ["run.log", "src", "docs/**/*.md"]}
    ask = partial(project.misses, "run pytest; read a.py; read run.log", options=named)
    await ask()
    project.write("a.py", "changed")
    project.write("docs/build/x.md", "")
    project.write("docs/x.txt", "")
    assert await ask() == [None]
    for path in ("run.log", "src/c.py", "docs/deep/x.md"):
        project.write(path, "changed")
        assert await ask() == [f"{path} changed"]

    blind = partial(project.misses, "say it", options={"inputs": ["a.py"], "access": "none"})
    await blind()
    project.write("a.py", "again")
    assert await blind() == ["a.py changed"]

    report = await project.night(args={"prompts": ["say it"], "options": {"inputs": ["../x"]}})
    assert "'../x' is not a path or a glob below the top" in report.error.message


async def test_a_resume_goes_by_named_inputs_too(project):
    project.write("run.log", "one")
    ask = partial(project.ask, "read a.py", options={"inputs": ["run.log"]}, cache=False)
    await ask(run_dir=project.run_dir)
    project.write("a.py", "changed")
    assert (await ask(run_dir=project.run_dir)).calls.live == 0
    project.write("run.log", "two")
    assert [call.why for call in (await ask(run_dir=project.run_dir)).records] == [
        "run.log changed"
    ]


@pytest.mark.parametrize("in_project", [True, False])
async def test_all_of_a_skills_folder_is_an_input(project, in_project):
    folder = f"{project.root if in_project else os.environ['HOME']}/.claude/skills/review"
    project.write(f"{folder}/SKILL.md", "Follow the list.")
    project.write(f"{folder}/more/list.md", "one")
    ask = partial(project.misses, f"read {folder}/SKILL.md".replace(f"{project.root}/", ""))
    skill = {"skill": "review"}
    await ask(options=skill, run_dir=project.run_dir)
    assert await ask(options=skill) == [None]
    project.write(f"{folder}/more/list.md", "two")
    assert await ask(options=skill, run_dir=project.run_dir if in_project else None) == ["new"]


async def test_calls_share_snapshots_and_a_miss_adds_none(project, monkeypatch):
    taken, take = [], Tree.take
    monkeypatch.setattr(Tree, "take", lambda *args: taken.append(1) or take(*args))
    monkeypatch.setattr("pyflow._effects.cache_views._VIEW_SECONDS", 600)
    project.flow("""
        async def main():
            for n in range(5):
                await read_text("a.py")
                await agent(f"read a.py; rg src needle{n}")
    """)

    async def snapshots(**options):
        taken.clear()
        await project.night(**options)
        return len(taken)

    without = await snapshots(cache=False)
    assert await snapshots() == without
    assert await snapshots() == 2 and not reader.calls
    project.write("a.py", "changed")
    assert await snapshots() == without
