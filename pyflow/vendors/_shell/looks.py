"""What a reading command looks at, from its arguments.

A flag that is not known widens that, to all that the command names. Each function here raises
`Unclear` if the command does more than read.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pyflow.vendors._shell.programs import PROGRAMS, Arguments, Program, take_script
from pyflow.vendors._shell.searches import (
    HERE,
    Dialect,
    Look,
    by_name,
    required_text,
    ripgrep_skips_ignored,
    widened,
)
from pyflow.vendors._shell.syntax import Unclear, Word

_NOWHERE = Word("")
_MOST_LEVELS = 6
_PICKS_LINES = re.compile(r"(head|tail)( -[n\d])*|sort( -\w)*|uniq|[ef]?grep( -[EFPeivwxz])*")
_RG_ENTERS_IGNORED = ("-u", "--unrestricted", "--no-ignore", "--iglob", "--ignore-file")
_FIND_BY_NAME = re.compile(
    r"-(i?(name|path|regex)|type|m(ax|in)depth|not|or?|a|and|print0?|prune|exec|[HLP])"
)
_FIND_BY_TIME = re.compile(r"-([acm](time|min)|[ac]?newer.*|used)|.*%[ACTact].*")
_GIT_SHOWS_REFS = re.compile(
    r"--(all|branches|tags|remotes|glob|deco|source|simplify-by).*|.*%[dD].*"
)
_GIT_LISTS_REFS = (
    "branch",
    "tag",
    "describe",
    "for-each-ref",
    "name-rev",
    "show-branch",
    "show-ref",
)


@dataclass
class Seen:
    looks: list[Look] = field(default_factory=list)
    prints: list[Look] = field(default_factory=list)
    """If all that it prints is the paths of files, the looks that find at least those."""
    unseen: bool = False
    """It depends on what no file holds, such as the time."""
    unnamed: bool = False
    """It reads files that it is not given by name."""
    picks_lines: bool = False
    """It prints some of the lines that are piped to it, as they are."""
    follows_links: bool = False


def _begin(program: Program, words: Sequence[Word]) -> Seen:
    texts = [word.text for word in words] or [""]
    return Seen(
        unseen=any(re.fullmatch(program.unseen, text) for text in texts),
        unnamed=any(re.fullmatch(program.unnamed, text) for text in texts),
        follows_links=any(re.fullmatch(program.follows, text) for text in texts),
    )


def of_program(name: str, words: Sequence[Word], is_piped: bool) -> Seen:
    program = PROGRAMS[name]
    arguments, seen = program.parse(words), _begin(program, words)
    operands = arguments.operands
    match program.looks:
        case "web":
            seen.looks = [Look("web", _NOWHERE, detail=word.text) for word in operands]
        case "nothing":
            globs = (word for word in operands if not word.literal and "$" not in word.text)
            seen.looks = [Look("list", word) for word in globs]
        case "files":
            files = operands[1:] if name == "jq" and arguments.understood else operands
            seen.looks = [Look("read", word) for word in (*files, *arguments.unexplained)]
        case "below":
            named = (*operands, *arguments.unexplained)
            seen.looks = [Look(how, word, "**") for word in named for how in ("list", "read")]
        case "matches":
            _search(seen, name, arguments, is_piped, _avoided(words, arguments))
        case _:
            _listing(seen, name, arguments)
    flags = " ".join([name, *(flag for flag, _ in arguments.flags)])
    seen.picks_lines = not seen.looks and bool(_PICKS_LINES.fullmatch(flags))
    return seen


def _or_here(operands: Sequence[Word]) -> list[Word]:
    """With no operand a program looks where it is, and a `$( )` may come to none."""
    is_sure = any(word.literal or not word.text.startswith("$") for word in operands)
    return [*operands] if is_sure else [*operands, HERE]


def _levels(depths: Sequence[str], name: str = "*") -> str:
    """A glob for `name` down to a depth, if one is given."""
    if len(depths) == 1 and depths[0].isdecimal() and int(depths[0]) <= _MOST_LEVELS:
        above = ",".join("*/" * level for level in range(int(depths[0])))
        return f"{{{above}}}{name}" if above else name
    return "**" if name == "*" else f"**/{name}"


def _listed(word: Word, below: str, with_sizes: bool) -> list[Look]:
    names = Look("list", word, below)
    return [names, Look("stat", word, below)] if with_sizes else [names]


def _listing(seen: Seen, name: str, arguments: Arguments) -> None:
    is_deep = PROGRAMS[name].looks != "names" or arguments.has("-R", "--recursive")
    below = _levels(arguments.values("-L") if name == "tree" else ()) if is_deep else "*"
    shows_sizes = name == "du" or not arguments.understood
    for word in _or_here(arguments.operands):
        seen.looks += _listed(word, below, shows_sizes)
    # Of a folder that it is given, ls prints the bare names.
    are_files = all(re.search(r"\*\.\w+$", word.text) for word in arguments.operands)
    if name == "ls" and not (shows_sizes or is_deep) and (are_files or arguments.has("-d")):
        seen.prints = seen.looks


def _avoided(words: Sequence[Word], arguments: Arguments) -> tuple[str, ...]:
    """The folders that grep is kept out of. It is the shell that makes two of `{a,b}`."""
    expanded = {word.text.removeprefix("--exclude-dir=") for word in words if not word.literal}
    names: list[str] = []
    for value in arguments.values("--exclude-dir"):
        is_choice = value in expanded and re.fullmatch(r"\{[^{}]*\}", value)
        names += value[1:-1].split(",") if is_choice else [value]
    return tuple(names)


def _search(
    seen: Seen, name: str, arguments: Arguments, is_piped: bool, avoids: tuple[str, ...]
) -> None:
    operands, text = arguments.operands, ""
    if not arguments.has("--files", "-f", "--file"):
        try:
            patterns = take_script(arguments)
        except Unclear:  # The shell makes the pattern, and may make operands of the rest of it.
            operands = [*operands, HERE] if len(operands) < 2 else operands
        else:
            text = (
                required_text(patterns, _dialect(name, arguments)) if arguments.understood else ""
            )
    flags = [flag for flag, _ in arguments.flags]
    globs, skips = arguments.values("-g", "--glob", "--iglob", "--include"), False
    is_deep = name == "rg" or any(re.match(r"-[rRd]$|--(rec|der|dir)", flag) for flag in flags)
    if name == "rg":
        enters_ignored = any(flag.startswith(_RG_ENTERS_IGNORED) for flag in flags)
        skips = ripgrep_skips_ignored(globs) and not enters_ignored
    if is_deep and not (name == "rg" and is_piped and not arguments.has("--files")):
        operands = _or_here(operands)
    belows = by_name([] if arguments.has("--exclude", "--exclude-from") else globs)
    omits = () if globs or not arguments.understood else tuple(arguments.values("--exclude"))
    for word in operands:
        for below in belows if is_deep else [""]:
            if arguments.has("--files"):
                seen.looks.append(Look("list", word, below, skips=skips))
            else:
                seen.looks.append(Look("search", word, below, text, skips, "", avoids, omits))
    if arguments.has("--files", "-l", "-L", "--files-with-matches", "--files-without-match"):
        seen.prints = [*seen.looks]
    seen.looks += [Look("read", word) for word in arguments.unexplained]


def _dialect(name: str, arguments: Arguments) -> Dialect:
    if name == "fgrep" or arguments.has("-F", "--fixed-strings"):
        return "fixed"
    is_basic = name == "grep" and not arguments.has("-E", "-P", "--extended-regexp")
    return "basic" if is_basic else "extended"


def of_find(words: Sequence[Word]) -> Seen:
    """What find itself looks at, and finds."""
    follows_links = any(word.text in ("-L", "-follow") for word in words)
    while words and words[0].text in ("-H", "-L", "-P"):
        words = words[1:]
    texts = [word.text for word in words]
    start = next((at for at, text in enumerate(texts) if text[:1] in "-(!"), len(texts))
    tests = texts[start:]
    depths = [depth for flag, depth in pairwise(tests) if flag == "-maxdepth"]
    by_name = all(_FIND_BY_NAME.fullmatch(text) for text in tests if re.match("-[a-z]", text))
    is_literal = all(word.literal for word in words[start:])
    names = _wanted_names(iter(tests)) if is_literal and "-empty" not in tests else None
    seen = Seen(unseen=any(map(_FIND_BY_TIME.fullmatch, tests)), unnamed="-files0-from" in tests)
    seen.follows_links = follows_links
    for word in _or_here(words[:start]):
        for name in names or ["*"]:
            below = _levels([] if "-empty" in tests else depths, name)
            seen.prints += [] if follows_links else [Look("list", word, below)]
            seen.looks += _listed(word, below, with_sizes=not by_name)
    return seen


def split_off_programs(words: Sequence[Word]) -> tuple[list[Word], list[list[Word]]]:
    """find's own arguments, and the commands that its `-exec`s run."""
    own: list[Word] = []
    programs: list[list[Word]] = []
    rest = iter(words)
    for word in rest:
        own.append(word)
        if word.text == "-exec":
            program: list[Word] = []
            programs.append(program)
            for each in rest:
                if each.text == ";" or (each.text == "+" and program[-1:] == [Word("{}")]):
                    break
                program.append(each)
    return own, programs


def _wanted_names(tests: Iterator[str]) -> list[str] | None:
    """Globs of which one fits the name of each file that find acts on, up to a closing bracket."""
    choices: list[list[str] | None] = [None]
    is_negated = acts_on_any = False
    for test in tests:
        if test == ")":
            break
        names = None
        if test in ("-name", "-iname"):
            name = next(tests, "")
            names = ["*" if "{" in name else widened(name).replace("/", "*") or "*"]
        elif test == "(":
            names = _wanted_names(tests)
            acts_on_any |= names == ["*"] and choices[-1] is None
        elif test in ("-o", "-or", ","):
            choices.append(None)
        elif test.startswith(("-exec", "-print", "-ls", "-quit")):
            acts_on_any |= choices[-1] is None
        if not is_negated:
            choices[-1] = choices[-1] or names
        is_negated = test in ("!", "-not")
    if acts_on_any:
        return ["*"]
    return [name for each in choices for name in each or ()] if all(choices) else None


def of_git(verb: str, words: Sequence[Word], exists: Callable[[str], bool]) -> Seen:
    program = PROGRAMS[f"git {verb}"]
    arguments, seen = program.parse(words), _begin(program, words)
    texts = [word.text for word in words]
    paths = [*words[texts.index("--") + 1 :]] if "--" in texts else []
    others = arguments.operands[: len(arguments.operands) - len(paths)]
    if verb == "grep" and not arguments.has("-e"):
        del (others or paths)[:1]  # The pattern.
    paths += [word for word in others if not word.literal or exists(word.text)]
    paths = [word for word in paths if not word.text.startswith("$(git merge-base")]
    revisions = [word.text for word in others if word.literal]
    needs = ["HEAD", *(name for each in revisions for name in _starting_points(each))]
    if verb in _GIT_LISTS_REFS or any(map(_GIT_SHOWS_REFS.fullmatch, texts)):
        needs += ["--all", "--branch"]
    is_brief = arguments.has("-s", "--short", "--porcelain") and not arguments.has("-b", "--branch")
    if verb in ("rev-parse", "symbolic-ref", "cherry") or (verb == "status" and not is_brief):
        needs += ["--branch", "@{upstream}"]
    seen.looks = [Look("history", detail=name) for name in needs]
    seen.looks += [Look("list", word) for word in paths if not word.literal]
    if seen.unseen or any(each.startswith(":/") for each in revisions):
        seen.unseen, seen.looks = False, [*seen.looks, Look("history", _NOWHERE)]
    if program.looks == "index":
        commits = [each for each in revisions if not exists(each)]
        _add_work_in_progress(seen, verb, arguments, commits, paths)
    return seen


def _starting_points(revision: str) -> list[str]:
    """The names that a revision, or a range of them, is counted from."""
    if revision.startswith(":"):
        return ["--index"]
    ends = re.split(r"\.\.\.?", revision.removeprefix("^").partition(":")[0])
    return [name for end in ends if re.fullmatch(r"[\w@][^\s*]*", name := re.split("[~^]", end)[0])]


def _add_work_in_progress(
    seen: Seen, verb: str, arguments: Arguments, commits: list[str], paths: list[Word]
) -> None:
    """Add what a command such as `git status` sees of the index and the files."""
    is_plain = arguments.understood and all(re.fullmatch(r"[^:*?[\\]+", w.text) for w in paths)
    files = [Look("history", word, detail="--files") for word in paths]
    if not (files and is_plain) or verb.startswith("check-"):
        files = [Look("history", detail="--all-files")]
    if verb == "ls-files" or arguments.has("--name-only"):
        seen.prints = [*files]
    # Outside a repository, or given a file that is, git diff compares any two files.
    may_be_two = len(paths) > 1 or not all(word.literal for word in paths)
    if verb == "diff" and may_be_two and not (commits and arguments.understood):
        seen.looks += [Look("read", word, "**") for word in paths]
    is_range = len(commits) > 1 or any(".." in each for each in commits)
    if verb == "diff" and arguments.understood and is_range:
        seen.looks += [Look("stat", Word(each)) for each in commits if ".." not in each]
        return
    seen.looks.append(Look("history", detail="--index"))
    if not (verb == "diff" and arguments.has("--cached", "--staged")):
        seen.looks += files
    shows_ignored = arguments.has("-o", "--others") and not arguments.has("--exclude-standard")
    if shows_ignored or arguments.has("--ignored") or (verb == "ls-files" and arguments.has("-i")):
        seen.prints = [Look("list", word, "**") for word in paths or [HERE]]
        seen.looks += seen.prints
