"""A vendor that the plugin takes for a real one, and a pytest inside this one."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path

import pytest

import pyflow._api.recording  # noqa: F401  pytester forgets what is first imported during a test.
from pyflow.testing import FakeVendor


def real(reply):
    """Like a paid vendor in all that the plugin can see."""
    vendor = FakeVendor(reply)
    vendor.capabilities = replace(vendor.capabilities, simulated=False)
    return vendor


def run_pytest(*args):
    """Run pytest on the current folder, in this process.

    pytester's way forgets every module that the run imported, after which their classes exist
    twice and pyflow starts another fork server. This forgets only the folder's own.
    """
    folder, path, said = str(Path.cwd()), sys.path[:], io.StringIO()
    options = "-p", "no:cacheprovider", "-p", "no:unraisableexception", f"--basetemp={folder}-tmp"
    try:
        with redirect_stdout(said), redirect_stderr(said):
            exit_code = pytest.main([*options, *map(str, args)])
    finally:
        sys.path[:] = path
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__file__", "")).startswith(folder):
                del sys.modules[name]
    print(said.getvalue())
    return pytest.RunResult(exit_code, said.getvalue().splitlines(), [], 0)
