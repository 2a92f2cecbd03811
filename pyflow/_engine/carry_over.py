"""What a resume takes from earlier attempts, where the person may expect something else."""

import os
from pathlib import Path

from pyflow._base.config import find_project
from pyflow._base.text import count
from pyflow._engine import argument_files
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.options import RunOptions
from pyflow._journal.fold import Run
from pyflow._store import places
from pyflow.errors import UsageError


def project_of(options: RunOptions, run: Run) -> Path:
    """The project that an attempt works in."""
    if options.project is not None:
        if not options.project.is_dir():
            raise UsageError(f"the project {options.project} is not a folder")
        return options.project.resolve()
    if not run.id or options.run_dir is None:
        return find_project()
    run_dir = options.run_dir.resolve()
    # By where the run lies, if that tells: the project may have moved since.
    if around := places.project_around(run_dir):
        project = around
    elif os.path.isdir(run.header.project or ""):
        project = run.project.resolve()
    else:
        return find_project()
    if other := _other_project_meant(options, run.id, run_dir, project):
        raise UsageError(
            f"the run in {options.run_dir} belongs to {project}, and would read and write there. "
            "Resume it from that folder, or start a new run. To go on with it here, move it, in "
            f"place of any link there, to {places.runs_folder(other) / run.id}"
        )
    return project


def _other_project_meant(
    options: RunOptions, run_id: str, run_dir: Path, project: Path
) -> Path | None:
    """The current folder's project, if the request reads as one for it and not for `project`."""
    here, flow = find_project(), options.flow
    if here.is_relative_to(project):
        return None
    if isinstance(flow, str | os.PathLike):
        return None if Path(flow).resolve().is_relative_to(project) else here
    if (places.runs_folder(here) / run_id).resolve() == run_dir:
        return here  # The link to it came along with a copy of the project.
    return here if run_dir.is_relative_to(here) and not project.is_relative_to(here) else None


def warnings(options: RunOptions, config: ResolvedConfig, run: Run) -> list[str]:
    """What a resume keeps that the person may not expect. `run.last` is the earlier attempt."""
    said = argument_files.warnings(config)
    # `resume` says that it goes on. `run` with other arguments can pass for a fresh start.
    if options.flow and config.args != run.last.args:
        if left_out := _left_out(options, run):
            said.append(f"it keeps the arguments that were left out: {', '.join(left_out)}")
        if run.agents:
            spent = f"{count(run.agents, 'agent call')}, ${run.cost.usd:.2f}"
            said.append(
                f"it keeps its earlier options, and what it has spent counts toward its limits "
                f"({spent}). To start afresh, use another folder"
            )
    return said


def _left_out(options: RunOptions, run: Run) -> list[str]:
    kept = run.last.args if options.args is None else {}
    return [name for name in kept if name not in options.typed_args]


def drop_outdated_answers(
    options: RunOptions, config: ResolvedConfig, run: Run, moment: int
) -> None:
    """An earlier answer is not for an edit since `moment`, unless a second question is open."""
    if options.rewind:
        config.flags["rewind_up_to"] = len(run.files.steps)
    logs, before = run.files.trees.values(), run.last
    is_edited = any(log.edited_since(moment) for log in logs)
    is_same_flow = before.program and before.program["modules"] == config.program["modules"]
    if before.ending.stale or (is_same_flow and before.args == config.args and not is_edited):
        return
    if not (options.redo_stale or options.keep_stale):
        config.flags.pop("stale", None)
    if options.rewind is None:
        config.flags.pop("rewind", None)
