"""Writing a flow to a folder and running it, for the tests of the sandbox."""

from textwrap import dedent

import pytest

import pyflow


def write(folder, source, siblings=None):
    """Write flow.py, and `siblings` by their paths, and give the flow's path."""
    for name, text in {"flow.py": source, **(siblings or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text).lstrip("\n"), encoding="utf-8")
    return folder / "flow.py"


def run(folder, flow, siblings=None, **options):
    """The report of a flow given as source text, a path or a function."""
    if isinstance(flow, str):
        flow = write(folder, flow, siblings)
    return pyflow.run_sync(flow, project=folder, **options)


def result(folder, flow, siblings=None, **options):
    report = run(folder, flow, siblings, **options)
    assert report.status == "ok", report.error
    return report.result


def refusal(folder, flow, siblings=None):
    """The message with which the flow is refused before it starts."""
    with pytest.raises(pyflow.UsageError) as caught:
        run(folder, flow, siblings)
    return str(caught.value)
