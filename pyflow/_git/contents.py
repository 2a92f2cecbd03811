"""A worktree's contents: its commit's files, what it needs besides, and which of them are work."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pyflow._base.git import GitError, git, ignored, joined, names
from pyflow._files.scanning import parents
from pyflow._files.spelling import Spelling
from pyflow._git.repository import ABSENT, LINK, PLAINLY, SUBMODULE, Repository, TreeEntry

_COPIED, _SET_UP = "pyflow-copied", "pyflow-set-up"
UNCOMMITTED = "pyflow: files that were not committed"
_LOCALLY = ("-c", "protocol.file.allow=always")
_NEVER_COPIED = {".git", ".pyflow"}


def check_out(tree: Repository, main: Repository) -> None:
    """Fill a worktree's empty folder, with the submodules that the `main` checkout has."""
    if (keys := main.git_dir / "git-crypt").is_dir():  # It looks in the checkout's own git folder.
        shutil.copytree(keys, tree.git_dir / keys.name)
    tree.git("reset", "--quiet", "--hard")
    check_out_submodules(tree, main, tree.entries_in("HEAD"))


def check_out_submodules(tree: Repository, main: Repository, pins: dict[str, TreeEntry]) -> None:
    """Bring the submodules among `pins` to their commits, from those of the `main` checkout."""
    for path, entry in pins.items():
        local, folder = main.top / path, tree.top / path
        if entry.mode != SUBMODULE or not (local / ".git").exists() or not folder.is_dir():
            continue
        if is_new := not (folder / ".git").exists():
            clone = ("clone", "--quiet", "--no-checkout", "--origin=origin", "--", str(local), path)
            tree.git(*_LOCALLY, *clone)
        inner = tree.seen_from(folder)
        if not inner.commit_of(entry.object):
            inner.git(*_LOCALLY, "fetch", "--quiet", "--", str(local), entry.object, ok=(0, 1, 128))
        if not inner.commit_of(entry.object):
            raise GitError(
                f"the submodule {local} lacks the commit {entry.object:.12}. "
                "Run `git submodule update --recursive`, then resume"
            )
        if is_new:
            inner.git("update-ref", "--no-deref", "HEAD", entry.object)
            check_out(inner, main.seen_from(local))
        else:
            inner.git("checkout", "--quiet", "--detach", entry.object)
            check_out_submodules(inner, main.seen_from(local), inner.entries_in("HEAD"))


def copy_in(tree: Repository, project: Path, inside: str, patterns: Iterable[str]) -> None:
    """Copy the files and folders that match. What the worktree has already is left as it is."""
    copied = []
    for source in sorted({path for pattern in patterns for path in project.glob(pattern)}):
        name = source.relative_to(project)
        target = tree.top / inside / name
        if _NEVER_COPIED & set(name.parts) or target.resolve() != target or not source.exists():
            continue
        for each in _missing(source, target):
            origin = project / each.relative_to(tree.top / inside)
            each.parent.mkdir(parents=True, exist_ok=True)
            if origin.is_dir():
                shutil.copytree(origin, each, symlinks=True)
            else:
                shutil.copy2(origin, each)
            copied.append(str(each.relative_to(tree.top)))
    keep_out(tree, copied)


def _missing(source: Path, target: Path) -> Iterator[Path]:
    if not os.path.lexists(target):
        yield target
    elif source.is_dir() and target.is_dir() and not target.is_symlink():
        for child in source.iterdir():
            if child.name not in _NEVER_COPIED and child.exists():
                yield from _missing(child, target / child.name)


def added_between(tree: Repository, old: str, new: str) -> list[str]:
    return [path for path, (was, _) in tree.differences(old, new).items() if was.mode == ABSENT]


def keep_out(tree: Repository, paths: Collection[str]) -> None:
    """Treat these as copies, which are never committed."""
    if paths:
        tree.add_note(_COPIED, sorted(paths))


def note_setup(tree: Repository, base: str) -> None:
    """Note what setup changed in a tree whose work is all committed, to keep it out of the work."""
    changes = tree.differences("HEAD", _without_copies(tree, base))
    to_base = tree.differences("HEAD", base)
    at_base = {path: to_base[path][1] if path in to_base else changes[path][0] for path in changes}
    tree.add_note(_SET_UP, {path: (*changes[path], at_base[path]) for path in changes})


def clear_setup(tree: Repository, paths: Collection[str] | None = None) -> None:
    """Drop what setup did to these paths, or to all, in a worktree whose work is all committed."""
    noted = {path for note in tree.notes_in(_SET_UP) for path in note}
    if not (cleared := noted if paths is None else noted.intersection(paths)):
        return
    for path in cleared:
        with suppress(FileNotFoundError, IsADirectoryError, PermissionError):
            (tree.top / path).unlink()
    tree.git("checkout-index", "--quiet", "-z", "--stdin", input=joined(cleared), ok=(0, 1))


def work_in(tree: Repository, base: str) -> str:
    """The folder as a git tree, without copied files and what setup made. It stages nothing."""
    files = _without_copies(tree, base)
    if not (noted := [each for note in tree.notes_in(_SET_UP) for each in note.items()]):
        return files
    now, founded, put_back = tree.entries_in(files), tree.entries_in(base), {}
    for path, entries in noted:
        before, after, *rest = (TreeEntry(*each) for each in entries)
        at_base = rest[0] if rest else before  # An earlier release noted no third.
        # Once the target has changed the file, putting it back would reverse that.
        if after.is_at(path, now) and at_base.is_at(path, founded):
            put_back[path] = before
    return tree.with_entries(files, put_back)


def _without_copies(tree: Repository, base: str) -> str:
    """The folder as a git tree, less what was copied in, or linked in place of a folder."""
    with tree.scratch_index() as index:
        tree.git("add", "--all", "--sparse", env=index)
        whole = _as_spelled(tree, tree.git("write-tree", env=index))
    added = {p: e for p, e in tree.differences(base, whole).items() if e[0].mode == ABSENT}
    links = [
        p for p, (_, new) in added.items() if new.mode == LINK and not (tree.top / p).is_file()
    ]
    unwanted = _ignored_as_folders(tree, links).union(*tree.notes_in(_COPIED))
    copies = (path for path in added if not unwanted.isdisjoint([path, *parents(path)]))
    return tree.with_entries(whole, {path: added[path][0] for path in copies})


def _as_spelled(tree: Repository, files: str) -> str:
    """`files` with the renames that git overlooks where the disk ignores case."""
    if not (spelling := Spelling(tree.top)).matters:
        return files
    entries, renamed = tree.entries_in(files), dict[str, TreeEntry]()
    in_use = {each for path in entries for each in (path, *parents(path))}
    for path, entry in entries.items():
        # If git has both spellings, the disk has only thrown them together.
        if (start := spelling.first_difference(path)) and start not in in_use:
            renamed |= {path: entry._replace(mode=ABSENT), spelling.of(path): entry}
    return tree.with_entries(files, renamed)


def files_as_a_commit(checkout: Repository) -> str:
    """A commit on HEAD with a checkout's files as they are, less those that git ignores.

    It is HEAD itself if nothing is uncommitted. No branch, index or file changes.
    """
    head = checkout.git("rev-parse", "HEAD")
    if (files := work_in(checkout, head)) == checkout.tree_of(head):
        return head
    return checkout.commit(files, [head], UNCOMMITTED, sign=False)


def ignored_all_along(tree: Repository, paths: Collection[str], base: str) -> list[str]:
    """Those of `paths` that git ignores, but not by a rule that has been written since `base`."""
    asked, found = joined(f"./{path}" for path in paths), []
    said = tree.git("check-ignore", "--no-index", "-vz", "--stdin", input=asked, ok=(0, 1))
    fields = names(said)
    for source, rule, path in zip(fields[::4], fields[2::4], fields[3::4], strict=True):
        is_in_the_tree = source.endswith(".gitignore") and not os.path.isabs(source)
        rules_then = tree.git("cat-file", "blob", f"{base}:{source}", ok=(0, 128)).splitlines()
        if not is_in_the_tree or rule.strip() in map(str.strip, rules_then):
            found.append(path.removeprefix("./"))
    return found


def check_inner_repositories(tree: Repository, base: str, work: str) -> None:
    """Raise if a submodule or nested repository has work that the worktree's commit would lose."""
    for path, entry in tree.entries_in(work).items():
        if entry.mode == SUBMODULE and _holds_work(tree, base, path):
            raise GitError(
                f"the work in {tree.top / path} cannot be committed, for that is a submodule or a "
                "repository of its own. Push it, move it out or remove the `.git` of a repository "
                "that is not wanted, then resume"
            )


def _holds_work(tree: Repository, base: str, path: str) -> bool:
    inner = tree.top / path
    if not (inner / ".git").exists():
        return inner.is_dir() and any(inner.iterdir())
    listing = ("config", "--file", ".gitmodules", "-z", "--get-regexp", r"\.path$")
    declared = [each.partition("\n")[2] for each in names(tree.git(*listing, ok=(0, 1)))]
    pinned = tree.git("rev-parse", "-q", "--verify", f"{base}:{path}", ok=(0, 1))
    unpushed = ("--ignore-missing", "HEAD", "--branches", "--not", "--remotes", *pinned.split())
    status = ("status", "--porcelain", "-unormal", "--ignore-submodules=none")
    return bool(
        (path not in declared and not pinned)
        or git(inner, *PLAINLY, "--no-optional-locks", *status)
        or git(inner, "rev-list", "-1", *unpushed)
    )


def _ignored_as_folders(tree: Repository, links: list[str]) -> set[str]:
    """The links that git would ignore if they were folders, such as a linked `node_modules`."""
    if not links:
        return set()
    with tempfile.TemporaryDirectory() as scratch:
        for link in links:
            Path(scratch, link).mkdir(parents=True)
            for rules in (folder / ".gitignore" for folder in PurePosixPath(link).parents):
                if (tree.top / rules).is_file():
                    shutil.copyfile(tree.top / rules, Path(scratch, rules))
        env = {"GIT_DIR": str(tree.git_dir), "GIT_WORK_TREE": scratch}
        return ignored(Path(scratch), links, env, *PLAINLY)
