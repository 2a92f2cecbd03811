"""The worked example of docs/architecture.md, applied to a copy of the package."""

import os
import shutil

import pytest

from tests.support.pages import ROOT, Page


@pytest.mark.slow
def test_a_stub_an_effect_and_a_line_make_a_primitive(project, tmp_path):
    copy = tmp_path / "copy"
    shutil.copytree(ROOT / "pyflow", copy / "pyflow")
    for block in Page(ROOT / "docs/architecture.md").blocks:
        if block.language == "diff":
            name, *lines = block.code.splitlines()
            with (copy / name.removeprefix("+++ ")).open("a") as file:
                file.writelines(f"{line[1:]}\n" for line in lines)
    exports = copy / "pyflow/__init__.py"
    exports.write_text(
        exports.read_text().replace('"Worktree command', '"size_of Worktree command')
    )

    def cli(*args):
        return project.cli(*args, env=os.environ | {"PYTHONPATH": str(copy)})

    project.flow("async def main(): return await size_of('a.txt')")
    project.write("a.txt", "seven b")
    assert cli("run", "flow.py").json["result"] == 7
    (project.root / "a.txt").unlink()
    assert cli("resume").json["result"] == cli("replay").json["result"] == 7
    assert "size of a.txt" in cli("show").stdout
