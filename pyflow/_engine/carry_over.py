"""What a resume takes from earlier attempts, where the person may expect something else."""

import os
import shlex
from hashlib import sha256
from pathlib import Path

from pyflow._base.config import find_project
from pyflow._base.text import count, read_input
from pyflow._engine.config import ResolvedConfig, shown_path
from pyflow._engine.options import RunOptions
from pyflow._journal.fold import Run
from pyflow._store import places
from pyflow.errors import UsageError

_FILES = "arg_files"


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
    if len(above := run_dir.parents) > 2 and above[0] == places.runs_folder(above[2]):
        project = above[2]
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


def note_argument_files(options: RunOptions, config: ResolvedConfig) -> None:
    """Keep in the flags the path and digest of each file that an argument now comes from."""
    earlier = config.flags.pop(_FILES, {})
    kept = earlier.keys() - options.typed_args.keys() if options.args is None else ()
    files = {name: earlier[name] for name in sorted(kept)}
    for name, path in options.arg_files.items():
        # Such a name as /dev/stdin means another file in each process.
        if not path.is_relative_to("/dev") and (digest := _digest(path)):
            files[name] = shown_path(path, config.project), digest
    if files:
        config.flags[_FILES] = files


def warnings(options: RunOptions, config: ResolvedConfig, run: Run) -> list[str]:
    """What a resume keeps that the person may not expect. `run.last` is the earlier attempt."""
    said = []
    for name, (path, digest) in config.flags.get(_FILES, {}).items():
        if _digest(config.project / path) not in (digest, None):
            flag = shlex.join(["--arg", f"{name}=@{path}"] if name else ["--args", f"@{path}"])
            said.append(f"{path} has changed, and the run keeps its old text. For the new: {flag}")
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


def _digest(path: Path) -> str | None:
    """None if there is nothing to compare: the file is gone, or was a pipe."""
    try:
        return sha256(read_input(path).encode()).hexdigest()[:16] if path.is_file() else None
    except (UsageError, OSError):
        return None
