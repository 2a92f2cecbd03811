"""The worktree of an isolated run, and the private copy of a recorded test. Everything here blocks.

Such a run has its project like any other, with the config, the flow and the journal. Only the
folder with its files is another: the header's `root`.
"""

import os
import re
import secrets
import shutil
from functools import cache, partial
from pathlib import Path

from pyflow._base.git import GitError, git, prefix_of, succeeds
from pyflow._base.protocol import Json
from pyflow._files.files import Workspace
from pyflow._git import contents
from pyflow._git.checkouts import Checkout
from pyflow._git.repository import Repository
from pyflow._journal.events import Header, OwnTree
from pyflow._journal.redaction import map_text
from pyflow.errors import UsageError


def plan(project: Path, trees: Path) -> tuple[Path, OwnTree]:
    """A tree in the folder `trees`, from the files as they are now. Gives its root too."""
    if not _has_commits(project):
        raise UsageError(
            f"an isolated run needs a git repository with a commit, and {project} is in none. "
            "Commit the project, or use --no-isolate"
        )
    folder = Path(os.path.realpath(trees / f"isolated-{secrets.token_hex(3)}"))
    try:
        tree = Checkout.plan(project, project, folder, None, uncommitted=True)
    except GitError as error:
        raise UsageError(f"cannot isolate the run: {error}") from None
    return tree.root, OwnTree(str(folder), tree.inside, tree.branch, tree.base)


def checkout_of(header: Header, project: Path) -> Checkout | None:
    if (own := header.tree) is None:
        return None
    folder = Path(own.folder)
    return Checkout(project, folder, project, own.branch, own.base, None, None, own.inside)


def redirected(args: dict[str, Json], project: Path, root: Path) -> dict[str, Json]:
    """`args`, with each absolute path into the project leading to `root` instead.

    One that git ignores stays, such as a virtual environment's, since `root` may lack it.
    """
    own, checkout = re.escape(str(root)), re.escape(str(project))
    paths = re.compile(rf"""(?<![\w.-])(?:{own}|{checkout}(?![\w-]|\.\w)(?P<rest>/[^\s'"]*|))""")
    is_ignored = cache(Workspace(project).is_ignored)

    def redirect(found: re.Match[str]) -> str:
        if (rest := found["rest"]) is None:
            return found[0]
        name = os.path.normpath(f".{rest}")
        return found[0] if name != "." and is_ignored(name) else f"{root}{rest}"

    return {name: map_text(partial(paths.sub, redirect), value) for name, value in args.items()}


def private_copy(project: Path, folder: Path, ignored: list[str]) -> Path:
    """Copy the project to `folder`, with those of the files that git ignores that match `ignored`.

    Its repository is another, so no commit, branch or stash reaches the project's. Gives its root.
    """
    if not _has_commits(project):
        shutil.copytree(project, folder, symlinks=True, ignore=shutil.ignore_patterns(".pyflow"))
        return folder
    main, inside = Repository.at(project), prefix_of(project) or ""
    files = contents.files_as_a_commit(main)
    git_dir = folder / ".git"
    main.git("clone", "--quiet", "--mirror", "--shared", ".", str(git_dir))
    # Of a shallow repository, git would share no objects.
    (git_dir / "objects/info/alternates").write_bytes(bytes(main.common_dir / "objects"))
    git(git_dir, "config", "--remove-section", "remote.origin")
    git(git_dir, "config", "core.bare", "false")
    git(git_dir, "config", "include.path", str(main.common_dir / "config"))
    for part in ("hooks", "info"):
        if (main.common_dir / part).is_dir():
            shutil.copytree(main.common_dir / part, git_dir / part, dirs_exist_ok=True)
    copy = Repository.at(folder)
    copy.git("read-tree", "--reset", "-u", files)
    copy.git("reset", "--quiet")
    contents.check_out_submodules(copy, main, copy.entries_in(files))
    (folder / inside).mkdir(parents=True, exist_ok=True)
    contents.copy_in(copy, project, inside, ignored)
    return folder / inside


def _has_commits(project: Path) -> bool:
    return prefix_of(project) is not None and succeeds(project, "rev-parse", "--verify", "HEAD")
