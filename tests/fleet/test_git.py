"""A tree's way to a worker and a patch's way back, with real git and no Temporal."""

import os
import shutil
from dataclasses import replace

import pytest

from pyflow._base.git import GitError
from pyflow._files.staging import Staged
from pyflow._git.worker_trees import WorkerTrees
from pyflow.errors import AgentError
from pyflow.vendors import Request, Site
from pyflow.vendors._temporal.packer import Packer
from pyflow.vendors._temporal.patches import Patches

FILES = {
    "a file.txt": b"one\ntwo\n",
    "dossier é/très «bien».txt": "déjà\n".encode(),
    "latin.txt": b"caf\xe9\n",
    "crlf.txt": b"one\r\ntwo\r\n",
    "image.bin": bytes(range(256)),
    "old name.txt": b"It keeps its text.\n" * 20,
    "doomed.txt": b"bye\n",
    "becomes a folder": b"file\n",
    "script.sh": b"true\n",
    ".gitignore": b"ignored\n",
}


def upheaval(top):
    """Every kind of change that a tree can have."""
    (top / "a file.txt").write_bytes(b"one \ntwo, with no line end")
    (top / "dossier é/très «bien».txt").write_text("ça\n")
    (top / "latin.txt").write_bytes(b"th\xe9\n")
    (top / "crlf.txt").write_bytes(b"one\r\nmore\r\ntwo\r\n")
    (top / "image.bin").write_bytes(bytes(reversed(range(256))))
    (top / "old name.txt").rename(top / "dossier é/new name.txt")
    (top / "doomed.txt").unlink()
    (top / "becomes a folder").unlink()
    (top / "becomes a folder").mkdir()
    (top / "becomes a folder/empty").touch()
    (top / "script.sh").chmod(0o755)
    (top / "link").unlink()
    (top / "link").symlink_to("dossier é")
    (top / "dangling").symlink_to("no such file")
    (top / '-odd\t"name"\n*').write_text("odd\n")


def contents(top):
    def look(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.read_bytes(), bool(path.stat().st_mode & 0o100)

    found = (path for path in top.rglob("*") if path.is_symlink() or path.is_file())
    named = ((path.relative_to(top), path) for path in found)
    return {str(name): look(path) for name, path in named if name.parts[0] != ".git"}


class Ends:
    """The coordinator's and a worker's."""

    def __init__(self, project, tmp_path):
        self.top = project.root
        project.git("clone", "-q", ".", str(tmp_path / "clone"))
        site = Site(project=self.top, protected=[self.top / "pyflow.toml"], keep=tmp_path / "kept")
        self.packer, self.patches = Packer(site), Patches(site)
        self.trees = WorkerTrees(tmp_path / "clone", tmp_path / "trees/me")
        self.request = Request(prompt="", id="call", root=self.top, cwd=self.top)

    async def send(self, name="tree", base=None):
        self.snapshot = await self.packer.pack(await self.packer.top(self.request), base)
        assert self.trees.receive(self.snapshot)
        return self.trees.check_out(name, self.snapshot)

    async def patch_of(self, change):
        change(await self.send())
        return self.trees.patch("tree", self.snapshot)

    def apply(self, patch):
        self.patches.apply(self.request, self.top, patch)


@pytest.fixture
def ends(project, tmp_path):
    for name, data in FILES.items():
        project.write(name, "").write_bytes(data)
    (project.root / "link").symlink_to("a file.txt")
    project.commit()
    ends = Ends(project, tmp_path)
    yield ends
    ends.trees.close()


def append(top):
    with (top / "a file.txt").open("a") as file:
        file.write("three\n")


async def test_uncommitted_changes_arrive_and_the_index_is_left_alone(ends, project):
    upheaval(ends.top)
    project.git("add", "latin.txt", "old name.txt", "dossier é")
    (ends.top / "latin.txt").write_bytes(b"changed since it was staged\n")
    index, expected = (ends.top / ".git/index").read_bytes(), contents(ends.top)
    project.write("ignored", "a key")
    project.write("pyflow.toml", "a key")

    tree = await ends.send()

    assert contents(tree) == expected
    assert project.git("-C", str(tree), "rev-parse", "HEAD") == project.git("rev-parse", "HEAD")
    assert (ends.top / ".git/index").read_bytes() == index


async def test_a_patch_brings_back_every_change_whatever_the_users_git_config(ends, project):
    config = {"diff.noprefix": "true", "apply.whitespace": "fix", "color.ui": "always"}
    for name, value in config.items():
        project.git("config", "--global", name, value)

    def change_and_commit(tree):
        upheaval(tree)
        project.git("-C", str(tree), "commit", "-qam", "By the agent")

    ends.apply(await ends.patch_of(change_and_commit))

    assert contents(ends.top) == contents(ends.trees.folder / "tree")
    assert not ends.patches.file(ends.request).exists()


async def test_line_ends_follow_each_clones_own_rules(ends, project):
    project.git("config", "core.autocrlf", "true")
    (ends.top / "a file.txt").write_bytes(b"one\r\n2\r\n")
    ends.apply(await ends.patch_of(append))
    assert (ends.top / "a file.txt").read_bytes() == b"one\r\n2\r\nthree\r\n"


async def test_a_file_that_git_was_told_to_overlook_is_not_passed_off_as_unchanged(ends, project):
    project.git("update-index", "--assume-unchanged", "a file.txt")
    project.git("update-index", "--skip-worktree", "crlf.txt")
    assert contents(await ends.send()) == contents(ends.top)
    append(ends.top)
    with pytest.raises(GitError, match=r"a file\.txt has changes that git was told to overlook"):
        await ends.send()


async def test_a_tree_that_is_used_again_has_nothing_of_its_last_call(ends):
    first = await ends.send("first")
    upheaval(first)
    (first / "ignored").touch()
    ends.trees.vacate("first")
    assert contents(await ends.send("second")) == contents(ends.top)
    assert not list(ends.trees.folder.glob("spare-*"))


async def test_a_worker_that_is_behind_names_a_commit_and_gets_the_rest(ends, project):
    base = project.git("rev-parse", "HEAD")
    append(ends.top)
    project.commit()
    project.write("new", "uncommitted")
    snapshot = await ends.packer.pack(ends.top)
    assert not ends.trees.receive(snapshot) and ends.trees.nearest(snapshot) == base
    assert contents(await ends.send(base=base)) == contents(ends.top)


async def test_code_that_cannot_be_sent_is_refused_with_the_reason(ends, project):
    ends.request = replace(ends.request, cwd=project.write("ignored/x", "").parent)
    with pytest.raises(GitError, match="git ignores"):
        await ends.send()
    project.git("init", "-q", "inner")
    with pytest.raises(GitError, match="inner/ is a repository of its own"):
        await ends.packer.pack(ends.top)
    with pytest.raises(GitError, match="no commit yet"):
        await ends.packer.pack(ends.top / "inner")
    project.git("-C", "inner", "commit", "-qm", "A submodule", "--allow-empty")
    project.commit()
    with pytest.raises(GitError, match="inner is a repository of its own"):
        await ends.packer.pack(ends.top)
    shutil.rmtree(ends.top / ".git")
    with pytest.raises(GitError, match="not in a git repository"):
        await ends.packer.top(replace(ends.request, cwd=ends.top))


@pytest.mark.parametrize("killed", ["never", "before it is applied", "after it is applied"])
async def test_a_patch_is_applied_once(ends, monkeypatch, killed):
    # This one would apply any number of times.
    lines = "same\n" * 9
    (ends.top / "a file.txt").write_text(lines)
    patch = await ends.patch_of(lambda tree: (tree / "a file.txt").write_text(lines + "same\n"))
    apply = Staged.apply

    def dying(staged):
        left = [] if killed.startswith("before") else apply(staged)
        if killed != "never":
            raise SystemExit
        return left

    with monkeypatch.context() as patched:
        patched.setattr(Staged, "apply", dying)
        try:
            ends.apply(patch)
        except SystemExit:
            assert ends.patches.kept(ends.request) == patch
        else:
            assert killed == "never"
    ends.apply(patch)
    assert (ends.top / "a file.txt").read_text() == lines + "same\n"


async def test_a_patch_that_was_taken_back_is_applied_again(ends):
    patch, before = await ends.patch_of(append), (ends.top / "a file.txt").read_bytes()
    ends.apply(patch)
    (ends.top / "a file.txt").write_bytes(before)
    ends.apply(patch)
    assert (ends.top / "a file.txt").read_bytes() == before + b"three\n"


@pytest.mark.parametrize(
    ("path", "cwd", "why"),
    [("pyflow.toml", ".", "is protected"), ("elsewhere", "dossier é", "is outside")],
)
async def test_a_patch_that_oversteps_is_kept_and_not_applied(ends, path, cwd, why):
    def change(tree):
        (tree / "dossier é/fine").touch()
        (tree / path).write_text("new\n")

    patch, before = await ends.patch_of(change), contents(ends.top)
    ends.request = replace(ends.request, cwd=ends.top / cwd)
    with pytest.raises(AgentError, match=f"{path}, which {why}") as denial:
        ends.apply(patch)
    assert denial.value.kind == "tool_denied"
    assert contents(ends.top) == before and ends.patches.kept(ends.request) == patch


async def test_a_sweep_spares_the_living_and_unsent_work(ends):
    read, written = await ends.send("read"), await ends.send("written")
    ends.trees.lock("written", "call")
    neighbour = WorkerTrees(ends.trees.repository, ends.trees.folder.with_name("neighbour"))
    assert neighbour.close() == [] and read.exists()
    assert ends.trees.close() == [written] and not read.exists()
