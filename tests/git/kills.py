"""Kills during updates, checks and landings: `python -m tests.git.kills [KILLS]`.

Two trees land on a branch that a teammate has moved, one of them through a conflict. The host is
killed inside that work, and one resume has to end as if it had not been.
"""

import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from pyflow._store.places import all_worktrees
from tests.git.flows import sh, subjects
from tests.support.killing import Kill, attempt
from tests.support.project import Project
from tests.support.vendors import Scripted

FLOW = """
    from pyflow.patterns import land

    async def fix(name, work):
        async with worktree(name) as tree:
            await agent(work, access="write")
            await ask(f"Land {name}?")
            await land(tree, name, check=["sh", "-c", "test -f d/theirs && test ! -e gone"])

    async def main():
        await parallel([fix("one", "echo mine >a"), fix("two", "rm old; mkdir e; echo two >e/f")])
"""
TEAMMATE = "echo theirs >a; mkdir d; echo theirs >d/theirs; rm gone"
FILES = {"a": "both\n", "b": "b\nunsaved\n", "d/theirs": "theirs\n", "e/f": "two\n"}


def reply(request, emit):
    is_conflict = "conflict" in request.prompt
    return sh(request.cwd, "echo both >a" if is_conflict else request.prompt) or "done"


def run(project, kill=None, **options):
    vendor = Scripted(reply, simulated=False, virtual_time=False)
    options = {"answers": lambda question: "yes", "allow": ["sh *"], **options}
    return attempt(project, kill, vendor=vendor, **options)


def prepare(project):
    for name in ("a", "b", "old", "gone"):
        project.write(name, f"{name}\n")
    project.write(".gitignore", "flow.py\n")
    project.flow(FLOW)
    project.commit()
    assert run(project, answers=None).value.status == "paused"
    sh(project.root, f"{TEAMMATE}; git add -A; git commit -qm Teammate; echo unsaved >>b")


def check(project):
    end = run(project).value
    assert (end.status, end.error, end.stale) == ("ok", None, ()), end
    paths = (each.relative_to(project.root) for each in project.root.rglob("*") if each.is_file())
    own = (".git", ".gitignore", ".pyflow", "flow.py")
    assert {str(path): project.read(path) for path in paths if path.parts[0] not in own} == FILES
    assert (project.git("status", "--short"), project.git("fsck", "--no-dangling")) == ("M b", "")
    assert (sorted(subjects(project)), project.git("branch")) == (
        ["Teammate", "Work", "one", "two"],
        "* main",
    )
    assert [*project.root.glob(".git/**/*.lock"), *all_worktrees().glob("*/*/*")] == []


def kill_and_resume(project, saved, kills):
    """`PYFLOW_HOME` has to be beside the project. Counts the kills in each kind of work."""
    folder, killed = project.root.parent, Counter()
    prepare(project)
    shutil.copytree(folder, saved, symlinks=True, dirs_exist_ok=True)
    steps = run(project).steps
    for work, share in kills.items():
        for number in range(share):
            shutil.rmtree(folder)
            shutil.copytree(saved, folder, symlinks=True)
            step = 1 + steps[work] * (2 * number + 1) // (2 * share)
            print(
                kill := Kill([work], step, with_git=number % 2 == 1), "of", steps[work], flush=True
            )
            killed[run(project, kill).killed_in] += 1
            check(project)
    return killed


def main(kills=200):
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch).resolve() / "work").mkdir()
        Path(scratch, ".gitconfig").write_text(
            "[user]\nname = soak\nemail = soak@example.invalid\n"
        )
        os.environ.update(HOME=scratch, PYFLOW_HOME=str(folder / "home"))
        checks = kills // 10
        shares = {"update": kills // 2 - checks, "check": checks, "merge": kills - kills // 2}
        print(dict(kill_and_resume(Project(folder / "project"), Path(scratch, "saved"), shares)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
