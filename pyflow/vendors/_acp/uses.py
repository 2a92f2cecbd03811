"""What a tool call looked at or changed. When in doubt it is `other`, which may be anything."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from pyflow._base.text import headline
from pyflow.vendors._acp.actions import Action
from pyflow.vendors._base import Used
from pyflow.vendors._shell.searches import (
    Look,
    by_name,
    looked_at,
    required_text,
    ripgrep_skips_ignored,
    split_glob,
)

_SEARCHES = ("Grep", "grep", "grep_search")
_GLOBS = ("Glob", "glob")
_LISTINGS = ("LS", "list", "list_directory")
_ANYWHERE = Used("search")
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
        return line.used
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
        reads = [used for place in places for used in looked_at(place, Look("read"))]
        return reads if is_all else [*reads, anything]
    if kind == "read" and action.profile.reads_by_shell:
        return [_ANYWHERE]  # It is how codex reports a listing.
    if kind == "search":
        return _searched(action, places) or [anything]
    return [] if _INERT.fullmatch(action.tool) else [anything]


def _searched(action: Action, places: list[Path]) -> list[Used]:
    pattern, folder = action.argument("pattern"), action.cwd / action.argument("path")
    if pattern and action.tool in _SEARCHES:
        given = action.argument("glob", "include")
        if action.tool == "grep" and not os.path.isdir(folder):
            folder = folder.parent  # opencode searches all that is beside and below a file.
        # claude takes several, with spaces or commas between them.
        globs = re.findall(r"(?:\{[^}]*\}|[^\s,])+", given)
        text, skips = required_text([pattern]), ripgrep_skips_ignored(globs)
        looks = (Look("search", below=each, detail=text, skips=skips) for each in by_name(globs))
        return [used for look in looks for used in looked_at(folder, look)]
    if pattern and action.tool in _GLOBS:
        return _globbed(pattern, folder, action.cwd)
    if action.tool in _LISTINGS and places:
        looks = (Look(how, below="*") for how in ("list", "stat"))
        return [used for look in looks for used in looked_at(places[0], look)]
    everything = Look("search", below="**")
    return [used for place in places for used in looked_at(place, everything)] or [_ANYWHERE]


def _globbed(pattern: str, folder: Path, cwd: Path) -> list[Used]:
    """Agents differ in where a glob starts from, and in whether it may match further down."""
    start, glob = split_glob(pattern)
    if start is None or pattern.startswith("!"):
        return []
    if not glob:
        start, glob = os.path.dirname(start), os.path.basename(start) or "*"
    if re.match(r"/|(.*/)?\.\./", pattern):
        return [Used("list", folder / start, glob if "/" in glob else f"**/{glob}")]
    if "/" not in pattern or folder != cwd:
        return [Used("list", folder, by_name([pattern])[0])]
    if os.path.isdir(folder / start):
        return [Used("list", folder / start, glob)]
    return [Used("list", folder, f"{start}/{glob}")]  # It may be there in another case.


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
