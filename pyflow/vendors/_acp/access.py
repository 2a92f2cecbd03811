"""Whether a call may do what its agent asks to. What cannot be shown to be covered is refused."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from pyflow._base.text import headline
from pyflow._files.grants import CommandPattern
from pyflow._files.paths import PathRules
from pyflow.vendors._acp import tree_rules
from pyflow.vendors._acp.actions import Action
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.reading import Readable
from pyflow.vendors._acp.uses import uses
from pyflow.vendors._base import Request, Site, Used


class Guard:
    """The rules for one call, which was given these MCP `servers`, and perhaps a skill's files."""

    def __init__(
        self,
        request: Request,
        site: Site,
        profile: Profile,
        servers: Collection[str],
        skill_folder: Path | None = None,
    ) -> None:
        self.servers = servers
        self.readable = Readable(request, site, skill_folder)
        self._request, self._profile, self._project = request, profile, site.project
        self._allow = [CommandPattern(pattern) for pattern in request.allow]
        self._rules = PathRules(request.root, site.protected, site.project)

    def objection(self, action: Action) -> str | None:
        """What `action` would do, if the call may not."""
        access = self._request.access
        if access == "none" or action.report.kind == "switch_mode":
            return str(action)
        if objection := self._objection_by_option(action) or self._objection_in_tree(action):
            return objection
        if access == "write":
            return self._objection_to_edit(action) if action.is_edit else None
        if not self._suits_a_read_call(action):
            return str(action)
        looks = self._looks(action)
        if action.line.reads_unnamed if action.line else any(x.how == "other" for x in looks):
            return f"{action}: there is no telling which files it reads. Name each by its path"
        return _first(action, map(self.readable.objection, looks))

    def leak(self, action: Action, output: str) -> str | None:
        """The objection to what a tool has read without permission, if it got anything."""
        got = (
            used
            for used in self._looks(action)
            if used.how in ("read", "search")
            if not used.path
            or (os.path.exists(used.path) and not self.readable.is_hidden(used.path))
        )
        is_line = bool(action.line)
        return _first(action, (self.readable.objection(used, output, is_line) for used in got))

    def violation(self, action: Action) -> str | None:
        """The objection to a tool that ran without permission, unless it was harmless."""
        if action.is_edit:
            unseen = self._request.access == "write" and not action.paths
            return None if unseen else self.objection(action)
        if not action.line:
            return self._objection_by_option(action)
        harmless = self._profile.sandboxed or action.line.only_reads
        return None if harmless else self.objection(action)

    def _objection_by_option(self, action: Action) -> str | None:
        if self._request.web is False and action.is_web:
            return f"{action}, which web=False rules out"
        if self._request.mcp is not None and action.is_mcp and not action.is_from(self.servers):
            return f"{action}, whose server is not in the call's mcp"
        return None

    def _objection_in_tree(self, action: Action) -> str | None:
        if not action.line or action.line.only_reads:
            return None
        why = tree_rules.objection(
            action.line.text, action.folder, self._request.root, self._project
        )
        return _first(action, [why])

    def _looks(self, action: Action) -> list[Used]:
        """What a read call's tool looks at. A write call may read anything."""
        reads = action.line or (action.report.kind in ("read", "search") and not action.is_web)
        return uses(action, "", self.servers) if reads and self._request.access == "read" else []

    def _objection_to_edit(self, action: Action) -> str | None:
        if not action.paths:
            return f"{action}, which names no file"
        for named in action.paths:
            if why := self._rules.objection_to_edit(named, self._request.cwd):
                return f"edit {named}, which {why}"
        return None

    def _suits_a_read_call(self, action: Action) -> bool:
        kind = action.report.kind
        if action.is_edit:
            return False
        if line := action.line:
            # An agent with a sandbox asks only to leave it, and can read well enough inside.
            needless = self._profile.sandboxed and line.only_reads
            covered = line.within(self._allow, web=bool(self._request.web))
            return covered and line.stays_in(self._request.root) and not needless
        if action.is_web:
            return bool(self._request.web)
        return kind in ("read", "search", "think") or action.is_from(self.servers)


def _first(action: Action, reasons: Iterable[str | None]) -> str | None:
    return next((f"{headline(str(action), 100)}: {why}" for why in reasons if why), None)
