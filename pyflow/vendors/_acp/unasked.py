"""What each agent takes in without being asked: rules, settings, skills, and the files they name.

It reports none of this. The lists come from the agents' sources, and the conformance suite plants
a mark in each file. They err on the wide side: an agent may skip a folder that is named here.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pyflow._base.git import top_around
from pyflow._files.globs import Glob
from pyflow._files.paths import real
from pyflow._journal.events import Search
from pyflow._reuse.fingerprints import View
from pyflow._reuse.searches import Unsure, name_of, place_of
from pyflow.vendors._acp.settings import AgentSettings
from pyflow.vendors._base import Event, Request, Used
from pyflow.vendors._shell import examine
from pyflow.vendors._shell.searches import split_glob, widened


class Loads(NamedTuple):
    """Globs, with spaces between them."""

    rules: str = "{AGENTS,CLAUDE,GEMINI,QWEN}.md"
    """From any folder on the way to its own, or to a file that it reads."""
    settings: str = ""
    """The same, and even in a call with no tools."""
    folder: str = ""
    """Where in the home folder it keeps the user's files, unless `variable` says otherwise."""
    variable: str = ""
    in_folder: str = ""
    in_home: str = ""
    """What it takes from the folders of other agents."""
    shows_hooks: bool = False
    """It tells what its hooks have printed."""


def _below(folder: str, globs: str) -> str:
    return " ".join(f"{folder}/{glob}" for glob in globs.split())


_SKILLS = "skills/**/SKILL.md"
_SHARED = f".agents/{_SKILLS}"
_CLAUDE = f"CLAUDE.md AGENTS.md {{rules,agents,commands,output-styles}}/**/*.md {_SKILLS}"
_OPENCODE = "{agent,command,mode,plugin,tool}{,s}/** skill{,s}/**/SKILL.md"
_GEMINI = f"*.md .env {{agents,commands,policies}}/** extensions/*/{{*.md,*.json}} {_SKILLS}"
_QWEN = f"{_GEMINI} {{rules,output-styles,memory,team-memory}}/**"
_LOADS = {
    "claude": Loads(
        rules=f"{{CLAUDE,CLAUDE.local,AGENTS}}.md .mcp.json {_below('.claude', _CLAUDE)}",
        settings=".claude/settings{,.local}.json",
        folder=".claude",
        variable="CLAUDE_CONFIG_DIR",
        in_folder=f"settings.json {_CLAUDE}",
        shows_hooks=True,
    ),
    "codex": Loads(
        rules=f"AGENTS{{,.override}}.md .codex/{{hooks.json,agents/**,{_SKILLS}}} {_SHARED}",
        settings=".codex/config.toml",
        folder=".codex",
        variable="CODEX_HOME",
        in_folder="config.toml AGENTS{,.override}.md skills/*/SKILL.md",
        in_home=_SHARED,
    ),
    "opencode": Loads(
        rules=f"{{AGENTS,CLAUDE,CONTEXT}}.md .claude/{_SKILLS} {_SHARED} "
        + _below(".opencode", _OPENCODE),
        settings="{,.opencode/}opencode.json{,c}",
        folder=".config/opencode",
        variable="OPENCODE_CONFIG_DIR",
        in_folder=f"config.json opencode.json{{,c}} AGENTS.md {_OPENCODE}",
        in_home=f".claude/{{CLAUDE.md,{_SKILLS}}} {_SHARED} {_below('.opencode', _OPENCODE)}",
    ),
    "gemini": Loads(
        rules=f"GEMINI.md .geminiignore .env {_SHARED} {_below('.gemini', _GEMINI)}",
        settings=".gemini/settings.json",
        folder=".gemini",
        in_folder=f"settings.json {_GEMINI}",
        in_home=_SHARED,
    ),
    "qwen": Loads(
        rules=f"{{QWEN,AGENTS}}.md .{{qwen,agent,ai}}ignore .env .mcp.json {_SHARED} "
        + _below(".qwen", _QWEN),
        settings=".qwen/settings.json",
        folder=".qwen",
        variable="QWEN_HOME",
        in_folder=f"settings.json {_QWEN}",
        in_home=f"{{QWEN,AGENTS}}.md {_SHARED}",
    ),
}

_MOST_LOADED = 1000
_LARGEST = 4 << 20
_LONGEST_NAME = 250
_HOOKS_OUTPUT = Used("load", detail="what a hook printed")
_LOADED_ON_DEMAND = re.compile(
    r"/\.[^/]+(/opencode)?/((agent|command|skill|plugin|tool)s?/|\.env$)"
)
_IMPORT = re.compile(r"(?<![A-Za-z0-9])@((?:[^\s\\#`]|\\ )+)")
# Settings come as JSON, with or without comments, and as TOML. These patterns read all three.
_SETTINGS = re.compile(r"(settings|config|opencode|hooks)(\.local)?\.(jsonc?|toml)")
_STRING = r""""((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'"""
_VALUE = r"""(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*')"""
_NAMES_FILES = re.compile(
    r"""\b(?:instructions|(?:contextF|f)ileName|[a-z_]+_file(?:names)?|model_catalog_json|paths)"""
    rf"""["']?\s*[:=]\s*(\[(?:{_VALUE}|[^]"'])*\]|{_VALUE})|\{{file:(?P<file>[^}}]+)\}}"""
)
# From such an event's name to the next event's, which are the only keys that begin with a capital.
_SPEAKING_HOOKS = re.compile(
    r"""(?s)\b(?:SessionStart|UserPromptSubmit|BeforeAgent|BeforeModel)\b.*?"""
    r"""(?=(?:"[A-Z]\w+"\s*:\s*\[|\[\[hooks\.[A-Z])|\Z)"""
)
_COMMAND = re.compile(rf"""\bcommand["']?\s*[:=]\s*({_VALUE})""")


class Unasked:
    """What an agent loads for one turn. Show it the turn's events, and ask before and after."""

    def __init__(self, agent: AgentSettings, request: Request) -> None:
        env = {**os.environ, **agent.env}
        self._loads = _LOADS.get(agent.profile or agent.name, Loads())
        self._has_tools = request.access != "none"
        self._root, self._cwd = real(request.root), real(request.cwd)
        self._home = Path(env.get("HOME") or Path.home())
        self._folder = Path(env.get(self._loads.variable) or self._home / self._loads.folder)
        self._read: list[Path] = []

    def hear(self, event: Event) -> None:
        if isinstance(event, Used) and event.path and event.how in ("read", "edit"):
            self._read.append(event.path)

    def loaded(self, hooks_spoke: bool = False) -> list[Used]:
        """`hooks_spoke` is whether a hook was seen to say anything to the model. This blocks."""
        used, done = list(self._starting_points()), set[Path]()
        view, near = View(self._root, {}), [name_of(self._root, real(each)) for each in self._read]
        with suppress(Unsure):  # Whoever takes in `used` comes to the same doubt.
            for each in used:  # The list grows as it is gone through.
                for file in sorted(_files(view, each, near) - done):
                    used += self._named_in(file, is_imported=each.glob == "**")
                    done.add(file)
                if len(used) > _MOST_LOADED:
                    return [Used("load", detail=f"over {_MOST_LOADED:,} files")]
        was_silent = self._loads.shows_hooks and not hooks_spoke
        return [each for each in dict.fromkeys(used) if not (was_silent and each == _HOOKS_OUTPUT)]

    def _starting_points(self) -> Iterator[Used]:
        loads, cwd = self._loads, self._cwd
        if self._has_tools:
            yield Used("load", cwd, "upward", glob=_as_one(f"{loads.rules} {loads.settings}"))
        else:
            folders = (each for each in (cwd, *cwd.parents) if each.is_relative_to(self._root))
            yield from (Used("load", at / name) for at in folders for name in _each(loads.settings))
        if loads.in_folder:
            yield Used("load", self._folder, glob=_as_one(loads.in_folder))
        if loads.in_home and self._has_tools:
            yield Used("load", self._home, glob=_as_one(loads.in_home))

    def _named_in(self, file: Path, *, is_imported: bool) -> Iterator[Used]:
        if _SETTINGS.fullmatch(file.name):
            text = _text(file)
            if real(file).is_relative_to(top_around(self._root) or self._root):
                yield from self._hooks(text)
            for name in _file_names(text) if self._has_tools else ():
                yield from self._setting(name, file.parent)
        elif self._has_tools and (is_imported or not _LOADED_ON_DEMAND.search(str(file))):
            for name in _imports(_text(file)):
                places = {self._at(folder, name) for folder in (file.parent, real(file).parent)}
                yield from (Used("load", place) for place in places if not os.path.isdir(place))

    def _at(self, folder: Path, name: str) -> Path:
        return self._home / name[2:] if name.startswith("~/") else folder / name

    def _setting(self, name: str, folder: Path) -> Iterator[Used]:
        """Some agents look for it from the settings' folder, and some as they do for rules."""
        start, glob = split_glob(str(self._at(Path(), name)))
        if "://" in name or start is None:
            yield Used("load", detail=name)
            return
        yield Used("load", folder / start, glob=glob or "**")
        if not re.match(r"[/~]|.*\.\./", name):
            yield Used("load", self._cwd, "upward", glob=widened(name))

    def _hooks(self, settings: str) -> Iterator[Used]:
        """What the hooks depend on whose output goes to the model."""
        for event in _SPEAKING_HOOKS.finditer(settings):
            for command in _strings(" ".join(_COMMAND.findall(event[0]))):
                used = examine(command, self._cwd, self._home).used
                yield from (_HOOKS_OUTPUT if each.how == "command" else each for each in used)
                words = re.findall(r"[\w.][\w./-]*", re.sub(r"\$\{?\w+", "", command))
                scripts = filter(os.path.isfile, (self._cwd / word for word in words))
                yield from (Used("load", script) for script in scripts)


def _each(globs: str) -> list[str]:
    return ["/".join(parts) for glob in globs.split() for parts in Glob(glob).alternatives]


def _as_one(globs: str) -> str:
    each = _each(globs)
    return f"{{{','.join(each)}}}" if len(each) > 1 else each[0]


def _files(view: View, used: Used, near: list[str]) -> set[Path]:
    if used.how != "load" or used.path is None:
        return set()
    path = name_of(view.root, Path(os.path.normpath(used.path)))
    search = Search(path, used.glob, "", kind="upward" if used.detail else None)
    return {place_of(view.root, found) for found in view.scope(search, near).kinds}


def _text(file: Path) -> str:
    with suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size <= _LARGEST:
            return file.read_text("utf-8", "replace").replace("\0", "")
    return ""


def _strings(text: str) -> list[str]:
    return [double.replace('\\"', '"') or single for double, single in re.findall(_STRING, text)]


def _file_names(settings: str) -> list[str]:
    found = (_strings(each[1] or "") or [each["file"]] for each in _NAMES_FILES.finditer(settings))
    return [name for names in found for name in names if name and len(name) < _LONGEST_NAME]


def _imports(text: str) -> list[str]:
    """What follows each `@`, and the same less the punctuation of the sentence around it."""
    names = [
        name.replace("\\ ", " ") for name in _IMPORT.findall(text) if len(name) < _LONGEST_NAME
    ]
    names += [name.partition("](")[0] for name in names]  # As the text of a link.
    forms = (form for name in names for form in (name, name.rstrip(".,;:!?)]*_~")) if form)
    return list(dict.fromkeys(forms))
