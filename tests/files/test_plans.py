"""Putting changes into a tree and taking them out."""

import errno
import itertools
import os
import random
import shutil
from contextlib import contextmanager, suppress

import pytest

from pyflow._files import plans, states
from pyflow.errors import FileError

LINES = "".join(f"line {number}\n" for number in range(12))


@pytest.fixture
def recorded(store, tree):
    @contextmanager
    def record():
        change, before = {}, tree.take()
        yield change
        change.update(store.change(before, tree.take(since=before)))

    return record


def undo(tree, *changes):
    plan = tree.plan(changes, reverse=True)
    assert (plan.conflicts, plan.unstored, tree.apply(plan.steps)) == ([], [], [])


def on_disk(root):
    """Every file and link, found without the code under test."""
    found = {}
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != ".pyflow"]
        for path in (os.path.join(folder, name) for name in folders + names):
            if os.path.islink(path):
                found[path] = os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    found[path] = os.stat(path).st_mode, file.read()
    return found


def scramble(root, dice):
    names = ["a", "b", os.fsdecode(b"\xff \n")]
    for _ in range(4):
        place = root
        for name in dice.choices(names, k=dice.randint(1, 3)):
            if not place.is_dir() or place.is_symlink():
                place.unlink(missing_ok=True)
                place.mkdir()
            place /= name
        if place.is_dir() and not place.is_symlink():
            shutil.rmtree(place)
        place.unlink(missing_ok=True)
        if (kind := dice.random()) < 0.2:
            place.symlink_to(dice.choice(["..", "a", "nowhere"]))
        elif kind < 0.8:
            place.write_bytes(dice.randbytes(dice.randint(0, 4)))
            place.chmod(dice.choice([0o600, 0o644, 0o755, 0o444]))


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step):
    """Nothing on disk changes from the `step`th change on, not even to clear up."""
    count = itertools.count()

    def mortal(function):
        def call(*args, **options):
            if next(count) >= step:
                raise Killed
            return function(*args, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("replace", "unlink", "mkdir", "rmdir", "symlink", "fchmod"):
            patch.setattr(os, name, mortal(getattr(os, name)))
        yield


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 200), marks=pytest.mark.slow)])
def test_any_changes_go_out_and_come_back_whenever_a_kill_falls(tree, recorded, seeds):
    for seed in seeds:
        dice, changes = random.Random(seed), []
        scramble(tree.root, dice)
        first = on_disk(tree.root)
        for _ in range(2):
            with recorded() as change:
                scramble(tree.root, dice)
            changes.append(change)
        for reverse, expected in ((True, first), (False, on_disk(tree.root))):
            plan = tree.plan(changes, reverse=reverse)
            with killed_at(dice.randint(0, 6 * len(plan.steps))):
                tree.apply(plan.steps)
            assert (plan.conflicts, tree.apply(plan.steps)) == ([], []), seed
            assert on_disk(tree.root) == expected, seed


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_later_edits_to_the_same_file_survive(tree, recorded, codec, end):
    file = tree.root / "a"

    def text(*words):
        lines = [word if word in words else f"é{word}" for word in "0123456789"]
        return end.join(lines).encode(codec)

    file.write_bytes(text())
    with recorded() as change:
        file.write_bytes(text("1"))
    file.write_bytes(text("1", "8"))
    file.chmod(0o600)
    undo(tree, change)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (text("8"), 0o600)
    tree.apply(tree.plan([change]).steps)
    assert file.read_bytes() == text("1", "8")


def test_one_conflict_leaves_nothing_to_do(project, tree, recorded):
    for path in ("clean", "text", "binary", "removed"):
        project.write(path, "\0" * (path == "binary") + LINES)
    with recorded() as change:
        for path in ("clean", "text", "binary", "removed"):
            project.write(path, project.read(path).replace("line 3", "three"))
        project.write("added", "theirs")
    project.write("text", LINES.replace("line 3", "drei"))
    project.write("binary", project.read("binary") + "more")
    project.write("added", "mine")
    (tree.root / "removed").unlink()
    plan = tree.plan([change], reverse=True)
    assert (plan.steps, plan.conflicts) == ({}, ["added", "binary", "removed", "text"])


def test_what_is_overwritten_was_stored_first(project, store, tree, recorded):
    project.write("a", LINES)
    with recorded() as change:
        project.write("a", f"top\n{LINES}")
    project.write("a", mine := f"top\n{LINES}mine\n")
    present, _ = tree.plan([change], reverse=True).steps["a"]
    assert store.objects.read(states.content_of(present)) == mine.encode()


def test_a_file_edited_after_the_plan_is_left_alone(project, tree, recorded):
    with recorded() as change:
        project.write("new/deep/a", "theirs")
        project.write("b", "theirs")
    plan = tree.plan([change], reverse=True)
    project.write("b", "mine")
    assert tree.apply(plan.steps) == ["b"]
    assert (project.read("b"), (tree.root / "new").exists()) == ("mine", False)


def test_nothing_is_written_through_a_link(project, tree, recorded, tmp_path):
    project.write("folder/a", "old")
    with recorded() as change:
        shutil.rmtree(tree.root / "folder")
    plan = tree.plan([change], reverse=True)
    (outside := tmp_path / "outside").mkdir()
    (tree.root / "folder").symlink_to(outside)
    assert tree.plan([change], reverse=True).conflicts == tree.apply(plan.steps) == ["folder/a"]
    assert os.listdir(outside) == []


def test_a_folder_with_other_files_is_not_replaced(project, tree, recorded):
    project.write(".gitignore", "*.log\n")
    project.write("a", "a file")
    with recorded() as change:
        (tree.root / "a").unlink()
        project.write("a/b", "")
    project.write("a/mine.log", "")
    assert tree.plan([change], reverse=True).conflicts == ["a"]


@pytest.mark.parametrize("path", ["../a", "{}/a", ".git/config", ".pyflow/runs/.snapshots/HEAD"])
def test_a_path_that_is_not_the_trees_is_refused(store, tree, tmp_path, path):
    path = path.format(tmp_path)
    change = {path: (None, states.state_of("644", store.objects.put(b"")))}
    assert tree.plan([change]).conflicts == [path]
    with pytest.raises(FileError, match="not a file of"):
        tree.apply(change)


def test_a_full_disk_changes_no_file(project, tree, recorded, monkeypatch):
    for path in "abc":
        project.write(path, "old")
    with recorded() as change:
        for path in "abcd":
            project.write(path, "new")
    plan, before, write = tree.plan([change], reverse=True), on_disk(tree.root), plans._write_draft

    def until_full(home, path, mode, data):
        write(home, path, mode, data)
        if path == "c":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(plans, "_write_draft", until_full)
    with pytest.raises(FileError, match="cannot change c, so no file was changed: No space left"):
        tree.apply(plan.steps)
    assert on_disk(tree.root) == before


def test_content_that_the_store_has_lost_is_named(project, store, tree, recorded):
    project.write("a", "old")
    with recorded() as change:
        project.write("a", "new")
    store.collect(lambda: ([], []))
    assert tree.plan([change], reverse=True) == plans.Plan({}, [], ["a"])
