"""The routes that list suggestions, take one from anyone, and take the owner's verdict."""

from typing import Literal

from pyflow._api import suggestions
from pyflow._api.suggestions import Suggestion
from pyflow._base.protocol import Json
from pyflow._web import runs
from pyflow._web.endpoint import Form, Visit, missing
from pyflow.errors import UsageError


class _Listing(Form):
    flow: str | None = None


class _Suggestion(Form):
    flow: str
    text: str
    reason: str | None = None
    label: str | None = None
    on_behalf_of: str | None = None


class _Verdict(Form):
    status: Literal["accepted", "declined"]
    reason: str | None = None


def listing(visit: Visit) -> Json:
    flows = visit.visitor.narrowed(visit.query(_Listing).flow)
    found = suggestions.decisions_of(visit.project, flows).suggestions
    return {"suggestions": [view(visit, each) for each in reversed(found.values())]}


def view(visit: Visit, suggestion: Suggestion) -> Json:
    """A viewer is told that a suggestion came from inside a run, but not which if it is hidden."""
    run_id = (suggestion.inside_run or "").partition("/")[0]
    hidden = run_id and not visit.visitor.is_owner and not runs.folder_of(visit, run_id)
    return suggestion.to_dict() | ({"inside_run": "unknown"} if hidden else {})


def suggest(visit: Visit) -> Json:
    said, visitor = visit.body(_Suggestion), visit.visitor
    try:
        flow = visitor.sees(said.flow) and suggestions.flow_name(visit.project, said.flow)
    except UsageError:  # Its message names the other flows.
        flow = False
    made = suggestions.suggest(
        visit.project,
        flow or missing("flow"),
        said.text,
        reason=said.reason,
        label=said.label,
        source="web" if visitor.is_owner else "viewer",
        by=visitor.name,
        on_behalf_of=said.on_behalf_of,
    )
    return made.to_dict()


def judge(visit: Visit) -> Json:
    said, id = visit.body(_Verdict), visit.path["id"]
    judged = suggestions.decide(visit.project, id, said.status, reason=said.reason, via="web")
    return judged.to_dict()
