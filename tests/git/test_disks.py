"""Renames of case alone. `make test-git` runs them where case is ignored, and on reftables."""

import os

import pytest

from pyflow._api.undo import undo
from tests.git.flows import sh, shell

pytestmark = pytest.mark.slow

BEFORE = {"button.js": "b\n", "parts/a.js": "a\n", "parts/deep/c.js": "c\n"}
RENAMES = {
    "git mv button.js Button.js": {"button": "Button"},
    "git mv parts x; git mv x Parts; git reset -q": {"parts": "Parts"},
}
WRITE = "async def main(work: str):\n await agent(work, access='write')"
IN_A_TREE = """
    async def main(work: str):
        async with worktree("t") as tree:
            await agent(work, access="write")
            await tree.merge()
"""


@pytest.fixture
def repo(project):
    for path, text in BEFORE.items():
        project.write(path, text)
    project.write(".gitignore", "flow.py\n")
    project.commit()
    signs = {"folding": "BUTTON.JS", "reftable": ".git/reftable"}
    assert (project.root / signs.get(os.environ.get("PYFLOW_TEST_GIT"), "button.js")).exists()
    return project


def files(repo):
    found = (each for each in repo.root.rglob("*.js") if ".git" not in each.parts)
    return {str(each.relative_to(repo.root)): each.read_text() for each in found}


def renamed(work):
    [(old, new)] = RENAMES[work].items()
    return {path.replace(old, new): text for path, text in BEFORE.items()}


@pytest.mark.parametrize("flow", [WRITE, IN_A_TREE], ids=["in the checkout", "merged"])
@pytest.mark.parametrize("work", RENAMES)
async def test_it_is_undone_and_restored(repo, flow, work):
    report = await repo.run(flow, shell(), args={"work": work})
    assert (report.status, files(repo)) == ("ok", renamed(work))
    if flow == IN_A_TREE:
        assert repo.git("ls-files", "*.js").split() == sorted(renamed(work))
    await undo(repo.run_dir, yes=True)
    assert files(repo) == BEFORE
    assert ((await repo.run(None, shell())).calls.live, files(repo)) == (0, renamed(work))


async def test_an_update_brings_it(repo):
    flow = IN_A_TREE.replace("await tree.m", "await ask('?'); await tree.update(); await tree.m")
    await repo.run(flow, shell(), args={"work": "echo more >>parts/a.js"})
    sh(repo.root, "git mv parts x; git mv x Parts; git commit -qm Rename")
    assert (await repo.run(None, shell(), answers=lambda question: "yes")).status == "ok"
    assert (files(repo)["Parts/a.js"], repo.git("status", "--short")) == ("a\nmore\n", "")


async def test_a_write_under_another_spelling_is_undone(repo):
    await repo.run("async def main():\n await write_text('PARTS/A.js', 'new')")
    await undo(repo.run_dir)
    assert files(repo) == BEFORE


async def test_a_merge_does_not_overwrite_a_file_under_another_spelling(repo):
    repo.write("NEW.js", "mine")
    await repo.run(IN_A_TREE, shell(), args={"work": "echo >new.js"})
    assert files(repo)["NEW.js"] == "mine"
