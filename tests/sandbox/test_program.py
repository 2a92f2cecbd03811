"""Gathering a flow, from a file or a function, into plain data."""

import functools
import json
import os
import subprocess
import threading
import time
from dataclasses import dataclass
from enum import Enum
from os import environ
from pathlib import Path
from typing import TypedDict

import pytest
from pydantic import BaseModel, TypeAdapter, field_validator

import pyflow
from pyflow._sandbox.program import from_file, from_function
from pyflow.errors import UsageError
from tests.sandbox.child.running import result, run, write


def test_only_imported_siblings_are_gathered_and_none_is_run(tmp_path):
    flow = """
        import a, json
        async def main():
            from kit import part
        if __name__ == "__main__":
            import unused
    """
    mark = f"open({str(tmp_path / 'ran')!r}, 'w')"
    siblings = {"a.py": "import b", "b.py": f"import a\n{mark}", "unused.py": "", "json.py": ""}
    siblings |= {"kit/__init__.py": "", "kit/part.py": "from . import near", "kit/near.py": ""}
    program = from_file(write(tmp_path, flow, siblings))

    assert set(program["modules"]) == {"flow", "a", "b", "kit", "kit.part", "kit.near"}
    assert json.loads(json.dumps(program)) == program
    assert not (tmp_path / "ran").exists()


def test_nothing_above_the_flows_folder_is_gathered(tmp_path):
    (tmp_path / "above.py").touch()
    program = from_file(write(tmp_path / "flows", "from .. import above"))
    assert list(program["modules"]) == ["flow"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"\0\1\2\xff", "binary"), (b"#" * ((1 << 20) + 1), "1 MiB")],
    ids=["missing", "binary", "large"],
)
def test_a_file_that_is_no_source_is_refused_by_name(tmp_path, content, cause):
    if content:
        (tmp_path / "flow.py").write_bytes(content)
    with pytest.raises(UsageError, match=rf"flow\.py.*{cause}"):
        from_file(tmp_path / "flow.py")


class Level(Enum):
    HIGH = "high"


@dataclass
class Place:
    line: int
    level: "Level"


class Finding(BaseModel):
    place: Place
    text: str

    @field_validator("text")
    @classmethod
    def _tidy(cls, text):
        return shout(text)


class Numbered(TypedDict):
    line: int


class Row(Numbered, total=False):
    text: str


class Tree(BaseModel):
    children: "list[Tree | Leaf]"


class Leaf(BaseModel):
    n: int


def shout(text):
    return text.upper()


def test_an_inline_flow_takes_its_helpers_classes_and_closure(tmp_path):
    suffix = "!"

    async def flow():
        import re

        place = TypeAdapter(Place).validate_python({"line": "1", "level": "high"})
        pyflow.log("on the way")
        return Finding(place=place, text=re.sub("a", "b", os.path.join("a", suffix)))

    assert result(tmp_path, flow) == {"place": {"line": 1, "level": "high"}, "text": "B/!"}


def test_string_annotations_of_an_inline_flow_validate_its_arguments(tmp_path):
    async def flow(places: "list[Place]"):
        return places[0].level.name

    assert result(tmp_path, flow, args={"places": [{"line": 1, "level": "high"}]}) == "HIGH"


def test_pydantic_takes_an_inline_flows_typed_dict(tmp_path):
    async def flow():
        return TypeAdapter(Row).validate_python({"line": "1"})

    assert result(tmp_path, flow) == {"line": 1}


def test_a_model_with_forward_references_travels(tmp_path):
    async def flow():
        return Tree(children=[{"n": "1"}])

    assert result(tmp_path, flow) == {"children": [{"n": 1}]}


def test_a_local_model_leaves_the_tests_other_locals_behind(tmp_path, monkeypatch):
    lock = threading.Lock()

    class Local(BaseModel):
        n: int

    async def flow():
        return Local(n="2")

    with lock:
        assert result(tmp_path, flow) == {"n": 2}


def test_a_flow_from_an_installed_package_takes_that_package_along(tmp_path, monkeypatch):
    sources = {"installed.py": "def two(): return 2\nasync def flow(): return two()"}
    monkeypatch.syspath_prepend(write(tmp_path / "site-packages", "", sources).parent)
    import installed

    assert result(tmp_path, installed.flow) == 2


def test_a_partial_is_a_flow(tmp_path):
    async def flow(a, b=1):
        return a + b

    assert result(tmp_path, functools.partial(flow, 2)) == 3


def test_an_assert_in_an_inline_flow_shows_its_values_and_its_line(tmp_path):
    async def flow():
        share = "50%"
        assert share and len(share) == 3
        assert share == "all", "too few"

    error = run(tmp_path, flow).error
    assert error.type == "AssertionError"
    assert "too few" in error.message
    assert "'50%' == 'all'" in error.message
    assert 'assert share == "all", "too few"' in error.traceback


async def opens():
    return open("a")


async def sleeps():
    time.sleep(1)


async def spawns():
    subprocess.run(["true"])


async def leaks():
    return environ["HOME"]


async def expects():
    pytest.fail("no")


@pytest.mark.parametrize(
    ("flow", "cause"),
    [
        (opens, r"test_program.py:\d+: `open`.*read_text"),
        (sleeps, r"test_program.py:\d+: `time.sleep`"),
        (spawns, r"test_program.py:\d+: .*`subprocess`.*command"),
        (leaks, r"test_program.py:\d+: .*`os.*environ"),
        (expects, r"`expects` refers to .*`pytest` is not among"),
        (shout, "async def"),
    ],
)
def test_what_an_inline_flow_cannot_take_is_refused_with_the_cause(flow, cause):
    with pytest.raises(UsageError, match=cause):
        from_function(flow)


def test_an_object_that_cannot_be_copied_is_refused():
    numbers = (n for n in range(3))

    async def flow():
        return next(numbers)

    with pytest.raises(UsageError, match=r"`flow` refers to .*generator"):
        from_function(flow)


def test_an_inline_flow_meets_the_run_time_guards(tmp_path):
    async def reads():
        return Path("a").read_text()

    async def looks():
        return [os][0].getenv("HOME")

    assert "await read_text(" in run(tmp_path, reads).error.message
    assert "argument of `main`" in run(tmp_path, looks).error.message


def capturing(value):
    async def flow():
        return Finding, Level.HIGH, {"a", "b", "c"}, value

    return flow


def test_an_inline_program_shows_no_captured_value_and_no_other_line():
    modules = json.dumps(from_function(capturing("hun" + "ter2"))["modules"])
    assert "return Finding, Level.HIGH" in modules
    assert "hunter2" not in modules
    assert "def test_" not in modules
