"""Lines and outlines at any width."""

import random

import pytest
from wcwidth import wcswidth

from pyflow._cli import styles
from pyflow._cli.pretty import pretty


def plain(lines):
    return [styles.render(line, colour=False) for line in lines]


def test_a_fitted_line_is_one_row_that_is_never_too_wide():
    chance = random.Random(0)
    for _ in range(300):
        pieces = ["".join(chance.choices("ab 長é\n\t\x1b🙂", k=chance.randrange(9))) for _ in "123"]
        width = chance.randrange(1, 30)
        (text,) = plain([styles.fit(pieces, width)])
        assert text.isprintable()
        assert wcswidth(text) <= width


@pytest.mark.parametrize(
    ("line", "rows"),
    [
        (["one two ", ("three four", "red"), "!"], ["one two", "  three", "  four!"]),
        (["  one two three"], ["  one two", "    three"]),
        (["Do: ", ("pyflow resume 1", "bold")], ["Do:", "  pyflow resume 1"]),
        (["add --allow 'a *'"], ["add", "  --allow 'a *'"]),
        (["a diff has\n+its own lines"], ["a diff has\n+its own lines"]),
    ],
)
def test_a_line_is_broken_between_words_and_never_in_a_command(line, rows):
    assert plain(styles.wrap(line, 10)) == rows


@pytest.mark.parametrize(
    ("value", "lines"),
    [
        ("As it\n  is", ["As it", "  is"]),
        ({"a": 1, "long": None, "c": []}, ["a     1", "long  null", "c     []"]),
        ([{"n": 5, "is": "odd"}, {"n": 10, "is": "even"}], [" n  is", " 5  odd", "10  even"]),
        ({"found": ["x", {"y": True}]}, ["found", "  • x", "  • y  true"]),
        ({"why": "word " * 6}, ["why  word word word word", "     word word"]),
    ],
)
def test_a_result_reads_as_an_outline(value, lines):
    assert plain(pretty(value, 25)) == lines


@pytest.mark.parametrize(
    ("usd", "unpriced", "text"),
    [(0, 0, "$0.00"), (0, 1, "$?"), (0.004, 0, "$0.0040"), (2, 1, "$2.00+?")],
)
def test_a_cost_that_is_small_or_unknown_never_reads_as_nothing(usd, unpriced, text):
    assert styles.money(usd, unpriced) == text
