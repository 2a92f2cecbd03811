"""Whatever happens to the files between nights, no hit is stale."""

import os
import random

import pytest

from tests.support import reader

FOLDERS = ("", "src/", "src/deep/", "docs/", "build/", "src/build/")
PATHS = [folder + name for folder in FOLDERS for name in ("a.py", "b.py", "x.log")] + ["AGENTS.md"]
WORDS = ("ant", "bee", "cat", "dog")


def a_prompt(dice):
    def order():
        folder, covered = dice.choice(FOLDERS) or ".", dice.choice(FOLDERS[:4]) or "."
        word = dice.choice(WORDS)
        orders = [f"read {dice.choice(PATHS)}", f"ls {folder}", f"find {folder}", "run it"]
        return dice.choice([*orders, orders[0], f"grep {folder} {word}", f"rg {covered} {word}"])

    return "; ".join(order() for _ in range(dice.randint(1, 2)))


def disturb(dice, project, kind):
    there = [project.root / path for path in PATHS if (project.root / path).is_file()]
    file, other = dice.choice(there), project.root / dice.choice(PATHS)
    other.parent.mkdir(parents=True, exist_ok=True)
    match kind:
        case "write":
            other.unlink(missing_ok=True)
            other.write_text(dice.choice(WORDS))
        case "delete":
            file.unlink()
        case "rename":
            file.rename(other)
        case "link" if other != file and not file.is_symlink():
            other.unlink(missing_ok=True)
            other.symlink_to(os.path.relpath(file, other.parent))
        case "keep size and time":
            before = file.stat()
            file.write_text(dice.choice([word for word in WORDS if word != file.read_text()]))
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        case "commit":
            project.commit()


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 12))]
)
async def test_no_hit_is_stale(project, seed):
    dice, hits, misses = random.Random(seed), 0, 0
    for path in ["a.py", "src/b.py", *dice.sample(PATHS, 12)]:
        project.write(path, dice.choice(WORDS))
    prompts = [a_prompt(dice) for _ in range(40 if seed else 16)]
    await project.ask(*prompts)
    kinds = ["write", "write", "delete", "rename", "link", "keep size and time", "commit"]
    for kind in dice.sample(kinds, len(kinds)):
        disturb(dice, project, kind)
        report = await project.ask(*prompts)
        for prompt, answer in zip(prompts, report.result, strict=True):
            assert answer == reader.answer(prompt, project.root), (kind, prompt)
        hits, misses = hits + report.cache.hits, misses + report.cache.misses
    assert hits > len(prompts) and misses
