"""Writers, shells, landings, steering and the cache, through kills, on default settings.

`python -m tests.soak.files [KILLS [FIRST_SEED]]`. Each round is one run in a repository that lasts
for several. Its hosts are killed inside their work on files. In between, a person edits, commits,
resets, undoes and changes the task, and answers each question with the flag that keeps nothing.
Once the run has ended: no answer was lost, every write is there once, all of the person's lines are
there, no answer is of a file as it no longer is, and git finds nothing wrong.
"""

import os
import shutil
import sys
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from random import Random
from unittest import mock

import anyio
from anyio.to_thread import run_sync

from pyflow._api.people.steering import steer
from pyflow._api.undo import undo
from pyflow._base.config import Config
from pyflow._engine.tracking.tracker import DIED
from pyflow._files.snapshots import SnapshotStore
from pyflow._files.states import content_id
from pyflow._journal import file
from pyflow._store.places import worktrees_folder
from pyflow.vendors import Used, VendorSettings, _registry
from tests.support.killing import WORK, Kill, attempt, in_a_host
from tests.support.project import Project
from tests.support.vendors import Scripted

FLOW = """
    from pyflow import AgentError
    from pyflow.patterns import land

    async def write(path, task):
        said = "start"
        for step in range(2):
            said = await agent(f"add {path} {task}-{step} {said}", access="write", label=path)
        await agent(f"note {path} {task}-end {said}", access="none")

    async def write_and_test(task):
        await write("own", task)
        await command(["sh", "-c", f"echo {task}-0 >> shell; echo {task}-1 >> shell"])
        return (await command(["grep", "-c", task, "own", "shell"], access="read")).stdout

    async def steer_and_land(task):
        async with worktree("landed") as tree:
            try:
                await agent("spoil landed", access="write", label="spoil")
            except AgentError:
                pass
            await write("landed", task)
            await land(tree, task, check=["grep", "-q", task, "landed"])

    async def nest(task):
        async with worktree("outer") as outer:
            async with worktree("inner") as inner:
                await write("inner", task)
                await inner.merge(task)
            await write("outer", task)
            await outer.merge(task)

    async def main(task: str, docs: list[str]):
        reads = parallel(agent(f"read {doc}") for doc in docs)
        return (await parallel([reads, write_and_test(task), steer_and_land(task), nest(task)]))[:2]
"""
CONFIG = "[cache]\nenabled = true\n[limits]\nmax_agents = 9999\nspawn_rate = 1000\n"
ANSWERS = {"--redo-stale": "redo_stale", "--rewind": "rewind"}
DOCS = ["doc1", "doc2", "doc3"]
MERGED = ["landed", "inner", "outer"]
WRITTEN = [*MERGED, "own", "shell"]
# A person writes above it and agents below, so that their edits never conflict.
MARGIN = "-\n" * 4
ROUNDS_A_REPOSITORY, MOST_KILLS_A_ROUND, MOST_QUESTIONS = 3, 50, 20


class Repository:
    def __init__(self, folder, seed, totals):
        self.rng, self.totals, self.log = Random(seed), totals, folder / "asked"
        self.project = project = Project(folder / "project")
        for path in (*DOCS, *WRITTEN):
            project.write(path, MARGIN)
        project.write("pyflow.toml", CONFIG)
        project.write(".gitignore", "flow.py\n")
        project.flow(FLOW)
        project.commit()
        self.lines = defaultdict(list)
        """For each file, the lines that have to be in it once."""
        self.kept = set()
        """The branches that may stay, since their work cannot be told without their folder."""

    async def reply(self, request, emit):
        with self.log.open("a") as log:
            print(request.prompt, file=log)
        verb, path, *words = request.prompt.split()
        place = request.root / path
        if verb == "read":
            emit(Used("read", place))
            text = place.read_text()
            if self.is_restless and self.rng.random() < 0.2:
                self.edit_a_doc(path)
            return text
        if verb != "note":
            line = words[0] if words else "spoilt"
            if verb != "finish" or line not in place.read_text():
                emit(Used("edit", place))
                place.write_text(f"{place.read_text()}{line}\n")
        if verb == "spoil":
            await self.steer("spoil", "skip")
        elif (verb, path) == ("add", "landed") and self.rng.random() < 0.4:
            told = ("tell", f"finish {path} {' '.join(words)}")
            await self.steer(path, *self.rng.choice([("retry",), told]))
        return uuid.uuid4().hex

    async def steer(self, label, *act):
        """The run stops the turn that waits here."""
        await run_sync(steer, self.project.run_dir, label, *act, abandon_on_cancel=True)
        await anyio.sleep_forever()

    def resume(self, kill=None):
        """Until the host is killed, or the run has ended with nothing to ask."""
        self.is_restless = kill is not None  # Whether the person also edits while a call runs.
        vendor = Scripted(self.reply, simulated=False, virtual_time=False, reports_reads=True)

        class Settings(VendorSettings):  # The cache is off for a vendor that is given as an object.
            def build(self, site):
                return vendor

        options = {"vendor": "a", "args": {"task": self.task, "docs": DOCS}, "allow": ["*"]}
        answer = {}
        with mock.patch.object(_registry, "settings_of", lambda *_: Settings(name="a", type="a")):
            for _ in range(MOST_QUESTIONS):
                ending = attempt(self.project, kill, **options | answer)
                if ending.killed_in or not (stale := ending.value.stale):
                    return ending
                self.trail.append(stale)
                flags = {each.flags[0] for each in stale if each.flags}
                assert flags <= ANSWERS.keys(), "a conflict"
                self.totals.update(f"asked for {flag}" for flag in flags)
                answer = {ANSWERS[flag]: True for flag in flags}
        raise AssertionError("the questions do not end")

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
        """After a kill that no guardian saw, a line may pass for the killed write's. Then pyflow
        asks, this person has it taken back, and it only has to be stored."""
        if any(line in self.project.read("own") for line in self.to_store):
            return  # One next to that would be a conflict, which keeps the write from rewinding.
        claims = self.journal().files.tree("").claims.values()
        is_unsure = any("own" in claim.paths for claim in claims) or self.may_pass_for_a_shells()
        self.add_a_line("own")
        if is_unsure:
            self.to_store[self.lines["own"].pop()] = content_id(self.project.read("own").encode())
            self.totals["lines that were asked about"] += 1

    def may_pass_for_a_shells(self):
        claims = self.journal().files.tree("").claims.values()
        is_open = any(claim.reach != "named" for claim in claims)
        return is_open and not self.guardian_saw_the_kill()

    def guardian_saw_the_kill(self):
        died, journal = (self.project.run_dir / name for name in (DIED, file.NAME))
        time.sleep(1)
        saw = died.exists() and died.stat().st_mtime_ns >= journal.stat().st_mtime_ns
        time.sleep(0.02)  # File times move in ticks.
        return saw

    def is_git_free(self):
        return not any(self.project.root.glob(".git/**/*.lock"))

    def commit_to_what_is_merged(self):
        if self.is_git_free() and not self.may_pass_for_a_shells():
            self.add_a_line(path := self.rng.choice(MERGED))
            self.project.git("commit", "-qm", "Mine", path)

    def reset_a_merge(self):
        if self.is_git_free() and self.project.git("log", "-1", "--format=%s") == self.task:
            self.project.git("reset", "-q", "--keep", "HEAD~")

    def remove_a_worktree(self):
        if folders := sorted(worktrees_folder(self.project.root).glob("*/*")):
            shutil.rmtree(folder := self.rng.choice(folders))
            self.kept.add(f"  pyflow/{folder.parent.name}/{folder.name}")

    def change_the_task(self):
        self.task = self.tasks[self.task == self.tasks[0]]

    def undo(self):
        if self.journal().attempts:
            kill = Kill(["move", "snapshot"], self.rng.randint(1, 80), self.rng.random() < 0.3)
            ending = in_a_host(partial(undo, self.project.run_dir, yes=True), kill)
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
        for path in WRITTEN:
            self.lines[path] += self.written()
        self.lines["own"] += [line for line in self.to_store if line in project.read("own")]
        project.commit()
        self.totals["runs"] += 1
        self.totals["cache hits"] += sum(bool(e.hit) for e in self.journal().records.values())

    def written(self):
        return [f"{self.task}-{step}" for step in range(2)]

    def check(self, end):
        project = self.project
        assert end.status == "ok", end.error
        fresh = [[project.read(doc) for doc in DOCS], "own:2\nshell:2\n"]
        assert end.result == fresh, "an answer is stale"
        seen = defaultdict(set)
        for _, *step, said in filter(None, map(str.split, self.log.read_text().splitlines())):
            seen[tuple(step)].add(said if step else None)
        assert all(len(answers) == 1 for answers in seen.values()), "an answer was lost"
        for path in WRITTEN:
            lines = project.read(path).replace(MARGIN, "").splitlines()
            found = [line for line in lines if line not in self.to_store]
            assert sorted(found) == sorted(self.lines[path] + self.written()), f"{path}: {found}"
        with SnapshotStore.of(project.root, Config()) as store:
            taken = [id for line, id in self.to_store.items() if line not in project.read("own")]
            assert not store.objects.missing(taken), "a line was lost"
        assert project.git("status", "--short", "--", *MERGED) == ""
        assert project.git("fsck", "--no-dangling") == ""
        assert len(project.git("worktree", "list").splitlines()) == 1
        assert set(project.git("branch").splitlines()) - self.kept == {"* main"}
        self.totals["checks"] += 1


def main(kills=2000, seed=0):
    """A failure ends the soak, and leaves its repository to be looked at."""
    totals, done = Counter(), 0
    while done < kills:
        folder = Path(tempfile.mkdtemp(prefix=f"soak-{seed}-"))
        (folder / ".gitconfig").write_text("[user]\nname = soak\nemail = soak@example.invalid\n")
        os.environ.update(HOME=str(folder), PYFLOW_HOME=str(folder / "home"))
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
