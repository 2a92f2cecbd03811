"""Run many coding agents from a small, sandboxed, replayable Python flow."""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` would be most of this module's cost.
if TYPE_CHECKING:
    from pyflow._api.entry import run, run_sync
    from pyflow._api.reports import Report
    from pyflow._base.config import Limits
    from pyflow._sandbox.flow.agents import Session, agent, session
    from pyflow._sandbox.flow.fanout import Outcome, parallel, pipeline
    from pyflow._sandbox.flow.people import ask, checkpoint
    from pyflow._sandbox.flow.project import (
        Worktree,
        command,
        glob,
        read_text,
        worktree,
        write_text,
    )
    from pyflow._sandbox.flow.reviews import Verdict
    from pyflow._sandbox.flow.status import (
        Budget,
        Checkout,
        artifact,
        budget,
        checkout,
        log,
        phase,
        usage,
    )
    from pyflow._sandbox.flow.subflows import subflow
    from pyflow.errors import (
        AgentError,
        BrakeError,
        CommandError,
        CommandResult,
        FileError,
        FlowError,
        Incomplete,
        MergeConflict,
        NotAllowed,
        Rejected,
        UsageError,
    )

__all__ = [
    "AgentError",
    "BrakeError",
    "Budget",
    "Checkout",
    "CommandError",
    "CommandResult",
    "FileError",
    "FlowError",
    "Incomplete",
    "Limits",
    "MergeConflict",
    "NotAllowed",
    "Outcome",
    "Rejected",
    "Report",
    "Session",
    "UsageError",
    "Verdict",
    "Worktree",
    "agent",
    "artifact",
    "ask",
    "budget",
    "checkout",
    "checkpoint",
    "command",
    "glob",
    "log",
    "parallel",
    "phase",
    "pipeline",
    "read_text",
    "run",
    "run_sync",
    "session",
    "subflow",
    "usage",
    "worktree",
    "write_text",
]

_FOR_FLOWS = {
    name: module
    for module, names in {
        "_sandbox.flow.agents": "Session agent session",
        "_sandbox.flow.fanout": "Outcome parallel pipeline",
        "_sandbox.flow.people": "ask checkpoint",
        "_sandbox.flow.project": "Worktree command glob read_text worktree write_text",
        "_sandbox.flow.reviews": "Verdict",
        "_sandbox.flow.status": "Budget Checkout artifact budget checkout log phase usage",
        "_sandbox.flow.subflows": "subflow",
        "errors": "AgentError BrakeError CommandError CommandResult FileError FlowError "
        "Incomplete MergeConflict NotAllowed Rejected UsageError",
    }.items()
    for name in names.split()
}
_FOR_HOSTS = {
    "Limits": "_base.config",
    "Report": "_api.reports",
    "run": "_api.entry",
    "run_sync": "_api.entry",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        module = _FOR_FLOWS.get(name) or _FOR_HOSTS.get(name)
        if module is None:
            raise AttributeError(f"module 'pyflow' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"pyflow.{module}"), name)
        return value

    def __dir__():
        return __all__
