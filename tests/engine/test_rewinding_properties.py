"""If every resume rewinds, then any edits and crashes end as a fresh run does."""

import copy
import shutil
from random import Random

import anyio
import pytest

from pyflow import Limits
from pyflow._api import runs
from pyflow._api.undo import undo
from tests.support.file_agents import act, file_agent
from tests.support.project import Project

FLOW = """
    async def step(kind, text, said):
        if kind == "copy":
            source, target = text.split()
            try:
                old = await read_text(source)
            except FileNotFoundError:
                old = "none"
            return await write_text(target, old + said)
        if kind == "raise":
            raise RuntimeError(text)
        return await agent(f"{text} {said}".strip(), access=kind)

    async def chain(steps):
        said = ""
        for kind, text, passes_on in steps:
            said = await step(kind, text, said if passes_on else "") or ""
        return said

    async def merged(name, work):
        async with worktree(name) as tree:
            result = await work()
            await tree.merge()
        return result

    async def main(stages: list, trees: str):
        def start(name, steps):
            return merged(name, lambda: chain(steps)) if trees == "each" else chain(steps)

        async def all_stages():
            return [
                await parallel(start(f"{n}-{m}", steps) for m, steps in enumerate(stage))
                for n, stage in enumerate(stages)
            ]

        return await (merged("all", all_stages) if trees == "one" else all_stages())
"""
FILES = {name: f"{name}\n" for name in ("a", "b", "c", "d/e")}
PATHS = [*FILES, "new", "d/new"]
EDITS_PER_FLOW = 10
WAYS = {
    "simulated": ({}, "none"),
    "snapshots": ({"simulated": False}, "none"),
    "one worktree": ({"simulated": False}, "one"),
    "many worktrees": ({}, "each"),
}


def some_step(rng, own):
    one, other = rng.choice(own), rng.choice(own)
    kind, text = rng.choice(
        [
            ("read", f"look {one}"),
            ("write", f"add {one} {rng.randrange(3)}"),
            ("write", f"set {one} {rng.randrange(3)}"),
            ("write", f"look {other}; sum {one}"),
            ("write", f"add {one} x; remove {other}"),
            ("copy", f"{one} {other}"),
        ]
    )
    return [kind, text, rng.random() < 0.5]


def some_stage(rng):
    """Chains that run side by side have no file in common."""
    paths, width = rng.sample(PATHS, len(PATHS)), rng.randint(1, 3)
    shares = [paths[at::width] for at in range(width)]
    return [(own, [some_step(rng, own) for _ in range(rng.randint(1, 3))]) for own in shares]


def edited(rng, plan):
    plan = copy.deepcopy(plan)
    own, steps = rng.choice(rng.choice(plan))
    at = rng.randrange(len(steps) + 1)
    match rng.randrange(5):
        case 0:
            steps.insert(at, some_step(rng, own))
        case 1:
            del steps[at : at + 1]
        case 2:
            plan.insert(rng.randrange(len(plan) + 1), some_stage(rng))
        case 3 if len(plan) > 1:
            del plan[rng.randrange(len(plan))]
        case _:
            steps[at : at + 1] = [some_step(rng, own)]
    return plan[:3]


def fresh_run(stages):
    files = dict(FILES)

    def chain(steps):
        said = ""
        for kind, text, passes_on in steps:
            said = said if passes_on else ""
            if kind == "copy":
                source, target = text.split()
                old = files.get(source)
                files[target], said = ("none" if old is None else old) + said, ""
            else:
                said = act(f"{text} {said}".strip(), files.get, files.__setitem__)
        return said

    result = [[chain(steps) for steps in stage] for stage in stages]
    return result, {path: text for path, text in files.items() if text is not None}


def files_of(project):
    return {path: project.read(path) for path in PATHS if (project.root / path).exists()}


async def resume(project, stages, way, stop_after=None):
    def after(request):
        if len(vendor.requests) == stop_after:
            options.controls.cancel()
            return anyio.sleep_forever()
        return None

    capabilities, trees = WAYS[way]
    vendor = file_agent(after=after, **capabilities)
    options = runs.options_of(
        project.root / "flow.py",
        project=project.root,
        run_dir=project.run_dir,
        args={"stages": stages, "trees": trees},
        vendor=vendor,
        rewind=True,
        isolated=way == "simulated",
        limits=Limits(max_agents=10_000, spawn_rate=1000),
    )
    return await runs.start(options), vendor


async def check(way, seed, folder):
    rng, project = Random(seed), Project(folder / "project")
    project.flow(FLOW)
    for path, text in FILES.items():
        project.write(path, text)
    if "worktree" in way:
        project.commit()
    plans = [[some_stage(rng) for _ in range(rng.randint(1, 2))]]
    for _ in range(EDITS_PER_FLOW):
        plans.append(rng.choice(plans) if rng.random() < 0.3 else edited(rng, plans[-1]))
        stages = [[steps for _, steps in stage] for stage in plans[-1]]
        if project.run_dir.exists() and rng.random() < 0.15:
            assert (await undo(project.run_dir)).problem is None
            assert files_of(project) == FILES, f"seed {seed}"
        if (dice := rng.random()) < 0.15:
            await resume(project, stages, way, stop_after=rng.randint(1, 3))
            continue
        if dice < 0.25:
            stages.insert(rng.randrange(len(stages) + 1), [[["raise", "crash", False]]])
            assert (await resume(project, stages, way))[0].status == "failed"
            continue
        report, _ = await resume(project, stages, way)
        assert (report.status, report.error, report.stale) == ("ok", None, [])
        assert (report.result, files_of(project)) == fresh_run(stages), f"seed {seed}"
        if rng.random() < 0.2:
            again, _ = await resume(project, stages, way)
            assert [each.label for each in again.records if not each.reused] == [], f"seed {seed}"
    shutil.rmtree(project.run_dir)


@pytest.mark.parametrize("way", ["simulated", "snapshots"])
async def test_edits_and_crashes_end_as_a_fresh_run_does(way, tmp_path):
    await check(way, 0, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 501))
async def test_five_thousand_edits_and_crashes_end_as_fresh_runs_do(seed, tmp_path):
    ways = list(WAYS)
    await check(ways[seed % 100] if seed % 100 < len(ways) else "simulated", seed, tmp_path)
