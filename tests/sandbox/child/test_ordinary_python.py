"""Ordinary Python gives the same result in the confined child as in plain CPython."""

import json
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

from pyflow._sandbox import launcher
from pyflow._sandbox.child import library
from tests.sandbox.child.running import result, write

_, *PIECES = re.split(r"(?m)^### (\w+)\n", Path(__file__).with_name("snippets.txt").read_text())
SNIPPETS = {f"s_{name}": text for name, text in zip(PIECES[::2], PIECES[1::2], strict=True)}
if sys.version_info >= (3, 12):
    SNIPPETS["s_type_parameters"] = (
        "type Pair[T] = tuple[T, T]\ndef first[T, *Ts, **P](x: T): ...\n"
        "result = Pair[int], first.__type_params__"
    )
if sys.version_info >= (3, 14):
    SNIPPETS["s_template_strings"] = "result = t'a{1}'.values"

STEP = """
    try:
        import {0}
        results["{0}"] = repr(await {0}.run() if hasattr({0}, "run") else {0}.result)
    except Exception:
        results["{0}"] = traceback.format_exc()
"""
FLOW = "import traceback\nasync def main():\n    results = {{}}{}    return results\n".format(
    "".join(map(STEP.format, SNIPPETS))
)


@pytest.fixture
def cold(monkeypatch):
    """The fork server has imported everything, which would hide what the preload misses."""
    monkeypatch.setattr(launcher, "_Forked", launcher._Fresh)


def test_snippets_behave_as_in_cpython(tmp_path, cold):
    flow = write(tmp_path, FLOW, {f"{name}.py": text for name, text in SNIPPETS.items()})
    plainly = "import asyncio, json, flow; print(json.dumps(asyncio.run(flow.main())))"
    printed = subprocess.check_output([sys.executable, "-Wignore", "-c", plainly], cwd=tmp_path)
    expected = json.loads(printed)

    assert len(expected) >= 60
    assert [text for text in expected.values() if text.startswith("Traceback")] == []
    assert result(tmp_path, flow) == expected


def test_every_listed_module_can_be_imported_behind_the_walls(tmp_path, cold):
    names = sorted(library.STANDARD & sys.stdlib_module_names | library.PACKAGES)
    flow = f"""
        import {", ".join(names)}
        async def main():
            for name in pydantic.__all__:
                getattr(pydantic, name)
            return [module.__name__ for module in ({", ".join(names)})]
    """
    assert result(tmp_path, flow) == names


def test_pydantic_takes_the_typed_dict_of_typing(tmp_path):
    flow = """
        from typing import TypedDict
        from pydantic import TypeAdapter
        class Row(TypedDict):
            line: int
        async def main():
            return TypeAdapter(Row).validate_python({"line": "3"})
    """
    assert result(tmp_path, flow) == {"line": 3}


def test_the_manual_lists_every_module_that_a_flow_can_import():
    manual = (Path(__file__).parents[3] / "docs/security.md").read_text()
    listed = manual.partition("## What a flow can import")[2].partition("Only their")[0]
    assert set(re.findall(r"`(\w+)`", listed)) == library.IMPORTABLE


def test_time_zones_are_tzdatas_and_any_other_name_is_not_found(tmp_path):
    flow = """
        import zoneinfo
        def found(key):
            try:
                return zoneinfo.ZoneInfo(key).key
            except zoneinfo.ZoneInfoNotFoundError:
                return None
        async def main():
            keys = "America/Argentina/Salta", "UTC", "America", "America/Nowhere", "Not/Here"
            return [found(key) for key in keys], sorted(zoneinfo.available_timezones())
    """
    found, available = result(tmp_path, flow)
    assert found == ["America/Argentina/Salta", "UTC", None, None, None]
    assert available == sorted((files("tzdata") / "zones").read_text().split())
