import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from pyflow._base.extras import install_command

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("extra", ["api", "local", "ui", "mcp", "fleet", "otel"])
def test_the_command_installs_what_the_extra_needs_into_this_environment(extra):
    python, *words = shlex.split(install_command(extra))
    assert (python, words[:3]) == (sys.executable, ["-m", "pip", "install"])
    needed = PROJECT["optional-dependencies"][extra]
    assert {Requirement(each).name for each in words[3:]} == {Requirement(n).name for n in needed}


def test_an_environment_without_pip_is_named_to_another_installer(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    words = shlex.split(install_command("ui"))
    assert words[0] in ("pip", "uv") and words[words.index("--python") + 1] == sys.executable
