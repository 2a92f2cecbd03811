"""A working tree as a commit that a worker can check out. Everything here blocks.

What `git status` shows is laid over HEAD in an index of our own, so the user's index, branches
and files are never touched. Unlike a snapshot it goes through git's filters, since the worker's
clone has line ends of its own, and it is sent as a difference from history that both have. A tree
that cannot be sent raises `GitError`, with the reason.
"""

import os
import re
from base64 import b64encode
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pyflow._base.git import GitError, attempt, git, git_bytes, joined, names, succeeds
from pyflow._git.repository import Repository

# The same files on the same HEAD make the same commit, so its pack can be used again.
_NOBODY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "pyflow"), ("EMAIL", "pyflow@localhost"), ("DATE", "@1 +0000"))
}
# Entries of `git ls-files --stage -v`.
_SUBMODULE = re.compile(r"\0. 160000 [^\t]+\t([^\0]+)")
_OVERLOOKED = re.compile(r"\0[a-zS] 100\d+ (\w+) \d\t([^\0]+)")


Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


@dataclass(frozen=True, kw_only=True)
class PackedTree:
    """A working tree at one moment."""

    head: Commit
    commit: Commit
    """A child of `head` that holds the uncommitted changes, or with none, `head` itself."""
    landmarks: list[Commit]
    """Some ancestors of `head`, the nearest first, for a worker to say how far behind it is."""
    pack: str
    """In base64, the git objects that a worker lacks if it has `head`, or the landmark it named."""


def top_of(root: Path, cwd: Path) -> Path:
    """The top of the repository, or of the worktree, for a call in `cwd`."""
    found = attempt(root, "rev-parse", "--show-toplevel")
    if found.returncode:
        raise GitError(f"{root} is not in a git repository")
    top = Path(os.fsdecode(found.stdout).removesuffix("\n")).resolve()
    if cwd.resolve() != top and succeeds(cwd, "check-ignore", "-q", "."):
        raise GitError(f"git ignores {cwd}")
    return top


def commit_of(top: Path, private: Collection[Path]) -> tuple[str, str]:
    """HEAD, and a commit of the working tree without the changes in `private`."""
    if not (head := git(top, "rev-parse", "--quiet", "--verify", "HEAD", ok=(0, 1))):
        raise GitError(f"the repository {top} has no commit yet")
    status = ("--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "-uall")
    # The config may hold keys, and the journal changes with every call.
    unsent = [real for path in private if not top.is_relative_to(real := path.resolve())]
    gone: list[str] = []
    there: list[str] = []
    for line in names(git(top, *status)):
        if not any((top / line[3:]).is_relative_to(each) for each in unsent):
            (gone if "D" in line[:2] and "U" not in line[:2] else there).append(line[3:])
    _check_nothing_is_missed(top, there)
    if not gone and not there:
        return head, head
    with Repository.at(top).index_of(head) as index:
        for paths, how in ((gone, ["--force-remove"]), (there, ["--add", "--remove", "--replace"])):
            git(top, "update-index", *how, "-z", "--stdin", env=index, input=joined(paths))
        tree = git(top, "write-tree", env=index)
    made = ("commit-tree", "--no-gpg-sign", "-p", head, "-m", "Uncommitted changes", tree)
    return head, git(top, *made, env=_NOBODY)


def _check_nothing_is_missed(top: Path, changed: list[str]) -> None:
    """`git status` does not look into other repositories, or at files that it is to overlook."""
    index = "\0" + git(top, "ls-files", "--stage", "-v", "-z")
    for path in (*changed, *_SUBMODULE.findall(index)):
        if not (top / path).is_symlink() and os.path.exists(top / path / ".git"):
            raise GitError(f"{path} is a repository of its own, whose files a worker would not get")
    for blob, path in _OVERLOOKED.findall(index):
        if os.path.isfile(top / path) and git(top, "hash-object", "--", path) != blob:
            raise GitError(
                f"{path} has changes that git was told to overlook. Undo that with "
                "`git update-index --no-assume-unchanged`, or `--no-skip-worktree`"
            )


@lru_cache(16)
def packed(top: Path, head: str, commit: str, base: str) -> PackedTree:
    line = git(top, "rev-list", "--first-parent", "--max-count=4097", head).split()
    # Ever further apart, so that a worker far behind still finds one.
    landmarks = [line[n] for n in range(1, len(line)) if n < 16 or n.bit_count() == 1]
    pack = b""
    if commit != base:
        wanted = f"{commit}\n^{base}\n".encode()
        pack = git_bytes(top, "pack-objects", "--revs", "--thin", "--stdout", "-q", input=wanted)
    return PackedTree(
        head=head, commit=commit, landmarks=[*landmarks, line[-1]], pack=b64encode(pack).decode()
    )
