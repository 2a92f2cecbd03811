"""Parents and children: a run that an agent starts is a child of that agent's call."""

import os
from pathlib import Path
from typing import Any

from pyflow._journal import file
from pyflow._journal.fold import Run
from pyflow._store.places import project_of_worktrees, runs_folder
from pyflow.errors import UsageError

VARIABLE = "PYFLOW_PARENT"


def parent_of(project: Path, named: str | None, max_depth: int) -> dict[str, Any]:
    """A new run's `parent` run, `parent_call` and `depth`. `named` is `RUN` or `RUN/CALL`."""
    text = (os.environ.get(VARIABLE, "") if named is None else named).strip()
    if not text:
        return {"parent": None, "parent_call": None, "depth": 0}
    run_id, _, call_id = text.partition("/")
    journal = runs_folder(main_checkout(project)) / run_id / file.NAME
    run = file.read(journal) if run_id != ".." and os.path.isfile(journal) else None
    # One message for both, so that it does not tell what other projects hold.
    if run is None or (call_id and call_id not in run.records):
        raise UsageError(
            f"the parent {text!r} is not a run of this project. "
            f"Correct --parent or {VARIABLE}, or leave it blank"
        )
    depth = (run.header.depth or 0) + 1
    deepest = min(max_depth, run.last.limits.get("max_depth", max_depth))
    if depth > deepest:
        raise UsageError(
            f"this run would be nested {depth} deep in other runs, and the limit is {deepest}. "
            "Raise max_depth under [limits] if that is meant"
        )
    return {"parent": run.id, "parent_call": call_id or _likely_call(run), "depth": depth}


def main_checkout(project: Path) -> Path:
    """The project itself; or, for one of its runs' worktrees, the project that it came from."""
    for folder in project.parents:
        if "worktrees" in folder.parts[-2:] and (owner := project_of_worktrees(folder)):
            return owner
    return project


def _likely_call(run: Run) -> str | None:
    """Guess the parent call. An agent's process serves many, so it names only the run."""
    running = [record for record in run.last.records if record.status == "running"]
    running = [record for record in running if "pyflow" in record.doing] or running
    return running[0].id if len(running) == 1 else None
