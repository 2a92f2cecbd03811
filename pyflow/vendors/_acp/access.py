"""Whether a call may do what its agent asks to. What cannot be shown to be covered is refused."""

from collections.abc import Collection
from pathlib import Path

from pyflow._workspace.grants import CommandPattern
from pyflow._workspace.paths import PathRules, real
from pyflow.vendors._acp.actions import Action
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._base import Request, Site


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
        self._request, self._profile = request, profile
        self._allow = [CommandPattern(pattern) for pattern in request.allow]
        self._readable = [real(top) for top in (request.root, site.project, skill_folder) if top]
        self._rules = PathRules(request.root, site.protected, site.project)

    def objection(self, action: Action) -> str | None:
        """What `action` would do, if the call may not."""
        access = self._request.access
        if access == "none" or action.report.kind == "switch_mode":
            return str(action)
        if objection := self._objection_by_option(action):
            return objection
        if access == "write":
            return self._objection_to_edit(action) if action.is_edit else None
        return None if self._suits_a_read_call(action) else str(action)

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
        if kind == "think" or action.is_from(self.servers):
            return True
        return kind in ("read", "search") and all(
            any(real(self._request.cwd / path).is_relative_to(top) for top in self._readable)
            for path in action.paths
        )
