"""The routes about runs and their calls."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from pyflow._api import answers, history
from pyflow._api.calls import CallRecord
from pyflow._api.following import Follower
from pyflow._api.reports import RunStatus
from pyflow._base.protocol import Json
from pyflow._web import views
from pyflow._web.endpoint import Form, Visit, missing


class _Listing(Form):
    limit: int = Field(default=50, ge=1, le=500)
    before: str | None = None
    flow: str | None = None
    status: RunStatus | None = None
    parent: str | None = None


class _Since(Form):
    since: str | None = Field(default=None, pattern=r"^[0-9]{1,9}\.[0-9]{1,18}$")
    limit: int = Field(default=2000, ge=1, le=10_000)


class _Search(Form):
    text: str = Field(min_length=1, max_length=200)


class _Log(Form):
    start: int = Field(default=0, ge=0)


def listing(visit: Visit) -> Json:
    asked = visit.query(_Listing)
    flows = visit.visitor.narrowed(asked.flow)
    if asked.parent is not None and folder_of(visit, asked.parent) is None:
        missing("run")
    page = history.list_runs(
        visit.project,
        limit=asked.limit,
        before=asked.before,
        flows=flows,
        parent=asked.parent,
        statuses=asked.status and [asked.status],
    )
    if not visit.visitor.is_owner:
        page = replace(page, runs=[_for_viewer(visit, run) for run in page.runs])
    return page.to_dict()


def _for_viewer(visit: Visit, run: history.Summary) -> history.Summary:
    if folder_of(visit, run.parent) is None:
        run = replace(run, parent=None, parent_call=None, depth=0)
    return replace(run, folder="")


def report(visit: Visit) -> Json:
    visit.query(Form)
    with following(visit) as follower:
        report = follower.report
        if not visit.visitor.is_owner:  # A viewer is not told where the project lies.
            named = [replace(x, path=x.path and Path(x.path).name) for x in report.pending]
            report = replace(report, run_dir="", pending=named)
        return report.to_dict(records=True)


def flows(visit: Visit) -> Json:
    return [flow for flow in history.flows_run(visit.project) if visit.visitor.sees(flow)]


def changes(visit: Visit) -> Json:
    asked = visit.query(_Since)
    with following(visit) as follower:
        run, timeline = follower.report, views.Timeline(follower.report)
        changed, stale = follower.changes(asked.since, asked.limit), {x.id for x in run.stale}
        return {
            **views.run_view(run, timeline),
            "parent": folder_of(visit, run.parent) and run.parent,
            "waiting": waiting_view(visit.path["run"], run.flow, follower.run_dir, run.refusals),
            "records": [
                {**views.call_row(call, run, timeline), "is_stale": call.id in stale}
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


def search(visit: Visit) -> Json:
    text = visit.query(_Search).text
    with following(visit) as follower:
        return [call.id for call in follower.report.records if views.holds(call, text)]


def log(visit: Visit) -> Json:
    start = visit.query(_Log).start
    with following(visit) as follower:
        return views.log_view(follower.report, start)


def output(visit: Visit) -> Json:
    with following(visit) as follower:
        return views.parts_view(views.run_parts(follower.report))


def whole_output(visit: Visit) -> str:
    with following(visit) as follower:
        return _whole(visit, views.run_parts(follower.report))


def call(visit: Visit) -> Json:
    with following(visit) as follower:
        run = follower.report
        return views.call_view(call_of(visit, follower), run, views.Timeline(run))


def whole_part(visit: Visit) -> str:
    with following(visit) as follower:
        return _whole(visit, views.call_parts(call_of(visit, follower)))


def folder_of(visit: Visit, id: str | None) -> Path | None:
    """Where the run with exactly this id lies, if there is one that the visitor may see."""
    if not id or id.startswith(".") or "/" in id or "\0" in id:
        return None
    folder = history.runs_folder(visit.project) / id
    if visit.visitor.is_owner:  # Who is also told what is wrong with a journal that has no header.
        return folder.resolve() if history.has_journal(folder) else None
    flow = history.flow_of(folder)
    return folder.resolve() if flow and visit.visitor.sees(flow) else None


def run_folder(visit: Visit) -> Path:
    return folder_of(visit, visit.path["run"]) or missing("run")


def following(visit: Visit) -> AbstractContextManager[Follower]:
    return visit.followers.caught_up(run_folder(visit))


def call_of(visit: Visit, follower: Follower) -> CallRecord:
    try:
        return follower.report.call(visit.path["call"])
    except KeyError:
        missing("call")


def _whole(visit: Visit, parts: Mapping[str, Json]) -> str:
    if visit.path["part"] not in parts:
        missing("part")
    return views.as_text(parts[visit.path["part"]])
