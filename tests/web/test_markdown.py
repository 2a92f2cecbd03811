"""Markdown becomes elements, and nothing in it can choose a tag, an attribute or a request."""

import pytest

from pyflow._web.markdown import tree_of


def link(address, *children):
    return ["a", {"href": address, "target": "_blank", "rel": "noreferrer"}, list(children)]


@pytest.mark.parametrize(
    ("text", "inside"),
    [
        ("<b onclick=x>R&amp;D</b>", ["<b onclick=x>R&D</b>"]),
        ("`a<b`\n*c*", [["code", {}, ["a<b"]], "\n", ["em", {}, ["c"]]]),
        ("[site](https://example.invalid)", [link("https://example.invalid", "site")]),
        ("![cat](https://example.invalid/c.png)", [link("https://example.invalid/c.png", "cat")]),
        ("[run](javascript:alert(1))", ["[run](javascript:alert(1))"]),
        ("[file](src/a.py)", [["span", {"title": "src/a.py"}, ["file"]]]),
    ],
)
def test_a_line(text, inside):
    assert tree_of(text) == [["p", {}, inside]]


def test_blocks():
    assert tree_of("## T\n3. one\n\n```js\n<x>\n```\n---") == [
        ["h2", {}, ["T"]],
        ["ol", {"start": 3}, [["li", {}, ["one"]]]],
        ["pre", {"tabindex": 0}, ["<x>\n"]],
        ["hr", {}, []],
    ]


def test_emphasis_nested_without_end_is_no_error():
    assert tree_of("*" * 2000 + "deep" + "*" * 2000) is None
