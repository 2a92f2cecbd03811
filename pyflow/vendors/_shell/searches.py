"""What a look at files depends on, whichever dialect its glob or its pattern was written in."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from pyflow._files.globs import BRACES, split_at_wildcard
from pyflow.vendors._base import How, Used
from pyflow.vendors._shell.syntax import Word

HERE = Word(".")
_LONGEST = 1000
Dialect = Literal["fixed", "basic", "extended"]
_TOKEN = re.compile(
    r"""(?P<plain>[A-Za-z0-9_ !"#%&',/:;<=>@~-])
    | \\(?P<escaped>[][(){}.*+?|^$/\\"-])
    | (?P<repeat>[*+?]|\{\d*,?\d*\})
    | (?P<open>\((?:\?:|(?![?*]))) | (?P<close>\)) | (?P<or>\|)
    | [.^$] | \\[bBdDsSwW<>] | \[\^?[^][\\\n]+\] | [^\x00-\x7f]""",
    re.VERBOSE,
)


class Look(NamedTuple):
    """A look at whatever `word` names."""

    how: How
    word: Word = HERE
    below: str = ""
    """Where that is a folder, a glob for what is taken in there."""
    detail: str = ""
    skips: bool = False
    links: str = ""
    avoids: tuple[str, ...] = ()
    omits: tuple[str, ...] = ()

    def at(self, folder: Path, glob: str) -> Used:
        how: How = "search" if self.how == "read" else self.how
        detail, glob = (glob, "**") if how == "list" else (self.detail, glob)
        return Used(
            how,
            folder,
            detail,
            self.skips,
            glob,
            links=self.links,
            avoids=self.avoids,
            omits=self.omits,
        )


def looked_at(path: Path, look: Look) -> list[Used]:
    """The same tools take a file or a folder, so what is at `path` decides what was used."""
    if os.path.isdir(path):
        return [look.at(path, look.below) if look.below else Used("list", path, "*")]
    itself = Used("read" if look.how in ("read", "search") else "stat", path)
    may_come_as_folder = look.below and not os.path.exists(path)
    return [itself, look.at(path, look.below)] if may_come_as_folder else [itself]


def looked_through(folder: Path, glob: str, look: Look) -> list[Used]:
    """A look at each of the names in `folder` that fit `glob`."""
    used = [] if look.how == "list" else [Used("list", folder, glob, look.skips)]
    used.append(look.at(folder, glob))
    if look.below:  # A folder that is named outright is entered, ignored or not.
        used.append(look._replace(skips=False).at(folder, f"{glob}/{look.below}"))
    return used


def split_glob(pattern: str, *, hides_dots: bool = False) -> tuple[str | None, str]:
    """The folder that a pattern starts from, and a glob for at least all that it matches there.

    There is no folder if the pattern may lead out of it.
    """
    plain, rest = split_at_wildcard(pattern.split("/"), r"[*?[{(\\]|^~")
    if re.search(r"(^|[/{,])(\.\.($|[/,}])|\.[*?]+/|~)|[{,]/", rest):
        return None, ""
    folder = "/".join(plain) or ("/" if plain else ".")
    if not hides_dots:
        return folder, widened(rest)
    # A shell's `*` takes in no name that begins with a dot. One that `widened` puts in has to.
    return folder, widened(re.sub(r"(?<![^/])\*(?=[./]|$)", "\0*", rest)).replace("\0", "[!.]")


def widened(glob: str) -> str:
    """`glob` with a `*` for each name that programs read in different ways."""
    if len(glob) > _LONGEST or glob.count("{") > 2 or glob.count(",") > 16:
        return "**"
    if re.search("[{}]", BRACES.sub("", glob)) or re.search(r"\{[^}]*[(\[\\]", glob):
        return "**"
    names = ("*" if re.search(r"[(\[\\]", name) else name for name in glob.split("/") if name)
    return "/".join(names)


def ripgrep_skips_ignored(globs: Iterable[str]) -> bool:
    """It does, unless a glob lets an ignored folder in. One such as `*.py` is for files."""
    return all(re.fullmatch(r"|!.*|.*\*\.[\w{},]+", glob) for glob in globs)


def by_name(globs: Iterable[str]) -> list[str]:
    """For the globs by which a search picks files, those that take them in at any depth."""
    wanted = [glob for glob in globs if glob and not glob.startswith("!")]
    names = ["**" if re.search(r"\{.*/", glob) else widened(glob) for glob in wanted]
    return [f"**/{name.rpartition('/')[2]}" for name in names] or ["**"]


def required_text(patterns: Iterable[str], dialect: Dialect = "extended") -> str:
    """A pattern for `re` that matches every file that any of `patterns` does, and perhaps more.

    It is a choice of plain texts, so it means the same in any engine and cannot take long. It is
    empty, and matches every file, if there is no text that a match must hold.
    """
    texts = [text for pattern in patterns for text in _texts(pattern, dialect)]
    return "|".join(map(re.escape, dict.fromkeys(texts))) if all(texts) else ""


def _texts(pattern: str, dialect: Dialect) -> list[str]:
    """For each alternative, its longest run of plain characters outside any group."""
    if dialect == "fixed":
        return [max(re.split(r"[^ -~]", line), key=len) for line in pattern.split("\n")]
    if dialect == "basic":  # The same operators, but with a backslash before them.
        pattern = re.sub(r"\[[^]]*\]|\\?.", lambda found: _SWAPPED.get(found[0], found[0]), pattern)
    alternatives, depth, position = [[""]], 0, 0
    while position < len(pattern):
        if not (token := _TOKEN.match(pattern, position)):
            return [""]
        position, runs = token.end(), alternatives[-1]
        depth += bool(token["open"]) - bool(token["close"])
        if depth < 0:
            return [""]
        if depth == 0 and token["or"]:
            alternatives.append([""])
        elif depth == 0 and (character := token["plain"] or token["escaped"]):
            runs[-1] += character
        else:
            if token["repeat"]:
                runs[-1] = runs[-1][:-1]
            runs.append("")
    return [max(runs, key=len) for runs in alternatives]


_SWAPPED = {a: b for each in "(){}|+?" for a, b in ((each, f"\\{each}"), (f"\\{each}", each))}
