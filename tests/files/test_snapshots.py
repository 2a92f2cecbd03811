"""What a snapshot covers and sees, and what the store keeps."""

import json
import os
import shutil
import subprocess
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from pyflow._files import scanning, states
from pyflow._files.snapshots import SnapshotStore, Tree
from pyflow.errors import FileError, FileMissing


@pytest.fixture(params=["git", "no git"])
def any_project(project, request):
    if request.param == "git":
        project.commit()
    return project


@contextmanager
def statuses(store, tree):
    """Filled with what the block did to the tree."""
    found, before = {}, tree.take()
    yield found
    for path, pair in store.change(before, tree.take(since=before)).items():
        found[path] = states.status_of(*pair)


def test_a_change_has_what_was_added_modified_and_deleted(any_project, store, tree):
    for path in ("same/a", "deep/er/b", "c", "private"):
        any_project.write(path, "old")
    with statuses(store, tree) as found:
        any_project.write("deep/er/b", "new")
        any_project.write("new/d", "")
        (tree.root / "c").unlink()
        (tree.root / "private").chmod(0o600)
    assert found == {
        "deep/er/b": "modified",
        "new/d": "added",
        "c": "deleted",
        "private": "modified",
    }
    assert store.files(tree.take())["private"] == f"600:{states.content_id(b'old')}"


def test_content_is_raw_and_the_repository_is_not_touched(project, store, tree):
    project.write(".gitattributes", "* text eol=lf ident filter=broken\n")
    project.commit()
    project.git("config", "filter.broken.clean", "false")
    project.git("config", "filter.broken.required", "true")
    (tree.root / "a").write_bytes(raw := b"$Id: x $\r\nb\n")
    looks = lambda: {p: p.stat().st_mtime_ns for p in (tree.root / ".git").rglob("*")}  # noqa: E731
    before = looks()
    content = states.content_of(store.files(tree.take())["a"])
    assert looks() == before
    assert store.objects.read(content) == raw
    assert content == project.git("hash-object", "--no-filters", "a")
    assert store.objects.folder.stat().st_mode & 0o077 == 0


def test_an_edit_that_keeps_size_and_mtime_is_seen(project, store, tree):
    file = project.write("a", "0")
    for number, pause in enumerate([0, 0, 0.1, 0.1], 1):
        os.utime(file, (1000, 1000))
        time.sleep(pause)  # So that the index takes the file in.
        with statuses(store, tree) as found:
            file.write_text(str(number))
            os.utime(file, (1000, 1000))
        assert found == {"a": "modified"}
        assert states.content_of(tree.states(["a"])["a"]) == states.content_id(b"%d" % number)


def test_the_next_process_reads_only_the_files_that_changed(project, store, tree, monkeypatch):
    for number in range(100):
        project.write(f"src/{number}", str(number))
    time.sleep(0.1)
    first = tree.take()
    project.write("src/7", "seven")
    read = []
    monkeypatch.setattr(scanning, "content_id", lambda d: read.append(d) or states.content_id(d))
    with SnapshotStore(store.objects.folder) as later:
        assert list(later.change(first, later.tree(tree.root).take())) == ["src/7"]
    assert read == [b"seven"]


def test_every_source_of_ignore_rules_counts_but_not_for_tracked_files(project, store, tree):
    project.write("tracked.log", "")
    project.commit()
    project.write(".gitignore", "*.log\n")
    project.write(".git/info/exclude", "local\n")
    (Path.home() / ".config/git").mkdir(parents=True)
    (Path.home() / ".config/git/ignore").write_text("mine\n")
    project.write("cache/.gitignore", "*\n")
    for path in ("other.log", "local", "mine", "cache/x"):
        project.write(path, "secret")
    assert sorted(store.files(tree.take())) == [".gitignore", "tracked.log"]
    assert store.objects.missing([states.content_id(b"secret")])


def test_the_rules_at_the_start_of_a_write_hold_at_its_end(any_project, store, tree):
    any_project.write(".gitignore", ".env\nbuild/\n")
    any_project.write("venv/.gitignore", "*\n")
    for path in (".env", "build/old", "venv/lib"):
        any_project.write(path, "secret")
    any_project.write("notes", "old")
    with statuses(store, tree) as found:
        any_project.write(".gitignore", "notes\nout/\n")
        (tree.root / "venv/.gitignore").unlink()
        any_project.write("build/new", "secret")
        any_project.write("notes", "new")
        any_project.write("out/:x", "")
    assert found == {".gitignore": "modified", "notes": "modified", "out/:x": "added"}
    assert store.objects.missing([states.content_id(b"secret")])


def test_what_a_write_does_to_the_index_is_no_change(project, store, tree):
    project.write("tracked.log", "")
    project.commit()
    project.write(".git/info/exclude", "*.log\n")
    project.write("secret.log", "")
    with statuses(store, tree) as found:
        project.git("add", "-f", "secret.log")
        project.git("rm", "--cached", "tracked.log")
        project.write("new", "")
        project.git("add", "new")
    assert found == {"new": "added"}


def test_a_new_folder_that_ignores_itself_is_no_change(any_project, store, tree):
    with statuses(store, tree) as found:
        any_project.write(".pytest_cache/.gitignore", "*\n")
        any_project.write(".pytest_cache/v/last", "")
    assert found == {}


def test_a_project_below_the_top_of_its_repository(project, store):
    project.write(".gitignore", "/app/secret\n")
    project.write("app/a", "old\n")
    project.commit()
    project.write("app/secret", "")
    tree = store.tree(project.root / "app")
    before = tree.take()
    project.write(".gitignore", "")
    project.write("app/a", "new\n")
    change = store.change(before, tree.take(since=before))
    assert list(change) == ["../.gitignore", "a"]
    patch = store.patch(change, tree.root)
    subprocess.run(["git", "apply", "-R"], cwd=tree.root, input=patch, check=True)
    assert project.read("app/a") == "old\n"


def test_pyflows_own_folders_are_left_out(any_project, store):
    for path in ("out/run/journal", "out/runner", ".pyflow/worktrees/x/a", ".pyflow/hooks/h"):
        any_project.write(path, "")
    tree = store.tree(any_project.root, [any_project.root / "out/run", any_project.root.parent])
    assert sorted(store.files(tree.take())) == [".pyflow/hooks/h", "out/runner"]


@pytest.mark.parametrize("kind", ["no commit", "committed", "submodule"])
def test_an_edit_in_a_nested_repository_is_noticed_and_not_stored(project, store, tree, kind):
    project.commit()
    project.write("inner/src/a", "old")
    project.git("init", "-q", "inner")
    if kind != "no commit":
        project.git("-C", "inner", "add", ".")
        project.git("-C", "inner", "commit", "-qm", "Start")
    if kind == "submodule":
        project.commit()
    before = tree.take()
    project.write("inner/src/a", "new")
    project.write("b", "")
    change = store.change(before, tree.take(since=before))
    assert list(change) == ["b", "inner/src/a"]
    assert tree.states(change) == {path: after for path, (_, after) in change.items()}
    assert store.objects.missing([states.content_id(b"new")])
    plan = tree.plan([change], reverse=True)
    assert (list(plan.steps), plan.unstored) == (["b"], ["inner/src/a"])


def test_a_large_file_is_noticed_and_not_stored(project, store):
    with SnapshotStore(store.objects.folder, file_mb=0.001) as small:
        tree = small.tree(project.root)
        project.write("big", "a" * 2000)
        before = tree.take()
        project.write("big", "b" * 2000)
        change = small.change(before, tree.take(since=before))
        assert states.content_of(change["big"][1]) == states.content_id(b"b" * 2000)
        assert small.objects.missing([states.content_id(b"b" * 2000)])
        assert tree.plan([change], reverse=True).unstored == ["big"]
        assert (small.patch(change), small.stat(change)[0].stored) == (b"", False)


def test_links_are_not_followed_and_pipes_are_not_opened(project, store, tree, tmp_path):
    project.write("folder/a", "ours")
    project.write("pipe", "")
    project.commit()
    (tmp_path / "a").write_text("theirs")
    with statuses(store, tree) as found:
        shutil.rmtree(tree.root / "folder")
        (tree.root / "folder").symlink_to(tmp_path)
        (tree.root / "pipe").unlink()
        os.mkfifo(tree.root / "pipe")
    assert found == {"folder": "added", "folder/a": "deleted", "pipe": "modified"}
    outside = ["folder/a", str(tmp_path / "a")]
    assert set(tree.states(outside).values()) == {None}


def test_a_removed_worktree_leaves_no_index_in_memory_or_on_disk(store, tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_WORTH_SAVING", 0)
    trees = weakref.WeakSet()
    for name in "abc":
        (folder := tmp_path / name).mkdir()
        trees.add(store.tree(folder))
        store.tree(folder).take()
        folder.rmdir()
    assert len(trees) == len(os.listdir(store.objects.indexes)) == 1


def test_writers_that_start_together_share_a_snapshot(project, tree, monkeypatch):
    taken, take = [], Tree._take

    def slowly(self, since):
        taken.append(since)
        time.sleep(0.2)
        return take(self, since)

    monkeypatch.setattr(Tree, "_take", slowly)
    with ThreadPoolExecutor(16) as pool:
        (first,) = set(pool.map(lambda _: tree.take(), range(16)))
    assert len(taken) < 8
    project.write("a", "")
    assert tree.take() != first


def test_a_full_store_refuses_to_start_a_write_but_records_its_end(project, store):
    with SnapshotStore(store.objects.folder, store_mb=0.2) as small:
        tree = small.tree(project.root)
        before = tree.take()
        (tree.root / "noise").write_bytes(os.urandom(300_000))
        assert list(small.change(before, tree.take(since=before))) == ["noise"]
        with pytest.raises(FileError, match=r"pyflow gc.*snapshot_store_mb"):
            tree.take()


def test_collecting_keeps_what_is_needed_and_frees_the_rest(project, store, tree):
    for number in range(100):
        project.write(f"src/{number}", f"old {number}")
    kept = tree.take()
    (tree.root / "noise").write_bytes(noise := os.urandom(100_000))
    time.sleep(0.1)
    dropped, content = tree.take(), store.objects.put(b"named")
    with SnapshotStore(store.objects.folder) as other:
        assert other.collect(lambda: ([], [])) is None
    assert store.collect(lambda: ([content], [kept, "0" * 40])) > 100_000
    assert store.objects.read(content) == b"named"
    assert not store.objects.missing(map(states.content_of, store.files(kept).values()))
    with pytest.raises(FileMissing, match="is not in"):
        store.files(dropped)
    assert tree.take() == dropped
    assert store.objects.read(states.content_id(noise)) == noise
    store.objects.git("fsck", "--strict")


def test_a_write_that_removes_the_store_still_has_its_change(project, store, tree):
    project.write("kept", "same")
    project.commit()
    time.sleep(0.1)
    with statuses(store, tree) as found:
        shutil.rmtree(store.objects.folder)
        project.write("a", "new")
    assert found == {"a": "added"}
    with SnapshotStore(store.objects.folder) as later:
        contents = [states.content_of(state) for state in later.files(tree.take()).values()]
        assert sorted(later.objects.read_all(contents).values()) == [b"new", b"same"]


def test_a_pack_that_a_killed_git_had_begun_is_made_again(project, store, tree):
    contents = {states.content_id(data): data for data in (b"%d" % n for n in range(50))}
    store.objects.put_all(contents)
    (pack,) = store.objects.folder.glob("objects/pack/*.pack")
    pack.with_suffix(".idx").unlink()
    pack.rename(pack.with_suffix(".keep"))
    store.objects.put_all(contents)
    assert store.objects.read_all(contents) == contents

    store.objects.put_all(contents)
    assert len(list(pack.parent.glob("*.pack"))) == 1


@pytest.mark.parametrize("home", [".", "users/[me]"])
def test_keys_and_a_homes_settings_are_not_copied(any_project, store, tree, monkeypatch, home):
    monkeypatch.setenv("HOME", str(any_project.root / home))
    secret = [".ssh/id", ".netrc", ".config/gh/hosts.yml", "Library/keys", "backup/.ssh/id"]
    for path in [*secret, "notes/.kept", "todo"]:
        any_project.write(f"{home}/{path}", "text")
    found = [os.path.relpath(path, home) for path in store.files(tree.take())]
    assert sorted(found) == ["notes/.kept", "todo"]


def test_a_store_that_is_only_asked_is_never_made(project, store, tree):
    project.write("a", "")
    change = {"a": (None, tree.states(["a"])["a"])}
    assert (store.size(), store.patch(change), store.collect(lambda: ([], []))) == (0, b"", 0)
    assert not store.objects.folder.exists()


def test_a_patch_is_one_that_git_applies(project, store, tree, tmp_path):
    odd = os.fsdecode(b'caf\xe9 "\n\t*')
    for path in ("text", "gone", "script", odd):
        project.write(path, "one\ntwo\n")
    before, copy = tree.take(), shutil.copytree(tree.root, tmp_path / "copy")
    (tree.root / "text").write_bytes(b"one\r\n2\n3")
    (tree.root / "binary").write_bytes(b"\0\1")
    (tree.root / "gone").unlink()
    (tree.root / "link").symlink_to("text")
    (tree.root / "script").chmod(0o755)
    project.write(odd, "one\n")
    after = tree.take(since=before)
    change = json.loads(json.dumps(store.change(before, after)))
    subprocess.run(["git", "apply"], cwd=copy, input=store.patch(change), check=True)
    assert store.tree(copy).take() == after
    assert {each.path: each.lines for each in store.stat(change)} == {
        "text": (3, 2), "binary": None, "gone": (0, 2), "link": (1, 0),
        "script": (0, 0), odd: (0, 1)
    }  # fmt: skip
