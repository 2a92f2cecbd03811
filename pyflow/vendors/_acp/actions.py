"""What a tool call is, whichever way its agent describes it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pyflow._base.text import headline
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.wire import ToolReport, dig
from pyflow.vendors._shell import Line, examine

_EDITS = ("edit", "delete", "move")
_WEB_TOOLS = re.compile(r"(google_)?web_?(fetch|search)|codesearch", re.IGNORECASE)
_MCP_NAMES = (r"mcp__{}__[\w-]+", r"[\w-]+ \({} MCP Server\)")


@dataclass
class Action:
    report: ToolReport
    """All that the agent has said of it so far."""
    first: ToolReport
    """What it said first. Later updates replace the title and the content."""
    profile: Profile
    cwd: Path

    @property
    def tool(self) -> str:
        """The tool's name. opencode has it in the first title alone, and gemini in the id."""
        prefix, separator, _ = self.report.tool_call_id.partition("__")
        name = self.report.name or dig(self.report.meta, "toolName")
        return str(name or (prefix if separator else self.first.title))

    def argument(self, *names: str) -> str:
        """The first of these that it has, if that is text."""
        values = (dig(self.report.raw_input, name) for name in names)
        return next((value for value in values if value and isinstance(value, str)), "")

    @cached_property
    def paths(self) -> list[str]:
        if self.report.kind == "execute":
            return []
        report = self.report
        return list(dict.fromkeys(_paths([report.locations, report.content, report.raw_input])))

    @property
    def is_edit(self) -> bool:
        diffs = any(dig(part, "type") == "diff" for part in self.report.content)
        return self.report.kind in _EDITS or (diffs and self.report.kind == "other")

    @property
    def folder(self) -> Path:
        """Where it says that its command runs."""
        return self.cwd / self.argument("workdir", "directory", "cwd")

    @cached_property
    def line(self) -> Line | None:
        """Its command line, if it runs one."""
        if self.report.kind != "execute" or self.is_mcp:
            return None
        if not self.profile.title_is_command:
            return examine(self.argument("command"), self.folder, self.profile.home)
        # gemini shortens the name of any other folder.
        at_home = text_of(self.first).startswith("[current working directory ")
        return examine(self.report.title, self.cwd if at_home else None, self.profile.home)

    @property
    def is_web(self) -> bool:
        if self.line:
            return bool(self.line.fetches)
        named = _WEB_TOOLS.fullmatch(self.tool) or self.argument("type") == "webSearch"
        kind = self.report.kind
        return not self.is_mcp and (
            kind == "fetch" or (kind in ("search", "other") and bool(named))
        )

    @property
    def is_mcp(self) -> bool:
        return bool(dig(self.report.meta, "is_mcp_tool_call")) or self._named_for(".+")

    def is_from(self, servers: Collection[str]) -> bool:
        """Whether it calls a tool of one of these MCP servers."""
        if dig(self.report.meta, "is_mcp_tool_call"):
            return self.argument("server") in servers
        return any(self._named_for(re.escape(server)) for server in servers)

    def _named_for(self, server: str) -> bool:
        names = (self.report.name, self.report.title, str(dig(self.report.meta, "toolName")))
        return self.report.kind == "other" and any(
            re.fullmatch(form.format(server), name) for form in _MCP_NAMES for name in names
        )

    def __str__(self) -> str:
        kind = self.report.kind
        if self.paths and kind in (*_EDITS, "read"):
            return headline(f"{kind} {', '.join(self.paths)}", 300)
        verb = "run" if kind == "execute" else "use"
        what = (self.line and self.line.text) or self.report.title or "a tool"
        return headline(f"{verb} {what}", 300)


def text_of(report: ToolReport) -> str:
    texts = (dig(part, "content", "text") for part in report.content)
    return "\n".join(text for text in texts if isinstance(text, str))


def _paths(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _paths(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, key)
    elif value and isinstance(value, str) and key.lower().endswith(("path", "paths")):
        yield value
