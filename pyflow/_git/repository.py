"""A git repository as pyflow works on it: plainly, and one process at a time."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pyflow._base.git import GitError, attempt, complaint, git, git_bytes, joined, names, succeeds
from pyflow._files.states import content_id

# A hook that fails or prompts, or a setting meant for a person, must not lose an agent's work.
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.safecrlf=false",
    "core.ignoreStat=false",
    "core.fsmonitor=false",
    "submodule.recurse=false",
    "log.showSignature=false",
)
PLAINLY = tuple(word for setting in _SETTINGS for word in ("-c", setting))
_NOBODY = ("-c", "user.name=pyflow", "-c", "user.email=pyflow@localhost")
_BY_EXACT_NAME = ("-c", "core.ignoreCase=false")
HEADS = "refs/heads/"
LINK, SUBMODULE, ABSENT = "120000", "160000", "000000"
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or `git am`",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
}


class TreeEntry(NamedTuple):
    """What a git tree has at a path."""

    mode: str
    object: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")

    def is_at(self, path: str, entries: Mapping[str, "TreeEntry"]) -> bool:
        return entries.get(path) == (None if self.mode == ABSENT else self)


@dataclass(frozen=True)
class Repository:
    """A repository, as seen from one of its checkouts. Everything here blocks."""

    top: Path
    git_dir: Path
    """Where this checkout's HEAD and index are."""
    common_dir: Path
    """What all its checkouts share."""
    lock: tuple[int, ...] = ()

    @classmethod
    def at(cls, folder: Path) -> "Repository":
        asked = ("--show-toplevel", "--absolute-git-dir", "--git-common-dir")
        found = git(folder, "rev-parse", *asked).split("\n")
        if len(found) != len(asked):
            raise GitError(f"the path of {folder} holds a line break, which git cannot report")
        top, git_dir, common_dir = ((folder / each).resolve() for each in found)
        return cls(top, git_dir, common_dir)

    @property
    def notes(self) -> Path:
        """pyflow's own folder in the repository."""
        return self.common_dir / "pyflow"

    def notes_of(self, run: str) -> Path:
        return self.notes / "runs" / run

    def add_note(self, name: str, note: object) -> None:
        """Add to a list that lasts as long as this checkout."""
        with (self.git_dir / name).open("a") as file:
            file.write(f"\n{json.dumps(note)}")

    def notes_in(self, name: str) -> Iterator[Any]:
        with suppress(FileNotFoundError):
            for line in (self.git_dir / name).read_bytes().splitlines():
                with suppress(ValueError):  # A kill or a full disk cut it short.
                    yield json.loads(line)

    @contextmanager
    def locked(self) -> Iterator["Repository"]:
        """Wait for the repository's one lock, which every process and thread shares.

        The git commands that are run through the result hold it too. So if this process is killed,
        the next one waits for the command that was left running.
        """
        try:
            self.notes.mkdir(exist_ok=True)
            with (self.notes / "lock").open("a") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    yield replace(self, lock=(file.fileno(),))
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)  # A filter may have left a daemon that has it.
        except OSError as error:
            raise GitError(f"cannot change {error.filename or self.top}: {error}") from None

    def seen_from(self, folder: Path) -> "Repository":
        """Another of its checkouts, under the same lock."""
        return replace(self.at(folder), lock=self.lock)

    def git(
        self,
        *args: str,
        env: Mapping[str, str] | None = None,
        input: bytes = b"",
        ok: Collection[int] = (0,),
    ) -> str:
        return git(self.top, *PLAINLY, *args, env=env, input=input, ok=ok, pass_fds=self.lock)

    def commit_of(self, name: str) -> str | None:
        asked = ("--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return self.git("rev-parse", *asked, ok=(0, 1)) or None

    def tree_of(self, commit: str) -> str:
        return self.git("rev-parse", f"{commit}^{{tree}}")

    def message_ends_with(self, commit: str, *endings: str) -> bool:
        return self.git("cat-file", "commit", commit).endswith(endings)

    def head(self) -> str:
        """The ref that is checked out, else `HEAD`."""
        return self.git("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) or "HEAD"

    def branch(self) -> str:
        """The ref that is checked out or being rebased, else `HEAD`."""
        for note in self.git_dir.glob("rebase-*/head-name"):
            if (name := os.fsdecode(note.read_bytes()).strip()).startswith("refs/"):
                return name
        return self.head()

    def checkout_on(self, ref: str) -> Path | None:
        """The folder in which a branch is checked out, if there is one."""
        if self.branch() == ref:
            return self.top
        listed = self.git("for-each-ref", "--format=%(refname) %(worktreepath)", ref)
        folder = dict(line.split(" ", 1) for line in listed.splitlines()).get(ref)
        return Path(folder) if folder and Path(folder, ".git").exists() else None

    def heads(self) -> list[str]:
        """HEAD's commit, and those of a merge that is under way."""
        merging = self.git_dir / "MERGE_HEAD"
        others = merging.read_text().split() if merging.exists() else []
        return [self.git("rev-parse", "HEAD"), *others]

    def operation(self) -> str | None:
        """What someone has begun in this checkout, and has yet to finish or abort."""
        for mark, name in _OPERATIONS.items():
            # A reftable keeps the marks that are refs in itself.
            may_be_ref = mark.endswith("_HEAD") and (self.git_dir / "reftable").exists()
            if (self.git_dir / mark).exists() or (may_be_ref and self.commit_of(mark)):
                return name
        return None

    @contextmanager
    def index_of(self, tree: str) -> Iterator[dict[str, str]]:
        """The variables for an index that holds a git tree."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self.git("read-tree", tree, env=index)
            yield index

    @contextmanager
    def scratch_index(self) -> Iterator[dict[str, str]]:
        """The variables for a copy of the index, less the marks that make git overlook a file."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            with suppress(FileNotFoundError):
                shutil.copy2(self.git_dir / "index", index["GIT_INDEX_FILE"])
            tagged = [(line[0], line[2:]) for line in names(self.git("ls-files", "-vz", env=index))]
            assumed = [path for tag, path in tagged if tag.islower()]
            skipped = [p for tag, p in tagged if tag in "sS" and os.path.lexists(self.top / p)]
            for mark, paths in (("assume-unchanged", assumed), ("skip-worktree", skipped)):
                if paths:
                    clear = ("update-index", f"--no-{mark}", "-z", "--stdin")
                    self.git(*clear, env=index, input=joined(paths))
            yield index

    def uncommitted(self, *, untracked: bool) -> list[str]:
        """The paths that differ from HEAD, in the index or on disk."""
        status = ("status", "--porcelain", "--no-renames", "--ignore-submodules", "-z")
        with self.scratch_index() as index:
            said = self.git(*status, "-unormal" if untracked else "-uno", env=index)
        return [entry[3:] for entry in names(said)]

    def fork_of(self, commit: str, *others: str) -> str | None:
        """The last of `commit`'s history that any of the `others` has too."""
        return self.git("merge-base", commit, *others, ok=(0, 1)) or None

    def is_ancestor(self, commit: str, of: str) -> bool:
        return succeeds(self.top, "merge-base", "--is-ancestor", commit, of)

    def differences(self, old: str, new: str) -> dict[str, tuple[TreeEntry, TreeEntry]]:
        """For each path that differs between two commits or trees, what it is in each."""
        fields = names(self.git("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new))
        found = {}
        for line, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_object, new_object, _ = line.removeprefix(":").split()
            found[path] = TreeEntry(old_mode, old_object), TreeEntry(new_mode, new_object)
        return found

    def commit(self, tree: str, parents: Sequence[str], message: str, *, sign: bool = True) -> str:
        """A new commit, on no branch yet. With `sign`, it is signed if git is set to."""
        author = () if succeeds(self.top, "var", "GIT_COMMITTER_IDENT") else _NOBODY
        signs = sign and self.git("config", "--type=bool", "commit.gpgSign", ok=(0, 1)) == "true"
        options = ["--gpg-sign" if signs else "--no-gpg-sign", *_as_parents(parents)]
        text = f"{message.strip()}\n".encode(errors="replace")
        # Without the lock, which a signing agent that starts now would keep.
        return git(self.top, *author, "commit-tree", *options, tree, input=text)

    def entries_in(self, tree: str) -> dict[str, TreeEntry]:
        lines = (line.split("\t", 1) for line in names(self.git("ls-tree", "-rz", tree)))
        return {path: TreeEntry(*fields.split()[::2]) for fields, path in lines}

    def with_entries(self, tree: str, entries: Mapping[str, TreeEntry]) -> str:
        """A tree with some paths replaced. An entry that is `ABSENT` removes its path."""
        if not entries:
            return tree
        lines = joined(f"{entry.mode} {entry.object}\t{path}" for path, entry in entries.items())
        with self.index_of(tree) as index:
            self.git(*_BY_EXACT_NAME, "update-index", "-z", "--index-info", env=index, input=lines)
            return self.git("write-tree", env=index)

    def read(self, entry: TreeEntry) -> bytes:
        return git_bytes(self.top, "cat-file", "blob", entry.object)

    def store(self, content: bytes) -> str:
        return self.git("hash-object", "-w", "--stdin", input=content)

    def three_way(self, start: str, ours: str, theirs: str) -> tuple[str, set[str]]:
        """The tree of `ours` with the change from `start` to `theirs`, and the paths that conflict.

        Each is a commit or a tree. Their histories play no part.
        """
        trees = self.git("rev-parse", *(f"{each}^{{tree}}" for each in (start, ours, theirs)))
        start, ours, theirs = trees.split()
        if start in (ours, theirs):
            return theirs if start == ours else ours, set()

        # Before git 2.40 a merge cannot be told its base, so each side is given it as a parent.
        def commit(tree: str, *parents: str) -> str:
            return self.git(*_NOBODY, "commit-tree", "--no-gpg-sign", *_as_parents(parents), tree)

        options, parent = ("--write-tree", "--name-only", "--no-messages", "-z"), commit(start)
        sides = commit(ours, parent), commit(theirs, parent)
        done = attempt(self.top, *PLAINLY, "merge-tree", *options, *sides)
        tree, *conflicts = names(os.fsdecode(done.stdout)) or [""]
        if done.returncode and not conflicts:
            raise GitError(f"cannot merge (this needs git 2.38 or later): {complaint(done):.300}")
        return tree, set(conflicts)

    def patch(self, old: str, new: str) -> str:
        """For a person to approve, so no setting or attribute of git's may hide a line."""
        plain = ("--no-color", "--no-ext-diff", "--no-textconv", "--no-relative")
        prefixes = ("--src-prefix=a/", "--dst-prefix=b/")
        asked = ("diff", *plain, *prefixes, "--ignore-submodules=none", old, new, "--")
        if b"\nBinary files " in (patch := git_bytes(self.top, *asked)):
            # With no checkout and no index, git finds no `-diff` attribute, and goes by content.
            nowhere = {"GIT_DIR": ".", "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": "no-index"}
            patch = git_bytes(self.common_dir, *asked, env=nowhere)
        return patch.decode(errors="replace")

    def clean_part(
        self, start: str, ours: str, theirs: str, only: Collection[str] | None = None
    ) -> tuple[str, set[str]]:
        """`three_way`, but a path that conflicts, or is not among `only`, stays as in `ours`."""
        merged, conflicts = self.three_way(start, ours, theirs)
        if not conflicts and only is None:
            return merged, conflicts
        changed = self.differences(ours, merged)
        if any(changed[path][0].mode == ABSENT for path in conflicts & changed.keys()):
            return ours, {*changed, *conflicts}  # A rename, of which half would lose the file.
        left = conflicts if only is None else conflicts | (changed.keys() - set(only))
        kept = {path: before for path, (before, _) in changed.items() if path in left}
        return self.with_entries(merged, kept), conflicts

    def three_way_for_ours(self, start: str, ours: str, theirs: str) -> str:
        """`three_way`, where `ours` wins the lines that conflict."""
        merged, conflicts = self.clean_part(start, ours, theirs)
        sides = [self.entries_in(each) for each in (ours, start, theirs) if conflicts]
        settled = {}
        for path in conflicts:
            versions = [side[path] for side in sides if path in side and side[path].is_file]
            if len(versions) == len(sides) and (text := self._merge_file(versions)) is not None:
                settled[path] = versions[0]._replace(object=self.store(text))
        return self.with_entries(merged, settled)

    def _merge_file(self, versions: Sequence[TreeEntry]) -> bytes | None:
        with tempfile.TemporaryDirectory() as scratch:
            files = [f"{scratch}/{number}" for number in range(len(versions))]
            for file, version in zip(files, versions, strict=True):
                Path(file).write_bytes(self.read(version))
            done = attempt(self.top, "merge-file", "--ours", "--stdout", *files)
        return None if done.returncode else done.stdout


def _as_parents(commits: Sequence[str]) -> list[str]:
    return [word for commit in dict.fromkeys(commits) for word in ("-p", commit)]


def history_digest(folder: Path) -> str:
    """A digest of the refs and the index. A commit, a switch, a fetch or `git add` changes it."""
    asked = [
        ("rev-parse", "HEAD", "--symbolic-full-name", "HEAD"),
        ("rev-parse", "--exclude=refs/heads/pyflow[/-]*", "--all"),
        ("diff-index", "--cached", "HEAD", "--"),
    ]
    return content_id(b"".join(attempt(folder, *args).stdout for args in asked))


def commits_during(
    folder: Path, spans: Sequence[tuple[float, float, Collection[str]]]
) -> dict[str, str]:
    """The commits of the checkout that were made in any of these times, with their subjects.

    git keeps whole seconds, so one from the second in which a span began counts only if it added
    some of that span's contents.
    """
    if not spans:
        return {}
    since = f"--since=@{int(min(began for began, _, _ in spans)) - 1}"
    listing = ("log", since, "--raw", "--no-abbrev", "--format=%x00%H %ct %s", "HEAD", "--")
    log, found = attempt(folder, *PLAINLY, *listing).stdout.decode(errors="replace"), {}
    for entry in log.split("\0")[1:]:
        head, *files = entry.split("\n")
        commit, second, subject = head.split(" ", 2)
        added = {line.split()[3] for line in files if line.startswith(":")}
        at = int(second)
        for began, ended, contents in spans:
            if began <= at <= ended or (at == int(began) and not added.isdisjoint(contents)):
                found[commit] = subject
    return found
