"""A write comes back as a patch, which reaches the call's tree whole and once, or is kept.

A resume sees the same result again, so each patch leaves its plan behind, and a mark once that has
been carried out. Files that look as they did before it need the patch, whether a kill came first or
it has been taken back since. Everything here blocks.
"""

import os
import shutil
import threading
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pyflow._base.atomic import replace
from pyflow._base.git import GitError, git
from pyflow._files.patches import apply_patch, paths_in
from pyflow._files.paths import PathRules
from pyflow._files.plans import obstructed
from pyflow._files.runs_folder import runs_folder
from pyflow._files.scanning import Scan
from pyflow._files.staging import Staged
from pyflow.errors import AgentError, FileError
from pyflow.vendors._base import Request, Site


class Patches:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._folder = site.keep or runs_folder(site.project) / ".kept"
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

    def apply(self, request: Request, top: Path, patch: bytes) -> list[Path]:
        """See that this turn's patch is applied, and give its files. If this raises, it is kept."""
        self.keep(request, patch)
        if not patch:
            return []
        try:
            paths = paths_in(top, patch)
            self._check(request, top, paths)
            with self._one_at_a_time:
                self._apply_once(request, top, patch, paths)
        except (GitError, FileError) as error:
            message = f"the agent's changes do not apply to {top}: {error}"
            raise AgentError(message, kind="vendor") from None
        self.file(request).unlink()
        return [top / path for path in paths]

    def _apply_once(self, request: Request, top: Path, patch: bytes, paths: list[str]) -> None:
        name = f"{request.id}.{request.turn}.{sha256(patch).hexdigest()[:16]}"
        folder = self._folder / ".plans" / name
        staged, mark = Staged(folder, top), folder / "applied"
        if staged.has_not_begun():
            mark.unlink(missing_ok=True)
            staged.start()
            _patch_a_copy(top, staged.new, patch, paths)
            if blocked := obstructed(top, staged.plan(paths)):
                raise GitError(f"something is in the way of {min(blocked)}")
        elif mark.exists():
            return
        if left := staged.apply():
            staged.take_back()
            raise GitError(f"{left[0]} has changed meanwhile")
        replace(mark, b"")
        staged.drop_contents()

    def _check(self, request: Request, top: Path, paths: list[str]) -> None:
        site = self._site
        rules = PathRules(request.root, [*site.protected, self._folder], site.project)
        for path in paths:
            # A link is replaced, not followed, and git never writes beyond one.
            if why := rules.objection(Path(os.path.normpath(top / path)), request.cwd.resolve()):
                message = f"the agent changed {path}, which {why}, so nothing was applied"
                raise AgentError(message, kind="tool_denied")


def _patch_a_copy(top: Path, copy: Path, patch: bytes, paths: list[str]) -> None:
    scan = Scan(top, largest=0)
    scan.add(paths)
    for path in filter(scan.state, paths):
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(top / path, copy / path, follow_symlinks=False)
    place = {"GIT_DIR": git(top, "rev-parse", "--absolute-git-dir"), "GIT_WORK_TREE": str(copy)}
    apply_patch(copy, patch, place)
