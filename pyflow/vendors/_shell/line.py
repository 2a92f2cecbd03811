"""Goes through a line's commands, and gathers what they do and what they look at."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pyflow._files.globs import Glob
from pyflow._files.grants import CommandPattern
from pyflow._files.paths import real
from pyflow.vendors._base import Used
from pyflow.vendors._shell import looks
from pyflow.vendors._shell.looks import Seen
from pyflow.vendors._shell.programs import PROGRAMS, XARGS
from pyflow.vendors._shell.searches import Look, looked_at, looked_through, split_glob
from pyflow.vendors._shell.syntax import Command, Input, Step, Unclear, Word, parse

_MOST_FOLDERS = 8
_MOST_XARGS_FLAGS = 8
_SYSTEM_FOLDER = re.compile(r"^(?:/usr)?/bin/")
_PRINTS_A_COMMIT = re.compile(r"\$\(git merge-base(?: \w[\w./^~-]*)+\)")
_GIT_LOOKS = re.compile(r"color\.\w+=\w+|core\.pager=(?:cat)?|(?i:core\.quotepath)=\w+")
_GIT_SWITCHES = ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs")
_FIND_WRITES = re.compile(r"-(delete|exec|fls|fprint|ok)(?!utable)")
_UNKNOWN = Word("$", expands_at=0)
_FED = Word("{$}", expands_at=0)
"""Stands for the names that xargs or find hands to a program."""

Names = list[Used] | None
"""The looks that found the files whose names a command prints. `None` if it prints other text."""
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
    reads_unnamed: bool = False
    """A reading command in it opens files that the line does not name, as in `cat $(cat list)`."""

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


def examine(text: str, cwd: Path | None, home: Path | None = None) -> Line:
    """What `text` does when it is run in `cwd`, which is `None` if that is not known."""
    line = Line(text)
    try:
        _Walk(line, frozenset([cwd]), home or Path.home(), {}).run(parse(text))
    except (Unclear, RecursionError):
        line.understood = False
    if not line.within((), web=True):
        line.used.append(Used("command", detail=text))
    line.used = list(dict.fromkeys(line.used))
    return line


def _matches(pattern: CommandPattern, words: Sequence[Word]) -> bool:
    known = next((at for at, word in enumerate(words) if not word.literal), len(words))
    return pattern.matches([word.text for word in words[:known]], and_more=known < len(words))


class _Walk:
    def __init__(self, line: Line, start: Folders, home: Path, names: dict[str, Names]) -> None:
        self._line, self._home = line, home
        self._start = self._here = self._visited = start
        self._names = names
        """By its text, what each word stands for that the shell fills in from a command."""

    def run(self, steps: Sequence[Step]) -> Names:
        if not steps:
            raise Unclear
        printed: Names = None
        for before, step, after in zip([";", *steps], steps, [*steps[1:], ";"], strict=False):
            match step:
                case Command([Word("cd", None), *words]):
                    self._fill_in(words)
                    self._move(words, surely=before in (";", "&&") and after == "&&")
                    printed = None
                case Command(words):
                    self._fill_in(words)
                    is_piped = before == "|" and not isinstance(after, Input)
                    try:
                        checked = [self._checked(word) for word in words]
                        printed = self._command(checked, printed if is_piped else None, is_piped)
                    except Unclear:
                        printed = None
                        self._line.others.append(words)
                        self._line.others_run_in |= self._here
                case Input(path):
                    printed = self._see(Seen([Look("read", path)]))
                case "|":
                    pass
                case "&&":
                    printed = None
                case _:  # What follows runs even if a `cd` failed, or was in a subshell.
                    self._here, printed = self._visited, None
        return printed if all(step == "|" for step in steps if isinstance(step, str)) else None

    def _fill_in(self, words: Sequence[Word]) -> None:
        for word in words:
            if word.inner:
                self._names[word.text] = self._subshell().run(word.inner)

    def _subshell(self) -> "_Walk":
        return _Walk(self._line, self._here, self._home, self._names)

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
        is_glob = not word.splits and re.fullmatch(r"[*?][^${]*", word.text)
        if word.may_be_flag and (
            _PRINTS_A_COMMIT.fullmatch(word.text)
            or (word.text.startswith("~/") and not word.splits)
            or (is_glob and all(map(_has_no_flags, self._here)))
        ):
            return replace(word, is_operand=True)
        return word

    def _command(self, words: Sequence[Word], fed: Names = None, is_piped: bool = False) -> Names:
        """`fed` is what is piped to it. Raises `Unclear` if it does more than read."""
        name, *rest = words
        if not name.literal:
            raise Unclear
        match _SYSTEM_FOLDER.sub("", name.text), rest:
            case "sh" | "bash" | "zsh", [Word("-c" | "-lc", None), Word(script, None)]:
                return self._subshell().run(parse(script))
            case "timeout", [Word(limit, None), _, *_] if limit[:1].isdigit():
                return self._command(rest[1:], fed, is_piped)
            case "time", [_, *_]:
                return self._command(rest, fed, is_piped)
            case ("command", [Word("-v", None), *_]) | ("git", [Word("--version", None)]):
                return self._see(Seen(unseen=True))
            case "git", _:
                return self._git(rest)
            case "find", _:
                return self._find(rest)
            case "xargs", _:
                return self._xargs(rest, fed)
            case known, _ if known in PROGRAMS and " " not in known:
                seen = looks.of_program(known, rest, is_piped)
                if PROGRAMS[known].looks == "web":
                    self._line.fetches.append(words)
                printed = self._see(seen)
                return fed if seen.picks_lines else printed
            case _:
                raise Unclear

    def _git(self, words: Sequence[Word]) -> Names:
        match words:
            case [Word("-C", None), Word(folder, None), *rest]:
                there = _Walk(self._line, frozenset(self._paths(folder)), self._home, self._names)
                there._git(rest)
                return None
            case [Word("-c", None), Word(setting, None), *rest] if _GIT_LOOKS.fullmatch(setting):
                return self._git(rest)
            case [Word(switch, None), *rest] if switch in _GIT_SWITCHES:
                return self._git(rest)
            case [Word(noun, None), Word(verb, None), *rest] if f"git {noun} {verb}" in PROGRAMS:
                return self._git([Word(f"{noun} {verb}"), *rest])
            case [Word(verb, None), *rest] if f"git {verb}" in PROGRAMS:
                return self._see(looks.of_git(verb, rest, self._exists))
            case _:
                raise Unclear

    def _find(self, words: Sequence[Word]) -> Names:
        """Its arguments are a language of their own: folders, then tests and actions."""
        for at, word in enumerate(words):
            runs_a_reader = word.text == "-exec" and _always_reads(words[at + 1 :])
            if word.may_be_flag or (_FIND_WRITES.match(word.text) and not runs_a_reader):
                raise Unclear
        own, programs = looks.split_off_programs(words)
        found = self._see(looks.of_find(own))
        printed = [found, *(self._hand_over(found, "{}", program) for program in programs)]
        if None in printed or any(word.text in ("-printf", "-ls") for word in own):
            return None
        return [used for names in printed for used in names or ()]

    def _xargs(self, words: Sequence[Word], fed: Names) -> Names:
        """Its own flags end at its first operand, which is the program that it runs."""
        for at in range(min(len(words), _MOST_XARGS_FLAGS)):
            own = XARGS.parse(words[: at + 1])
            if own.understood and _always_reads(own.operands):
                if marks := own.values("-I"):
                    return self._hand_over(fed, marks[-1], words[at:])
                if not own.has("-r", "--no-run-if-empty"):
                    self._command(words[at:])
                by_line = {*own.values("-d")} <= {"\n", "\\n"}
                return self._hand_over(fed if by_line else None, "\0", [*words[at:], Word("\0")])
            if own.operands:
                break
        raise Unclear

    def _hand_over(self, names: Names, mark: str, words: Sequence[Word]) -> Names:
        """Go through a command in which `mark` gives way to the names of files."""
        self._names[_FED.text] = names
        stand_ins = {word.text: _UNKNOWN for word in words if mark in word.text} | {mark: _FED}
        return self._command([stand_ins.get(word.text, word) for word in words])

    def _see(self, seen: Seen) -> Names:
        def placed(looks: list[Look]) -> list[Used]:
            links = "**" if seen.follows_links else ""
            return [used for look in looks for used in self._placed(look._replace(links=links))]

        line = self._line
        line.used += placed(seen.looks)
        line.reads_unnamed |= seen.unnamed
        if seen.unseen or line.reads_unnamed:
            line.used.append(Used("command", detail=line.text))
        return placed(seen.prints) or None

    def _placed(self, look: Look) -> Iterator[Used]:
        """What a look comes to in each folder that the shell may be in."""
        word, text = look.word, look.word.text
        if look.how in ("web", "history") and not text:
            yield Used(look.how, detail=look.detail or self._line.text)
        elif not word.literal and (names := self._names.get(text)):
            yield from (used for found in names for used in _again(found, look))
        elif not word.literal and "$" in text:
            self._line.reads_unnamed = True
        elif text not in ("-", "/dev/null", "/dev/stdin") and not word.inner:
            if not word.literal and text.partition("/")[0] == "~":
                text = f"{self._home}{text[1:]}"
            folder, glob = (text, "") if word.literal else split_glob(text, hides_dots=True)
            for path in self._paths(folder) if folder is not None else [None]:
                if path is None:
                    self._line.reads_unnamed = True
                elif look.how == "history":
                    yield Used("history", path, look.detail)
                elif glob:  # The shell follows links as it expands one.
                    yield from looked_through(path, glob, look._replace(links=look.links or glob))
                else:
                    yield from looked_at(path, look)

    def _paths(self, text: str) -> Iterator[Path | None]:
        for folder in self._here:
            yield Path(text) if os.path.isabs(text) else folder and folder / text

    def _exists(self, text: str) -> bool:
        return any(path is None or os.path.lexists(path) for path in self._paths(text))


def _again(found: Used, look: Look) -> list[Used]:
    """A further look at the files that an earlier one has found."""
    if found.path is None or found.how == "history":
        return [replace(found, links="**")]
    if found.how == "search":
        look = look._replace(detail=look.detail or found.detail)
    if not os.path.isdir(found.path):
        return looked_at(found.path, look)
    glob = found.detail if found.how == "list" else found.glob
    # A listing names links, but for ripgrep's. A search names only those that it has followed.
    links = glob if found.how == "list" and not found.skips_ignored else found.links
    further = look._replace(
        skips=found.skips_ignored, links=look.links or links, avoids=found.avoids, omits=found.omits
    )
    used = looked_through(found.path, glob, further)
    # find may name the very folder that it starts from.
    is_among_them = look.below and Glob(glob.casefold()).matches(found.path.name.casefold())
    return used + looked_at(found.path, look) if is_among_them else used


def _has_no_flags(folder: Path | None) -> bool:
    """Whether nothing in `folder` is named like a flag."""
    try:
        return folder is not None and not any(name[0] == "-" for name in os.listdir(folder))
    except OSError:
        return False


def _always_reads(words: Sequence[Word]) -> bool:
    """Whether the command only reads, whatever arguments are added to it."""
    name = words[0].text if words and words[0].literal else ""
    program = PROGRAMS.get(name)
    return program is not None and program.always_reads
