import random

import pytest

from pyflow._base.line_ends import restored
from pyflow._base.text import with_lf


@pytest.mark.parametrize(
    ("old", "text", "written"),
    [
        ("a\r\nb\nc\r\n", "new\na\nb\nc\n", "new\r\na\r\nb\nc\r\n"),
        ("a\r\nb\nc\r\n", "b\nc", "b\nc"),
        ('"a\rb"\nc\n', '"x\nb"\nc\n', '"x\rb"\nc\n'),
        ("1%\r2%\r3%\n", "all\nis\nnew\n", "all\nis\nnew\n"),
        ("a\r\nb\r\n", "a\r\nb\n", "a\r\nb\n"),
        ("a\x0cb\u2028\r\nc\n", "a\x0cb\u2028\nc\n", "a\x0cb\u2028\r\nc\n"),
    ],
)
def test_a_line_keeps_its_end_and_a_new_one_gets_the_usual(old, text, written):
    assert restored(text, old) == written


def test_what_is_written_reads_back_and_an_unchanged_text_keeps_its_bytes():
    rng = random.Random(0)
    for _ in range(2000):
        old = "".join(rng.choices(["a", "b", "\n", "\r", "\r\n"], k=rng.randint(0, 12)))
        text = "".join(rng.choices("ab\n\n", k=rng.randint(0, 12)))
        assert with_lf(restored(text, old)) == text
        assert restored(with_lf(old), old) == old


@pytest.mark.parametrize("seed", range(5))
def test_in_a_long_file_of_like_lines_an_inserted_line_changes_no_other(seed):
    rng = random.Random(seed)
    lines = [rng.choice(["0", "1", "}"]) + rng.choice(["\n", "\r\n"]) for _ in range(400)]
    old, at = "".join(lines), rng.randrange(400)
    lines.insert(at, "new\n")
    written = restored(with_lf("".join(lines)), old)
    assert written.replace("new\r\n", "new\n") == "".join(lines)
