"""A turn's tool calls: which are allowed, which ran without asking, and what each one did."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from pyflow._base.text import headline
from pyflow._files.paths import real
from pyflow.vendors._acp.access import Guard
from pyflow.vendors._acp.actions import Action, text_of
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.reading import is_scratch
from pyflow.vendors._acp.uses import uses
from pyflow.vendors._acp.wire import PermissionRequest, ToolReport, dig
from pyflow.vendors._base import Event, Notice, Request, ToolCall, Used

_KEPT = 1 << 18
"""How many characters of a tool's output are kept from each of its ends."""


@dataclass
class _Step:
    action: Action
    began: float = field(default_factory=time.monotonic)
    allowed: bool | None = None
    """`None` if the agent has not asked."""
    output: str = ""
    over: bool = False
    edits: set[Used] = field(default_factory=set)
    """Those that have been told."""


class Tools:
    """Turns the agent's reports of its tool calls into `Used` and `ToolCall` events."""

    def __init__(self, name: str, request: Request, profile: Profile, guard: Guard) -> None:
        self._name, self._profile, self._guard = name, profile, guard
        self._cwd = request.cwd.absolute()
        self._steps: dict[str, _Step] = {}
        self._told: set[Used] = set()
        self._is_heard = self._was_silent = False

    def __bool__(self) -> bool:
        return bool(self._steps)

    def __contains__(self, id: str) -> bool:
        return id in self._steps

    @property
    def may_be_busy(self) -> bool:
        """Whether a tool has not ended, or is of a kind that can leave something running."""
        on_files = ("read", "search", "edit", "delete", "move")
        return any(not s.over or s.action.report.kind not in on_files for s in self._steps.values())

    def judge(self, asked: PermissionRequest) -> tuple[str | None, str | None]:
        """The objection, if any, and which of the agent's options says so, if it offers one."""
        step = self._merge(asked.tool_call)
        objection = self._guard.objection(step.action)
        # Never an "always": it would outlive this call, perhaps in the user's own settings.
        wanted = "reject_once" if objection else "allow_once"
        choice = next((each.option_id for each in asked.options if each.kind == wanted), None)
        if choice is None and not objection:
            title = step.action.report.title
            objection = f"{title}, which {self._name} would only let pyflow allow for good"
        step.allowed = not objection
        if step.allowed and step.action.is_edit and self._profile.sandboxed:
            for path in step.action.paths:  # Its sandbox opens only folders that are there.
                with suppress(OSError):
                    (self._cwd / path).parent.mkdir(parents=True, exist_ok=True)
        return objection, choice

    def note(self, update: ToolReport) -> str | None:
        """Takes in an update. If the tool has now done what it may not, says what."""
        step = self._merge(update)
        streamed = dig(update.meta, "terminal_output_delta", "data")
        if isinstance(streamed, str):
            step.output += streamed
        elif update.status in ("completed", "failed"):
            raw = update.raw_output if isinstance(update.raw_output, str) else ""
            step.output = text_of(update) or raw or step.output
        step.output = step.output[:_KEPT] + step.output[_KEPT:][-_KEPT:]
        if step.allowed:
            return None
        if update.status == "completed" and (violation := self._guard.violation(step.action)):
            return violation
        # A command that fails on one file has still printed the others.
        is_shell = step.action.line or self._profile.reads_by_shell
        has_failed = update.status == "failed" and step.allowed is None and is_shell
        has_read = update.status == "completed" or has_failed
        return self._guard.leak(step.action, step.output) if has_read else None

    def violation(self) -> str | None:
        """What a tool that never asked, and never finished, may have done that it may not."""
        # A known agent never runs a call that it leaves pending. Another may just not have said.
        settled = ("completed", "failed", *(("pending",) if self._profile.package else ()))
        unasked = (step.action for step in self._steps.values() if step.allowed is None)
        unsettled = (action for action in unasked if action.report.status not in settled)
        return next(filter(None, map(self._guard.violation, unsettled)), None)

    def events(self, id: str) -> Iterator[Event]:
        """What there is to tell of one tool call that has not been told."""
        step = self._steps[id]
        if step.action.report.status in ("completed", "failed"):
            yield from self._end(step)
        elif step.allowed:
            # A change is told before it is made, in case nothing more is ever heard.
            used = uses(step.action, step.output, self._guard.servers)
            yield from self._new(step, [each for each in used if each.how in ("edit", "command")])

    def end_step(self) -> Iterator[Event]:
        """A model call and its tools are over. codex does not report a line that it has blocked."""
        if self._was_silent:
            yield Used("other", detail="ran a command without reporting it")
        self._was_silent, self._is_heard = not self._is_heard, False
        # Any search of the tree meets a hidden file, and may have run beside a reported command.
        if self._steps and self._guard.readable.hides_in_tree:
            yield Used("search")

    def last_events(self) -> Iterator[Event]:
        """The same for all of them, when the turn is over."""
        for step in self._steps.values():
            yield from self._end(step)

    def _end(self, step: _Step) -> Iterator[Event]:
        if step.over:
            return
        action, report = step.action, step.action.report
        status: Literal["completed", "failed", "denied", "unfinished"] = "unfinished"
        if report.status == "completed":
            status = "completed"
        elif step.allowed is False:
            status = "denied"
        elif report.status == "failed":
            status = "failed"
        if status != "denied":
            for used in self._new(step, uses(action, step.output, self._guard.servers)):
                yield replace(used, is_done=used.how == "edit" and status == "completed")
            if dig(report.raw_input, "is_background") is True:
                yield Notice(f"{self._name} started a job that will not be waited for: {action}")
        title = headline((action.line and action.line.text) or report.title, 300)
        seconds = round(time.monotonic() - step.began, 3)
        yield ToolCall(report.kind, title, tuple(action.paths), status, seconds, step.output)
        # What a tool gave back can be large, and is of no more use.
        bare = report.model_copy(update={"content": [], "raw_output": None})
        step.action, step.output, step.over = replace(action, report=bare), "", True

    def _new(self, step: _Step, used: list[Used]) -> list[Used]:
        """Each edit is told, and anything else once a turn."""
        new = [each for each in used if each not in self._told and each not in step.edits]
        # A long output that the agent has put aside is no input: its own tool call was.
        new = [x for x in new if x.how == "edit" or not (x.path and is_scratch(real(x.path)))]
        for each in new:
            (step.edits if each.how == "edit" else self._told).add(each)
        return new

    def _merge(self, update: ToolReport) -> _Step:
        """An update has only the fields that changed."""
        self._is_heard = True
        fresh = _Step(Action(update, update, self._profile, self._cwd))
        step = self._steps.setdefault(update.tool_call_id, fresh)
        known = step.action.report
        changed = {name: new for name in update.model_fields_set if (new := getattr(update, name))}
        if update.kind == "other":
            changed.pop("kind", None)
        # A request for permission may repeat only some of the arguments.
        for name in ("raw_input", "meta"):
            old, new = getattr(known, name), changed.get(name)
            if isinstance(old, dict) and isinstance(new, dict):
                changed[name] = old | new
        step.action = replace(step.action, report=known.model_copy(update=changed))
        return step
