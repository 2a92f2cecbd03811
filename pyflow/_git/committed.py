"""Changes that have gone into a checkout's commits or its index. Everything here blocks."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pyflow._base.git import attempt, git, git_bytes, joined, names, succeeds
from pyflow._files.holding import holds
from pyflow._files.snapshots import SnapshotStore
from pyflow._files.states import Change, State, content_of, state_of
from pyflow.errors import FlowError

_MODES = {"120000": "link", "100755": "755"}


def committed(project: Path, changes: Sequence[Change], store: SnapshotStore) -> set[str]:
    """The paths at which HEAD has something of one of the changes."""
    if not any(changes) or not succeeds(project, "rev-parse", "--verify", "HEAD"):
        return set()
    at_head = {}
    for entry in names(git(project, "ls-tree", "-r", "-z", "HEAD", "--", *_tops(changes))):
        details, _, path = entry.partition("\t")
        mode, _, content = details.split()
        at_head[path] = state_of(_MODES.get(mode, "644"), content)

    def read(path: str, state: State) -> bytes | None:
        with suppress(FlowError):
            if state == at_head.get(path):
                return git_bytes(project, "cat-file", "--filters", f"HEAD:./{path}")
            return store.objects.read(content_of(state) or "")
        return None

    def is_committed(path: str, before: State, after: State) -> bool:
        if after is None and path not in at_head:  # It may never have been tracked.
            return bool(
                attempt(project, "rev-list", "-1", "HEAD", "--", f":(literal){path}").stdout
            )
        return holds(store.objects, partial(read, path), at_head.get(path), before, after)

    return {path for each in changes for path, pair in each.items() if is_committed(path, *pair)}


def unstage(project: Path, paths: Collection[str]) -> None:
    """Unstage those of `paths` that the index has just as they are, before they are taken back.

    Or the next commit would bring back what an agent had added.
    """

    def differing(*how: str) -> set[str]:
        listing = ("--no-optional-locks", "diff", "--name-only", "--no-renames", "--relative", "-z")
        return {*names(git(project, *listing, *how))}.intersection(paths)

    with suppress(FlowError):  # There may be no repository.
        if (staged := differing("--cached")) and (staged := staged - differing()):
            asked = ("--literal-pathspecs", "reset", "-q", "--pathspec-from-file=-")
            git(project, *asked, "--pathspec-file-nul", input=joined(staged))


def _tops(changes: Sequence[Change]) -> set[str]:
    """The project, and the folders above it that the paths lead up to."""
    return {"../" * path.split("/").count("..") + "." for change in changes for path in change}
