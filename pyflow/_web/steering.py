"""The routes by which the owner stops, kills and resumes a run."""

from pydantic import Field

from pyflow._api import background
from pyflow._base.protocol import Json
from pyflow._web import runs
from pyflow._web.endpoint import Form, Visit
from pyflow.errors import UsageError


class _Resume(Form):
    """Each field is the flag of that name."""

    max_cost: float | None = Field(default=None, ge=0)
    max_agents: int | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, ge=0)
    deadline: float | None = Field(default=None, ge=0)

    def flags(self) -> list[str]:
        given = self.model_dump(exclude_defaults=True)
        return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


def resume(visit: Visit) -> Json:
    return {"status": start_again(visit, *visit.body(_Resume).flags())}


def start_again(visit: Visit, *flags: str) -> str:
    """Start the run's next attempt in a process of its own, and give its status."""
    if _is_hosted(visit):
        raise UsageError(
            "this run has its vendor or limits from a program. "
            "Resume it from there, or without them with `pyflow resume`"
        )
    run_dir = runs.run_folder(visit)
    argv = ["resume", *flags, str(run_dir)]
    return background.start_detached(visit.project, argv, run_dir).status


def stop(visit: Visit) -> Json:
    return {"status": background.stop(runs.run_folder(visit)).status}


def kill(visit: Visit) -> Json:
    if _is_hosted(visit):
        raise UsageError("this run is part of another program, which would be killed with it")
    return {"status": background.kill(runs.run_folder(visit)).status}


def _is_hosted(visit: Visit) -> bool:
    with runs.following(visit) as follower:
        return bool(follower.report.options.get("hosted"))
