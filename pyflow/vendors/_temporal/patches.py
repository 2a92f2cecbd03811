"""A write comes back as a patch, which reaches the call's tree whole and once, or is kept.

A resume sees the same result again, so each patch has a receipt. It is written before the patch
is applied, with how the files looked then, and marked afterwards. If a kill falls between the two,
the files tell which side of it they are on. Everything here blocks.
"""

import os
import threading
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pyflow._base.atomic import replace
from pyflow._workspace.git import GitError, attempt, git_bytes, names
from pyflow.errors import AgentError
from pyflow.vendors._base import Request, Site, protected_from

# Whatever the user's config says, a patch is applied as it is.
APPLY = ("apply", "--whitespace=nowarn", "--no-ignore-whitespace")
_APPLIED = b"applied"


class Patches:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._folder = site.keep or site.project / ".pyflow" / "runs" / ".kept"
        self._one_at_a_time = threading.Lock()

    def file(self, request: Request) -> Path:
        """Where the changes of a call are, for as long as they are not in its tree."""
        return self._folder / f"{request.id}.patch"

    def kept(self, request: Request) -> bytes:
        with suppress(FileNotFoundError):
            return self.file(request).read_bytes()
        return b""

    def keep(self, request: Request, patch: bytes) -> None:
        """A call's later patch holds all of its earlier ones that were not applied."""
        if patch:
            replace(self.file(request), patch)
        else:
            self.file(request).unlink(missing_ok=True)

    def apply(self, request: Request, top: Path, patch: bytes) -> None:
        """Apply the patch of this turn, unless that has been done. If this raises, it is kept."""
        self.keep(request, patch)
        if not patch:
            return
        try:
            with self._one_at_a_time:
                self._apply_once(request, top, patch)
        except GitError as error:
            message = f"the agent's changes do not apply to {top}: {error}"
            raise AgentError(message, kind="vendor") from None
        self.file(request).unlink()

    def _apply_once(self, request: Request, top: Path, patch: bytes) -> None:
        name = f"{request.id}.{request.turn}.{sha256(patch).hexdigest()[:16]}"
        receipt = self._folder / ".receipts" / name
        noted = receipt.read_bytes() if receipt.exists() else None
        if noted == _APPLIED:
            return
        paths = _paths(top, patch)
        self._check(request, top, paths)
        state = _state([top / path for path in paths])
        if noted in (None, state):
            replace(receipt, state)
            try:
                git_bytes(top, *APPLY, input=patch)
            except GitError:
                receipt.unlink()
                raise
        elif not is_applied(top, patch):
            raise GitError(
                "the run was killed as it applied them, and those files have changed since, "
                "so some of the changes may be there already"
            )
        replace(receipt, _APPLIED)

    def _check(self, request: Request, top: Path, paths: list[str]) -> None:
        cwd, root = request.cwd.resolve(), request.root.resolve()
        protected = [
            _folded(form)
            for path in (*protected_from(self._site, root), self._folder)
            for form in (path.resolve(), path.parent.resolve() / path.name)
            if not root.is_relative_to(form)
        ]
        for path in paths:
            # A link is replaced, not followed, and git never writes beyond one.
            place = Path(os.path.normpath(top / path))
            folded = _folded(place)
            if not place.is_relative_to(cwd):
                why = f"is outside {cwd}"
            elif ".git" in path.casefold().split("/") or any(
                folded.is_relative_to(each) or each.is_relative_to(folded) for each in protected
            ):
                why = "is protected"
            else:
                continue
            message = f"the agent changed {path}, which {why}, so nothing was applied"
            raise AgentError(message, kind="tool_denied")


def is_applied(top: Path, patch: bytes) -> bool:
    return attempt(top, *APPLY, "--reverse", "--check", input=patch).returncode == 0


def _paths(top: Path, patch: bytes) -> list[str]:
    """As git itself reads them. Only in reverse does it list the old name of a renamed file."""
    ways: tuple[list[str], ...] = ([], ["-R"])
    listed = b"".join(git_bytes(top, *APPLY, *way, "--numstat", "-z", input=patch) for way in ways)
    return sorted({line.split("\t", 2)[2] for line in names(os.fsdecode(listed))})


def _folded(path: Path) -> Path:
    """Some file systems take no notice of case."""
    return Path(os.fspath(path).casefold())


def _state(files: list[Path]) -> bytes:
    def look(file: Path) -> object:
        if file.is_symlink():
            return os.readlink(file)
        return file.is_file() and (file.stat().st_mode, sha256(file.read_bytes()).hexdigest())

    return ascii([look(file) for file in files]).encode()
