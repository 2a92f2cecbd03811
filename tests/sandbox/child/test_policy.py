"""A refusal names the line and what to use instead."""

import ast

import pytest

from pyflow._sandbox.child import policy
from pyflow._sandbox.child.policy import violations
from tests.sandbox.child.running import refusal, result, run


@pytest.mark.parametrize(
    ("code", "fix"),
    [
        ("open('a')", "read_text"),
        ("input()", "ask("),
        ("eval('1')", "literal_eval"),
        ("import subprocess", "command("),
        ("from subprocess import run; run([])", "command("),
        ("import glob", "await glob("),
        ("import os; os.listdir('.')", "await glob("),
        ("import os.path as p; p.exists('a')", "await glob("),
        ("from os import path; path.isfile('a')", "await glob("),
        ("import os; os.environ.get('A')", "argument of `main`"),
        ("from os import getenv", "argument of `main`"),
        ("import os; os.getpid()", "primitives"),
        ("import time as t; t.sleep(1)", "asyncio.sleep"),
        ("import threading", "parallel("),
        ("from concurrent.futures import ThreadPoolExecutor", "parallel("),
        ("import asyncio; asyncio.to_thread(print)", "parallel("),
        ("import asyncio; asyncio.run(main())", "`await` the coroutine"),
        ("import asyncio; asyncio.create_subprocess_exec('ls')", "command("),
        ("import requests", "agent("),
        ("from urllib import request", "agent("),
        ("import numpy", "its own folder"),
        ("from pyflow import run_sync", "subflow("),
        ("from pyflow import agnet", "did you mean 'agent'"),
        ("import pyflow._engine", "primitives"),
        ("(lambda: 1).__globals__", "interpreter"),
        ("(x for x in []).gi_frame", "interpreter"),
        ("def (", "SyntaxError"),
        ("await main()", "'await' outside function"),
    ],
)
def test_a_violation_is_reported_once_with_its_line_and_fix(code, fix):
    ((line, message),) = violations(f"x = 1\n{code}\n", "flow.py")
    assert line == 2
    assert fix in message


@pytest.mark.parametrize(
    "code",
    [
        "import time\ndef f(time): time.sleep()",
        "from re import compile\ncompile('a')",
        "from pyflow import glob\nglob('*')",
        "import helpers\nhelpers.open()",
        "import typing\nif typing.TYPE_CHECKING: import numpy",
        "import asyncio\nif __name__ == '__main__': asyncio.run(main())",
        "f_code = 1",
        "x = " + " + ".join(["x"] * 600),
    ],
    ids=lambda code: code[:40],
)
def test_innocent_code_passes(code):
    assert violations(code, "flow.py", ["helpers"]) == []


def test_the_else_of_a_main_guard_is_checked():
    assert violations("if __name__ == '__main__': pass\nelse: open('a')", "flow.py")[0][0] == 2


def test_code_nested_too_deeply_is_refused_without_a_crash():
    assert violations("x = " + "-" * 100_000 + "1", "flow.py")


def test_syntax_from_a_later_python_is_refused():
    class Novelty(ast.stmt):
        lineno = 7

    ((line, message),) = policy._Policy(()).check(ast.Module([Novelty()], []))
    assert line == 7
    assert "Novelty" in message


@pytest.mark.parametrize(
    ("expression", "fix"),
    [
        ("Path('a').read_text()", "await read_text("),
        ("Path('a').exists()", "await glob("),
        ("getattr(os, 'get' + 'env')('A')", "argument of `main`"),
        ("getattr(os.path, 'ex' + 'ists')('a')", "await glob("),
        ("getattr(main, '__glo' + 'bals__')", "interpreter"),
        ("[time][0].sleep(1)", "asyncio.sleep"),
        ("[asyncio][0].to_thread(print)", "parallel("),
        ("asyncio.get_running_loop().run_in_executor(None, print)", "parallel("),
        ("(lambda open: 1) and open('a')", "read_text"),
    ],
)
def test_what_the_text_does_not_show_is_refused_as_it_runs(tmp_path, expression, fix):
    flow = f"import asyncio, os, time\nfrom pathlib import Path\nasync def main():\n {expression}"
    error = run(tmp_path, flow).error

    assert error.type == "NotAllowed"
    assert fix in error.message
    assert 'flow.py", line 4' in error.traceback
    assert "_sandbox" not in error.traceback


MODELS = """
    from dataclasses import dataclass
    from pydantic import BaseModel
    @dataclass
    class Place:
        line: int
    class Finding(BaseModel):
        place: Place
"""


def test_an_innocent_indirect_import_is_not_refused(tmp_path):
    flow = "from models import Finding\nasync def main(): return Finding(place={'line': '4'})"
    assert result(tmp_path, flow, {"models.py": MODELS}) == {"place": {"line": 4}}


def test_every_violation_is_refused_before_the_start_even_in_a_late_import(tmp_path):
    flow = "import socket\nasync def main():\n    import helper"
    message = refusal(tmp_path, flow, {"helper.py": "def f():\n    return open('a')"})

    first, second = message.splitlines()
    assert "flow.py:1: `socket`" in first
    assert "helper.py:2: `open`" in second
    assert "read_text" in second
