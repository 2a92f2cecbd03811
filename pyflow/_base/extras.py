"""Advice on installing one of pyflow's extras."""

import shlex
import sys
from importlib.util import find_spec


def install_command(extra: str) -> str:
    """A command that adds `extra` to the environment that pyflow is running in.

    It names what the extra needs. pyflow itself is on no index, and its clone may be gone.
    """
    from importlib.metadata import distribution  # Slow to import, and seldom needed.

    installed = distribution("pyflow-agents")
    declared = (each.replace('"', "'").partition(";") for each in installed.requires or ())
    needed = [name.strip() for name, _, marker in declared if f"extra == '{extra}'" in marker]
    if find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    elif (installed.read_text("INSTALLER") or "").strip() == "uv":
        installer = ["uv", "pip", "install", "--python", sys.executable]
    else:
        installer = ["pip", "--python", sys.executable, "install"]
    return shlex.join([*installer, *needed])
