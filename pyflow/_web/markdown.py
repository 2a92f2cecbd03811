"""Markdown as a tree of elements, which the page builds without parsing any HTML.

A node is a text, or `[tag, attributes, children]`. Tags and attributes come from the parser and
from here, never from the document: its HTML stays text, and its images are not fetched.
"""

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from pyflow._base.protocol import Json

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_FOLLOWED = ("https://", "http://", "mailto:")
_DEEPEST = 20


def tree_of(text: str) -> list[Json] | None:
    """Nothing, if it is nested more deeply than anything written to be read."""
    tokens = _PARSER.parse(text)
    if any(each.level > _DEEPEST for token in tokens for each in token.children or ()):
        return None
    return _children(SyntaxTreeNode(tokens))


def _children(node: SyntaxTreeNode) -> list[Json]:
    return [each for child in node.children for each in _nodes(child)]


def _nodes(node: SyntaxTreeNode) -> list[Json]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak":
            return ["\n"]
        case "code_inline":
            return [["code", {}, [node.content]]]
        case "fence" | "code_block":
            return [["pre", {"tabindex": 0}, [node.content]]]
        case "link" | "image":
            address = str(node.attrs.get("href") or node.attrs.get("src") or "")
            return [_link(address, _children(node) or [address])]
    if node.type == "inline" or node.hidden:  # The paragraphs of a tight list are hidden.
        return _children(node)
    return [[node.tag, node.attrs, _children(node)]]


def _link(address: str, children: list[Json]) -> Json:
    if not address.lower().startswith(_FOLLOWED):
        return ["span", {"title": address}, children]
    return ["a", {"href": address, "target": "_blank", "rel": "noreferrer"}, children]
