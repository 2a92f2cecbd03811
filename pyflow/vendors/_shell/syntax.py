"""A command line as the simple commands that bash would run.

tree-sitter gives the structure. It is a forgiving parser, made for editors, so only a small part of
the language is taken, and every byte of the line has to be accounted for.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_LONGEST = 20_000
_GROUPS = {
    *("program", "list", "pipeline", "redirected_statement", "subshell", "negated_command"),
    *("compound_statement", "if_statement", "elif_clause", "else_clause"),
}
_NEED_NO_NEW_LINE = {"file_redirect", "comment", "elif_clause", "else_clause"}
_KEYWORDS = {"{", "}", "if", "then", "elif", "else", "fi"}
_FILE_TEST = re.compile(r"\[(\[)? (?:! )?(-[Ldefrswx]) (.+) (?(1)\])\]")
_OPERATORS = {"&&", "||", "|", "|&", ";", "(", ")", "!"}
_SPACE = re.compile(rb"(?:[ \t]|(?<=[ \t])\\\n)*")
_PIECE = re.compile(
    r"""'(?P<single>[^']*)'
    | "(?P<double>(?:[^"`$\\]|\\[^\n]|\$(?=["|)/\\? ]))*+)"
    | \\(?P<escaped>[^\n])
    | (?P<bare>[^\s'"`$\\;&|<>()]|\$\?)""",
    re.VERBOSE,
)
_HARMLESS_REDIRECT = re.compile(r"[12]?>&[12]|(?:[12&]?>>?|<) ?/dev/null")
_HARMLESS_VARIABLE = re.compile(r"(?:LC_ALL|LANG|TZ|NO_COLOR)=[\w.-]*|(?:GIT_)?PAGER=(?:cat)?")


class Unclear(Exception):
    """The line holds something whose effect cannot be told."""


@dataclass(frozen=True)
class Word:
    text: str
    """Without its quotes."""
    expands_at: int | None = None
    """Where the shell starts to put other text in its place, perhaps several words."""
    is_operand: bool = False
    """Whatever it expands to is known not to begin with a dash."""

    @property
    def literal(self) -> bool:
        return self.expands_at is None

    @property
    def may_be_flag(self) -> bool:
        """A glob can match a file that is named like a flag."""
        if self.literal or self.is_operand:
            return False
        return self.expands_at == 0 or self.text.startswith("-")


@dataclass(frozen=True)
class Command:
    words: list[Word]


@dataclass(frozen=True)
class Input:
    """`< path`"""

    path: Word


Step = Command | Input | str
"""A string is an operator, such as `&&`. A substitution comes before its command, in brackets."""


def parse(line: str) -> list[Step]:
    if len(line) > _LONGEST or not line.replace("\n", "").replace("\t", "").isprintable():
        raise Unclear
    source = line.strip(" \t\n").encode()
    root = _parser().parse(source).root_node
    if root.has_error or root.byte_range != (0, len(source)):
        raise Unclear
    try:
        return list(_steps(root, source))
    except RecursionError:
        raise Unclear from None


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _steps(node: Node, source: bytes) -> Iterator[Step]:
    if node.type in _GROUPS:
        yield from _statements(node.children, source)
    elif node.type == "command":
        yield from _command(node, source)
    elif node.type == "file_redirect":
        yield from _redirect(node, source)
    elif node.type == "test_command" and (test := _FILE_TEST.fullmatch(_text(node, source))):
        yield Command([Word("test"), Word(test[2]), _word(test[3])])
    elif node.type in _OPERATORS and _text(node, source) == node.type:
        yield node.type
    elif node.type in _KEYWORDS and _text(node, source) == node.type:
        if source[node.end_byte :][:1] not in b" \t\n;&|)":  # To bash, `{a` is a program's name.
            raise Unclear
        yield node.type
    elif node.type != "comment" or source[: node.start_byte][-1:] not in b" \t\n":
        raise Unclear


def _statements(nodes: list[Node], source: bytes) -> Iterator[Step]:
    for at, node in enumerate(nodes):
        if at and _ends_line(nodes[at - 1], node, source):
            yield ";"
        yield from _steps(node, source)


def _ends_line(before: Node, after: Node, source: bytes) -> bool:
    """Whether a new line stands between the two in place of a `;`."""
    gap = source[before.end_byte : after.start_byte].replace(b" \\\n", b" ")
    joined = not (before.is_named and after.is_named) or after.type in _NEED_NO_NEW_LINE
    if gap.strip(b" \t\n") or not (joined or b"\n" in gap):
        raise Unclear
    return b"\n" in gap and before.is_named


def _command(node: Node, source: bytes) -> Iterator[Step]:
    for before, after in pairwise(node.children):
        gap = source[before.end_byte : after.start_byte]
        if not gap or not _SPACE.fullmatch(gap):
            raise Unclear
    words = []
    for child in node.children:
        text = _text(child, source)
        if child.type == "variable_assignment":
            if not _HARMLESS_VARIABLE.fullmatch(text):
                raise Unclear
        elif inner := _substitution(child, source):
            yield from ("(", *_statements(inner, source), ")")
            words.append(Word(text, expands_at=0))
        else:
            words.append(_word(text))
    if not words:
        raise Unclear
    yield Command(words)


def _substitution(node: Node, source: bytes) -> list[Node]:
    """The statements of a word that is `$(...)` or `"$(...)"` and nothing else."""
    text = _text(node, source)
    if node.type == "string" and node.named_child_count == 1:
        node, text = node.named_children[0], text[1:-1]
    whole = node.type == "command_substitution" and text == _text(node, source)
    if not whole or not text.startswith("$(") or text.startswith("$(("):
        return []
    inner = node.children[1:-1]
    if (
        not inner
        or text[2:-1].strip(" ").encode() != source[inner[0].start_byte : inner[-1].end_byte]
    ):
        raise Unclear
    return inner


def _redirect(node: Node, source: bytes) -> Iterator[Input]:
    text = _text(node, source)
    # In `a1>&2` the digit belongs to the word before it.
    if source[: node.start_byte][-1:] not in b" \t)" and text[0] not in "<>":
        raise Unclear
    if not _HARMLESS_REDIRECT.fullmatch(text):
        if not text.startswith("<"):
            raise Unclear
        path = _word(text[1:].lstrip(" "))
        if not path.literal or path.text.startswith("/dev/"):  # bash opens sockets there
            raise Unclear
        yield Input(path)


def _word(source: str) -> Word:
    text, expands_at, position = "", None, 0
    while position < len(source):
        if not (piece := _PIECE.match(source, position)):
            raise Unclear
        value = piece[str(piece.lastgroup)]
        if expands_at is None and (offset := _expansion(piece)) is not None:
            expands_at = len(text) + offset
        text += re.sub(r'\\([$`"\\])', r"\1", value) if piece["double"] else value
        position = piece.end()
    if not source or source.startswith("#"):
        raise Unclear
    return Word(text, expands_at)


def _expansion(piece: re.Match[str]) -> int | None:
    """Where in `piece` the shell expands something, if it does."""
    source, bare = piece.string, piece["bare"]
    if piece["double"]:
        return 0 if "$?" in piece["double"] else None
    # `HEAD~1`, `HEAD@{1}` and `{}` stay as they are.
    tilde = bare == "~" and source[: piece.start()][-1:] in "=:"
    braces = bare == "{" and ("," in source or ".." in source)
    return 0 if bare in ("*", "?", "[", "$?") or tilde or braces else None


def _text(node: Node, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode()
