"""The pytest plugin. Every test run loads it, so it imports nothing until `flow` is asked for."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pyflow.testing._fixture import FlowFixture

_MODES = ("none", "once", "new_episodes", "rewrite")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pyflow").addoption(
        "--pyflow-record",
        choices=_MODES,
        help="When the flow fixture may call real agents: none (never, the default), once (for a "
        "missing journal), new_episodes (for calls that a journal lacks), rewrite (always).",
    )
    parser.addini("pyflow_record", "The default for --pyflow-record.", default="none")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "pyflow_journal(name=None, *, redact=True): the journal that the flow fixture replays",
    )
    if (mode := _mode(config)) not in _MODES:
        raise pytest.UsageError(f"pyflow_record = {mode!r} is not one of {', '.join(_MODES)}")


def _mode(config: pytest.Config) -> str:
    return str(config.getoption("pyflow_record") or config.getini("pyflow_record"))


@pytest.fixture
def flow(request: pytest.FixtureRequest) -> "FlowFixture":
    """Runs a flow from its recorded journal, or on a fake vendor: `await flow.run(FILE)`."""
    from pyflow.testing._fixture import FlowFixture

    return FlowFixture(request, _mode(request.config))
