"""A git repository as pyflow works on it: plainly, and one process at a time."""

import fcntl
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pyflow._workspace.git import GitError, attempt, complaint, git, names, succeeds
from pyflow._workspace.states import content_id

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
HEADS = "refs/heads/"
LINK, SUBMODULE, ABSENT = "120000", "160000", "000000"


class TreeEntry(NamedTuple):
    """What a git tree has at a path."""

    mode: str
    object: str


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

    def three_way(
        self, start: str, ours: str, theirs: str, *, related: bool = False
    ) -> tuple[str, set[str]]:
        """The tree of `ours` with the change from `start` to `theirs`, and the paths that conflict.

        If they are `related`, commits that both have besides `start` are not part of the change.
        """

        # Before git 2.40 a merge cannot be told its base, so each side is given it as a parent.
        def after_start(commit: str) -> str:
            parents = _as_parents([start, commit] if related else [start])
            made = ("commit-tree", "--no-gpg-sign", "-m", commit, *parents, f"{commit}^{{tree}}")
            return self.git(*_NOBODY, *made)

        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        sides = after_start(ours), after_start(theirs)
        done = attempt(self.top, *PLAINLY, "merge-tree", *options, *sides)
        tree, *conflicts = names(os.fsdecode(done.stdout)) or [""]
        if done.returncode and not conflicts:
            raise GitError(f"cannot merge (this needs git 2.38 or later): {complaint(done):.300}")
        return tree, set(conflicts)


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
