"""What a vendor is: something that takes one turn of a conversation.

A vendor gets a `Request`, reports what happens through `emit`, and returns the answer's text or
raises `AgentError`. Cancelling the task must stop the turn. Retries, schema repair, timeouts,
slots and pricing are the engine's.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, get_args, runtime_checkable

from pyflow.errors import AgentError

Access = Literal["none", "read", "write"]
Option = Literal["allow", "web", "mcp"]
OPTIONS: frozenset[Option] = frozenset(get_args(Option))
How = Literal[
    "read", "list", "search", "stat", "load", "edit", "command", "history", "web", "mcp", "other"
]


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What the engine may leave to a vendor."""

    tools: bool = False
    """It can read and edit files. Without tools, `access="write"` is refused."""
    structured: bool = False
    """It sees to `Request.schema` itself. Otherwise the engine asks for JSON in the prompt."""
    reattaches: bool = False
    """Turns outlive this process: the same `Request.id` and `turn` gives the same execution."""
    simulated: bool = False
    """No real agent is started, so the spawn rate does not apply."""
    virtual_time: bool = False
    """The run may skip ahead whenever all it does is wait for a timer."""
    slots: int | None = None
    """How many turns it can take at once, unless the config says otherwise."""
    reports_reads: bool = False
    """It emits `Used` for all that its agent looks at. Otherwise a call with tools is opaque."""
    enforces: frozenset[Option] = frozenset()
    """The options of a `Request` that it holds its agent to. Any other is refused."""


@dataclass(frozen=True)
class Exchange:
    """An earlier turn of a conversation."""

    prompt: str
    answer: str


@dataclass(kw_only=True, slots=True)
class Request:
    """One turn to take."""

    prompt: str
    id: str = ""
    """The call's execution id: unique across runs, and the same after a crash and a resume."""
    turn: int = 0
    """Counts the call's turns: repairs and retries come after turn 0."""
    schema: Mapping[str, Any] | None = None
    access: Access = "read"
    vendor: str | None = None
    model: str | None = None
    effort: str | None = None
    role: str | None = None
    system: str | None = None
    """Standing instructions, with the skill's text among them."""
    skill: str | None = None
    root: Path = field(default_factory=Path.cwd)
    """The top of the call's tree: the project, or a worktree of it."""
    cwd: Path = field(default_factory=Path.cwd)
    label: str | None = None
    phase: str | None = None
    retries: int = 2
    timeout: float | None = 3600
    idle_timeout: float | None = 600
    session: str | None = None
    """The conversation to go on with, as `SessionOpened` named it, perhaps in another process."""
    history: Sequence[Exchange] = ()
    """The conversation so far, to start from when there is no `session` or it is gone."""
    interrupted: bool = False
    """This turn was begun in `session` before and cut short, so part of its work may be done."""
    needs_session: bool = False
    """Part of its work is in the files. If `session` is gone, raise `SessionLost`."""
    parent: str | None = None
    """The value of `PYFLOW_PARENT` that hangs a run under this very call."""
    allow: tuple[str, ...] = ()
    """Patterns, such as `pytest *`, for the commands that a read call may run besides reading."""
    web: bool | None = None
    """Whether the agent may fetch and search the web. With `None`, only a write call may."""
    mcp: tuple[str, ...] | None = None
    """Which of the vendor's MCP servers the agent gets. With `None`, all that its access covers."""
    max_cost: float | None = None
    """The engine stops the call once its `Spend` is past this, so report that early if you can."""


class SessionLost(Exception):
    """A turn that `needs_session` has not begun, since its conversation cannot be opened."""


@dataclass(frozen=True)
class Activity:
    """A sign of life, with a few words on what the agent is doing if that has changed."""

    doing: str = ""


@dataclass(frozen=True)
class Text:
    """A piece of the answer as it streams, kept in case the turn never ends."""

    text: str


@dataclass(frozen=True)
class SessionOpened:
    """The turn runs in a conversation that can be continued, until it is released."""

    session: str


@dataclass(frozen=True, kw_only=True)
class Spend:
    """What was used since the last `Spend`. `input` counts every input token, cached or not."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost_usd: float | None = None
    """The vendor's own figure. With `None`, the engine prices the tokens if it knows `model`."""
    model: str | None = None
    """The model that answered."""


@dataclass(frozen=True)
class Denied:
    """The agent tried something that its `access` does not cover."""

    action: str


@dataclass(frozen=True)
class Notice:
    """Something that the person running the flow should read."""

    text: str


@dataclass(frozen=True)
class QuotaWindow:
    """How much of a quota is used (0 to 1), and when it resets (Unix time). Unknown is `None`."""

    name: str
    used: float | None = None
    resets_at: float | None = None


@dataclass(frozen=True)
class Used:
    """Something that the agent looked at or did, or tried to. Its answer may depend on it.

    | `how`   | `path`           | `detail`                                                     |
    |---------|------------------|--------------------------------------------------------------|
    | read    | a file           |                                                              |
    | list    | a folder         | a glob below it: `*` for its own names, `**` for all of them |
    | search  | a file or folder | a pattern for Python's `re`; an empty one matches every file |
    | stat    | a file or folder |                                                              |
    | load    | a file or folder | `upward`, if it also looks in the folders above and below    |
    | edit    | a file           |                                                              |
    | command |                  | the command line                                             |
    | history | where git ran    | a revision, `--all` refs, the `--branch`, the `--index`, the |
    |         |                  | `--files` at that path that git sees, or `--all-files`       |
    | web     |                  | the address or the query                                     |
    | mcp     |                  | the tool's name                                              |
    | other   |                  | a few words on what it was                                   |

    "stat" is a look at sizes or modes, and "load" is what the agent takes in without being asked.
    `path` is as the agent named it, made absolute. A search with none may have been anywhere in the
    tree, and history with none cannot be checked. "command" and "other" make the call opaque: it
    may depend on any file. So report one of those when in doubt.
    """

    how: How
    path: Path | None = None
    detail: str = ""
    skips_ignored: bool = False
    """A listing or a search stayed out of the folders that git ignores, as ripgrep does."""
    glob: str = "**"
    """Which of the files below `path` a search, a stat or a load took in."""
    is_done: bool = False
    """An edit has been made already. Report one before it is made, if you can."""
    links: str = ""
    """A glob for the symbolic links below `path` that it follows."""
    avoids: tuple[str, ...] = ()
    """Patterns for the names of folders that it stays out of."""
    omits: tuple[str, ...] = ()
    """Patterns for the names of files that it does not open."""


@dataclass(frozen=True)
class ToolCall:
    """A step for the call's transcript, sent once, when the step or the turn is over."""

    kind: str
    """One of ACP's: read, edit, delete, move, search, execute, think, fetch or other."""
    title: str = ""
    paths: Sequence[str] = ()
    status: Literal["completed", "failed", "denied", "unfinished"] = "completed"
    seconds: float | None = None
    output: str = ""
    """What the tool gave back. The engine keeps its start and its end."""
    started: float | None = None
    """In Unix time. With `None`, it is taken to have ended as it is sent."""


Event = Activity | Text | SessionOpened | Spend | Denied | Notice | QuotaWindow | Used | ToolCall
Emit = Callable[[Event], None]


@runtime_checkable
class Vendor(Protocol):
    """Something that answers prompts. Its methods may be called from different tasks."""

    @property
    def capabilities(self) -> Capabilities: ...

    async def turn(self, request: Request, emit: Emit) -> str:
        """The answer's text; JSON text when there is a schema and the vendor is `structured`."""

    async def release(self, session: str) -> None:
        """Free what a conversation holds. A later turn may still ask to go on with it."""
        return

    async def aclose(self) -> None:
        """Stop everything that this vendor started."""
        return


@dataclass(frozen=True, kw_only=True)
class Site:
    """Where a vendor works."""

    project: Path
    protected: Sequence[Path] = ()
    """Files and folders that no agent may edit: the config, the policy hooks, the journals."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables to add for any process that the vendor starts."""
    keep: Path | None = None
    """A folder, perhaps not yet made, for files that a person may need afterwards."""
    reads: Sequence[str] = ()
    """The globs of the run's `read:` grants."""


def may_change_files(request: Request) -> bool:
    """A command that a read call is allowed may do so too."""
    return request.access == "write" or bool(request.allow)


def unenforced(request: Request, capabilities: Capabilities) -> list[Option]:
    """The options that `request` sets and the vendor cannot hold to, for which it is refused."""
    asked: dict[Option, bool] = {
        "allow": bool(request.allow),
        # Without tools there is nothing to take away.
        "web": request.web is not None if capabilities.tools else bool(request.web),
        "mcp": request.mcp is not None if capabilities.tools else bool(request.mcp),
    }
    return [name for name, is_set in asked.items() if is_set and name not in capabilities.enforces]


def check_fits(request: Request, name: str, capabilities: Capabilities) -> None:
    """Refuse a request that the vendor `name` cannot be held to."""
    if request.access == "write" and not capabilities.tools:
        problem = 'has no tools, so it cannot take access="write"'
        other_way = ", or ask for the text and write it with write_text"
    elif options := unenforced(request, capabilities):
        problem, other_way = f"cannot hold an agent to {options[0]}=, so the call was not made", ""
    else:
        return
    advice = f"Use an agent such as claude or codex{other_way}"
    raise AgentError(f"{name} {problem}. {advice}", kind="tool_denied")
