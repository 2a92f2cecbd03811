"""From source files to a running `main`."""

import pytest

from tests.sandbox.child.running import refusal, result, run


@pytest.mark.parametrize(
    ("flow", "place"),
    [
        ("x = 1", "flow.py:1: the flow has no `main`"),
        ("x = 1\ndef main(): ...", "flow.py:2: `main` must be an async function"),
        ("x = 1\nasync def main(): yield", "flow.py:2: `main` must be an async function"),
    ],
)
def test_a_wrong_main_is_shown_the_right_form(tmp_path, flow, place):
    message = refusal(tmp_path, flow)
    assert place in message
    assert "async def main(" in message


def test_a_syntax_error_names_its_line(tmp_path):
    assert "flow.py:2: SyntaxError" in refusal(tmp_path, "x = 1\ndef (")


def test_a_traceback_shows_the_lines_of_the_flow_and_its_sibling(tmp_path):
    flow = "async def main():\n    import helper"
    traceback = run(tmp_path, flow, {"helper.py": "# \f\nshare = 1 / 0"}).error.traceback

    assert "import helper" in traceback
    assert 'helper.py", line 2' in traceback
    assert "share = 1 / 0" in traceback


def test_packages_relative_imports_and_cycles_work(tmp_path):
    flow = """
        import kit.deep.leaf
        from kit import *
        from loose import part
        from . import ping
        async def main():
            return kit.deep.leaf.VALUE, extra.__name__, part.NAME, ping.pong.ping is ping
    """
    siblings = {
        "kit/__init__.py": "from .base import ONE\n__all__ = ['extra']",
        "kit/base.py": "ONE = 1",
        "kit/extra.py": "",
        "kit/deep/__init__.py": "",
        "kit/deep/leaf.py": "from .. import base\nfrom ..base import ONE\nVALUE = base.ONE + ONE",
        "loose/part.py": "NAME = __name__",
        "ping.py": "import pong",
        "pong.py": "import ping",
    }
    assert result(tmp_path, flow, siblings) == [2, "kit.extra", "loose.part", True]


@pytest.mark.parametrize("name", ["json.py", "my flow.py", "é-1.py", "pyflow.py", "__main__.py"])
def test_a_flow_can_have_any_name(tmp_path, name):
    flow = "import json, pyflow\nasync def main(): return json.dumps(pyflow.log.__name__)"
    (tmp_path / name).write_text(f"{flow}\nif __name__ == '__main__': 1 / 0")
    assert result(tmp_path, tmp_path / name) == '"log"'


def test_a_sibling_named_like_a_standard_module_disturbs_no_library(tmp_path):
    flow = """
        import inspect, json, linecache
        async def main():
            return linecache.MINE, json.dumps(1), inspect.getsource(main)[:5]
    """
    siblings = {"linecache.py": "MINE = 1", "json.py": "1 / 0"}
    assert result(tmp_path, flow, siblings) == [1, "1", "async"]


def test_subflows_keep_different_siblings_of_one_name_apart(tmp_path):
    inner = "import shapes\nasync def main(): return shapes.Row(cell={}).model_dump()"
    shapes = """
        from pydantic import BaseModel
        class Row(BaseModel):
            cell: "Cell"
        class Cell(BaseModel):
            side: str = {!r}
    """
    flow = """
        from pyflow import subflow
        async def main():
            return [(await subflow(f"{side}/inner.py"))["cell"]["side"] for side in "aba"]
    """
    siblings = {f"{side}/inner.py": inner for side in "ab"}
    siblings |= {f"{side}/shapes.py": shapes.format(side) for side in "ab"}
    assert result(tmp_path, flow, siblings) == ["a", "b", "a"]


def test_a_subflow_shares_the_classes_of_a_common_sibling(tmp_path):
    flow = """
        from pyflow import subflow
        from shapes import Row
        async def main():
            return await subflow("inner.py", row=Row())
    """
    siblings = {
        "shapes.py": "class Row: ...",
        "inner.py": "import shapes\nasync def main(row): return isinstance(row, shapes.Row)",
    }
    assert result(tmp_path, flow, siblings) is True


@pytest.mark.parametrize(
    ("first_line", "encoding", "line_end"),
    [
        ("", "utf-8-sig", "\n"),
        ("", "utf-8", "\r\n"),
        ("", "utf-16", "\r\n"),
        ("", "utf-16-be", "\n"),
        ("# -*- coding: latin-1 -*-", "latin-1", "\n"),
        ("# coding: utf-16", "utf-16", "\n"),
    ],
)
def test_sources_work_however_they_were_saved(tmp_path, first_line, encoding, line_end):
    for name, text in {
        "flow.py": "import words\nasync def main():\n    return 'é' + words.TEXT\n",
        "words.py": 'TEXT = """à\nb"""\n',
    }.items():
        (tmp_path / name).write_text(f"{first_line}\n{text}", encoding, newline=line_end)
    assert result(tmp_path, tmp_path / "flow.py") == "éà\nb"
