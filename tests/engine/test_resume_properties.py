"""Whatever is edited, committed, undone or killed, a run that ends `ok` is as a fresh one.

The agents are pure functions of their prompt and of what they read. A person rewrites the inputs,
and adds lines of their own above what the run appends to. They answer every question with the flag
that keeps nothing. All settings are the defaults.
"""

import copy
from functools import partial
from random import Random

import anyio
import pytest

from pyflow import Limits
from pyflow._api import runs
from pyflow._api.undo import undo
from pyflow._journal import file
from tests.support.file_agents import act, file_agent
from tests.support.killing import WORK, Kill, attempt
from tests.support.project import Project

FLOW = """
    async def step(kind, text, said):
        if kind == "copy":
            source, target = text.split()
            try:
                lines = (await read_text(source)).splitlines(keepends=True)
            except FileNotFoundError:
                lines = ["none"]
            return await write_text(target, "".join(x for x in lines if "mine" not in x) + said)
        if kind == "shell":
            path, word = text.split()
            await command(["sh", "-c", f"echo {word}{said} >> {path}"])
            return ""
        if kind == "test":
            path, name = text.split()
            found = await command(["sh", "-c", f"grep -cv mine {path}", name], access="read")
            return found.stdout.strip()
        if kind == "raise":
            raise RuntimeError(text)
        return await agent(f"{text} {said}".strip(), access=kind)

    async def chain(steps):
        said = ""
        for kind, text, passes_on in steps:
            said = await step(kind, text, said if passes_on else "") or ""
        return said

    async def branch(name, steps):
        if not name:
            return await chain(steps)
        async with worktree(name) as tree:
            result = await chain(steps)
            await tree.merge(name)
        return result

    async def main(stages: list):
        return [await parallel(branch(*each) for each in stage) for stage in stages]
"""
MARGIN = "-\n" * 4
INPUTS = ["in1", "in2"]
LISTS = ["list1", "list2", "d/list3"]
"""Agents and shells append to these, and the person adds lines at the top."""
SCRATCH = ["a", "d/b", "new"]
TREES = ["tree1", "tree2"]
"""Each is a worktree's name, and the list that it appends to."""
FILES = dict.fromkeys([*INPUTS, *LISTS, *TREES], MARGIN) | {"a": "a\n", "d/b": "b\n"}
CASES_A_SEED = 10


def theirs(text):
    """What a file holds, without the person's lines."""
    return text and "".join(line for line in text.splitlines(True) if "mine" not in line)


def fresh_run(stages, files):
    def chain(steps):
        said = ""
        for kind, text, passes_on in steps:
            said, words = said if passes_on else "", text.split()
            if kind == "copy":
                old = files.get(words[0])
                files[words[1]], said = ("none" if old is None else old) + said, ""
            elif kind == "shell":
                files[words[0]], said = f"{files[words[0]]}{words[1]}{said}\n", ""
            elif kind == "test":
                said = str(files[words[0]].count("\n"))
            else:
                said = act(f"{text} {said}".strip(), files.get, files.__setitem__)
        return said

    result = [[chain(steps) for _, steps in stage] for stage in stages]
    return result, {path: text for path, text in files.items() if text is not None}


class World:
    """`is_real` brings snapshots, git, shells, worktrees and SIGKILL."""

    def __init__(self, folder, seed, *, is_real):
        self.rng, self.is_real, self.project = Random(seed), is_real, Project(folder / "project")
        self.project.flow(FLOW)
        for path, text in FILES.items():
            self.project.write(path, text)
        if is_real:
            self.project.commit()
        self.is_alone = self.rng.random() < 0.3
        """Whether nobody edits or commits, and no shell writes."""
        self.was_killed, self.lines = False, []
        self.plans = [[self.some_stage([])]]

    # The flow

    def some_step(self, lists, scratch, inputs):
        pick, word = self.rng.choice, self.rng.randrange(3)
        seen = pick([*lists, *scratch, *inputs])
        steps = [("read", f"look {seen}"), ("write", f"look {seen}; add {pick(lists)} {word}")] * 2
        if scratch:
            steps += [
                ("write", f"look {seen}; sum {pick(scratch)}"),
                ("write", f"add {pick(lists)} x; remove {pick(scratch)}"),
                ("copy", f"{seen} {pick(scratch)}"),
            ]
        if self.is_real:
            steps.append(("test", f"{pick([*lists, *inputs])} {self.rng.random()}"))
            steps += [("shell", f"{pick(lists)} {word}")] * (not self.is_alone or not inputs)
        return [*pick(steps), self.rng.random() < 0.5]

    def some_stage(self, plan):
        """Branches that run side by side write no file in common."""
        rng, width = self.rng, self.rng.randint(1, 3)
        lists, scratch = rng.sample(LISTS, 3), rng.sample(SCRATCH, 3)
        shares = [(None, (lists[at::width], scratch[at::width], INPUTS)) for at in range(width)]
        taken = {name for stage in plan for name, _, _ in stage}
        for name in TREES if self.is_real else ():
            if name not in taken and rng.random() < 0.5:
                shares[-1:] = [*shares[-1:] * bool(shares[-1][0]), (name, ([name], [], []))]
        return [
            (name, own, [self.some_step(*own) for _ in range(rng.randint(1, 3))])
            for name, own in shares
        ]

    def edit_the_flow(self):
        rng, plan = self.rng, copy.deepcopy(self.plans[-1])
        _, own, steps = rng.choice(rng.choice(plan))
        at = rng.randrange(len(steps) + 1)
        match rng.randrange(7):
            case 0:
                steps.insert(at, self.some_step(*own))
            case 1:
                del steps[at : at + 1]
            case 2:
                plan.insert(rng.randrange(len(plan) + 1), self.some_stage(plan))
            case 3 if len(plan) > 1:
                del plan[rng.randrange(len(plan))]
            case 4 | 5:
                plan = rng.choice(self.plans)
            case _:
                steps[at : at + 1] = [self.some_step(*own)]
        self.plans.append(plan[:3])

    @property
    def stages(self):
        return [[[name, steps] for name, _, steps in stage] for stage in self.plans[-1]]

    # The person

    def edit_an_input(self):
        self.project.write(self.rng.choice(INPUTS), MARGIN + "more\n" * self.rng.randrange(3))

    def add_a_line(self, path=None):
        path, line = path or self.rng.choice(LISTS), f"mine {len(self.lines)}\n"
        self.project.write(path, line + self.project.read(path))
        self.lines.append((path, line))

    def commit_as_a_teammate(self):
        self.add_a_line(path := self.rng.choice(TREES))
        self.project.git("commit", "-qm", "Theirs", path)

    def meddle(self):
        acts = [self.edit_an_input, self.add_a_line]
        acts += [self.commit_as_a_teammate, self.project.commit] * self.is_real
        for each in self.rng.sample(acts, 0 if self.is_alone else self.rng.randrange(3)):
            each()

    async def undo(self):
        assert (await undo(self.project.run_dir, yes=True)).problem is None
        assert self.files() == FILES | self.inputs()

    # Attempts

    def files(self):
        there = (path for path in [*FILES, "new"] if (self.project.root / path).exists())
        return {path: theirs(self.project.read(path)) for path in there}

    def inputs(self):
        return {path: self.project.read(path) for path in INPUTS}

    def options(self, stages=None, after=lambda request: None):
        vendor = file_agent(simulated=not self.is_real, after=after, sees=theirs)
        limits = Limits(max_agents=10_000, spawn_rate=1000)
        args = {"stages": stages or self.stages}
        return {"vendor": vendor, "args": args, "limits": limits, "allow": ["sh *"]}

    async def resume(self, stages=None, stop_after=None, **answer):
        def after(request):
            if len(options.vendor.requests) == stop_after:
                options.controls.cancel()
                return anyio.sleep_forever()
            return None

        places = {"project": self.project.root, "run_dir": self.project.run_dir}
        given = self.options(stages, after) | places | answer
        options = runs.options_of(self.project.root / "flow.py", hermetic=not self.is_real, **given)
        return await runs.start(options)

    async def get_through(self):
        """Resume, and answer each of the two questions if it is asked."""
        answers = {"--redo-stale": {"redo_stale": True}, "--rewind": {"rewind": True}}
        report = await self.resume()
        while report.status == "paused":
            if self.is_alone and not self.was_killed:
                assert all(each.label.startswith("merge") for each in report.stale), report.stale
            flag = report.stale[0].flags[0]
            assert flag in answers, f"a conflict, or a question that came twice: {report.stale}"
            report = await self.resume(**answers.pop(flag))
        if report.status == "partial":  # New calls had seen a merge that has now been taken back.
            assert all("taken back since" in each.why for each in report.stale), report.stale
            return await self.get_through()
        return report

    async def kill(self):
        kill = Kill(self.rng.sample(list(WORK), 4), self.rng.randint(1, 120))
        await anyio.to_thread.run_sync(partial(attempt, self.project, kill, **self.options()))
        self.was_killed = True

    async def play_a_case(self):
        self.edit_the_flow()
        dice = self.rng.random()
        if dice < 0.15:
            await self.resume(stop_after=self.rng.randint(1, 3))
        elif dice < 0.22:
            stages = self.stages
            stages.insert(self.rng.randrange(len(stages) + 1), [[None, [["raise", "no", False]]]])
            assert (await self.resume(stages)).status in ("failed", "paused")
        elif dice < 0.4 and self.is_real:
            await self.kill()
        report = await self.get_through()
        assert (report.status, report.error, report.stale) == ("ok", None, [])
        assert (report.result, self.files()) == fresh_run(self.stages, FILES | self.inputs())
        assert all(self.project.read(path).count(line) == 1 for path, line in self.lines)
        if self.rng.random() < 0.2:
            again = await self.resume()
            assert (again.status, again.calls.live) == ("ok", 0)
        self.meddle()
        if self.rng.random() < 0.15:
            await self.undo()


async def check(folder, seed, *, is_real, cases=CASES_A_SEED):
    world = World(folder, seed, is_real=is_real)
    for case in range(cases):
        try:
            await world.play_a_case()
        except AssertionError as error:
            attempts = len(file.read(world.project.run_dir / file.NAME).attempts)
            error.add_note(f"case {case}, attempt {attempts}, after {world.plans[-2:]}")
            raise


@pytest.mark.parametrize(("is_real", "cases"), [(False, 10), (True, 3)])
async def test_a_run_that_ends_ok_is_as_a_fresh_one(tmp_path, is_real, cases):
    await check(tmp_path, 0, is_real=is_real, cases=cases)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 501))
async def test_five_thousand_cases(tmp_path, seed):
    await check(tmp_path, seed, is_real=seed % 50 == 0)
