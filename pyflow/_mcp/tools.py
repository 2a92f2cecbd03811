"""The tools. Each is a model of its arguments, and its docstring is what the client's model reads.

None answers a question or decides a suggestion: those are for people.
"""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import anyio
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_snake

from pyflow._api.people import suggestions
from pyflow._api.preview import preview
from pyflow._api.project import authoring
from pyflow._api.reports import RunView
from pyflow._api.runs import RunOptions
from pyflow._base.config import Limits
from pyflow._base.protocol import Access
from pyflow._mcp import agent_calls
from pyflow._mcp.register import Entry
from pyflow._mcp.runner import Runner, keep_source
from pyflow._mcp.views import View, clipped, of_agent_call, of_diff, of_run, of_server, paged
from pyflow.errors import UsageError

# Many clients give up on a tool after a minute.
_LONGEST_WAIT = 50

Wait = Annotated[
    float,
    Field(ge=0, description=f"Seconds to wait for it to end; at most {_LONGEST_WAIT} are waited."),
    AfterValidator(lambda seconds: min(seconds, _LONGEST_WAIT)),
]
Offset = Annotated[int, Field(ge=0, description="Where to read on from: `truncated.next_offset`.")]
Key = Annotated[
    str | None,
    Field(
        min_length=1,
        max_length=200,
        description="An idempotency key. The same key and request gives the same work back, even "
        "days later, and does not pay for it again. Use a new key for new work.",
    ),
]
FlowName = Annotated[
    str | None,
    Field(description="A name from flow_list, or the path of a .py file in the project."),
]


@dataclass(frozen=True)
class Caller:
    runner: Runner
    name: str
    """What the client calls itself."""

    @property
    def project(self) -> Path:
        return self.runner.allowance.project


class Tool(BaseModel):
    # A misspelt limit that was passed over would be no limit at all.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    effect: ClassVar[Literal["reads", "adds", "stops", "spends"]] = "spends"
    """What a client is told, so that it knows when to ask its user first."""

    async def call(self, caller: Caller) -> View:
        raise NotImplementedError


class Agent(Tool):
    """Call an agent of any vendor for one turn. Gives the call's `id` and `status`, and its
    `answer` if that comes within `wait`; if it is still running, use agent_read. To follow up in
    the same conversation, pass the last call's id as `continues`: its options carry over.
    Cancelling this request ends only the wait. An id lasts until the operator removes old runs."""

    prompt: str = Field(min_length=1)
    key: Key = None
    continues: str | None = Field(default=None, description="The id of the turn before this one.")
    access: Access | None = Field(
        default=None,
        description="none: the prompt alone. read (the default): it may read the project. "
        "write: it may edit and run commands. `status` gives the most that is allowed.",
    )
    vendor: str | None = Field(default=None, description="One of those that `status` lists.")
    model: str | None = None
    effort: str | None = None
    role: str | None = Field(default=None, description="From pyflow.toml or .claude/agents.")
    system: str | None = Field(default=None, description="Standing instructions.")
    skill: str | None = None
    cwd: str | None = Field(default=None, description="A folder in the project.")
    label: str | None = Field(default=None, description="What people and the policy hook see.")
    timeout: float | None = Field(default=None, gt=0, description="Seconds that the turn may take.")
    allow: list[str] | None = Field(
        default=None,
        description="Commands that a read call may also run, such as 'pytest *'. Each must be "
        "within the server's grants, which `status` gives.",
    )
    web: bool | None = Field(
        default=None, description="Whether it may use the web. True needs the server's grant `web`."
    )
    mcp: list[str] | None = Field(default=None, description="Of the vendor's MCP servers.")
    max_cost: float | None = Field(default=None, ge=0, description="US dollars, for this turn.")
    shape: dict[str, Any] | None = Field(
        default=None, alias="schema", description="A JSON Schema that the answer has to fit."
    )
    wait: Wait = 0

    async def call(self, caller: Caller) -> View:
        own = {"prompt", "key", "continues", "shape", "wait"}
        options = self.model_dump(exclude=own, exclude_none=True)
        entry, is_new = await agent_calls.start(
            caller.runner,
            self.prompt,
            options,
            schema=self.shape,
            continues=self.continues,
            key=self.key,
        )
        call = await agent_calls.read(caller.runner, entry.id, self.wait)
        return of_agent_call(call) | {"repeat": not is_new}


class AgentRead(Tool):
    """Read an agent call: `running`, `ok` (with the `answer`), `failed`, `braked` or `stopped`. One
    that was interrupted, as by a restart of this server, goes on from where it was."""

    id: str
    wait: Wait = 0
    offset: Offset = 0

    async def call(self, caller: Caller) -> View:
        return of_agent_call(await agent_calls.read(caller.runner, self.id, self.wait), self.offset)


class AgentStop(Tool):
    """Stop an agent call for good; its conversation can still be continued. Given the `run_id` of
    a flow run, interrupt that; flow_run can resume it. What has been edited stays edited."""

    effect = "stops"
    id: str

    async def call(self, caller: Caller) -> View:
        entry = caller.runner.find(self.id)
        await caller.runner.stop(entry)
        if entry.kind == "flow":
            return of_run(await caller.runner.report(entry))
        return of_agent_call(await agent_calls.read(caller.runner, self.id))


class Status(Tool):
    """What this server allows, what is left of its limits, the vendors and roles that can be
    used, and the latest agent calls and flow runs."""

    effect = "reads"

    async def call(self, caller: Caller) -> View:
        return await of_server(caller.runner)


class FlowList(Tool):
    """The flows that can be run by name, with their descriptions and arguments."""

    effect = "reads"
    offset: Offset = 0

    async def call(self, caller: Caller) -> View:
        listed = await anyio.to_thread.run_sync(authoring.list_flows, caller.project)
        return paged("flows", [asdict(each) for each in listed], self.offset)


class FlowManual(Tool):
    """How to write a flow: a small Python file that runs many agents. Read this first."""

    effect = "reads"
    offset: Offset = 0

    async def call(self, caller: Caller) -> View:
        return paged("manual", authoring.manual(), self.offset)


class FlowCheck(Tool):
    """Find the mistakes in a flow without running it. Give `flow` or `source`."""

    effect = "reads"
    flow: FlowName = None
    source: str | None = Field(default=None, description="The text of a flow that is not saved.")

    async def call(self, caller: Caller) -> View:
        if self.flow is not None and self.source is None:
            check = partial(
                authoring.check, caller.project, authoring.locate(caller.project, self.flow)
            )
        elif self.source is not None and self.flow is None:
            check = partial(authoring.check_source, self.source)
        else:
            raise UsageError("give either `flow` or `source`")
        findings = await anyio.to_thread.run_sync(check)
        return {"findings": clipped([asdict(each) for each in findings])}


class FlowRun(Tool):
    """Run a `flow` or a `source`, or `resume` a run, paying only for what is new or changed. Gives
    its report, with the `result` if that comes within `wait`; if it is still running, use
    flow_status. To know the price first, try `dry_run`; if nothing has been priced yet, run with
    `max_agents` 3, read the `estimate` for the rest, and resume. `access`, `allow` and the limits
    are the server's unless they are given, on a resume too, and can only be narrowed."""

    flow: FlowName = None
    source: str | None = Field(
        default=None,
        description="The text of a flow, which is kept with its run. On a resume, its new text.",
    )
    args: dict[str, Any] | None = Field(
        default=None, description="The arguments of its `main`. On a resume, those that change."
    )
    key: Key = None
    resume: str | None = Field(default=None, description="A `run_id`, in place of `flow`.")
    dry_run: bool = Field(
        default=False, description="Spend and change nothing: count the calls, and estimate them."
    )
    stale: Literal["redo", "keep"] | None = Field(
        default=None, description="On a resume: run the stale calls again, or keep their answers."
    )
    cache: bool | None = Field(default=None, description="Reuse other runs' answers that hold.")
    isolate: bool | None = Field(
        default=None, description="Work in a tree of its own. A person can `pyflow apply` it."
    )
    access: Access | None = Field(default=None, description="The most that any of its calls has.")
    allow: list[str] | None = Field(default=None, description="Some of the server's grants.")
    parallel: int | None = Field(default=None, ge=1)
    max_agents: int | None = Field(default=None, ge=0)
    max_cost: float | None = Field(default=None, ge=0, description="US dollars.")
    max_tokens: int | None = Field(default=None, ge=0)
    deadline: float | None = Field(default=None, ge=0, description="Seconds.")
    wait: Wait = 0

    async def call(self, caller: Caller) -> View:
        runner = caller.runner
        if self.resume is None:
            entry, is_new = self.start(runner)
        elif self.flow is not None or self.key is not None:
            raise UsageError("a `resume` takes no `flow` and no `key`")
        elif self.dry_run:
            return await self._preview(runner, runner.find(self.resume, "flow"))
        else:
            entry = runner.find(self.resume, "flow")
            is_new = runner.resume(entry, partial(self._resuming, runner))
        return of_run(await runner.report(entry, self.wait)) | {"repeat": not is_new}

    def start(self, runner: Runner) -> tuple[Entry, bool]:
        """Start the run, unless `key` has done so. Says whether it is new."""
        if (self.flow is None) == (self.source is None):
            raise UsageError("give either `flow` or `source`, or else `resume`")
        if self.stale:
            raise UsageError("`stale` answers the question of a run that has paused: give `resume`")
        args, limits = self.args or {}, self._limits().model_dump(exclude_unset=True)
        request: list[object] = ["flow", self.flow, args, self.access, limits, self.allow]
        others = {"source", "dry_run", "cache", "isolate"}
        request += self.model_dump(include=others, exclude_defaults=True).items()
        if entry := runner.repeated(self.key, request):
            return entry, False
        options = self._options(runner)
        options.args, options.dry_run = args, self.dry_run
        if self.dry_run:
            options.shared = None  # It uses up nothing of what the operator allows.
        if self.flow is not None:
            options.flow = authoring.locate(runner.allowance.project, self.flow)
        return runner.start("flow", self.key, request, options, source=self.source)

    def _resuming(self, runner: Runner, run: RunView) -> RunOptions:
        options = self._options(runner, run)
        options.args = None if self.args is None else run.args | self.args
        options.redo_stale, options.keep_stale = self.stale == "redo", self.stale == "keep"
        has_stale_changes = any(run.call(each.id).changes for each in run.stale)
        if options.redo_stale and has_stale_changes and options.max_access != "write":
            raise UsageError(
                'redoing the stale calls would change files, which needs access="write"'
            )
        if self.source is not None:
            options.flow = keep_source(self.source, Path(run.run_dir))
        return options

    async def _preview(self, runner: Runner, entry: Entry) -> View:
        run = await runner.report(entry)
        options = replace(self._resuming(runner, run), run_dir=Path(run.run_dir), shared=None)
        return dict(clipped(asdict(await preview(options))))

    def _limits(self) -> Limits:
        return Limits(**self.model_dump(include=set(Limits.model_fields), exclude_none=True))

    def _options(self, runner: Runner, resuming: RunView | None = None) -> RunOptions:
        options = runner.allowance.options(
            access=self.access, limits=self._limits(), allow=self.allow, resuming=resuming
        )
        if self.source is not None and options.unconfined:
            raise UsageError(
                "this server runs flows with --unconfined, so it runs only those that are in the "
                "project's files, and none that is given as `source`"
            )
        if self.isolate is False and runner.allowance.isolates:
            raise UsageError("this project's config has isolate = true, which a client cannot lift")
        return replace(options, cache=self.cache, isolate=self.isolate)


class FlowStatus(Tool):
    """The report of a run that flow_run started: its status, running and failed calls, cost,
    questions that wait for a person, and its `result` once it has one."""

    effect = "reads"
    run_id: str
    wait: Wait = 0
    offset: Offset = 0

    async def call(self, caller: Caller) -> View:
        entry = caller.runner.find(self.run_id, "flow")
        return of_run(await caller.runner.report(entry, self.wait), self.offset)


class FlowDiff(Tool):
    """What a flow run or an agent call has changed: the `files`, and a `patch` for `git apply`."""

    effect = "reads"
    run_id: str = Field(description="Of a flow run, or the `id` of an agent call.")
    only: str | None = Field(
        default=None, alias="call", description="A label or an id, for that call's change alone."
    )
    offset: Offset = 0

    async def call(self, caller: Caller) -> View:
        run = await caller.runner.report(caller.runner.find(self.run_id))
        return await anyio.to_thread.run_sync(of_diff, Path(run.run_dir), self.only, self.offset)


class Suggest(Tool):
    """Suggest a change to a flow. Its owner accepts or declines; this changes no file."""

    effect = "adds"
    flow: str = Field(description="A name from flow_list, or a path in the project.")
    text: str
    reason: str | None = None
    label: str | None = Field(default=None, description="The label of the call that it is about.")
    on_behalf_of: str | None = Field(default=None, description="The person you speak for, if any.")

    async def call(self, caller: Caller) -> View:
        flow, said = authoring.locate(caller.project, self.flow), self.model_dump(exclude={"flow"})
        made = suggestions.suggest(caller.project, str(flow), **said, source="mcp", by=caller.name)
        return {
            name: getattr(made, name) for name in ("id", "flow", "source", "by", "on_behalf_of")
        }


TOOLS = {to_snake(tool.__name__): tool for tool in Tool.__subclasses__()}
