"""A command line as the simple commands that bash would run.

tree-sitter gives the structure. It is a forgiving parser, made for editors, so only a small part of
the language is taken, and every byte of the line has to be accounted for.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_LONGEST = 20_000
_MOST_STEPS = 2000
_GROUPS = {
    *("program", "list", "pipeline", "redirected_statement", "subshell", "negated_command"),
    *("compound_statement", "if_statement", "elif_clause", "else_clause", "do_group"),
}
_NEED_NO_NEW_LINE = {"file_redirect", "comment", "elif_clause", "else_clause"}
_KEYWORDS = {"{", "}", "if", "then", "elif", "else", "fi", "do", "done"}
_FILE_TEST = re.compile(r"\[(\[)? (?:! )?(-[Ldefrswx]) (.+) (?(1)\])\]")
_OPERATORS = {"&&", "||", "|", "|&", ";", "(", ")", "!"}
_SPACE = re.compile(rb"(?:[ \t]|(?<=[ \t])\\\n)*")
_PIECE = re.compile(
    r"""'(?P<single>[^']*)'
    | "(?P<double>(?:[^"`$\\]|\\[^\n]|\$(?=["|)/\\?\w ])|\$\{\w+\})*+)"
    | \\(?P<escaped>[^\n])
    | (?P<bare>[^\s'"`$\\;&|<>()]|\$\?|\$\w+(?![\w[:])|\$\{\w+\})""",
    re.VERBOSE,
)
# To zsh, `$a[1]` and `$a:h` are parts of a variable, so these are taken whole and then refused.
_QUOTED = re.compile(r"\\.|\$\{\w+\}|\$\?|\$\w+(?:\[|:\w)?|.", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
# Programs take their settings from upper-case names. zsh, and curl, also from these.
_LOOP_VARIABLE = re.compile(r"(?!(?:cd|f|man|mail)?path$|\w*_(?:path|proxy)$)[a-z][a-z0-9_]*")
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
    splits: bool = False
    """It holds a file's name outside quotes, which the shell cuts into words at each space."""
    inner: tuple["Step", ...] = field(default=(), compare=False)
    """What the shell runs to fill in a `$( )` or a `<( )`."""

    @property
    def literal(self) -> bool:
        return self.expands_at is None

    @property
    def may_be_flag(self) -> bool:
        """A glob can match a file that is named like a flag."""
        if self.literal or self.is_operand:
            return False
        return self.splits or self.expands_at == 0 or self.text.startswith("-")


@dataclass(frozen=True)
class Command:
    words: list[Word]


@dataclass(frozen=True)
class Input:
    """`< path`"""

    path: Word


Step = Command | Input | str
"""A string is an operator, such as `&&`. A loop's body comes once for each of its words."""
_Variables = Mapping[str, Word]


def parse(line: str) -> list[Step]:
    if len(line) > _LONGEST or not line.replace("\n", "").replace("\t", "").isprintable():
        raise Unclear
    source = line.strip(" \t\n").encode()
    root = _parser().parse(source).root_node
    if root.has_error or root.byte_range != (0, len(source)):
        raise Unclear
    try:
        return list(_steps(root, source, {}))
    except RecursionError:
        raise Unclear from None


def rough_commands(line: str) -> Iterator[list[str]]:
    """The words of each command and redirection, even in a line that `parse` refuses."""
    source = line.encode(errors="replace")
    nodes = [_parser().parse(source).root_node]
    while nodes:
        nodes += (node := nodes.pop()).children
        if node.type in ("command", "file_redirect", "variable_assignment"):
            with suppress(ValueError):
                words = [
                    w for each in node.named_children for w in shlex.split(_text(each, source))
                ]
                yield words
                for flag, script in pairwise(words):
                    if re.fullmatch(r"-[a-z]*c|eval", flag) and script != line:
                        yield from rough_commands(script)


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _steps(node: Node, source: bytes, variables: _Variables) -> Iterator[Step]:
    if node.type in _GROUPS:
        yield from _statements(node.children, source, variables)
    elif node.type == "command":
        yield _command(node, source, variables)
    elif node.type == "for_statement":
        yield from _loop(node, source, variables)
    elif node.type == "file_redirect":
        yield from _redirect(node, source, variables)
    elif node.type == "test_command" and (test := _FILE_TEST.fullmatch(_text(node, source))):
        yield Command([Word("test"), Word(test[2]), _word(test[3], variables)])
    elif node.type in _OPERATORS and _text(node, source) == node.type:
        yield node.type
    elif node.type in _KEYWORDS and _text(node, source) == node.type:
        if source[node.end_byte :][:1] not in b" \t\n;&|)":  # To bash, `{a` is a program's name.
            raise Unclear
        yield node.type
    elif node.type != "comment" or source[: node.start_byte][-1:] not in b" \t\n":
        raise Unclear


def _statements(nodes: list[Node], source: bytes, variables: _Variables) -> Iterator[Step]:
    for at, node in enumerate(nodes):
        if at and _ends_line(nodes[at - 1], node, source):
            yield ";"
        yield from _steps(node, source, variables)


def _ends_line(before: Node, after: Node, source: bytes) -> bool:
    """Whether a new line stands between the two in place of a `;`."""
    gap = source[before.end_byte : after.start_byte].replace(b" \\\n", b" ")
    joined = not (before.is_named and after.is_named) or after.type in _NEED_NO_NEW_LINE
    if gap.strip(b" \t\n") or not (joined or b"\n" in gap):
        raise Unclear
    return b"\n" in gap and before.is_named


def _loop(node: Node, source: bytes, variables: _Variables) -> Iterator[Step]:
    """`for NAME in WORDS; do ...; done`, with the body written out for each word."""
    name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
    values = node.children_by_field_name("value")
    if not (name and body and values and _LOOP_VARIABLE.fullmatch(_text(name, source))):
        raise Unclear
    if node.children[0].type != "for":  # `select` has the same shape.
        raise Unclear
    _check_spaced([*node.children[:3], *values], source)
    if not re.fullmatch(rb"[ \t]*[;\n]\s*", source[values[-1].end_byte : body.start_byte]):
        raise Unclear
    words = [_argument(value, source, variables) for value in values]
    steps: list[Step] = ["for", Command([Word("true"), *words]), ";"]
    for word in words:
        steps += _steps(body, source, {**variables, _text(name, source): word})
        if len(steps) > _MOST_STEPS:
            raise Unclear
    if any(isinstance(step, Command) and step.words[0].text == "cd" for step in steps):
        raise Unclear  # Where the shell then is depends on how often it goes round.
    yield from steps


def _check_spaced(nodes: list[Node], source: bytes) -> None:
    for before, after in pairwise(nodes):
        gap = source[before.end_byte : after.start_byte]
        if not gap or not _SPACE.fullmatch(gap):
            raise Unclear


def _command(node: Node, source: bytes, variables: _Variables) -> Command:
    _check_spaced(node.children, source)
    words = []
    for child in node.children:
        if child.type != "variable_assignment":
            words.append(_argument(child, source, variables))
        elif not _HARMLESS_VARIABLE.fullmatch(_text(child, source)):
            raise Unclear
    if not words:
        raise Unclear
    return Command(words)


def _argument(node: Node, source: bytes, variables: _Variables) -> Word:
    text = _text(node, source)
    if node.type == "process_substitution":
        return Word("/dev/fd/63", inner=_inner(node, "<(", source, variables))
    if node.type == "command_substitution":
        return Word(text, expands_at=0, inner=_inner(node, "$(", source, variables))
    parts = [part for part in node.children if part.type == "command_substitution"]
    if node.type != "string" or not parts:
        return _word(text, variables)
    inner: list[Step] = []
    around = text
    for part in parts:
        inner += (";", *_inner(part, "$(", source, variables))
        around = around.replace(_text(part, source).lstrip(" "), "$?", 1)
    _word(around, variables)
    return Word(text[1:-1] if around == '"$?"' else f"${text}", 0, inner=tuple(inner[1:]))


def _inner(node: Node, opening: str, source: bytes, variables: _Variables) -> tuple[Step, ...]:
    """The steps between a substitution's brackets."""
    text, inner = _text(node, source).lstrip(" "), node.children[1:-1]
    if not inner or not text.startswith(opening) or text[2] == "(":
        raise Unclear
    if text[2:-1].strip(" ").encode() != source[inner[0].start_byte : inner[-1].end_byte]:
        raise Unclear
    return tuple(_statements(inner, source, variables))


def _redirect(node: Node, source: bytes, variables: _Variables) -> Iterator[Input]:
    text = _text(node, source)
    # In `a1>&2` the digit belongs to the word before it.
    if source[: node.start_byte][-1:] not in b" \t)" and text[0] not in "<>":
        raise Unclear
    if not _HARMLESS_REDIRECT.fullmatch(text):
        if not text.startswith("<"):
            raise Unclear
        path = _word(text[1:].lstrip(" "), variables)
        if path.text.startswith("/dev/") or re.search("[${]", path.text):  # /dev has sockets
            raise Unclear
        yield Input(path)


def _word(source: str, variables: _Variables) -> Word:
    if not source or source.startswith("#"):
        raise Unclear
    text, expands_at, splits = "", None, False
    for part in _parts(source, variables):
        if expands_at is None and part.expands_at is not None:
            expands_at = len(text) + part.expands_at
        text, splits = text + part.text, splits or part.splits
    return Word(text, expands_at, splits=splits)


def _parts(source: str, variables: _Variables) -> Iterator[Word]:
    position = 0
    while position < len(source):
        if not (piece := _PIECE.match(source, position)):
            raise Unclear
        text, position = piece[str(piece.lastgroup)], piece.end()
        if piece["double"]:
            for each in _QUOTED.findall(text):
                if re.match(r"\$[\w{]", each):
                    yield _value(each, variables)
                else:
                    yield Word(re.sub(r'\\([$`"\\])', r"\1", each), 0 if each == "$?" else None)
        elif piece["bare"] and _VARIABLE.fullmatch(text):
            value = _value(text, variables)
            if not value.literal:
                yield Word(value.text, 0, splits=True)
            else:
                yield value if re.fullmatch(r"[\w./@+=:,-]+", value.text) else Word(text, 0)
        else:
            yield Word(text, 0 if _expands(piece) else None)


def _value(text: str, variables: _Variables) -> Word:
    """What a loop has put in a variable. Any other may hold a secret, or a flag."""
    if not (found := _VARIABLE.fullmatch(text)) or (name := found[1] or found[2]) not in variables:
        raise Unclear
    return variables[name]


def _expands(piece: re.Match[str]) -> bool:
    source, bare = piece.string, piece["bare"]
    # `HEAD~1`, `HEAD@{1}` and `{}` stay as they are.
    tilde = bare == "~" and source[: piece.start()][-1:] in "=:"
    braces = bare == "{" and ("," in source or ".." in source)
    return bare in ("*", "?", "[", "$?") or tilde or braces


def _text(node: Node, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode()
