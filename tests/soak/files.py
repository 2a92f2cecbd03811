"""Writers, worktrees, merges and the cache, through kills: `python -m tests.soak.files [KILLS]`.

Each round is one run in a repository that lasts for several. Its hosts are killed inside their work
on files. In between, a person edits, commits, resets, undoes and changes the task. Once the run has
ended: no answer was lost, every write is there once, all of the person's lines are there, no answer
is of a file as it no longer is, and git finds nothing wrong. A second argument is the first seed.
"""

import os
import shutil
import sys
import tempfile
import uuid
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from random import Random
from unittest import mock

from pyflow._api.undo import undo
from pyflow._base.config import Config
from pyflow._journal import file
from pyflow._workspace.snapshots import SnapshotStore
from pyflow._workspace.states import content_id
from pyflow.vendors import Used, VendorSettings, _registry
from tests.support.killing import WORK, Kill, attempt, in_a_host
from tests.support.project import Project
from tests.support.vendors import Scripted

FLOW = """
    async def write(path, task):
        said = "start"
        for step in range(2):
            said = await agent(f"add {path} {task}-{step} {said}", access="write")
        await agent(f"note {path} {task}-end {said}", access="none")

    async def merge(path, task):
        async with worktree(path) as tree:
            await write(path, task)
            await tree.merge(task)

    async def nest(task):
        async with worktree("outer") as tree:
            await merge("inner", task)
            await write("outer", task)
            await tree.merge(task)

    async def main(task: str, docs: list[str]):
        reads = parallel(agent(f"read {doc}") for doc in docs)
        return (await parallel([reads, write("own", task), merge("merged", task), nest(task)]))[0]
"""
CONFIG = "rewind = true\n[cache]\nenabled = true\n[limits]\nmax_agents = 9999\nspawn_rate = 1000\n"
DOCS = ["doc1", "doc2", "doc3"]
MERGED = ["merged", "inner", "outer"]
# A person writes above it and agents below, so that their edits never conflict.
MARGIN = "-\n" * 4
ROUNDS_A_REPOSITORY, MOST_KILLS_A_ROUND = 3, 50


class Repository:
    def __init__(self, folder, seed, totals):
        self.rng, self.totals, self.log = Random(seed), totals, folder / "asked"
        self.project = project = Project(folder / "project")
        for path in (*DOCS, *MERGED, "own"):
            project.write(path, MARGIN)
        project.write("pyflow.toml", CONFIG)
        project.write(".gitignore", "flow.py\n")
        project.flow(FLOW)
        project.commit()
        self.lines = defaultdict(list)
        """For each file, the lines that have to be in it once."""

    def reply(self, request, emit):
        with self.log.open("a") as log:
            print(request.prompt, file=log)
        verb, path, *words = request.prompt.split()
        if verb == "read":
            emit(Used("read", request.root / path))
            text = (request.root / path).read_text()
            if self.is_restless and self.rng.random() < 0.2:
                self.edit_a_doc(path)
            return text
        if verb == "add":
            emit(Used("edit", request.root / path))
            with (request.root / path).open("a") as written:
                print(words[0], file=written)
        return uuid.uuid4().hex

    def resume(self, kill=None):
        self.is_restless = kill is not None  # Whether the person also edits while a call runs.
        vendor = Scripted(self.reply, simulated=False, virtual_time=False, reports_reads=True)

        class Settings(VendorSettings):  # The cache is off for a vendor that is given as an object.
            def build(self, site):
                return vendor

        args = {"task": self.task, "docs": DOCS}
        with mock.patch.object(_registry, "settings_of", lambda *_: Settings(name="a", type="a")):
            return attempt(self.project, kill, vendor="a", args=args)

    def journal(self):
        return file.read(self.project.run_dir / file.NAME)

    # What the person does

    def edit_a_doc(self, doc=None):
        """It has only a few states, so that the cache gets both hits and near misses."""
        self.project.write(doc or self.rng.choice(DOCS), f"state {self.rng.randrange(3)}")

    def add_a_line(self, path):
        line, place = f"mine {uuid.uuid4().hex}", self.project.root / path
        place.write_text(f"{line}\n{place.read_text()}")
        self.lines[path].append(line)
        self.totals["lines by hand"] += 1

    def edit_what_is_written(self):
        """What a killed write said that it edits is its own, so a line there is only stored."""
        if any(line in self.project.read("own") for line in self.to_store):
            return  # One next to that would be a conflict, which keeps the write from rewinding.
        claims = self.journal().files.tree("").claims.values()
        self.add_a_line("own")
        if any("own" in claim.paths for claim in claims):
            self.to_store[self.lines["own"].pop()] = content_id(self.project.read("own").encode())

    def is_git_free(self):
        return not any(self.project.root.glob(".git/**/*.lock"))

    def commit_to_what_is_merged(self):
        if self.is_git_free():
            self.add_a_line(path := self.rng.choice(MERGED))
            self.project.git("commit", "-qm", "Mine", path)

    def reset_a_merge(self):
        if self.is_git_free() and self.project.git("log", "-1", "--format=%s") == self.task:
            self.project.git("reset", "-q", "--keep", "HEAD~")

    def remove_a_worktree(self):
        if folders := sorted(self.project.root.glob(".pyflow/worktrees/*/*")):
            shutil.rmtree(self.rng.choice(folders))

    def change_the_task(self):
        self.task = self.tasks[self.task == self.tasks[0]]

    def undo(self):
        if self.journal().attempts:
            kill = Kill(["move", "snapshot"], self.rng.randint(1, 80), self.rng.random() < 0.3)
            ending = in_a_host(partial(undo, self.project.run_dir), kill)
            self.totals["kills in undo"] += bool(ending.killed_in)

    # A round

    def play(self, number):
        rng, project = self.rng, self.project
        project.run_dir = project.root.parent / f"run {number}"
        self.tasks, self.to_store, self.trail = [f"r{number}a", f"r{number}b"], {}, []
        self.task = self.tasks[0]
        self.log.write_text("")
        acts = {
            self.edit_a_doc: 6,
            self.edit_what_is_written: 3,
            self.commit_to_what_is_merged: 2,
            self.reset_a_merge: 2,
            self.remove_a_worktree: 1,
            self.change_the_task: 1,
            self.undo: 1,
            None: 10,
        }
        for _ in range(MOST_KILLS_A_ROUND):
            kill = Kill(rng.sample(list(WORK), 4), rng.randint(1, 150), rng.random() < 0.3)
            ending = self.resume(kill)
            self.trail.append((kill, ending.killed_in))
            if ending.killed_in:
                self.totals[f"kills in {ending.killed_in}"] += 1
                [act] = rng.choices(list(acts), list(acts.values()))
            else:
                self.check(ending.value)
                act = rng.choice([self.change_the_task, self.change_the_task, self.undo])
            self.trail.append(act and act.__name__)
            if act and (project.run_dir / file.NAME).exists():
                act()
        self.check(self.resume().value)
        for path in (*MERGED, "own"):
            self.lines[path] += self.written()
        project.commit()
        self.totals["runs"] += 1
        self.totals["cache hits"] += sum(bool(e.hit) for e in self.journal().records.values())

    def written(self):
        return [f"{self.task}-{step}" for step in range(2)]

    def check(self, end):
        project = self.project
        assert end.status == "ok", end.error
        if any(each.label.startswith("read") for each in end.stale):
            end = self.resume().value
        assert end.result == [project.read(doc) for doc in DOCS], "an answer is stale"
        seen = defaultdict(set)
        for _, *step, said in map(str.split, self.log.read_text().splitlines()):
            seen[tuple(step)].add(said if step else None)
        assert all(len(answers) == 1 for answers in seen.values()), "an answer was lost"
        for path in (*MERGED, "own"):
            lines = project.read(path).replace(MARGIN, "").splitlines()
            found = [line for line in lines if line not in self.to_store]
            assert sorted(found) == sorted(self.lines[path] + self.written()), f"{path}: {found}"
        with SnapshotStore.of(project.root, Config()) as store:
            taken = [id for line, id in self.to_store.items() if line not in project.read("own")]
            assert not store.objects.missing(taken), "a line was lost"
        assert project.git("status", "--short", "--", ".", ":!own", ":!doc*") == ""
        assert project.git("fsck", "--no-dangling") == ""
        assert len(project.git("worktree", "list").splitlines()) == 1
        assert project.git("branch") == "* main"
        self.totals["checks"] += 1


def main(kills=500, seed=0):
    """A failure ends the soak, and leaves its repository to be looked at."""
    totals, done = Counter(), 0
    while done < kills:
        folder = Path(tempfile.mkdtemp(prefix=f"soak-{seed}-"))
        (folder / ".gitconfig").write_text("[user]\nname = soak\nemail = soak@example.invalid\n")
        os.environ["HOME"] = str(folder)
        repository = Repository(folder, seed, totals)
        for number in range(ROUNDS_A_REPOSITORY):
            try:
                repository.play(number)
            except AssertionError:
                print(*repository.trail, f"That failed, in {folder}", sep="\n")
                raise
            done = sum(count for what, count in totals.items() if what.startswith("kills"))
            print(f"{done:,} kills:", dict(sorted(totals.items())), flush=True)
        shutil.rmtree(folder)
        seed += 1


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
