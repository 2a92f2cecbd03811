"""A write comes back as a patch, which reaches the call's tree whole and once, or is kept.

A resume sees the same result again, so each patch has a receipt. It is written before the patch
is applied, with how the files looked then, and marked afterwards. Files that still look that way
need the patch, whether a kill came first or it has been taken back since. Everything here blocks.
"""

import json
import os
import threading
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pyflow._base.atomic import replace
from pyflow._workspace.git import GitError
from pyflow._workspace.patches import apply_patch, is_applied, paths_in
from pyflow._workspace.paths import PathRules, runs_folder
from pyflow._workspace.scanning import Scan
from pyflow.errors import AgentError
from pyflow.vendors._base import Request, Site

_APPLIED = b"applied"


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
        except GitError as error:
            message = f"the agent's changes do not apply to {top}: {error}"
            raise AgentError(message, kind="vendor") from None
        self.file(request).unlink()
        return [top / path for path in paths]

    def _apply_once(self, request: Request, top: Path, patch: bytes, paths: list[str]) -> None:
        name = f"{request.id}.{request.turn}.{sha256(patch).hexdigest()[:16]}"
        receipt = self._folder / ".receipts" / name
        noted = receipt.read_bytes() if receipt.exists() else None
        scan = Scan(top, largest=0)
        scan.add(paths)
        looks = json.dumps([scan.state(path) for path in paths]).encode()
        if noted is None or noted.removesuffix(_APPLIED) == looks:
            replace(receipt, looks)
            try:
                apply_patch(top, patch)
            except GitError:
                receipt.unlink()
                raise
            noted = looks
        elif noted.endswith(_APPLIED):
            return
        elif not is_applied(top, patch):
            raise GitError(
                "the run was killed as it applied them, and those files have changed since, "
                "so some of the changes may be there already"
            )
        replace(receipt, noted + _APPLIED)

    def _check(self, request: Request, top: Path, paths: list[str]) -> None:
        site = self._site
        rules = PathRules(request.root, [*site.protected, self._folder], site.project)
        for path in paths:
            # A link is replaced, not followed, and git never writes beyond one.
            if why := rules.objection(Path(os.path.normpath(top / path)), request.cwd.resolve()):
                message = f"the agent changed {path}, which {why}, so nothing was applied"
                raise AgentError(message, kind="tool_denied")
