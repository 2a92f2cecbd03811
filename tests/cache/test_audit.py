"""The audit, night after night, on a copy of click."""

import json
import re
import shutil
from pathlib import Path

import click
import pytest

import pyflow
from pyflow.vendors import Used
from tests.support import reader

EDITED = ("click/core.py", "click/types.py", "click/utils.py")


def auditor(prompt, root, emit):
    """Finds a bug wherever a `TypeError` is raised, and looks at one other file to be sure."""
    emit(Used("read", root / "click/exceptions.py"))
    lines = dict(re.findall(r"^(\d+): (.*)$", prompt, re.M))
    if "A reviewer claims" in prompt:
        return json.dumps({"reason": "I looked.", "reviewer_is_right": True})
    marked = [n for n, line in lines.items() if re.search("raise TypeError|expanduser", line)]
    bugs = [{"problem": lines[n].strip(), "line": int(n), "severity": "low"} for n in marked]
    return json.dumps({"bugs": bugs})


async def audit(project, max_agents=500):
    limits = pyflow.Limits(max_agents=max_agents)
    options = {"args": {"path": "click"}, "vendor": "reader", "cache": True, "limits": limits}
    return await pyflow.run("audit", project=project.root, **options)


@pytest.mark.slow
async def test_each_night_pays_only_for_what_is_new(project, monkeypatch):
    monkeypatch.setattr(reader, "answer", auditor)
    source = Path(click.__file__).parent
    shutil.copytree(source, project.root / "click", ignore=shutil.ignore_patterns("__pycache__"))
    project.commit()
    short = await audit(project, 9)
    assert (short.status, short.calls.live, [*short.artifacts]) == ("braked", 9, ["audit.md"])
    whole = await audit(project)
    assert (whole.status, whole.calls.reused) == ("ok", 9)

    other = project.clone("elsewhere")
    again = await audit(other, 0)
    assert (again.status, again.calls.live, again.result) == ("ok", 0, whole.result)

    for name in EDITED:
        first, _, rest = other.read(name).partition("\n")
        (other.root / name).write_text(f"{first}\nimport this\n{rest}")
    edited = await audit(other)
    assert edited.status == "ok" and 3 <= edited.calls.live <= 4
    assert {each["path"] for each in whole.result["confirmed"]} >= {*EDITED}
    assert edited.result["confirmed"] == [
        {**each, "line": each["line"] + (each["path"] in EDITED)}
        for each in whole.result["confirmed"]
    ]
