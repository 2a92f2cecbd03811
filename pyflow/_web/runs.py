"""The routes about runs and their calls."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from pydantic import Field
from starlette.responses import Response

from pyflow._api import background, history
from pyflow._api.calls import CallRecord
from pyflow._api.following import Follower
from pyflow._base.protocol import Json
from pyflow._web import views
from pyflow._web.endpoint import Form, Visit, missing
from pyflow.errors import UsageError


class _Listing(Form):
    limit: int = Field(default=50, ge=1, le=500)
    before: str | None = None
    flow: str | None = None
    parent: str | None = None


class _Since(Form):
    since: str | None = Field(default=None, pattern=r"^[0-9]{1,9}\.[0-9]{1,18}$")
    limit: int = Field(default=2000, ge=1, le=10_000)


def listing(visit: Visit) -> Json:
    asked = visit.query(_Listing)
    flows = visit.visitor.narrowed(asked.flow)
    if asked.parent is not None and folder_of(visit, asked.parent) is None:
        missing("run")
    page = history.list_runs(
        visit.project, limit=asked.limit, before=asked.before, flows=flows, parent=asked.parent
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


def changes(visit: Visit) -> Json:
    asked = visit.query(_Since)
    with following(visit) as follower:
        run, timeline = follower.report, views.Timeline(follower.report)
        changed = follower.changes(asked.since, asked.limit)
        return {
            **views.run_view(run, timeline),
            "parent": folder_of(visit, run.parent) and run.parent,
            "records": [views.call_row(record, timeline) for record in changed.records],
            "cursor": changed.cursor,
            "fresh": changed.fresh,
            "has_more": changed.has_more,
        }


def output(visit: Visit) -> Json:
    with following(visit) as follower:
        parts = views.run_parts(follower.report)
        return {"parts": views.all_clipped(parts), "log": views.log_view(follower.report)}


def whole_output(visit: Visit) -> Response:
    with following(visit) as follower:
        return _whole(visit, views.run_parts(follower.report))


def call(visit: Visit) -> Json:
    with following(visit) as follower:
        timeline = views.Timeline(follower.report)
        return views.call_view(_record(visit, follower), timeline)


def whole_part(visit: Visit) -> Response:
    with following(visit) as follower:
        return _whole(visit, views.call_parts(_record(visit, follower)))


def resume(visit: Visit) -> Json:
    """Start the run's next attempt in a process of its own."""
    with following(visit) as follower:
        run_dir, hosted = follower.run_dir, follower.report.options.get("hosted")
    if hosted:
        raise UsageError(
            "this run has its vendor or limits from a program. "
            "Resume it from there, or without them with `pyflow resume`"
        )
    started = background.start_detached(visit.project, ["resume", str(run_dir)], run_dir)
    return {"status": started.status}


def stop(visit: Visit) -> Json:
    return {"status": background.stop(run_folder(visit)).status}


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


def _record(visit: Visit, follower: Follower) -> CallRecord:
    try:
        return follower.report.call(visit.path["call"])
    except KeyError:
        missing("call")


def _whole(visit: Visit, parts: Mapping[str, str]) -> Response:
    if visit.path["part"] not in parts:
        missing("part")
    return Response(parts[visit.path["part"]].encode(errors="replace"), media_type="text/plain")
