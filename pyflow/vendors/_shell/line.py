"""Goes through a line's commands, and gathers what they do and what they look at."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pyflow._workspace.grants import CommandPattern
from pyflow._workspace.paths import real
from pyflow.vendors._base import How, Used
from pyflow.vendors._shell.programs import PROGRAMS, XARGS, Arguments, take_script
from pyflow.vendors._shell.searches import Dialect, required_text
from pyflow.vendors._shell.syntax import Command, Input, Unclear, Word, parse

_MOST_FOLDERS = 8
_MOST_XARGS_FLAGS = 8
_SYSTEM_FOLDER = re.compile(r"^(?:/usr)?/bin/")
_PRINTS_A_COMMIT = re.compile(r'"?\$\(git merge-base(?: \w[\w./^~-]*)+\)"?')
_GIT_LOOKS = re.compile(r"color\.\w+=\w+|core\.pager=(?:cat)?|(?i:core\.quotepath)=\w+")
_GIT_SWITCHES = ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs")
_FIND_WRITES = ("-delete", "-exec", "-fls", "-fprint", "-ok")
_FIND_BY_NAME = re.compile(r"-(i?(name|path|regex)|type|m(ax|in)depth|not|or?|a|and|print0?|prune)")

Folders = frozenset[Path | None]
"""Every folder that the shell may be in. `None` is one that is not known."""


@dataclass
class Line:
    """What is known of one command line."""

    text: str
    understood: bool = True
    others: list[Sequence[Word]] = field(default_factory=list)
    """The commands that do more than read."""
    others_run_in: set[Path | None] = field(default_factory=set)
    fetches: list[Sequence[Word]] = field(default_factory=list)
    """The commands that only get a page from the web."""
    used: list[Used] = field(default_factory=list)
    moves: bool = False
    """It may leave the shell in another folder."""

    @property
    def only_reads(self) -> bool:
        return self.within(())

    def within(self, allow: Sequence[CommandPattern], *, web: bool = False) -> bool:
        """Whether every command only reads, matches one of `allow`, or fetches where it may."""
        rest = self.others if web else [*self.others, *self.fetches]
        return self.understood and all(
            any(_matches(pattern, words) for pattern in allow) for words in rest
        )

    def stays_in(self, root: Path) -> bool:
        """Whether all that does more than read runs below `root`, where its grant was meant."""
        folders = self.others_run_in if self.moves else self.others_run_in - {None}
        return all(folder and real(folder).is_relative_to(real(root)) for folder in folders)


def examine(text: str, cwd: Path | None) -> Line:
    """What `text` does when it is run in `cwd`, which is `None` if that is not known."""
    line = Line(text)
    try:
        _Walk(line, frozenset([cwd])).run(text)
    except (Unclear, RecursionError):
        line.understood = False
    if not line.within((), web=True):
        line.used.append(Used("command", detail=text))
    line.used = list(dict.fromkeys(line.used))
    return line


def looked_at(
    how: Literal["read", "list", "search"], path: Path, detail: str = "", *, skips: bool = False
) -> list[Used]:
    """The same tools take a file or a folder, so what is at `path` decides what was used."""
    if os.path.isdir(path):
        return [Used("list", path, "*") if how == "read" else Used(how, path, detail, skips)]
    missing = how != "read" and not os.path.exists(path)
    return [Used("read", path), *([Used(how, path, detail)] if missing else [])]


def ripgrep_skips_ignored(globs: Iterable[str]) -> bool:
    """It does, unless a glob lets an ignored folder in. One such as `*.py` is for files."""
    return all(re.fullmatch(r"|!.*|.*\*\.[\w{},]+", glob) for glob in globs)


def _matches(pattern: CommandPattern, words: Sequence[Word]) -> bool:
    known = next((at for at, word in enumerate(words) if not word.literal), len(words))
    return pattern.matches([word.text for word in words[:known]], and_more=known < len(words))


class _Walk:
    def __init__(self, line: Line, start: Folders) -> None:
        self._line = line
        self._start = self._here = self._visited = start

    def run(self, text: str) -> None:
        if not (steps := parse(text)):
            raise Unclear
        for at, step in enumerate(steps):
            match step:
                case Command([Word("cd", None), *words]):
                    before, after = steps[at - 1] if at else ";", steps[at + 1 : at + 2]
                    self._move(words, surely=before in (";", "&&") and after == ["&&"])
                case Command(words):
                    try:
                        self._command([self._checked(word) for word in words])
                    except Unclear:
                        self._line.others.append(words)
                        self._line.others_run_in |= self._here
                case Input(path):
                    self._look("read", [path])
                case "&&" | "|":
                    pass
                case _:  # What follows runs even if a `cd` failed, or was in a subshell.
                    self._here = self._visited

    def _move(self, words: Sequence[Word], *, surely: bool) -> None:
        there: Folders = frozenset([None])
        if len(words) == 1 and words[0].literal and not words[0].text.startswith("-"):
            paths = self._paths(words[0].text)
            there = frozenset(path and Path(os.path.normpath(path)) for path in paths)
        if len(self._visited | there) > _MOST_FOLDERS:
            there = frozenset([None])
        self._here = there if surely else self._here | there
        self._visited |= there
        self._line.moves |= there != self._start

    def _checked(self, word: Word) -> Word:
        """`word`, marked as an operand if it cannot expand to a flag here."""
        if word.may_be_flag and (
            _PRINTS_A_COMMIT.fullmatch(word.text)
            or (re.fullmatch(r"[*?][^${]*", word.text) and all(map(_has_no_flags, self._here)))
        ):
            return replace(word, is_operand=True)
        return word

    def _command(self, words: Sequence[Word]) -> None:
        """Raises `Unclear` if it does more than read."""
        name, *rest = words
        if not name.literal:
            raise Unclear
        match _SYSTEM_FOLDER.sub("", name.text), rest:
            case "sh" | "bash" | "zsh", [Word("-c" | "-lc", None), Word(script, None)]:
                _Walk(self._line, self._here).run(script)
            case "timeout", [Word(limit, None), _, *_] if limit[:1].isdigit():
                self._command(rest[1:])
            case "time", [_, *_]:
                self._command(rest)
            case ("command", [Word("-v", None), *_]) | ("git", [Word("--version", None)]):
                self._note("command")
            case "git", _:
                self._git(rest)
            case "find", _:
                self._find(rest)
            case "xargs", _:
                self._xargs(rest)
            case known, _ if known in PROGRAMS and " " not in known:
                self._program(known, PROGRAMS[known].parse(rest))
                if PROGRAMS[known].looks == "web":
                    self._line.fetches.append(words)
            case _:
                raise Unclear

    def _git(self, words: Sequence[Word]) -> None:
        match words:
            case [Word("-C", None), Word(_, None), *rest]:
                self._git(rest)
            case [Word("-c", None), Word(setting, None), *rest] if _GIT_LOOKS.fullmatch(setting):
                self._git(rest)
            case [Word(switch, None), *rest] if switch in _GIT_SWITCHES:
                self._git(rest)
            case [Word(noun, None), Word(verb, None), *rest] if f"git {noun} {verb}" in PROGRAMS:
                self._git([Word(f"{noun} {verb}"), *rest])
            case [Word(verb, None), *rest] if program := PROGRAMS.get(f"git {verb}"):
                program.parse(rest)
                self._note("history")
                if program.looks != "history":
                    self._note("command")
            case _:
                raise Unclear

    def _find(self, words: Sequence[Word]) -> None:
        """Its arguments are a language of their own: folders, then tests and actions."""
        texts = [word.text for word in words]
        for at, word in enumerate(words):
            runs_a_reader = word.text == "-exec" and _always_reads(words[at + 1 :])
            if word.may_be_flag or (word.text.startswith(_FIND_WRITES) and not runs_a_reader):
                raise Unclear
        tests = next((at for at, text in enumerate(texts) if text[:1] in "-(!"), len(texts))
        if all(_FIND_BY_NAME.fullmatch(text) for text in texts if text.startswith("-")):
            self._look("list", words[:tests] or [Word(".")], "**")
        else:
            self._note("command")

    def _xargs(self, words: Sequence[Word]) -> None:
        """Its own flags end at its first operand, which is the program that it runs."""
        for at in range(min(len(words), _MOST_XARGS_FLAGS)):
            own = XARGS.parse(words[: at + 1])
            if own.understood and _always_reads(own.operands):
                return self._note("command")
            if own.operands:
                break
        raise Unclear

    def _program(self, name: str, arguments: Arguments) -> None:
        looks, operands = PROGRAMS[name].looks, arguments.operands
        if looks == "web":
            self._line.used += [Used("web", detail=word.text) for word in operands]
        elif looks == "nothing":
            if any(re.search(r"(?<!\$)\?|[*[]", w.text) for w in operands if not w.literal):
                self._note("command")
        elif looks == "anything" or not arguments.understood:
            self._note("command")
        elif looks == "files":
            self._look("read", operands)
        elif looks == "matches" and not arguments.has("--files"):
            self._search(name, arguments)
        else:
            glob = "*" if looks == "names" else "**"
            self._look("list", operands or [Word(".")], glob, skips=_skips_ignored(name, arguments))

    def _search(self, name: str, arguments: Arguments) -> None:
        try:
            patterns = take_script(arguments)
        except Unclear:
            return self._note("command")
        dialect: Dialect = "extended"
        if name == "fgrep" or arguments.has("-F", "--fixed-strings"):
            dialect = "fixed"
        elif name == "grep" and not arguments.has("-E", "-P", "--extended-regexp"):
            dialect = "basic"
        recursive = name == "rg" or arguments.has("-r", "-R", "--recursive")
        paths = arguments.operands or [Word(".")] * recursive
        text = required_text(patterns, dialect)
        return self._look("search", paths, text, skips=_skips_ignored(name, arguments))

    def _look(
        self,
        how: Literal["read", "list", "search"],
        words: Sequence[Word],
        detail: str = "",
        *,
        skips: bool = False,
    ) -> None:
        for word in words:
            text, kind, what = word.text, how, detail
            if not word.literal:
                if re.search(r"[~$]|\.\.|[{,]/", text):
                    self._note("command")
                    continue
                # A glob stands for files under the folder that it starts with.
                text = os.path.dirname(text[: word.expands_at])
                kind, what = ("list", "**") if how == "list" else ("search", detail)
            for path in self._paths(text) if text != "-" else ():
                if path:
                    self._line.used += looked_at(kind, path, what, skips=skips and word.literal)
                else:
                    self._note("command")

    def _paths(self, text: str) -> Iterator[Path | None]:
        for folder in self._here:
            yield Path(text) if os.path.isabs(text) else folder and folder / text

    def _note(self, how: How) -> None:
        self._line.used.append(Used(how, detail=self._line.text))


def _has_no_flags(folder: Path | None) -> bool:
    """Whether nothing in `folder` is named like a flag."""
    try:
        return folder is not None and not any(name[0] == "-" for name in os.listdir(folder))
    except OSError:
        return False


def _skips_ignored(name: str, arguments: Arguments) -> bool:
    return name == "rg" and ripgrep_skips_ignored(arguments.values("-g", "--glob"))


def _always_reads(words: Sequence[Word]) -> bool:
    """Whether the command only reads, whatever arguments are added to it."""
    name = words[0].text if words and words[0].literal else ""
    program = PROGRAMS.get(name)
    return program is not None and program.always_reads
