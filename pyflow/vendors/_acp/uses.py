"""What a tool call looked at or changed. When in doubt it is `other`, which may be anything."""

import re
from collections.abc import Collection
from pathlib import Path

from pyflow._base.text import headline
from pyflow.vendors._acp.actions import Action
from pyflow.vendors._base import Used
from pyflow.vendors._shell import looked_at, required_text, ripgrep_skips_ignored

_SEARCHES = ("Grep", "grep", "grep_search")
_GLOBS = ("Glob", "glob")
# Tools that keep the agent's own notes, or load other tools.
_INERT = re.compile(
    r"todo_?write|write_todos|update_topic|tool_?search|task(create|update)", re.IGNORECASE
)
_LARGEST_CHECKED = 4 << 20


def uses(action: Action, output: str, servers: Collection[str]) -> list[Used]:
    """`output` is what the tool gave back, and `servers` are the call's MCP servers."""
    kind, anything = action.report.kind, Used("other", detail=str(action))
    places = [action.cwd / path for path in action.paths]
    if line := action.line:
        # Its later commands and searches start from there, and do not say so.
        stays = line.moves and action.profile.keeps_folder
        return [*line.used, Used("command", detail=line.text)] if stays else line.used
    # opencode names a server's tools in a way of its own.
    if action.is_mcp or action.tool.startswith(tuple(f"{server}_" for server in servers)):
        return [Used("mcp", detail=headline(action.tool, 300)), anything]
    if action.is_web:
        return [Used("web", detail=action.argument("url", "query") or action.report.title)]
    if any(path.startswith("~") or "\0" in path for path in action.paths):
        return [anything]
    if action.is_edit and places:
        return [Used("edit", place) for place in places]
    if kind == "read" and places:
        is_all = not action.profile.reads_by_shell or _came_from(places[0], output)
        reads = [used for place in places for used in looked_at("read", place)]
        return reads if is_all else [*reads, anything]
    if kind == "search":
        return _searched(action, places) or [anything]
    return [] if _INERT.fullmatch(action.tool) else [anything]


def _searched(action: Action, places: list[Path]) -> list[Used]:
    pattern, folder = action.argument("pattern"), action.cwd / action.argument("path")
    if pattern and action.tool in _SEARCHES:
        skips = ripgrep_skips_ignored([action.argument("glob", "include")])
        return looked_at("search", folder, required_text([pattern]), skips=skips)
    if pattern and action.tool in _GLOBS:
        # Each agent has its own rules for case and depth, so every name below counts.
        leaves = re.search(r"(^|[{,])[/~]|\.\.", pattern)
        return [] if leaves else looked_at("list", folder, "**")
    return [used for place in places for used in looked_at("search", place)]


def _came_from(file: Path, output: str) -> bool:
    """Whether each line of `output` is one of the file's, perhaps with a number before it.

    codex sums up `cat a && wc -l b` and `nl a b` as a read of `a`, and keeps the command to itself.
    """
    lines = output.splitlines()
    try:
        if not file.is_file():
            return len(lines) == 1 and not file.exists()
        if file.stat().st_size > _LARGEST_CHECKED:
            return False
        held = set(file.read_bytes().decode(errors="replace").splitlines())
    except OSError:
        return False
    return all(line in held or re.sub(r"^ *\d+\t|^ +$", "", line) in held for line in lines)
