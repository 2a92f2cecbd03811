"""A merge brings the tree's own work, whatever the tree has taken in and whatever is redone."""

import textwrap

import pytest

from tests.git.flows import LINES, folders, said, sh, shell, subjects
from tests.support.file_agents import file_agent

pytestmark = pytest.mark.slow

FLOW = """
async def do(line):
    return await agent(line, access="write")

async def main(fix: str):
    async with worktree("t"OPTIONS) as tree:
        await do(fix)
        await ask("Has main moved?")
BODY
"""
LAND = "await tree.update(); await tree.merge('Fix', current=True)"
TEAMMATE = "sed -i s/9/nine/ a.txt; echo theirs >new.txt"
BY_GIT = """
    try:
        await tree.merge("Fix")
    except MergeConflict:
        await do("git merge main || true")
        await do("git checkout --ours a.txt; sed -i 's/one/one uno/' a.txt; git commit -qam Both")
        THEN
"""


@pytest.fixture
def repo(project):
    project.write("a.txt", LINES)
    project.write("b.txt", "b\n")
    project.write(".gitignore", "flow.py\n")
    project.commit()
    return project


def commit(repo, work):
    sh(repo.root, f"{work}; git add -A; git commit -qm Teammate --no-verify")


def flow(body, options=""):
    return FLOW.replace("BODY", textwrap.indent(textwrap.dedent(body), " " * 8)).replace(
        "OPTIONS", options
    )


async def run(repo, body, fix="sed -i s/1/one/ a.txt", meanwhile=TEAMMATE, options=""):
    """The flow, with a teammate's commit between the fix and the `body`."""
    assert (await repo.run(flow(body, options), shell(), args={"fix": fix})).status == "paused"
    if meanwhile:
        commit(repo, meanwhile)
    return await resume(repo)


async def resume(repo, source=None, **args):
    return await repo.run(source, shell(), answers=lambda question: "yes", args=args or None)


def lines(repo):
    return repo.read("a.txt").split()


async def test_an_update_brings_the_teammates_work_and_the_diff_leaves_it_out(repo):
    body = f"""
        left = await tree.update()
        seen = await read_text("new.txt"), await tree.changed_paths(), await tree.diff()
        {LAND}
        return left, *seen
    """
    report = await run(repo, body)
    left, text, paths, diff = report.result
    assert (left, text, paths, "+nine" in diff) == ([], "theirs\n", ["a.txt"], False)
    assert (lines(repo)[::8], subjects(repo)) == (["one", "nine"], ["Fix", "Teammate", "Work"])
    assert (repo.git("branch"), repo.git("status", "--short")) == ("* main", "")
    labels = {each.label for each in report.records}
    assert {"update t", "diff t", "changed paths t", "merge t", "close t"} <= labels
    commit(repo, "echo later >b.txt")
    assert all(each.reused for each in (await resume(repo)).records)


async def test_a_current_merge_refuses_a_target_that_has_moved(repo):
    body = """
        try:
            await tree.merge(current=True)
        except MergeConflict as error:
            return error.paths, str(error)
    """
    paths, message = (await run(repo, body)).result
    assert (paths, "main has moved" in message, lines(repo)[0]) == ([], True, "1")


@pytest.mark.parametrize(
    ("fix", "meanwhile", "path"),
    [
        ("echo mine >b.txt", "echo theirs >b.txt", "b.txt"),
        ("echo mine >b.txt", "rm b.txt", "b.txt"),
        ("rm b.txt", "echo theirs >b.txt", "b.txt"),
        ("printf 'm\\0' >'n é'", "printf 't\\0' >'n é'", "n é"),
        ("echo mine >b.txt", "echo theirs >b.txt; echo '* -diff' >.gitattributes", "b.txt"),
    ],
)
async def test_every_conflict_has_markers_and_they_never_land(repo, fix, meanwhile, path):
    body = f"""
        found = [await tree.update(), await tree.update(), await read_text({path!r})]
        try:
            await tree.merge()
        except MergeConflict as error:
            await write_text({path!r}, "both")
            found += [error.paths, await tree.update()]
        await tree.merge("Fix", current=True)
        return found
    """
    first, second, text, refused, last = (await run(repo, body, fix, meanwhile)).result
    assert (first, second, refused, last) == ([path], [path], [path], [])
    assert (text.startswith("<<<<<<< main\n"), text.endswith(">>>>>>> tree t\n")) == (True, True)
    assert (repo.read(path), subjects(repo)) == ("both", ["Fix", "Teammate", "Work"])


async def test_a_heading_and_a_moved_example_are_no_markers(repo):
    commit(repo, "printf '<<<<<<< a\\n=======\\n>>>>>>> b\\n' >example")
    fix = "git mv example moved; printf 'Heading\\n=======\\n' >b.txt"
    assert (await run(repo, LAND, fix)).status == "ok"


@pytest.mark.parametrize("body", [LAND, "await tree.merge('Fix')"])
async def test_a_fix_that_is_redone_is_one_new_commit_and_so_is_going_back(repo, body):
    await run(repo, body, "sed -i s/1/one/ a.txt; echo >old")
    commit(repo, "sed -i s/5/five/ a.txt")
    await resume(repo, fix="sed -i s/2/two/ a.txt")
    assert lines(repo) == ["1", "two", "3", "4", "five", "6", "7", "8", "nine"]
    assert (repo.git("ls-files", "old", "new.txt"), subjects(repo)[:2]) == (
        "new.txt",
        ["Fix", "Teammate"],
    )
    await resume(repo, fix="sed -i s/1/one/ a.txt; echo >old")
    assert (lines(repo)[:5], len(subjects(repo))) == (["one", "2", "3", "4", "five"], 6)
    assert all(each.reused for each in (await resume(repo)).records)


async def test_a_redone_fix_keeps_a_teammates_file_that_the_old_one_had_mended(repo):
    body = "await tree.update(); await do(fix.replace('a.txt', 'new.txt')); await tree.merge()"
    await run(repo, body, "echo one >>a.txt", "echo theirs >new.txt")
    await resume(repo, flow("await tree.merge()"), fix="echo two >>a.txt")
    assert (repo.read("new.txt"), lines(repo)[-2:]) == ("theirs\n", ["9", "two"])


async def test_a_redone_fix_conflicts_with_what_a_teammate_built_on_the_old(repo):
    await run(repo, "await tree.merge()", "echo one >b.txt")
    commit(repo, "echo one and mine >b.txt")
    report = await resume(repo, fix="echo two >c.txt")
    assert (report.error.type, repo.read("b.txt")) == ("MergeConflict", "one and mine\n")


async def test_a_revert_stands_until_the_fix_is_redone(repo):
    await run(repo, "await tree.merge('Fix')", "echo one >b.txt; echo same >c.txt")
    repo.git("revert", "--no-edit", "HEAD")
    assert ((await resume(repo)).status, repo.read("b.txt")) == ("ok", "b\n")
    await resume(repo, flow("await tree.merge('In other words')"))
    assert subjects(repo)[0] == 'Revert "Fix"'
    await resume(repo, fix="echo two >b.txt; echo same >c.txt")
    assert (repo.read("b.txt"), repo.read("c.txt")) == ("two\n", "same\n")


async def test_a_conflict_settled_by_git_keeps_the_teammates_other_lines(repo):
    body = BY_GIT.replace("THEN", "await tree.merge('Fix')")
    await run(repo, body, meanwhile=f"{TEAMMATE}; sed -i s/1/uno/ a.txt")
    for _ in range(2):
        assert (lines(repo)[:2], lines(repo)[-1]) == (["one", "uno"], "nine")
        assert (repo.read("new.txt"), len(subjects(repo))) == ("theirs\n", 3)
        await resume(repo)


async def test_a_git_merge_that_a_resume_took_back_does_not_count(repo):
    body = BY_GIT.replace("THEN", "return 'the test fails'")
    await run(repo, body, meanwhile=f"{TEAMMATE}; sed -i s/1/uno/ a.txt")
    assert ((await resume(repo)).result, subjects(repo)[0]) == ("the test fails", "Teammate")
    source = flow(BY_GIT.replace("THEN", "await tree.merge('Fix')"))
    await resume(repo, source, fix="sed -i 's/1/one again/' a.txt")
    assert (lines(repo)[:3], lines(repo)[-1]) == (["one", "uno", "again"], "nine")
    assert repo.read("new.txt") == "theirs\n"


@pytest.mark.parametrize(
    "git",
    [
        "git commit -qam Fix; git merge -qs ours main",
        "git reset -q main",
        "git commit -qam Fix; git rebase -q main",
        "git commit -qam Fix; git merge -q --no-commit main",
    ],
)
async def test_history_that_claims_more_than_the_files_have_removes_nothing(repo, git):
    await run(repo, f"await do({git!r}); await tree.merge()")
    assert (lines(repo)[::8], repo.read("new.txt")) == (["one", "nine"], "theirs\n")


async def test_an_update_runs_again_for_a_flow_that_ended_without_merging(repo):
    await run(repo, "await tree.update(); return await read_text('b.txt')")
    assert all(each.reused for each in (await resume(repo)).records)
    commit(repo, "echo later >b.txt")
    assert (await resume(repo)).result == "later\n"


async def test_an_update_keeps_the_commits_of_a_branch(repo):
    sh(repo.root, "git switch -qc side; echo side >b.txt; git commit -qam Side; git switch -q -")
    body = "await tree.update(); return await tree.changed_paths()"
    assert (await run(repo, body, options=", branch='side'")).result == ["a.txt"]
    assert [repo.git("show", f"side:{name}.txt") for name in ("b", "new")] == ["side", "theirs"]
    assert {"Side", "Teammate"} <= {*subjects(repo, "side")}


async def test_an_update_moves_a_submodule_and_overrides_what_setup_changed(repo):
    library = "git init -q ../lib; (cd ../lib; echo x >x; git add .; git commit -qm x)"
    repo.write("pyflow.toml", '[worktrees]\nsetup = [["sh", "-c", "echo set up >>b.txt"]]')
    commit(repo, f"{library}; git -c protocol.file.allow=always submodule -q add ../lib lib")
    meanwhile = "echo new >b.txt; (cd lib; echo y >x; git commit -qam y)"
    report = await run(repo, f"{LAND}; return await do('cat b.txt lib/x')", meanwhile=meanwhile)
    assert report.result == "new\nset up\ny"
    assert repo.git("show", "--name-only", "--format=") == "a.txt"


async def test_a_tree_from_the_files_as_they_are_merges_only_its_own_work(repo):
    sh(repo.root, "echo edited >b.txt; echo untracked >c.txt; git add b.txt")
    body = f"{LAND}; return await do('cat b.txt c.txt'), await tree.changed_paths()"
    await repo.run(flow(body, ", uncommitted=True"), shell(), args={"fix": "echo >>a.txt"})
    assert "uncommitted" not in said(repo, "notice")
    sh(repo.root, "echo >new.txt; git add new.txt; git commit -qm Teammate new.txt")
    assert (await resume(repo)).result == ["edited\nuntracked", ["a.txt"]]
    assert repo.git("show", "--name-only", "--format=") == "a.txt"
    assert (repo.git("status", "--short"), folders(repo)) == ("M  b.txt\n?? c.txt", [])


async def test_it_says_once_that_uncommitted_work_is_left_out(repo):
    source = "async def main():\n for name in 'ab':\n  async with worktree(name): pass"
    repo.write("b.txt", "edited")
    await repo.run(source)
    assert said(repo, "notice").count("leaves out your uncommitted work in b.txt") == 1


@pytest.mark.parametrize("branch", ["", ", branch='side'"])
@pytest.mark.parametrize("theirs", [True, False])
async def test_a_discard_drops_the_runs_commits_and_no_others(repo, branch, theirs):
    fix = "echo >b.txt; git commit -qam Agent"
    await repo.run(flow("await tree.discard()", branch), shell(), args={"fix": fix})
    if theirs:
        sh(folders(repo)[0], "echo >c.txt; git add c.txt; git commit -qm Mine")
    await resume(repo)
    assert sorted(subjects(repo, "--all")) == (["Agent", "Mine", "Work"] if theirs else ["Work"])


def hook(repo, script, path=".git/hooks/pre-commit"):
    repo.write(path, f"#!/bin/sh\n{script}\n").chmod(0o755)


NO_TOKENS = "if git diff --cached | grep '^+.*TOKEN'; then exit 3; fi"
TRY = """
    try:
        await tree.merge()
    except CommandError as error:
        return str(error), error.result.exit_code
"""


@pytest.mark.parametrize("then", ["true", "git commit -qam Token --no-verify"])
async def test_the_hook_sees_all_the_work_and_can_refuse_it(repo, then):
    hook(repo, NO_TOKENS)
    report = await run(repo, TRY, f"echo TOKEN >b.txt; {then}")
    assert (report.status, report.result[1], "+TOKEN" in report.result[0]) == ("partial", 3, True)
    assert subjects(repo)[0] == "Teammate"
    repo.write("pyflow.toml", "[worktrees]\nhooks = false")
    assert ((await resume(repo)).status, repo.read("b.txt")) == ("ok", "TOKEN\n")


async def test_the_hook_is_not_shown_what_an_update_brought(repo):
    hook(repo, NO_TOKENS)
    assert (await run(repo, LAND, meanwhile="echo TOKEN >b.txt")).status == "ok"


async def test_a_hook_that_changes_a_file_fails_the_merge_every_time(repo):
    repo.git("config", "core.hooksPath", ".generated")
    hook(repo, "echo tidy >b.txt", ".generated/pre-commit")
    repo.write(".generated/.gitignore", "*")
    assert "the pre-commit hook changed b.txt" in (await run(repo, TRY)).result[0]
    assert ((await resume(repo)).status, subjects(repo)[0]) == ("partial", "Teammate")


@pytest.mark.parametrize("mark", ["assume-unchanged", "skip-worktree"])
async def test_a_file_that_git_was_told_to_overlook_is_merged(repo, mark):
    await run(repo, LAND, f"git update-index --{mark} a.txt; sed -i s/1/one/ a.txt")
    assert lines(repo)[::8] == ["one", "nine"]


@pytest.mark.parametrize("then", ["pass", "await write_text('.gitignore', 'lib/\\n*.tmp')"])
async def test_a_new_file_that_git_ignores_fails_the_merge_unless_the_work_ignores_it(repo, then):
    commit(repo, "echo lib/ >>.gitignore")
    source = flow(f"{then}; await tree.merge()")
    options = {"answers": lambda question: "yes", "args": {"fix": "set lib/util.py x; set a.tmp x"}}
    report = await repo.run(source, file_agent(simulated=False), **options)
    assert report.error.message.startswith("git ignores lib/util.py, which")
    sh(folders(repo)[0], "git add -f lib/util.py")
    report = await repo.run(None, file_agent(simulated=False), **options)
    assert (report.status, repo.git("show", "main:lib/util.py")) == ("ok", "x")


async def test_a_flow_cannot_stash_in_a_tree(repo):
    body = "await command(['git', 'stash', 'list']); await command(['git', 'stash', '-u'])"
    options = {
        "answers": lambda question: "yes",
        "allow": ["git *"],
        "args": {"fix": "echo >b.txt"},
    }
    message = (await repo.run(flow(body), shell(), **options)).error.message
    assert ("`git stash -u` is refused" in message, repo.git("stash", "list")) == (True, "")


async def test_what_has_gone_of_an_update_is_not_taken_from_the_target(repo):
    await repo.run(flow("pass"), shell(), args={"fix": "echo >b.txt"})
    commit(repo, TEAMMATE)
    await resume(repo, flow("await tree.update(); 1 / 0"))
    sh(folders(repo)[0], "rm new.txt")
    await repo.run(flow("await tree.update(); await tree.merge()"), shell(), keep_stale=True)
    assert (repo.read("b.txt"), repo.read("new.txt")) == ("\n", "theirs\n")


async def test_a_discard_keeps_a_persons_edit_on_a_branch(repo):
    await repo.run(flow("await tree.discard()"), shell(), args={"fix": "echo fix >b.txt"})
    (folders(repo)[0] / "mine.txt").write_text("mine")
    assert ((await resume(repo)).status, folders(repo)) == ("ok", [])
    branch = repo.git("branch", "--list", "pyflow/*")
    assert (repo.git("show", f"{branch}:mine.txt"), branch in said(repo, "notice")) == (
        "mine",
        True,
    )


async def test_every_diff_of_the_last_files_shows_a_persons_edit(repo):
    source = flow("return await tree.diff(), await tree.diff()")
    await run(repo, "await tree.diff(); await tree.diff(); 1 / 0")
    (folders(repo)[0] / "mine.txt").write_text("mine")
    assert ["mine.txt" in diff for diff in (await resume(repo, source)).result] == [True, True]


INSTALL = "mkdir -p deps; cat b.txt >deps/b; cat b.txt >made; echo ran >>$HOME/log"


@pytest.mark.parametrize("fix", ["echo >>a.txt", "echo mine >b.txt"])
async def test_setup_runs_again_once_an_update_has_brought_something_and_is_settled(repo, fix):
    repo.write("pyflow.toml", f'[worktrees]\nsetup = [["sh", "-c", "{INSTALL}"]]')
    commit(repo, "echo deps/ >>.gitignore")
    body = f"""
        if await tree.update():
            await do("echo theirs and mine >b.txt")
        await tree.update()
        seen = await do("cat deps/b made")
        {LAND}
        return seen
    """
    report = await run(repo, body, fix, "echo theirs >b.txt")
    assert (report.status, report.result) == ("ok", (repo.read("b.txt") * 2).strip())
    assert repo.git("show", "--name-only", "--format=") == fix.split(">")[-1]
    assert sh(repo.root, "cat $HOME/log") == "ran\nran"
    assert all(each.reused for each in (await resume(repo)).records)


async def test_a_teammates_commit_of_what_setup_makes_is_not_reversed(repo):
    repo.write("pyflow.toml", '[worktrees]\nsetup = [["sh", "-c", "echo locked >b.txt"]]')
    commit(repo, "true")
    await run(repo, LAND, meanwhile=f"{TEAMMATE}; echo locked >b.txt")
    assert (repo.read("b.txt"), lines(repo)[0]) == ("locked\n", "one")


USE = "echo 'from lib import util' >app.py; mkdir -p lib"


@pytest.mark.parametrize(
    "body", [f'await do("{USE}; echo >lib/util.py")', "await write_text('lib/util.py', '')"]
)
async def test_an_ignored_source_file_fails_the_merge_whoever_wrote_it(repo, body):
    commit(repo, "echo lib/ >>.gitignore")
    report = await run(repo, f"{body}; {LAND}")
    assert report.error.message.startswith("git ignores lib/util.py, which")


@pytest.mark.parametrize(
    "body",
    [
        f'await do("{USE}; echo >lib/other.py; echo >lib/util.log")',
        f'await do("{USE}; echo >util.pyx; echo >lib/util.py")',
        f'await do("{USE} lib/node_modules/lib; echo >lib/node_modules/lib/util.py")',
        f'await do("{USE}"); await command(["touch", "lib/util.py"])',
        "await write_text('lib/.env', 'PORT=1')",
    ],
)
async def test_what_was_built_or_is_not_used_does_not_fail_the_merge(repo, body):
    commit(repo, "echo lib/ >>.gitignore")
    options = {"answers": lambda question: "yes", "args": {"fix": "true"}, "allow": ["touch *"]}
    assert (await repo.run(flow(f"{body}; {LAND}"), shell(), **options)).status == "ok"
