"""The routes by which the owner stops, kills, resumes and undoes a run."""

from dataclasses import asdict
from functools import partial

import anyio
from pydantic import Field

from pyflow._api import background
from pyflow._api.preview import preview
from pyflow._api.runs import RunOptions
from pyflow._api.undo import Undone
from pyflow._api.undo import undo as undo_run
from pyflow._base.protocol import Json
from pyflow._web import runs
from pyflow._web.endpoint import Form, Visit
from pyflow.errors import UsageError


class _Choices(Form):
    """Each field is the flag of that name."""

    rewind: bool | None = None
    redo_stale: bool = False


class _Resume(_Choices):
    max_cost: float | None = Field(default=None, ge=0)
    max_agents: int | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, ge=0)
    deadline: float | None = Field(default=None, ge=0)

    def flags(self) -> list[str]:
        given = self.model_dump(exclude_defaults=True)
        return [_flag(name.replace("_", "-"), value) for name, value in given.items()]


def _flag(name: str, value: float | bool) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={value}"


class _Undo(Form):
    call: str | None = None


def resume(visit: Visit) -> Json:
    return {"status": start_again(visit, *visit.body(_Resume).flags())}


def preview_resume(visit: Visit) -> Json:
    chosen = visit.body(_Choices).model_dump(exclude_defaults=True)
    _refuse_to_resume_if_hosted(visit)
    # Meanwhile the journal is locked. Other requests wait, and so do not take the run for live.
    with runs.following(visit) as follower:
        options = RunOptions(project=visit.project, run_dir=follower.run_dir, **chosen)
        return asdict(anyio.run(preview, options))


def preview_undo(visit: Visit) -> Json:
    return asdict(_undo(visit, dry_run=True))


def undo(visit: Visit) -> Json:
    undone = _undo(visit, dry_run=False)
    if undone.problem:
        raise UsageError(undone.problem)
    return asdict(undone)


def _undo(visit: Visit, *, dry_run: bool) -> Undone:
    call = visit.body(_Undo).call
    with runs.following(visit) as follower:
        return anyio.run(partial(undo_run, follower.run_dir, call, dry_run=dry_run))


def start_again(visit: Visit, *flags: str) -> str:
    """Start the run's next attempt in a process of its own, and give its status."""
    _refuse_to_resume_if_hosted(visit)
    run_dir = runs.run_folder(visit)
    argv = ["resume", *flags, str(run_dir)]
    return background.start_detached(visit.project, argv, run_dir).status


def stop(visit: Visit) -> Json:
    return {"status": background.stop(runs.run_folder(visit)).status}


def kill(visit: Visit) -> Json:
    if _is_hosted(visit):
        raise UsageError("this run is part of another program, which would be killed with it")
    return {"status": background.kill(runs.run_folder(visit)).status}


def _refuse_to_resume_if_hosted(visit: Visit) -> None:
    if _is_hosted(visit):
        raise UsageError(
            "this run has its vendor or limits from a program. "
            "Resume it from there, or without them with `pyflow resume`"
        )


def _is_hosted(visit: Visit) -> bool:
    with runs.following(visit) as follower:
        return bool(follower.report.options.get("hosted"))
