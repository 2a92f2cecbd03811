"""The command line: a thin front over `_api`. Each command imports what it needs as it runs."""

import sys


def main() -> None:
    child = None
    if sys.argv[1:2] in (["run"], ["resume"], ["replay"]) and "--help" not in sys.argv:
        # First of all, so that the flow's process boots while this one imports.
        from pyflow._engine.launcher import launch

        child = launch()

    from pyflow._cli.app import app

    app(obj=child, prog_name="pyflow")
