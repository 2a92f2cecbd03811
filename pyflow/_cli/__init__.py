"""The command line: a thin front over `_api`. Each command imports what it needs as it runs."""

import gc
import os
import sys


def main() -> None:
    _fill_closed_streams()
    # Imports make many objects and little garbage, so looking for it often only slows the start.
    gc.set_threshold(50_000)
    try:
        _dispatch()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # Or Python searches every module for garbage as it exits.


def _dispatch() -> None:
    child = None
    runs_a_flow = sys.argv[1:2] in (["run"], ["resume"], ["replay"], ["eval"])
    if runs_a_flow and {"-h", "--help", "--detach"}.isdisjoint(sys.argv):
        # First of all, so that the flow's process boots while this one imports.
        from pyflow._api.sandbox import launch

        child = launch()

    from pyflow._cli.app import app

    app(obj=child, prog_name="pyflow")


def _fill_closed_streams() -> None:
    """After `2>&-`, the next file to be opened would be stderr, and it might be the journal."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
