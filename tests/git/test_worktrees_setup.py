"""What a worktree holds when it is made, what it leaves when it ends, and what it imports."""

import shutil
import sys
import venv

import anyio
import psutil
import pytest

import pyflow
from pyflow._store import cleanup
from pyflow.errors import UsageError
from tests.git.flows import said as logged
from tests.git.test_worktrees_safety import (
    MERGE,
    PAUSE,
    SUBMODULE,
    folders,
    repo,
    resume,
    sh,
    start,
)
from tests.support import scripted_agent

__all__ = ["repo"]
pytestmark = pytest.mark.slow

SETUP = "echo ran >>$HOME/log; cat .env >made.txt; echo touched >>a.txt; rm old.txt"


def configure(repo, text):
    repo.write("pyflow.toml", f"[worktrees]\n{text}")
    repo.commit()


def nothing_is_left(repo):
    listed = repo.git("worktree", "list").splitlines()
    return (folders(repo), len(listed), repo.git("branch")) == ([], 1, "* main")


async def test_setup_runs_in_each_new_folder_and_neither_it_nor_a_copy_is_work(repo):
    sh(repo.root, "echo .env >>.gitignore; echo key >.env; echo >old.txt")
    repo.write("build/deep/dep", "dep")
    configure(repo, f"setup = [['sh', '-c', '{SETUP}']]\ncopy = ['.env', 'bui*', 'absent']")
    work = "cat made.txt build/deep/dep >b.txt; git add -f .env build"
    await start(repo, work, f"paths = await tree.changed_paths(); {PAUSE}; return paths")
    await resume(repo, answers=None)
    assert sh(repo.root, "cat $HOME/log") == "ran"
    shutil.rmtree(folders(repo)[0])
    report = await resume(repo)
    assert (report.result, sh(repo.root, "cat $HOME/log")) == (["b.txt"], "ran\nran")
    assert repo.git("diff", "--name-only", "HEAD~") == "b.txt"
    assert repo.read("b.txt") == "key\ndep"


@pytest.mark.parametrize(
    ("argv", "said"),
    [(["sh", "-c", "echo why >&2; exit 3"], "exited with 3:\nwhy"), (["absent"], "cannot run")],
)
async def test_a_setup_that_fails_says_why_and_leaves_nothing(repo, argv, said):
    configure(repo, f"setup = [{argv}]")
    assert (said in (await start(repo)).error.message, nothing_is_left(repo)) == (True, True)
    configure(repo, "")
    assert ((await resume(repo)).status, repo.read("a.txt")) == ("ok", "new\n")


@pytest.mark.parametrize("line", ["copy = ['../x']", "copy = ['/x']", "setup = ['uv sync']"])
async def test_bad_settings_are_named(repo, line):
    configure(repo, line)
    with pytest.raises(UsageError, match=f"worktrees.{line.split()[0]}.0"):
        await start(repo)


async def test_submodules_come_from_the_local_copy(repo):
    sh(repo.root, f"{SUBMODULE}; rm -rf ../lib")
    report = await start(repo, "cat lib/x >a.txt")
    assert (report.status, repo.read("a.txt"), nothing_is_left(repo)) == ("ok", "x\n", True)


@pytest.mark.parametrize("is_unlocked", [True, False])
async def test_a_filter_with_keys_like_git_crypts_works_or_leaves_nothing(repo, is_unlocked):
    repo.write(".git/info/attributes", "a.txt filter=git-crypt\n")
    with_key = 'test -e "$(git rev-parse --git-dir)/git-crypt/key" && cat'
    for key, value in {"required": "true", "clean": "cat", "smudge": with_key}.items():
        repo.git("config", f"filter.git-crypt.{key}", value)
    if is_unlocked:
        repo.write(".git/git-crypt/key", "")
    report = await start(repo)
    assert report.status == "ok" if is_unlocked else "git-crypt failed" in report.error.message
    assert nothing_is_left(repo)


async def test_a_branch_named_pyflow_is_no_obstacle(repo):
    repo.git("branch", "pyflow")
    await start(repo, then=PAUSE)
    assert ((await resume(repo)).status, repo.read("a.txt")) == ("ok", "new\n")
    assert repo.git("branch").split() == ["*", "main", "pyflow"]


async def test_a_link_in_place_of_an_ignored_folder_is_not_committed(repo):
    await start(repo, "mkdir web; ln -s .. build; ln -s /nowhere web/build; ln -s web kept")
    assert repo.git("diff", "--name-only", "HEAD~") == "kept"


async def test_a_folder_outlives_an_exception_until_the_run_ends_well(repo):
    work = "mkdir build; echo dep >build/dep"
    assert (await start(repo, work, "raise ValueError")).status == "failed"
    report = await start(repo, work, "return await agent('cat build/dep')")
    assert (report.result, report.calls.reused, nothing_is_left(repo)) == ("dep", 1, True)


@pytest.mark.parametrize(
    ("then", "by_hand", "action", "folders_left"),
    [
        (MERGE, "", "delete", 0),
        ("pass", "", "keep", 0),
        (MERGE, "echo mine >b.txt", "keep", 1),
        (MERGE, "mkdir build; echo mine >build/notes", "keep", 1),
    ],
)
async def test_gc_takes_the_folders_that_hold_no_work(repo, then, by_hand, action, folders_left):
    await start(repo, then=f"{then}; raise ValueError", run_dir=None)
    sh(folders(repo)[0], by_hand)
    verdicts = []
    cleanup.collect(repo.root, 0, dry_run=False, tell=verdicts.append)
    assert ([each.action for each in verdicts], len(folders(repo))) == ([action], folders_left)
    assert nothing_is_left(repo) == (action == "delete")


async def test_discarded_work_goes_with_its_branch_but_a_resume_can_still_merge_it(repo):
    report = await start(repo, then="await tree.discard()")
    assert (report.status, repo.read("a.txt"), nothing_is_left(repo)) == ("ok", "a\n", True)
    report = await start(repo, then="await tree.discard(); await read_text('a.txt')")
    assert ("has been discarded" in report.error.message, nothing_is_left(repo)) == (True, True)
    report = await start(repo, then="await tree.merge('Renew a')")
    assert (report.calls.live, repo.read("a.txt"), nothing_is_left(repo)) == (0, "new\n", True)
    [merge] = (each for each in report.records if each.label == "merge t")
    assert merge.value == {
        "commit": repo.git("rev-parse", ":/Renew a"),
        "branch": "refs/heads/main",
        "changes": [{"path": "a.txt", "status": "modified"}],
    }


async def test_a_path_with_odd_bytes_merges(repo):
    report = await start(repo, r"echo >$(printf 'n\377')", f"await tree.changed_paths(); {MERGE}")
    assert (report.status, repo.read("n\udcff")) == ("ok", "\n")


async def test_a_merge_that_failed_makes_the_run_partial_though_the_flow_caught_it(repo):
    repo.write("a.txt", "mine")
    report = await start(repo, then="await parallel([tree.merge()], settle=True)")
    assert (report.status, report.exit_code(strict=True)) == ("partial", 1)
    repo.git("restore", "a.txt")
    assert ((await resume(repo)).status, nothing_is_left(repo)) == ("ok", True)


COLLECT = """
    async def add(name):
        async with worktree(name) as tree:
            await write_text(name, name)
            await tree.merge(f"Add {name}")
    async def main(branch: str, names: list[str]):
        async with worktree("all", branch=branch):
            await parallel(map(add, names))
"""


async def test_a_named_branch_collects_the_merges_of_inner_trees_and_of_later_runs(repo):
    for names in (["x", "y"], ["z"]):
        await repo.run(COLLECT, args={"branch": "review", "names": names}, run_dir=None)
    subjects = repo.git("log", "--format=%s", "main..review").splitlines()
    assert (sorted(subjects), folders(repo)) == (["Add x", "Add y", "Add z"], [])
    assert (repo.git("log", "--format=%s"), repo.git("status", "--short")) == ("Work", "")


@pytest.mark.parametrize(
    ("branch", "said"), [("main", "is checked out in"), ("-x", "allow"), ("a..b", "allow")]
)
async def test_a_branch_that_cannot_be_had_is_refused(repo, branch, said):
    report = await repo.run(COLLECT, args={"branch": branch, "names": ["x"]})
    assert (said in report.error.message, nothing_is_left(repo)) == (True, True)


FINDER = """
import sys
from importlib.machinery import PathFinder
class Finder:
    def find_spec(name, path, target=None):
        return PathFinder.find_spec(name, [{!r}]) if name == "thing" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("how", ["a path", "a finder", "PYTHONPATH"])
async def test_python_in_a_tree_imports_the_tree(repo, monkeypatch, how):
    source = repo.write("src/thing/__init__.py", "print('the checkout')").parents[1]
    repo.commit()
    venv.create(repo.root / "build", symlinks=True)
    site = "build/lib/python{}.{}/site-packages".format(*sys.version_info)
    if how == "a path":
        repo.write(f"{site}/thing.pth", str(source))
    elif how == "a finder":
        repo.write(f"{site}/thing.pth", "import finder")
        repo.write(f"{site}/finder.py", FINDER.format(str(source)))
        repo.write(f"{site}/thing-1.dist-info/METADATA", "Name: thing")
        repo.write(f"{site}/thing-1.dist-info/direct_url.json", '{"dir_info": {"editable": true}}')
    else:
        monkeypatch.setenv("PYTHONPATH", str(source))
    argv = [str(repo.root / "build/bin/python"), "-Bc", "import thing"]
    work = """echo "print('the tree')" >src/thing/__init__.py"""
    report = await start(repo, work, f"return (await command({argv})).stdout", allow=["*"])
    assert report.result == "the tree\n"


async def test_an_agent_gets_its_trees_python_path_and_few_such_processes_wait(repo, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(repo.write("src/thing.py", "").parent))
    repo.write("pyflow.toml", f'vendor = "bot"\n{scripted_agent.toml()}')
    repo.commit()
    flow = """
        async def main():
            pids = []
            for name in "abcdef":
                async with worktree(name) as tree:
                    assert (await agent("@env(PYTHONPATH)")).startswith(f"{tree.path}/src:")
                    pids.append(await agent("@pid()"))
            return await ask(" ".join(pids))
    """

    async def count_alive(question):
        pids = [int(pid) for pid in question.split()]
        while psutil.pid_exists(pids[0]):
            await anyio.sleep(0.01)
        return str(sum(map(psutil.pid_exists, pids)))

    report = await pyflow.run(repo.flow(flow), project=repo.root, answers=count_alive)
    assert (report.error, report.result) == (None, "5")


@pytest.mark.parametrize("end", [MERGE, "await tree.discard()", "pass"])
async def test_a_persons_ignored_files_outlast_the_folder_and_what_the_run_made_does_not(repo, end):
    sh(repo.root, "printf '.env\\n__pycache__\\n' >>.gitignore; echo key >.env")
    configure(repo, "setup = [['sh', '-c', 'mkdir build; touch build/dep']]\ncopy = ['.env']")
    later = "await agent('touch build/out build/notes', access='write')"
    await start(repo, "echo >a.txt; echo >build/log", f"await ask('Go on?'); {later}; {end}")
    by_hand = "echo mine >build/notes; echo mine >>.env; mkdir __pycache__; echo >__pycache__/a"
    sh(folders(repo)[0], by_hand)
    assert ((await resume(repo)).status, folders(repo)) == ("ok", [])
    [kept] = (repo.run_dir / "kept").iterdir()
    files = {str(f.relative_to(kept)): f.read_text() for f in kept.rglob("*") if f.is_file()}
    assert files == {".env": "key\nmine\n", "build/notes": "mine\n"}
    assert str(kept) in logged(repo, "notice")


async def test_an_ignored_file_that_is_put_there_while_the_run_waits_is_kept_too(repo):
    def answer(question):
        sh(folders(repo)[0], "sleep 0.05; mkdir build; echo mine >build/notes; sleep 0.05")
        return "yes"

    await start(repo, then=f"await ask('Go on?'); await agent('true'); {MERGE}", answers=answer)
    assert [each.read_text() for each in repo.run_dir.glob("kept/*/build/*")] == ["mine\n"]
