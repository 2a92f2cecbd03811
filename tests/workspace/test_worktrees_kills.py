"""Real SIGKILLs, spread over the making, merging and closing of worktrees.

PYFLOW_TEST_KILLS=100 asks for that many.
"""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.project import Project

KILLS = int(os.environ.get("PYFLOW_TEST_KILLS", "4"))
# It counts the steps that worktrees take on disk, and dies at the one that it is told. By turns it
# dies just before the step, a moment into it, and a moment into it together with git.
HOST = """
import os, sys, threading, psutil, pyflow

last, how = map(int, sys.argv[2:])
STEPS = {"subprocess.Popen", "os.rename", "os.remove", "os.symlink", "os.rmdir", "shutil.copyfile"}
steps = 0

def die():
    for child in psutil.Process().children(recursive=True) if how == 2 else ():
        try:
            child.kill()
        except psutil.Error:
            pass
    os.kill(os.getpid(), 9)

def count(event, args):
    global steps
    frame = sys._getframe() if event in STEPS else None
    while frame and not frame.f_code.co_filename.endswith("checkouts.py"):
        frame = frame.f_back
    if frame and (steps := steps + 1) == last:
        threading.Timer(last % 5 / 1000, die).start() if how else die()

sys.addaudithook(count)
assert pyflow.run_sync("flow.py", run_dir=sys.argv[1], allow=["rm *"]).status == "ok"
print(steps, flush=True)
if last:
    die()
"""
FLOW = """
    async def change(name):
        async with worktree(name) as tree:
            await command(["rm", f"{name}/old"])
            text = await read_text(f"{name}/kept") + await read_text("made")
            await write_text(f"{name}/kept", text)
            await write_text(f"{name}/new/file", "new")
            await tree.merge(name)
    async def main():
        await parallel(map(change, "ab"))
"""
FILES = {"kept": "kept, set up\n", "new/file": "new"}


@pytest.mark.slow
@pytest.mark.timeout(60 + 30 * KILLS)
async def test_one_resume_ends_with_the_right_files_and_a_sound_repository(project, tmp_path):
    for name in "ab":
        project.write(f"{name}/kept", "kept, ")
        project.write(f"{name}/old", "old")
    project.write("pyflow.toml", "[worktrees]\nsetup = [['sh', '-c', 'echo set up >made']]")
    project.flow(FLOW)
    project.commit()

    def run_in_a_copy(step, how):
        (tmp_path / f"{step}-{how}").mkdir()
        copy = Project(tmp_path / f"{step}-{how}" / "project")
        shutil.copytree(project.root, copy.root, dirs_exist_ok=True)
        argv = [sys.executable, "-c", HOST, copy.run_dir, str(step), str(how)]
        return copy, subprocess.run(argv, cwd=copy.root, stdout=subprocess.PIPE)

    steps = int(run_in_a_copy(0, 0)[1].stdout)
    for number in range(KILLS):
        step = 1 + steps * (2 * number + 1) // (2 * KILLS)
        copy, host = run_in_a_copy(step, number % 3)
        assert host.returncode == -signal.SIGKILL
        report = await copy.run(allow=["rm *"])
        assert (report.status, report.error) == ("ok", None), copy.root
        for name in "ab":
            files = (each for each in (copy.root / name).rglob("*") if each.is_file())
            assert {str(f.relative_to(copy.root / name)): f.read_text() for f in files} == FILES
        merges = [each.value["commit"] for each in report.records if each.label == "merge"]
        assert sorted(copy.git("rev-list", "HEAD").split()[:-1]) == sorted(merges)
        assert (copy.git("status", "--short"), copy.git("fsck", "--no-dangling")) == ("", "")
        assert (len(copy.git("worktree", "list").splitlines()), copy.git("branch")) == (1, "* main")
        assert list(copy.root.glob(".git/**/*.lock")) == []
