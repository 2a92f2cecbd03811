"""Real SIGKILLs inside each kind of work on files. One resume has to end as if there were none."""

import shutil
from functools import partial

import pytest

from pyflow._api.undo import undo
from pyflow._journal import file
from pyflow._store.places import all_worktrees
from tests.support.file_agents import file_agent
from tests.support.killing import Kill, attempt, in_a_host

pytestmark = pytest.mark.slow

FLOW = """
    async def main(word: str):
        await agent(f"add a {word}; remove old; set d/new {word}", access="write")
        await write_text("copy", await read_text("a"))
        async with worktree("outer") as outer:
            async with worktree("inner") as inner:
                await agent(f"add b {word}; remove e/old; set f/new {word}", access="write")
                await inner.merge("Inner")
            await agent(f"add c {word}", access="write")
            await outer.merge("Outer")
"""
BEFORE = {name: f"{name}\n" for name in ("a", "b", "c", "old", "e/old")}
AFTER = {
    **{name: f"{name}\nnew\n" for name in "abc"},
    "copy": "a\nnew\n",
    "d/new": "new\n",
    "f/new": "new\n",
}
# The flow's writes to the checkout itself. Nothing else may show, of a merge or of pyflow's own.
STATUS = ["M a", " D old", "?? copy", "?? d/new"]
# For each case: the work that is killed, the command that does it, and the commits in the end.
CASES = {
    "snapshot": ("snapshot", "run", ["Outer"]),
    "creation": ("creation", "run", ["Outer"]),
    "merge": ("merge", "run", ["Outer"]),
    "closing": ("closing", "run", ["Outer"]),
    "restore": ("move", "restore", ["Outer"]),
    "rewind": ("move", "rewind", ["Outer", 'Revert "Outer"', "Outer"]),
    "undo": ("move", "undo", ["Outer", 'Revert "Outer"', "Outer"]),
}


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    """Beside the project, so that its worktrees are saved and put back with it."""
    monkeypatch.setenv("PYFLOW_HOME", str(tmp_path / "home"))


def run(project, kill=None, word="new", **answer):
    vendor = file_agent(simulated=False)
    return attempt(project, kill, vendor=vendor, args={"word": word}, redo_stale=True, **answer)


def prepare(project, command):
    """Gives the command to kill."""
    for path, text in BEFORE.items():
        project.write(path, text)
    project.write(".gitignore", "flow.py\n")
    project.flow(FLOW)
    project.commit()
    if command != "run":
        run(project, word="old" if command == "rewind" else "new")
    if command == "restore":
        project.git("reset", "--hard", "HEAD~")
        project.git("clean", "-fd")
    if command == "undo":
        return partial(in_a_host, partial(undo, project.run_dir))
    return partial(run, project, **answer_for(command))


def answer_for(command):
    """The new word opens the trees anew, and to revert their old merge takes a person's answer."""
    return {"rewind": True} if command == "rewind" else {}


def answered(project):
    records = file.read(project.run_dir / file.NAME).records.values()
    return {each.prompt: each.id for each in records if each.prompt and each.status == "ok"}


def check(project, command, commits):
    paid_for = answered(project)
    end = run(project, **answer_for(command)).value
    assert (end.status, end.error, end.stale) == ("ok", None, ())
    assert answered(project).items() >= paid_for.items()
    paths = (each.relative_to(project.root) for each in project.root.rglob("*") if each.is_file())
    own = (".git", ".gitignore", ".pyflow", "flow.py")
    assert {str(path): project.read(path) for path in paths if path.parts[0] not in own} == AFTER
    assert project.git("status", "--short", "-uall").splitlines() == STATUS
    assert project.git("fsck", "--no-dangling") == ""
    subjects = project.git("log", "--reverse", "--format=%s").splitlines()[1:]
    assert subjects in (commits, ["Outer"])  # An undo may have died before it had begun.
    assert (len(project.git("worktree", "list").splitlines()), project.git("branch")) == (
        1,
        "* main",
    )
    assert [*project.root.glob(".git/**/*.lock"), *all_worktrees().glob("*/*/*")] == []


def kill_and_resume(project, tmp_path_factory, case, kills):
    work, command, commits = CASES[case]
    doomed, folder, saved = (
        prepare(project, command),
        project.root.parent,
        tmp_path_factory.mktemp("saved"),
    )
    shutil.copytree(folder, saved, symlinks=True, dirs_exist_ok=True)
    steps = doomed().steps[work]
    for number in range(kills):
        shutil.rmtree(folder)
        shutil.copytree(saved, folder, symlinks=True)
        kill = Kill([work], 1 + steps * (2 * number + 1) // (2 * kills), with_git=number % 2 == 1)
        print(kill, "of", steps)
        assert doomed(kill).killed_in == work
        check(project, command, commits)


def test_a_tree_that_a_kill_left_half_made_starts_from_the_commits_made_since(project):
    doomed, step = prepare(project, "run"), 20
    while not project.git("branch", "--list", "pyflow/*"):
        assert doomed(Kill(["creation"], step := step + 4)).killed_in == "creation"
    project.write("mine", "mine")
    project.git("add", "mine")
    project.git("commit", "-qm", "Mine")
    assert (run(project).value.status, project.git("ls-files", "mine")) == ("ok", "mine")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("case", CASES)
def test_kills_all_through_the_work(project, tmp_path_factory, case):
    kill_and_resume(project, tmp_path_factory, case, 5)
