"""The project's Markdown pages, taken apart into blocks of code and prose."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from itertools import dropwhile, groupby
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHELLS = ("sh", "bash", "shell", "console")
_FENCE = re.compile(r"^( *)(`{3,})(\w*)[^\n]*\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: "Page"
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def file(self):
        """The path in a first line such as `# flows/review.py`."""
        named = re.match(r"# ([\w./-]+\.\w+)\n", self.code)
        return named and named[1]


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @property
    def blocks(self):
        text = self.path.read_text()
        return [
            Block(self, text.count("\n", 0, found.start()) + 1, found[3], textwrap.dedent(found[4]))
            for found in _FENCE.finditer(text)
        ]

    @property
    def prose(self):
        return _FENCE.sub("", self.path.read_text())

    @property
    def links(self):
        text = re.sub(r"`[^`]*`", "code", self.prose)
        return re.findall(r"\]\(([^)\s]+)", text) + re.findall(r'(?:src|href)="([^"]+)"', text)

    @property
    def anchors(self):
        """Of its headings, as GitHub makes them."""
        headings = re.findall(r"^#+ (.+)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    @property
    def commands(self):
        """The arguments of each `pyflow` in a shell block, or in an indented line before a gap."""
        lines = re.findall(r"^    (pyflow .+?)(?:  .*)?$", self.prose, re.MULTILINE)
        for block in self.blocks:
            typed = block.code.replace("\\\n", "").splitlines()
            if block.language == "console":
                typed = [line[2:] for line in typed if line.startswith("$ ")]
            if block.language in SHELLS:
                lines += [line for line in typed if re.search(r"\bpyflow ", line)]
        return [words[1:] for line in lines for words in _split(line) if words[:1] == ["pyflow"]]


def _split(line):
    """The simple commands of a line of shell, without the variables that they are given."""
    line = re.sub(r"\[(--[^\]]*)\](?:\.\.\.)?", r"\1", line)  # An option in a synopsis.
    lexer = shlex.shlex(re.sub(r"\b\d>", ">", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, words in groupby(lexer, lambda word: bool(re.fullmatch(r"[();<>|&]+", word))):
        yield list(dropwhile(re.compile(r"[A-Z_]+=|\$$").match, words))


PAGES = [
    Page(path)
    for pattern in ("README.md", "docs/*.md", "pyflow/_authoring/manual.md")
    for path in sorted(ROOT.glob(pattern))
]
