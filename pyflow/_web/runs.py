"""The routes about runs and their calls."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from pyflow._api import history
from pyflow._api.people import answers
from pyflow._api.reports import RunStatus
from pyflow._base.protocol import Json
from pyflow._web import views
from pyflow._web.endpoint import Visit, missing

_Cursor = Annotated[str, Field(pattern=r"^[0-9]{1,9}\.[0-9]{1,18}$")]


def listing(
    visit: Visit,
    limit: Annotated[int, Field(ge=1, le=500)] = 50,
    before: str | None = None,
    flow: str | None = None,
    status: RunStatus | None = None,
    parent: str | None = None,
) -> Json:
    if parent is not None and visit.folder_of(parent) is None:
        missing("run")
    statuses = status and [status]
    page = visible(visit, flow, limit=limit, before=before, parent=parent, statuses=statuses)
    if not visit.visitor.is_owner:
        page = replace(page, runs=[_for_viewer(visit, run) for run in page.runs])
    return asdict(page)


def visible(visit: Visit, flow: str | None = None, **options: Any) -> history.Page:
    """A page of the runs that the visitor may see."""
    only = None if visit.visitor.is_owner else visit.folder_of
    flows = visit.visitor.narrowed(flow)
    return history.list_runs(visit.project, flows=flows, only=only, **options)


def _for_viewer(visit: Visit, run: history.Summary) -> history.Summary:
    if visit.folder_of(run.parent) is None:
        run = replace(run, parent=None, parent_call=None, depth=0)
    return replace(run, folder="")


def report(visit: Visit) -> Json:
    with visit.run() as report:
        if not visit.visitor.is_owner:  # A viewer is not told where the project lies.
            named = [replace(x, path=x.path and Path(x.path).name) for x in report.pending]
            report = replace(report, run_dir="", pending=named)
        return report.to_dict(records=True)


def flows(visit: Visit) -> Json:
    every, is_owner = history.flows_run(visit.project), visit.visitor.is_owner
    return [flow for flow in every if is_owner or visible(visit, flow, limit=1).runs]


def changes(visit: Visit, since: _Cursor | None = None, limit: PositiveInt = 2000) -> Json:
    with visit.followers.caught_up(visit.run_dir) as follower:
        run, timeline = follower.report, views.Timeline(follower.report)
        changed, stale = follower.changes(since, limit), {x.id for x in run.stale}
        return {
            **views.run_view(run, timeline),
            "parent": visit.folder_of(run.parent) and run.parent,
            "waiting": waiting_view(visit.path["run"], run.flow, visit.run_dir, run.refusals),
            "records": [
                {**views.call_row(call, timeline), "is_stale": call.id in stale}
                for call in changed.records
            ],
            "files_version": follower.files_changed_at,
            "cursor": changed.cursor,
            "fresh": changed.fresh,
            "has_more": changed.has_more,
        }


def waiting_view(
    run_id: str, flow: str, run_dir: Path, refusals: Mapping[str, str | None]
) -> list[Json]:
    """How each open question stands. It is `answered` while an answer waits for the run."""
    return [
        {
            "run_id": run_id,
            "flow": flow,
            "id": id,
            "answered": answers.is_answered(run_dir, id),
            "refused": refused,
        }
        for id, refused in refusals.items()
    ]


def search(visit: Visit, text: Annotated[str, Field(min_length=1, max_length=200)]) -> Json:
    with visit.run() as run:
        texts = {call.id: views.searchable(call) for call in run.records}
    wanted = text.casefold()  # A viewer must not be able to spell out what is hidden.
    seen = visit.as_seen(texts).items()
    return [id for id, parts in seen if any(wanted in x.casefold() for x in parts)]


def log(visit: Visit, start: NonNegativeInt = 0) -> Json:
    with visit.run() as run:
        return views.log_view(run, start)


def output(visit: Visit) -> Json:
    with visit.run() as run:
        return views.parts_view(views.run_parts(run))


def whole_output(visit: Visit) -> str:
    with visit.run() as run:
        return _whole(visit, views.run_parts(run))


def call(visit: Visit) -> Json:
    with visit.run() as run:
        return views.call_view(visit.call_in(run), run, views.Timeline(run))


def whole_part(visit: Visit) -> str:
    with visit.run() as run:
        return _whole(visit, views.call_parts(visit.call_in(run)))


def _whole(visit: Visit, parts: Mapping[str, Json]) -> str:
    if visit.path["part"] not in parts:
        missing("part")
    return views.as_text(parts[visit.path["part"]])
