"""The routes by which the owner stops, kills, resumes and undoes a run."""

import glob
import hashlib
from dataclasses import asdict, replace
from functools import partial
from typing import Literal

import anyio
from starlette.exceptions import HTTPException

from pyflow._api import background
from pyflow._api.foresight import in_words
from pyflow._api.preview import preview
from pyflow._api.runs import RunOptions, answered
from pyflow._api.undo import Undone
from pyflow._api.undo import undo as undo_run
from pyflow._base.protocol import Json, encode
from pyflow._web.endpoint import Visit
from pyflow.errors import UsageError

_Answers = dict[Literal["stale", "rewind"], str]
"""For each of a resume's questions, the flag that was chosen."""
_Limits = dict[Literal["max_cost", "max_agents", "max_tokens", "deadline"], int | float]


def resume(
    visit: Visit,
    answers: _Answers | None = None,
    seen: str | None = None,
    limits: _Limits | None = None,
) -> Json:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (limits or {}).items()]
    if answers:  # A flag answers for whatever is stale by then, seen or not.
        foreseen = preview_resume(visit, answers)
        if foreseen["digest"] != seen:
            raise HTTPException(409, "the files have changed, and so has the question")
        flags += foreseen["flags"]
    return {"status": start_again(visit, *flags)}


def preview_resume(visit: Visit, answers: _Answers | None = None) -> dict[str, Json]:
    """What a resume would ask, and do with the answers. One may bring up the other question."""
    _refuse_to_resume_if_hosted(visit)
    questions: dict[str, Json] = {}
    flags: list[str] = []
    # Meanwhile the journal is locked. Other requests wait, and so do not take the run for live.
    with visit.run() as run:
        options = RunOptions(project=visit.project, run_dir=visit.run_dir)
        while True:
            found = anyio.run(preview, options)
            asking = replace(run, stale=[each for each in found.stale if each.flags])
            questions |= {each.kind: asdict(each) for each in asking.questions}
            offered = {flag for question in questions.values() for flag in question["flags"]}
            unused = [x for x in (answers or {}).values() if x in offered and x not in flags]
            if not unused:
                break
            flags.append(unused[0])
            options = answered(options, visit.run_dir, unused[0])
    digest = hashlib.sha256(encode(questions)).hexdigest()
    return {
        **asdict(found),
        "would_cost": found.estimate and in_words(found.estimate),
        "questions": [*questions.values()],
        "flags": flags,
        "digest": digest,
    }


def preview_undo(
    visit: Visit, call: str | None = None, keep: tuple[str, ...] = (), yes: bool = False
) -> Json:
    return asdict(_undo(visit, call, keep, yes=yes, dry_run=True))


def undo(
    visit: Visit, call: str | None = None, keep: tuple[str, ...] = (), yes: bool = False
) -> Json:
    undone = _undo(visit, call, keep, yes=yes, dry_run=False)
    if undone.problem:
        raise UsageError(undone.problem)
    return asdict(undone)


def _undo(
    visit: Visit, call: str | None, keep: tuple[str, ...], *, yes: bool, dry_run: bool
) -> Undone:
    chosen = partial(undo_run, keep=[*map(glob.escape, keep)], yes=yes, dry_run=dry_run)
    with visit.run():
        return anyio.run(chosen, visit.run_dir, call)


def start_again(visit: Visit, *flags: str) -> str:
    """Start the run's next attempt in a process of its own, and give its status."""
    _refuse_to_resume_if_hosted(visit)
    argv = ["resume", *flags, str(visit.run_dir)]
    return background.start_detached(visit.project, argv, visit.run_dir).status


def stop(visit: Visit) -> Json:
    return {"status": background.stop(visit.run_dir).status}


def kill(visit: Visit) -> Json:
    if _is_hosted(visit):
        raise UsageError("this run is part of another program, which would be killed with it")
    return {"status": background.kill(visit.run_dir).status}


def _refuse_to_resume_if_hosted(visit: Visit) -> None:
    if _is_hosted(visit):
        raise UsageError(
            "this run has its vendor or limits from a program. "
            "Resume it from there, or without them with `pyflow resume`"
        )


def _is_hosted(visit: Visit) -> bool:
    with visit.run() as run:
        return bool(run.options.get("hosted"))
