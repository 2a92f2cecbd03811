"""Whatever happens to the files between nights, no hit is stale."""

import os
import random
import re

import pytest

from tests.support import reader

FOLDERS = ("", "src/", "src/deep/", "docs/", "build/", "src/build/")
PATHS = [folder + name for folder in FOLDERS for name in ("a.py", "b.py", "x.log")] + ["AGENTS.md"]
WORDS = ("ant", "bee", "cat", "dog")


LISTINGS = """find {d} -type f; find {d} -name '*.py'; find {d} -maxdepth 1 -iname 'A*'
find {d} -name a.py -o -name x.log; find {d} ! -name '*.log' -type f; ls {d}/*.py; git ls-files {d}
grep -rl {w} {d}; grep -RL {w} {d}; git diff --name-only HEAD; find {d} -type f | grep -v a.py"""
LINES = """{l}; {l} | xargs cat; {l} | sort | xargs grep -H {w}; {l} | xargs -I{{}} head -1 {{}}
wc -c $({l}) /dev/null; for f in $({l}) {f}; do echo "$f $(cat $f)"; done
diff <({l} | sort) {f}; ls {d}; ls -l {d}; ls -RF {d}; du -b {f}
cat {d}/*; head -1 */{{a,b}}.py; echo {d}/*/*.py
grep -r {w} {d}; grep -rv {w} {d}; grep -rc {w} {d} --include=*.py; grep -f {f} -r {d}
grep {w} {d}/*; grep -r {w} {d}/*; cd {d} && cat a.py; [ -f {f} ] && echo yes; diff -r {d} docs
find {d} -name b.py -exec cat {{}} +; find {d} -size -1; find {d} -type d; sed -n 1p {f} | sort
git status -s; git status -s {d}; git diff; git diff HEAD -- {d}; git diff --cached; git log -p
git show HEAD:{f}; git diff HEAD~1 HEAD; git grep {w}; git grep {w} -- {d}
git branch; git status"""


def a_line(dice):
    def one_of(lines, **more):
        folder = dice.choice(FOLDERS[1:]).rstrip("/")
        line = dice.choice(re.split(r"; (?!do)|\n", lines))
        return line.format(d=folder, f=dice.choice(PATHS), w=dice.choice(WORDS), **more)

    return "$ " + one_of(LINES, l=one_of(LISTINGS))


def a_prompt(dice):
    def order():
        folder, covered = dice.choice(FOLDERS) or ".", dice.choice(FOLDERS[:4]) or "."
        word = dice.choice(WORDS)
        orders = [f"read {dice.choice(PATHS)}", f"ls {folder}", f"find {folder}"]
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
        case "stage":
            project.git("add", "-A")
        case "folder":
            (other.parent / "empty").mkdir(exist_ok=True)
        case "branch":
            project.git("switch", "-qc", "other")
        case "ignore":
            project.write(".gitignore", "*.log\ndeep/\n")


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 3))])
async def test_no_hit_is_stale(project, seed):
    dice, hits, misses = random.Random(seed), 0, 0
    for path in ["a.py", "src/b.py", *dice.sample(PATHS, 12)]:
        project.write(path, dice.choice(WORDS))
    prompts = [a_prompt(dice) for _ in range(20 if seed else 10)]
    prompts += [a_line(dice) for _ in range(40 if seed else 14)]
    await project.ask(*prompts)
    kinds = ["write", "write", "delete", "rename", "link", "keep size and time", "commit"]
    kinds += ["stage", "folder", "branch", "ignore"]
    for kind in dice.sample(kinds, len(kinds) if seed else 6):
        disturb(dice, project, kind)
        report = await project.ask(*prompts)
        for prompt, answer in zip(prompts, report.result, strict=True):
            assert answer == reader.answer(prompt, project.root), (kind, prompt)
        hits, misses = hits + report.cache.hits, misses + report.cache.misses
    assert hits > len(prompts) and misses
