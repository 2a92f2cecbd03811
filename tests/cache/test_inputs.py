"""When the files make a hit, and when a miss."""

import os
import re
from functools import partial
from unittest.mock import ANY

import pytest

from pyflow._files.snapshots import Tree
from tests.cache.conftest import EACH
from tests.support import reader

pytestmark = pytest.mark.slow


async def test_a_call_misses_for_what_it_used_and_says_so(project):
    asked = ("read a.py", "read none.py", "ls src", "rg src needle")
    assert await project.misses(*asked) == ["new"] * 4
    assert await project.misses(*asked) == [None] * 4

    project.write("src/c.py", "hay = 4\n")
    assert await project.misses(*asked) == [None] * 4

    project.write("a.py", "a = 2\n")
    project.write("none.py", "")
    project.write("src/d.py", "NEEDLE")
    changed = ["a.py changed", "none.py changed", "src/d.py changed", "src/d.py changed"]
    assert await project.misses(*asked) == changed

    # Each state of the files keeps its entry.
    project.git("stash", "-u")
    assert await project.misses(*asked) == [None] * 4

    project.write("src/CLAUDE.md", "Be brief.")
    assert await project.misses(*asked) == ["src/CLAUDE.md changed"] * 4


async def test_an_edit_that_keeps_size_and_time_is_a_miss(project):
    asked, file = ("read src/b.py", "rg src needle"), project.root / "src/b.py"
    await project.ask(*asked)
    before = file.stat()
    file.write_text("needle = 3\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert all(await project.misses(*asked))


async def test_another_clone_and_a_worktree_get_hits(project):
    asked = ("read a.py", "find src", "grep . needle", "$ git log", "where")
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


async def test_ignore_rules_count_wherever_they_stand(project):
    project.write(".ignore", "!build/\n")
    project.write("src/build/gen.py", "needle")
    await project.ask("rg src needle")
    project.write("src/build/gen.py", "needle, again")
    assert await project.misses("rg src needle") == ["src/build/gen.py changed"]
    project.write("src/notes", "needle")
    await project.ask("rg src needle")
    project.write(".git/info/exclude", "notes\n")
    assert await project.misses("rg src needle") == ["src/notes changed"]


async def test_history_depends_on_the_mailmap_the_clones_depth_and_submodules(project):
    for _ in range(2):
        project.git("commit", "--allow-empty", "-m", "more")
    project.git(
        "-c", "protocol.file.allow=always", "submodule", "add", project.root.as_uri(), "lib"
    )
    project.commit()
    await project.ask("$ git log", "$ git status -s")
    project.git("-C", "lib", "checkout", "HEAD~")
    assert await project.misses("$ git status -s") == ["the submodules' commits changed"]
    project.write(".mailmap", "Another <a@example.org>\n")
    assert await project.misses("$ git log") == [".mailmap changed"]
    for commit in project.git("rev-list", "-2", "HEAD").split():
        project.write(".git/shallow", f"{commit}\n")
        assert "the clone's depth" in (await project.misses("$ git log"))[0]


async def test_a_resume_sees_a_mode_that_was_listed(project):
    await project.ask("$ ls -l src", run_dir=project.run_dir)
    (project.root / "src/b.py").chmod(0o755)
    assert (await project.ask("$ ls -l src", run_dir=project.run_dir)).calls.live == 1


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
    assert await project.misses(*asked) == ["first, second changed", "lib changed", None]
    project.write("a.py", "a = 2\n")
    assert await project.misses("grep other a") == ["other/alias.py changed"]


async def test_what_cannot_be_checked_is_not_stored(project):
    reasons = {
        "web x": "it used the web",
        "run pytest": "it is opaque (ran pytest), and names no inputs",
        "ls .git": "it looked in .git, which belongs to git or to pyflow",
        "$ git log --since=yesterday": "it used git's settings, its reflog or the date",
        "$ git -C .. log": f"it used git in {project.root}/.., which is another repository",
        "read /proc/uptime": "it read /proc/uptime, which is no file",
    }
    report = await project.ask(*reasons)
    assert {call.prompt: call.not_stored for call in report.records} == reasons
    assert not project.entries()


async def test_each_way_of_looking_around_misses_for_a_related_edit_only(project):
    of_src = (
        "$ ls -l src",
        "$ grep -rv hay src",
        "$ find src -name '*.py' | xargs wc -l",
        "$ find src -name '*.py' -exec cat {} +",
        "$ for f in src/*.py; do head -1 $f; done",
        "$ diff <(cat src/b.py) /dev/null",
        "$ git diff -- src",
        "$ git blame src/b.py",
    )
    of_names, of_head = "$ find . -name '*.py'", "$ git log -p"
    asked = (*of_src, of_names, of_head, "$ git status")
    await project.ask(*asked)
    project.write(".git/info/exclude", "__pycache__")
    project.write("__pycache__/a.pyc", "")
    project.write("x.log", "")
    assert await project.misses(*asked) == [None] * 11
    project.write("a.py", "unrelated")
    assert await project.misses(*asked) == [*[None] * 10, "a.py changed"]
    project.write("src/b.py", "related")
    assert await project.misses(*asked) == [*["src/b.py changed"] * 8, None, None, ANY]
    project.write("new.py", "")
    project.commit()
    assert await project.misses(of_names, of_head) == ["new.py changed", "HEAD changed"]


async def test_files_that_no_snapshot_has_are_inputs_for_the_cache_and_a_resume(project, tmp_path):
    outside = tmp_path / "elsewhere"
    asked = ("read x.log", "grep build a", f"read {outside}/a", f"ls {outside}")
    for path in ("x.log", "build/a", f"{outside}/a"):
        project.write(path, "a")
    resume = partial(project.ask, *asked, run_dir=project.run_dir, cache=False)
    await project.ask(*asked)
    await resume()
    assert await project.misses(*asked) == [None] * 4 and (await resume()).calls.live == 0
    for path in ("x.log", "build/b", f"{outside}/a", f"{outside}/b"):
        project.write(path, "a changed")
    assert all(await project.misses(*asked)) and (await resume()).calls.live == 4


@pytest.mark.parametrize("is_a_hit", [False, True])
async def test_a_resume_sees_ignored_files_that_come_or_were_only_measured(project, is_a_hit):
    project.write("old.log", "")
    project.write("AGENTS.md", "")
    project.write(".git/info/exclude", "AGENTS.md")
    asked = ("read new.log", "$ ls -l old.log", "$ test -f new.log", "say hi")
    resume = partial(project.ask, *asked, run_dir=project.run_dir)
    await project.ask(*asked, cache=is_a_hit)
    await resume()
    project.write("old.log", "longer")
    project.write("new.log", "")
    assert (await resume(cache=False)).calls.live == 3
    project.write("AGENTS.md", "Be brief.")
    assert (await resume(cache=False)).calls.live == 4


async def test_a_resume_goes_by_revisions_but_for_the_runs_own_commits(project):
    project.flow("""
        async def main():
            await agent("$ git log; git status -s; git branch")
            await command(["git", "commit", "--allow-empty", "-m", "its own"])
            async with worktree("tree") as tree:
                await agent("$ git log")
                await write_text("new.py", "")
                await tree.merge("another of its own")
    """)
    project.commit()
    resume = partial(project.night, run_dir=project.run_dir, cache=False, allow=["git *"])
    assert (await resume()).status == "ok"
    assert ((await resume()).status, reader.calls) == ("ok", [])
    project.git("commit", "--allow-empty", "-m", "a teammate's")
    report = await resume()
    assert report.status == "paused" and report.stale[0].why.startswith("HEAD")


async def test_a_project_in_a_subfolder_depends_on_what_it_read_beside_it(project):
    inner = type(project)(project.root / "inner")
    inner.flow(EACH)
    inner.configure()
    project.commit()
    asked = ("read ../a.py", "$ git status -s", "$ grep -rl needle ../src")
    await inner.ask(*asked)
    project.write("x.log", "")
    assert await inner.misses(*asked) == [None] * 3
    project.write("a.py", "changed")
    project.write("src/c.py", "needle")
    assert await inner.misses(*asked) == [
        "../a.py changed",
        "../a.py, ../src/c.py changed",
        "../src/c.py changed",
    ]


@pytest.mark.parametrize("prompt", ["read src/b.py", "rg src needle"])
async def test_an_input_that_changes_while_the_call_runs_keeps_it_out(project, prompt):
    def there_and_back():
        project.write("src/b.py", "other")
        project.write("src/b.py", "needle = 2\n")

    night = partial(project.night, args={"prompts": [prompt]})
    for edit in (there_and_back, (project.root / "src/b.py").unlink):
        reader.meanwhile.append(edit)
        [call] = (await night()).records
        assert re.fullmatch("src(/b.py)? changed while it ran", call.not_stored)
    reader.meanwhile.append(partial(project.write, "src/b.py", "needle"))
    assert (await night()).cache.stored == 0
    reader.meanwhile.append(partial(project.write, "a.py", "another file"))
    assert (await project.ask(prompt)).cache.stored == 1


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
    assert await ask(options=skill, run_dir=project.run_dir) == ["new"]


async def test_hits_share_a_snapshot(project, monkeypatch):
    asked = [f"read a.py; rg src needle{n}" for n in range(20)]
    await project.ask(*asked)
    monkeypatch.setattr("pyflow._effects.caching._SHARED_SECONDS", 600)
    taken, take = [], Tree.take
    monkeypatch.setattr(Tree, "take", lambda *args: taken.append(1) or take(*args))
    assert (await project.ask(*asked)).cache.hits == 20 and len(taken) == 2
