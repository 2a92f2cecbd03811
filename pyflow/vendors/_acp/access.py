"""Whether a call's `access` covers a tool call. What cannot be shown to be covered is refused."""

import os
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pyflow._base.text import headline
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.wire import ToolCall, dig
from pyflow.vendors._base import Request, Site, protected_from

EDITS = ("edit", "delete", "move")

# Words and quotes in which no shell expands anything but a glob.
_WORD = r"""(?:[\w@%+=:,./~^*?-]|'(?:[^'\\]|\\[^'])*+'|"(?:[^"$`\\]|\\[^$`\n])*+")++"""
_COMMAND = re.compile(
    rf" *({_WORD}(?: +(?!2>){_WORD})*+)(?: 2>&1| 2>/dev/null)? *(?:\|\|?|&&|;|\Z)"
)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""")
_GIT_READS = ("blame", "diff", "log", "ls-files", "merge-base", "rev-parse", "show", "status")
# Programs that only read, each with how the flags start that would make it do more.
_READERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("cat", "grep", "head", "ls", "nl", "pwd", "tail", "wc"), ()),
    **{f"git {verb}": ("--ou", "--ext") for verb in _GIT_READS},
    "find": ("-delete", "-exec", "-fls", "-fprint", "-ok"),
    "rg": ("--hostname-bin", "--pre"),
}


def only_reads(command: str) -> bool:
    """Whether a shell command is one of a few plain forms that change nothing."""
    position = 0
    while found := _COMMAND.match(command, position):
        words = shlex.split(found[1])
        flags = _READERS.get(" ".join(words[:2]) if words[0] == "git" else words[0])
        if flags is None or any(word.startswith(flags) for word in words):
            return False
        # A glob could expand to a file that is named like one of those flags.
        if flags and re.search("[*?]", _QUOTED.sub("", found[1])):
            return False
        if (position := found.end()) == len(command):
            return True
    return False


class Guard:
    """The rules for one call. `servers` are the MCP servers that it was given."""

    def __init__(
        self, request: Request, site: Site, profile: Profile, servers: Collection[str]
    ) -> None:
        self._access, self._profile, self._servers = request.access, profile, servers
        self._cwd, root, project = map(_real, (request.cwd, request.root, site.project))
        self._readable = (root, project)
        protected = map(_real, protected_from(site, root))
        # A worktree may itself lie in a protected folder.
        self._protected = [path for path in protected if not root.is_relative_to(path)]

    def objection(self, call: ToolCall) -> str | None:
        """What `call` would do, if the access does not cover it."""
        action = self._describe(call)
        if self._access == "none" or call.kind == "switch_mode":
            return action
        if self._access == "write":
            return self._objection_to_edit(call) if _is_edit(call) else None
        return None if self._is_read(call) else action

    def trespass(self, call: ToolCall) -> str | None:
        """The same for a call that ran without permission, where only a change counts."""
        if _is_edit(call):
            unseen = self._access == "write" and not _paths(call)
            return None if unseen else self.objection(call)
        if call.kind == "execute" and not self._profile.sandboxed and not self._is_read(call):
            return self.objection(call)
        return None

    def _objection_to_edit(self, call: ToolCall) -> str | None:
        if not (paths := _paths(call)):
            return f"{self._describe(call)}, which names no file"
        for named in paths:
            # Some agents tidy `link/..` away before they open a path, and some do not.
            for path in (_real(self._cwd / named), _real(os.path.normpath(self._cwd / named))):
                if named.startswith("~") or "\0" in named or not path.is_relative_to(self._cwd):
                    return f"edit {named}, which is outside {self._cwd}"
                if any(_within(path, protected) for protected in self._protected):
                    return f"edit {named}, which is protected"
        return None

    def _is_read(self, call: ToolCall) -> bool:
        if _is_edit(call):
            return False
        if call.kind == "think" or self._is_granted_tool(call):
            return True
        if call.kind == "execute":
            return not self._profile.sandboxed and only_reads(self._command(call))
        return call.kind in ("read", "search") and all(
            any(_real(self._cwd / path).is_relative_to(top) for top in self._readable)
            for path in _paths(call)
        )

    def _is_granted_tool(self, call: ToolCall) -> bool:
        if dig(call.meta, "is_mcp_tool_call"):
            return str(dig(call.raw_input, "server")) in self._servers
        forms = (r"mcp__{}__[\w-]+", r"[\w-]+ \({} MCP Server\)")
        names = (call.name, call.title, str(dig(call.meta, "toolName")))
        return call.kind == "other" and any(
            re.fullmatch(form.format(re.escape(server)), name)
            for server in self._servers
            for form in forms
            for name in names
        )

    def _command(self, call: ToolCall) -> str:
        if call.kind != "execute":
            return ""
        command = call.title if self._profile.title_is_command else dig(call.raw_input, "command")
        return command if isinstance(command, str) else ""

    def _describe(self, call: ToolCall) -> str:
        if paths := _paths(call) if call.kind in (*EDITS, "read") else ():
            return headline(f"{call.kind} {', '.join(paths)}", 300)
        verb = "run" if call.kind == "execute" else "use"
        return headline(f"{verb} {self._command(call) or call.title or 'a tool'}", 300)


def _is_edit(call: ToolCall) -> bool:
    diffs = any(dig(part, "type") == "diff" for part in call.content)
    return call.kind in EDITS or (diffs and call.kind == "other")


def _paths(call: ToolCall) -> list[str]:
    return list(dict.fromkeys(_named_paths([call.locations, call.content, call.raw_input])))


def _named_paths(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _named_paths(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _named_paths(item, key)
    elif value and isinstance(value, str) and key.lower().endswith(("path", "paths")):
        yield value


def _real(path: Path | str) -> Path:
    return Path(os.path.realpath(os.fspath(path).replace("\0", "")))


def _within(path: Path, top: Path) -> bool:
    """Also true under another name for `top`: a hard link, or another case of its letters."""
    if path.is_relative_to(top):
        return True
    return os.path.exists(top) and any(
        os.path.exists(each) and each.samefile(top) for each in (path, *path.parents)
    )
