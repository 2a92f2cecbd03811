"""A merge is one commit of the tree's own change, whole or not at all, and can be taken back."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pyflow import MergeConflict
from pyflow._base.git import GitError
from pyflow._git.checkouts import Checkout
from pyflow._git.intakes import Writes
from pyflow._git.landing import settle_after_a_kill
from pyflow._git.merging import restore, take_back
from pyflow._git.receipts import gone
from tests.git.flows import LINES, sh, subjects

pytestmark = pytest.mark.slow

MERGE = """
import os, sys
from pathlib import Path
from pyflow._git.checkouts import Checkout
root = Path.cwd()
folder = root / ".pyflow/worktrees/run" / f"{sys.argv[1]}-0"
Checkout.plan(root, root, folder, sys.argv[2]).merge("call")
"""
KILL = """
import os, sys
def die(event, args):
    if event == "os.rename" and args[1] == "z.dat":
        os.kill(os.getpid(), 9)
sys.addaudithook(die)
"""


@pytest.fixture
def repo(project):
    project.write("a.txt", LINES)
    project.write("b.txt", "b\n")
    project.write("d/x", "x\n")
    project.write(".gitignore", ".pyflow/\n*.log\n")
    project.commit()
    return project


def tree_with(repo, work, name="t", **options):
    folder = repo.root / f".pyflow/worktrees/run/{name}-0"
    tree = Checkout.plan(repo.root, repo.root, folder, options.pop("base", None), **options)
    tree.begin(tree.base)
    tree.finish(was_set_up=False)
    sh(tree.root, work)
    return tree


def merged(repo, work, name="t"):
    return tree_with(repo, work, name).merge(name)


def in_a_process(repo, tree, first=""):
    argv = [sys.executable, "-c", first + MERGE, tree.folder.name[:-2], tree.base]
    return subprocess.run(argv, cwd=repo.root, capture_output=True, text=True)


def on_disk(repo):
    """Every file's mode and bytes, every folder, and what git makes of them."""
    found = {"head": repo.git("rev-parse", "HEAD"), "status": repo.git("status", "--short")}
    for path in repo.root.rglob("*"):
        if not {".git", ".pyflow"} & set(path.relative_to(repo.root).parts):
            read = os.readlink if path.is_symlink() else type(path).read_bytes
            found[path] = path.lstat().st_mode, path.is_dir() or read(path)
    return found


def test_it_makes_one_commit_and_says_what_that_changed(repo):
    tree = tree_with(repo, "echo 1 >>a.txt; git commit -qam Step; rm b.txt; echo >'n é'")
    sh(repo.root, "echo more >d/x; git commit -qam Meanwhile")
    made = tree.merge("call", "--Do it\n\n# Why: $(reasons)")
    assert subjects(repo) == ["--Do it", "Meanwhile", "Work"]
    assert repo.git("log", "-1", "--format=%b") == "# Why: $(reasons)"
    assert (made.commit, made.branch) == (repo.git("rev-parse", "HEAD"), "refs/heads/main")
    statuses = {each["path"]: each["status"] for each in made.changes}
    assert statuses == {"a.txt": "modified", "b.txt": "deleted", "n é": "added"}
    assert (tree.merge("call"), tree.merge("another")) == (made, None)


def test_a_commit_that_was_amended_away_does_not_come_back(repo):
    sh(repo.root, "echo key >secret; echo c >c.txt; git add .; git commit -qm Oops")
    tree = tree_with(repo, "echo new >b.txt")
    sh(repo.root, "git rm -q secret; git commit -q --amend -m Clean")
    tree.merge("call")
    assert subjects(repo) == ["pyflow: t", "Clean", "Work"]
    assert (repo.git("log", "--oneline", "--", "secret"), repo.read("b.txt")) == ("", "new\n")


def test_a_second_merge_brings_what_is_new_or_all_if_the_first_is_gone(repo):
    tree = tree_with(repo, "echo one >b.txt; echo c >c.txt")
    tree.merge("first")
    sh(tree.root, "echo two >b.txt")
    assert [each["path"] for each in tree.merge("second").changes] == ["b.txt"]
    repo.git("reset", "--hard", tree.base)
    assert [each["path"] for each in tree.merge("third").changes] == ["b.txt", "c.txt"]


def test_a_conflict_that_was_resolved_in_the_tree_merges(repo):
    tree = tree_with(repo, "echo theirs >b.txt")
    sh(repo.root, "echo mine >b.txt; git commit -qam Mine")
    with pytest.raises(MergeConflict):
        tree.merge("call")
    sh(tree.root, "git merge -q main || true; echo both >b.txt; git commit -qam Both")
    tree.follow(Writes())
    tree.merge("call")
    assert repo.read("b.txt") == "both\n"


def test_what_the_person_has_staged_or_edited_elsewhere_stays_so(repo):
    sh(repo.root, "echo staged >b.txt; git add b.txt; echo edited >d/x")
    merged(repo, "echo new >a.txt")
    assert repo.git("status", "--short").splitlines() == ["M  b.txt", " M d/x"]


@pytest.mark.parametrize(
    ("mine", "work", "path"),
    [
        ("echo mine >n.log", "echo >n.log; git add -f n.log", "n.log"),
        ("echo mine >d/n.log", "rm -r d; echo >d", "d/n.log"),
        ("ln -s d e", "mkdir e; echo >e/y", "e"),
        ("rm b.txt", "echo new >b.txt", "b.txt"),
        ("git update-index --assume-unchanged b.txt; echo >b.txt", "echo new >b.txt", "b.txt"),
        ("git update-index --skip-worktree b.txt; echo >b.txt", "echo new >b.txt", "b.txt"),
    ],
)
def test_nothing_uncommitted_is_overwritten(repo, mine, work, path):
    sh(repo.root, mine)
    before = on_disk(repo)
    with pytest.raises(MergeConflict) as raised:
        merged(repo, work)
    assert (raised.value.paths, on_disk(repo)) == ([path], before)


WIDE = "echo new >a.txt; rm -r b.txt d; echo >d; mkdir b.txt; ln -s x b.txt/l; echo z >z.dat"


def smudge(repo, command):
    repo.write(".git/info/attributes", "*.dat filter=f\n")
    for key, value in {"required": "true", "clean": "cat", "smudge": command}.items():
        repo.git("config", f"filter.f.{key}", value)


def test_a_filter_that_fails_half_way_leaves_the_checkout_as_it_was(repo):
    (repo.root / "a.txt").chmod(0o600)
    tree, before = tree_with(repo, WIDE), on_disk(repo)
    smudge(repo, "false")
    with pytest.raises(GitError, match=r"(?s)smudge filter f failed.*Nothing was merged"):
        tree.merge("call")
    assert on_disk(repo) == before
    smudge(repo, "cat")
    tree.merge("call")
    assert (repo.read("z.dat"), repo.git("status", "--short")) == ("z\n", "")


def test_a_file_that_cannot_be_written_whole_leaves_the_checkout_as_it_was(repo):
    tree = tree_with(repo, f"{WIDE}; head -c 300000 /dev/zero >c.big")
    before = on_disk(repo)
    limited = [
        "sh",
        "-c",
        'ulimit -f 200; exec "$@"',
        "sh",
        sys.executable,
        "-c",
        MERGE,
        "t",
        "HEAD",
    ]
    done = subprocess.run(limited, cwd=repo.root, capture_output=True, text=True)
    assert "git checkout-index" in done.stderr
    assert (on_disk(repo), tree.merge("call") is None) == (before, False)


@pytest.fixture
def killed(repo):
    """A tree whose merge was killed with some files changed and some not."""
    tree, before = tree_with(repo, WIDE), on_disk(repo)
    assert (in_a_process(repo, tree, KILL).returncode, repo.read("a.txt")) == (-9, "new\n")
    return tree, before


def test_the_next_command_settles_a_merge_that_was_killed(repo, killed):
    tree, before = killed
    settle_after_a_kill(repo.root / "b.txt")
    assert (on_disk(repo), list(repo.root.glob(".git/*.lock"))) == (before, [])
    tree.merge("call")
    assert (repo.read("z.dat"), repo.git("status", "--short")) == ("z\n", "")


def test_an_edit_made_after_the_kill_stays(repo, killed):
    repo.write("a.txt", "mine\n")
    settle_after_a_kill(repo.root)
    assert (repo.read("a.txt"), repo.git("status", "--short")) == ("mine\n", "M a.txt")


def test_processes_that_merge_at_once_all_succeed(repo):
    trees = [tree_with(repo, f"echo >{name}", name) for name in "pqrs"]
    with ThreadPoolExecutor() as pool:
        ended = list(pool.map(lambda tree: in_a_process(repo, tree), trees))
    assert [each.stderr for each in ended] == [""] * 4
    assert (len(subjects(repo)), repo.git("status", "--short")) == (5, "")


def test_commits_are_signed_where_git_is_set_to(repo, machine_path, tmp_path):
    program = shutil.which("ssh-keygen", path=machine_path) or pytest.skip("no ssh-keygen")
    tree, key = tree_with(repo, "echo new >b.txt"), tmp_path / "key"
    settings = {"commit.gpgSign": "yes", "gpg.format": "ssh", "gpg.ssh.program": program}
    for name, value in {**settings, "user.signingKey": key}.items():
        repo.git("config", name, value)
    with pytest.raises(GitError, match="commit-tree"):
        tree.merge("call")
    assert subjects(repo) == ["Work"]
    subprocess.run([program, "-qt", "ed25519", "-N", "", "-f", key], check=True)
    made = tree.merge("call")
    take_back(repo.root, [made])
    restore(repo.root, [made])
    for commit in (tree.branch, "HEAD", "HEAD~", "HEAD~2"):
        assert "SSH SIGNATURE" in repo.git("cat-file", "commit", commit)


def test_a_merge_is_taken_back_and_restored_once_each_and_later_edits_survive(repo):
    made = merged(repo, "sed -i s/1/one/ a.txt; echo c >c.txt")
    sh(repo.root, "sed -i s/9/nine/ a.txt; git commit -qam Later")
    assert (len(take_back(repo.root, [made], dry_run=True)), subjects(repo)[0]) == (1, "Later")
    assert [len(take_back(repo.root, [made])) for _ in range(2)] == [1, 0]
    assert (repo.read("a.txt"), gone(repo.root, [made])) == (LINES[:-2] + "nine\n", [made])
    assert [len(restore(repo.root, [made])) for _ in range(2)] == [1, 0]
    assert (repo.read("a.txt"), repo.read("c.txt")) == (f"one{LINES[1:-2]}nine\n", "c\n")
    assert subjects(repo)[:3] == ["pyflow: t", 'Revert "pyflow: t"', "Later"]
    assert (gone(repo.root, [made]), repo.git("status", "--short")) == ([], "")


@pytest.mark.parametrize("commit", ["git commit -qam Mine", ""])
def test_merges_are_taken_back_all_or_none(repo, commit):
    first, second = merged(repo, "echo new >b.txt"), merged(repo, "echo c >c.txt", "u")
    sh(repo.root, f"echo mine >b.txt; {commit}")
    before = on_disk(repo)
    with pytest.raises(MergeConflict) as raised:
        take_back(repo.root, [second, first])
    assert (raised.value.paths, on_disk(repo)) == (["b.txt"], before)


REWRITE = "echo mine >b.txt; echo mine >d/x; git commit -qam Mine"
REBASE = "git reset -q --hard HEAD~; git commit -qm Early --allow-empty; git cherry-pick ORIG_HEAD"


@pytest.mark.parametrize(
    ("since", "is_there"),
    [
        ("git commit -q --amend -m Reworded", True),
        ("git checkout HEAD~ b.txt; git commit -q --amend -m Less", True),
        (REWRITE, True),
        (f"{REBASE}; {REWRITE}", True),
        ("git switch -qc other HEAD~", True),
        ("git reset -q --hard HEAD~", False),
        (f"git reset -q --hard HEAD~; {REWRITE}", False),
        ("git revert --no-edit HEAD", True),
        (f"git revert --no-edit HEAD; {REWRITE}", True),
        ("git revert --no-edit HEAD; git revert --no-edit HEAD", True),
        ("git reset -q --hard HEAD~; git reflog expire --expire=now --all; git prune", False),
    ],
)
def test_it_tells_whether_a_merge_is_still_in_its_branch(repo, since, is_there):
    made = merged(repo, "echo new >b.txt; echo new >d/x")
    sh(repo.root, since)
    assert gone(repo.root, [made]) == ([] if is_there else [made])


def test_a_merge_is_taken_back_on_its_own_branch_whichever_is_checked_out(repo):
    made = merged(repo, "echo new >b.txt")
    repo.git("switch", "-qc", "other")
    before = on_disk(repo)
    take_back(repo.root, [made])
    assert (repo.git("show", "main:b.txt"), on_disk(repo)) == ("b", before)


@pytest.mark.parametrize("how", ["", "--sparse-index", "--no-cone '/*.txt' '/e/' --"])
def test_a_merge_writes_nothing_outside_a_sparse_checkout(repo, how):
    sh(repo.root, f"git sparse-checkout set {how} e")
    made = merged(repo, "mkdir d e f; for f in d/x d/y e/y f/y; do echo new >$f; done")
    for move in (take_back, restore, None):
        there = {each for each in "def" if (repo.root / each).exists()}
        assert (there, repo.git("status", "--short")) == (set() if move is restore else {"e"}, "")
        assert move is None or move(repo.root, [made])
    assert repo.git("show", "HEAD:f/y", "HEAD:d/x") == "new\nnew"
