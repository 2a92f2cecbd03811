"""The routes that list suggestions, take one from anyone, and take the owner's verdict."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from pyflow._api.people import suggestions
from pyflow._api.people.suggestions import Entries, Suggestion
from pyflow._base.protocol import Json
from pyflow._web.endpoint import Visit, missing
from pyflow.errors import UsageError


def listing(visit: Visit, flow: str | None = None) -> Json:
    found = visible(visit, flow).suggestions
    return {"suggestions": [view(visit, each) for each in reversed(found.values())]}


def visible(visit: Visit, flow: str | None = None) -> Entries:
    """What has been said to the flows that the visitor may see."""
    said = suggestions.decisions_of(visit.project, visit.visitor.narrowed(flow))
    if not visit.visitor.is_owner:
        files = {None, *visit.visitor.files}  # A suggestion that names no file goes by its name.
        seen = set(filter(visit.folder_of, {each.run_id for each in said.answers}))
        said.answers = [each for each in said.answers if each.run_id in seen]
        said.suggestions = {id: x for id, x in said.suggestions.items() if x.file in files}
    return said


def view(visit: Visit, suggestion: Suggestion) -> Json:
    """A viewer is told that a suggestion came from inside a run, but not which if it is hidden."""
    run_id = (suggestion.inside_run or "").partition("/")[0]
    hidden = run_id and not visit.visitor.is_owner and not visit.folder_of(run_id)
    return suggestion.to_dict() | ({"inside_run": "unknown"} if hidden else {})


def suggest(
    visit: Visit,
    flow: str,
    text: str,
    reason: str | None = None,
    label: str | None = None,
    on_behalf_of: str | None = None,
    run: str | None = None,
) -> Json:
    """The page names the `run` that it shows, whose flow may share its name with others."""
    return suggestions.suggest(
        visit.project,
        flow,
        text,
        reason=reason,
        label=label,
        on_behalf_of=on_behalf_of,
        file=_file_meant(visit, flow, run) or missing("flow"),
        source="web" if visit.visitor.is_owner else "viewer",
        by=visit.visitor.name,
    ).to_dict()


def _file_meant(visit: Visit, flow: str, run: str | None) -> str | None:
    if run is not None:
        run_dir = visit.folder_of(run)
        return visit.followers.glimpse(run_dir).flow_files[-1] if run_dir else None
    if not visit.visitor.is_owner:
        return min((x for x in visit.visitor.files if Path(x).stem == flow), default=None)
    with suppress(UsageError):
        return suggestions.identify(visit.project, flow)
    return None


def judge(visit: Visit, status: Literal["accepted", "declined"], reason: str | None = None) -> Json:
    judged = suggestions.decide(visit.project, visit.path["id"], status, reason=reason, via="web")
    return judged.to_dict()
