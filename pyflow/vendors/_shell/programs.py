"""The programs that only read, as a table: how each takes its arguments, and what it looks at."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pyflow.vendors._shell.syntax import Unclear, Word

Looks = Literal[
    "nothing", "files", "below", "names", "tree", "sizes", "matches", "history", "index", "web"
]
"""At what a program looks, given its operands. "index" is git's history, index and files."""


@dataclass
class Arguments:
    operands: list[Word] = field(default_factory=list)
    flags: list[tuple[str, str]] = field(default_factory=list)
    """Each flag, with its value if it takes one."""
    understood: bool = True
    """Every flag is in the table, so the operands are known to be just that."""
    unexplained: list[Word] = field(default_factory=list)
    """The values of the flags that are not. Any of them may be a file."""

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.flags if name in names]

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))


@dataclass(frozen=True)
class Program:
    """Flags are listed with spaces between them, and `-abc` stands for three."""

    looks: Looks
    switches: str = ""
    """Flags that leave `looks` true. With any that is not listed, it may read all that it names."""
    valued: str = ""
    """The same, for flags that take a value."""
    unsafe: str = ""
    """Flags with which it writes or runs something."""
    only_if: Callable[[Arguments], bool] | None = None
    """For a program whose operands can make it write. It may have none but the listed flags."""
    other_valued: str = ""
    """Flags that count as not listed, but whose value must not be taken for an operand."""
    unseen: str = "(?!)"
    """A pattern for the arguments with which it depends on more than content, such as times."""
    unnamed: str = "--files0.*"
    """A pattern for those with which it reads files that the line does not name."""
    follows: str = "(?!)"
    """A pattern for those with which it follows the links that it meets in a folder."""

    @property
    def always_reads(self) -> bool:
        return not self.unsafe and not self.only_if

    def parse(self, words: Sequence[Word]) -> Arguments:
        """Raises `Unclear` unless it only reads with these arguments."""
        arguments, rest = Arguments(), iter(words)
        known = _flags(f"{self.switches} {self.valued}")
        valued = _flags(f"{self.valued} {self.other_valued}")
        for word in rest:
            if word == Word("--"):
                arguments.operands += rest
            elif word.may_be_flag and not self.always_reads:
                raise Unclear
            elif not re.match("-." if word.literal else r"--[\w-]+=", word.text):
                arguments.operands.append(word)
            else:
                for name, value in _split(word.text, valued):
                    if value is None and name in valued:
                        following = next(rest, Word(""))
                        if following.may_be_flag and not self.always_reads:
                            raise Unclear
                        arguments.understood &= following.literal
                        arguments.unexplained += [] if following.literal else [following]
                        value = following.text
                    arguments.flags.append((name, value or ""))
                    arguments.understood &= name in known
                    arguments.unexplained += [Word(value)] if value and name not in known else []
        # Every word, since a flag that is not listed may have taken a `--` as its value.
        names = {name for word in words for name, _ in _split(word.text, valued)}
        for name in names - known - {"--"}:
            if any(flag.startswith(name) for flag in _flags(self.unsafe)):  # --out is --output
                raise Unclear
        if self.only_if and not (arguments.understood and self.only_if(arguments)):
            raise Unclear
        return arguments


def _flags(listed: str) -> set[str]:
    return {name for each in listed.split() for name, _ in _split(each, set())}


def _split(word: str, valued: set[str]) -> list[tuple[str, str | None]]:
    """The flags in one word, with any value that is attached."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        return [(name, value if equals else None)]
    flags: list[tuple[str, str | None]] = []
    for at, letter in enumerate(word[1:] if word.startswith("-") else "", start=2):
        if f"-{letter}" in valued:
            return [*flags, (f"-{letter}", word[at:] or None)]
        flags.append((f"-{letter}", None))
    return flags


def take_script(arguments: Arguments) -> list[str]:
    """The scripts or patterns: those of `-e`, or else the first operand, which is taken out."""
    if scripts := arguments.values("-e", "--expression", "--regexp"):
        return scripts
    if not arguments.operands or not arguments.operands[0].literal:
        raise Unclear
    return [arguments.operands.pop(0).text]


# sed reads a delimiter inside brackets as text, so brackets may not hold one.
_SED_TEXT = r"(?:[^{0}\\\n[]|\\[^\n]|\[\^?(?:\[:\w+:\]|[^]{0}\\\n[]|\\\w)+\])*+"
_SED_ADDRESS = rf"(?:\d+(?:~\d+)?|\$|\+\d+|/{_SED_TEXT.format('/')}/I?)"
_SED_REPLACE = "|".join(
    rf"s\{mark}{_SED_TEXT.format(mark)}\{mark}(?:[^{mark}\\\n]|\\[^\n])*+\{mark}[gpiI\d]*+"
    for mark in "/|#,@"
)
_SED_SCRIPT = re.compile(
    rf"(?: *+(?:{_SED_ADDRESS}(?:, ?{_SED_ADDRESS})?)? *+!?"
    rf"(?:\{{|(?:[pdlqnN=}}]|{_SED_REPLACE}) *+(?:;|\n|\Z|(?=\}}))))*+"
)
_AWK_DOES_MORE = re.compile(
    r"""(system|@[\s\w:]*)\s*[("]|getline|ARGV|ENVIRON|/inet|\\\n|print.*[>|]""", re.DOTALL
)


def _sed_prints(arguments: Arguments) -> bool:
    return all(map(_SED_SCRIPT.fullmatch, take_script(arguments)))


def _awk_prints(arguments: Arguments) -> bool:
    texts = [*take_script(arguments), *(word.text for word in arguments.operands)]
    return not any(map(_AWK_DOES_MORE.search, texts))


def _at_most(count: int) -> Callable[[Arguments], bool]:
    return lambda given: len(given.operands) <= count and all(w.literal for w in given.operands)


def _lists_refs(arguments: Arguments) -> bool:
    return not arguments.operands or arguments.has("-l", "--list")


def _gets_setting(arguments: Arguments) -> bool:
    if arguments.has("-l", "--list", "--get", "--get-all", "--get-regexp"):
        return True
    return _at_most(1)(arguments) and all("." in word.text for word in arguments.operands)


def _tells_version(arguments: Arguments) -> bool:
    return not arguments.operands and bool(arguments.flags)


def _tells_time(arguments: Arguments) -> bool:
    return all(word.literal and word.text.startswith("+") for word in arguments.operands)


def _gets_pages(arguments: Arguments) -> bool:
    return all(w.literal and re.match("https?://", w.text) for w in arguments.operands)


_SUMS = "cksum md5sum sha1sum sha256sum sha512sum shasum"
_DIGITS = "-0123456789"
_L = "-[A-Za-z0-9.]*L.*|--follow|--der.*"
_CONTEXT = "-ABCem --regexp --max-count --context --after-context --before-context"
_MATCHING = "--line-number --ignore-case --fixed-strings --word-regexp --files-with-matches"
_GREP = Program(
    "matches",
    f"-EFHIPRabhilnoqrswx {_DIGITS} {_MATCHING} --color --recursive --extended-regexp",
    f"{_CONTEXT} --include --exclude --exclude-dir",
    other_valued="-Ddf --file --label --binary-files --directories --devices --exclude-from "
    "--group-separator",
    follows="-[A-Za-z0-9]*[RS].*|--der.*",
)
_HEAD = Program("files", f"-qv {_DIGITS}", "-cn --bytes --lines")
_GIT_UNSAFE = "--output --ext-diff"
_BY_THE_CLOCK = r"-g|--(since|until|after|before|m..-age|stdin|reflog|walk-r|fork-p).*|.*@\{[^u].*"
_HISTORY = Program("history", unsafe=_GIT_UNSAFE, unseen=_BY_THE_CLOCK)
_INDEX = Program(
    "index",
    f"-RUbcpsuwz {_DIGITS} --stat --numstat --shortstat --name-only --name-status --no-color "
    "--color --cached --staged --short --porcelain --unified --no-ext-diff --check",
    "-L --diff-filter",
    unsafe=_GIT_UNSAFE,
    unseen=_BY_THE_CLOCK,
    unnamed="--(conte|pathspec-f).*",
)
_MACHINE = Program("nothing", unseen=".*")
_CLONE = Program("history", unsafe=_GIT_UNSAFE, unseen=".*")
_REFS = "--contains --no-contains --merged --no-merged --points-at --sort --format"


def _each(names: str, program: Program, prefix: str = "") -> dict[str, Program]:
    return {prefix + name: program for name in names.split()}


PROGRAMS: dict[str, Program] = {
    **_each("echo pwd true false tr basename dirname seq expr numfmt sleep", Program("nothing")),
    "printf": Program("nothing", unsafe="-v"),
    "cat": Program("files", "-AETbenstv --number"),
    "head": _HEAD,
    "tail": _HEAD,
    "nl": Program("files", "", "-bnsvw"),
    "wc": Program("files", "-Lclmw --lines --words --bytes"),
    "cut": Program("files", "-s --complement", "-bcdf"),
    "comm": Program("files", "-123"),
    "column": Program("files", "-t", "-s"),
    "paste": Program("files", "-s", "-d"),
    **_each("tac rev cmp od hexdump strings expand", Program("files")),
    **_each(_SUMS, Program("files", unnamed="-[^-]*c.*|--c.*")),
    "fold": Program("files", "-s", "-w"),
    "base64": Program("files", "-d --decode", "-w", unsafe="-o --output"),
    "sort": Program("files", "-Vbdfghnrsuz", "-kt", unsafe="-o --output --compress-program"),
    "uniq": Program("files", "-Dcdiu --count", "-fsw", only_if=_at_most(1)),
    "sed": Program("files", "-Enrsz --quiet", "-e --expression", only_if=_sed_prints),
    "awk": Program("files", "", "-Fv", only_if=_awk_prints),
    "ls": Program("names", "-1ACRadpr --color", unseen="-[^-]*[ctu].*|--(so|ti).*", follows=_L),
    "tree": Program(
        "tree",
        "-adfi --noreport --dirsfirst",
        "-ILP",
        "-oR",
        unseen="-[^-]*[ct].*",
        unnamed="--(from|info|gitf|h[io]).*",
        follows="-[^-]*l.*",
    ),
    "grep": _GREP,
    "egrep": _GREP,
    "fgrep": _GREP,
    "rg": Program(
        "matches",
        f"-FHINPSUchilnoqswx {_MATCHING} --files --hidden --no-heading --smart-case --count",
        f"{_CONTEXT} -MTgt --color --glob --type --type-not --max-columns --max-depth",
        unsafe="--pre --hostname-bin",
        other_valued="-Edfjr --file --iglob --sort --sortr --replace --encoding --threads --colors "
        "--max-filesize --maxdepth --type-add --engine --ignore-file --context-separator",
        unseen="(--sortr?=)?(modified|accessed|created)",
        unnamed=_L,  # A link may lead anywhere.
        follows=_L,
    ),
    "diff": Program("below", follows=".*"),
    "jq": Program(
        "files",
        "-CMRSacejnrs --raw-output",
        unnamed=r"(?s).*(?<![.\w/-])(env|ENV|import|include)\b.*",
    ),
    "file": Program("files", unsafe="-C --compile", unnamed="-[^-]*f.*|--f.*"),
    "zcat": Program("files", unseen=".*"),
    "du": Program("sizes", "-achks", "-d --max-depth", follows=_L),
    **_each("readlink realpath stat", Program("names", unseen=".*")),
    "test": Program("names", "-dnz", unsafe="-Rv", unseen="-(nt|ot|N)"),
    **_each("df id nproc type uname which whoami", _MACHINE),
    **_each(
        "node python python3",
        Program("nothing", "-V --version", only_if=_tells_version, unseen=".*"),
    ),
    "date": Program("nothing", "-Ru", only_if=_tells_time, unseen=".*"),
    "curl": Program(
        "web",
        "-ILSfis --silent --show-error --location --fail --head --compressed",
        "-m --max-time",
        only_if=_gets_pages,
    ),
    **_each(
        "cat-file cherry diff-tree for-each-ref log ls-tree merge-base name-rev "
        "range-diff rev-list rev-parse shortlog show show-branch show-ref whatchanged",
        _HISTORY,
        prefix="git ",
    ),
    **_each(
        "blame check-attr check-ignore describe diff diff-files diff-index ls-files status",
        _INDEX,
        prefix="git ",
    ),
    "git grep": Program(
        "index",
        "-EFIchilnw",
        "-e",
        "-O --open-files-in-pager",
        unnamed="-[^-]*f.*|--(no-[ie]|un).*",
    ),
    "git branch": Program(
        "history",
        "-alrv --all --list --remotes --show-current --no-color",
        _REFS,
        only_if=_lists_refs,
    ),
    "git tag": Program("history", f"-ln {_DIGITS} --list", _REFS, only_if=_lists_refs),
    "git remote": Program("history", "-v", only_if=_at_most(0), unseen=".*"),
    "git reflog": Program("history", _DIGITS, "-n", only_if=_at_most(0), unseen=".*"),
    **dict.fromkeys(
        ("git reflog show", "git remote get-url", "git stash list", "git stash show"), _CLONE
    ),
    **dict.fromkeys(("git worktree list", "git submodule status", "git count-objects"), _CLONE),
    "git symbolic-ref": Program("history", "-q --short", only_if=_at_most(1)),
    "git config": Program(
        "history",
        "-l --list --get --get-all --get-regexp --local --show-origin",
        only_if=_gets_setting,
        unseen=".*",
    ),
}
XARGS = Program("nothing", "-0r --null --no-run-if-empty", "-ILPdn")
