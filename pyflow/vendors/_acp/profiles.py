"""What pyflow knows about each agent, as data.

Every profile aims at the same state: the agent asks before each read, edit and command, whatever
the user's own settings allow, so that `access` can be judged in one place.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from pyflow.vendors._base import Access

_T = TypeVar("_T")
_POLICIES = Path(__file__).with_name("policies")
LOG = "<log>"
"""Stands for a private folder, in arguments and variables."""
_HINTS: Mapping[Access, str] = {
    "none": "For this request, use no tools.",
    "read": "This request is read-only: edits, and commands that change anything, are refused. "
    "So is reading outside the repository, or from secret files such as .env. If a search is "
    "refused for that, use `git grep`, or name the folders to search.",
}


@dataclass(frozen=True, kw_only=True)
class Profile:
    """How to drive one agent. The defaults suit an agent of which only the protocol is known."""

    command: Sequence[str] = ()
    package: str = ""
    """The npm package that has the command."""
    version: str = ""
    """The version that the conformance suite runs."""
    cli: str = ""
    """The vendor's own program, when the command is a separate adapter for it."""
    sign_in: str = ""
    slots: int | None = None
    capabilities: Sequence[str] = ()
    """What it is expected to offer in the handshake."""

    defaults: Mapping[str, str] = field(default_factory=dict)
    """Variables that the user's environment may override."""
    env: Mapping[Access, Mapping[str, str | Mapping[str, Any]]] = field(default_factory=dict)
    """Variables that hold the agent to an access. A mapping is laid over the user's own JSON."""
    args: Mapping[Access, Sequence[str]] = field(default_factory=dict)
    modes: Mapping[Access, str] = field(default_factory=dict)
    options: Mapping[Access, Mapping[str, Any]] = field(default_factory=dict)
    """Per-session options, with `env` among them, for `_meta.<options_key>.options`."""
    options_key: str = ""
    hints: Mapping[Access, str] = field(default_factory=dict)
    """Words for each prompt that spare the model from finding out its limits by trial."""
    sandboxed: bool = False
    """A command that it runs without asking cannot write; it asks only to leave the sandbox."""
    hides_by: str | None = None
    """The variable with the JSON config by which that sandbox can be told to hide files."""
    locks_sessions: bool = False
    """A session belongs to its process even when closed, so another can only go on with a copy."""
    title_is_command: bool = False
    web_env: Mapping[bool | None, Mapping[str, Mapping[str, Any]]] = field(default_factory=dict)
    """More of `env`, by the call's `web`, for a web tool that never asks."""
    web_tools: Sequence[str] = ()
    """What `web=True` adds to the option `tools`."""
    reports_reads: bool = False
    reads_by_shell: bool = False
    """What it reports as reading one file is its own summary of a command line."""
    home: Path | None = None
    """What `~` is to it, where its table sets that."""
    moves: bool = False
    """A session can be reopened in another folder, which the protocol does not promise."""
    forgets_cancelled: bool = False
    """It drops a turn that is cancelled from its conversation, prompt and all."""
    describes_folder: bool = False
    """It always tells the model what is in its folder, so `access="none"` needs an empty one."""
    folder_flag: str | None = None
    """The flag that names a further folder, for an agent that will not read outside its own."""
    config_env: str | None = None
    """The variable that passes on one of `config_files`, when it must not search the project."""
    config_files: Sequence[str] = ()

    native_schema: bool = False
    """It enforces a schema that is given as the option `outputFormat`."""
    budget_option: str | None = None
    """The option by which it stops a session at so many dollars."""
    logs_responses: bool = False
    """It does not say when its model was cut off, but logs that under `LOG`, as it is told to."""
    max_tokens: int | None = None
    """The model's output limit, where the user has named it."""
    max_tokens_env: str | None = None
    """The variable that sets the model's output limit."""

    model_env: str | None = None
    """The variable that names a model at start-up, for one that the agent does not list."""
    any_model: bool = False
    """`session/set_model` takes models that are not listed."""
    usage: Literal["turn", "by_model", "chunks"] = "turn"
    """Where the tokens are: the reply's `usage`, its `_meta.quota`, or each chunk's `_meta`."""
    ticks: int = 0
    """How many times it reports the context's size during each model call."""
    retry_sign: str | None = None
    """Finds, in a thought or a line of stderr, the error that the agent is about to retry."""


def _always(value: _T, *, none: _T | None = None) -> dict[Access, _T]:
    return {"none": value if none is None else none, "read": value, "write": value}


_CLAUDE_CHANGES = ["Bash", "Edit", "Write", "NotebookEdit"]
_CLAUDE_READING = ["Read", "Grep", "Glob", *_CLAUDE_CHANGES]
_CLAUDE_WEB = ["WebFetch", "WebSearch"]


def _claude_asks(tools: Sequence[str]) -> dict[str, Any]:
    asks = {"ask": [*tools, *_CLAUDE_WEB]}
    return {"permissions": asks, "sandbox": {"autoAllowBashIfSandboxed": False}}


_CLAUDE_OPTIONS = {
    # Either of these would cost a model call of its own.
    "title": "pyflow",
    "promptSuggestions": False,
    # Otherwise it sends the model any file that the prompt names after an "@".
    "verbatimPrompts": True,
    "includeHookEvents": True,
    # A job in the background would be killed when the turn ends.
    # After a `cd` that lasts, its commands and searches would not say where they start from.
    "env": {
        "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
        "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
    },
    "disallowedTools": ["EnterPlanMode", "EnterWorktree"],
    "settings": _claude_asks(_CLAUDE_CHANGES),
}
_CLAUDE_EXTRAS = ("BACKGROUND_TASKS", "CLAUDE_MDS", "AUTO_MEMORY", "GIT_INSTRUCTIONS")
_CLAUDE_NO_TOOLS = {
    "tools": [],
    "strictMcpConfig": True,
    "env": {f"CLAUDE_CODE_DISABLE_{name}": "1" for name in _CLAUDE_EXTRAS},
}
_CLAUDE_READ_TOOLS = {
    "tools": _CLAUDE_READING,
    "strictMcpConfig": True,
    "settings": _claude_asks(_CLAUDE_READING),
}
_CODEX_NO_TOOLS = {
    "features": {"shell_tool": False},
    "project_doc_max_bytes": 0,
    "skills": {"include_instructions": False},
}
# A subagent's requests for permission never reach the client, so its turn would hang.
_OPENCODE_ASKS = {
    **dict.fromkeys(("edit", "bash", "webfetch", "websearch", "codesearch"), "ask"),
    "task": "deny",
}
_OPENCODE_AGENTS = {
    "pyflow": {"mode": "primary", "permission": _OPENCODE_ASKS},
    "pyflow-read": {
        "mode": "primary",
        "permission": _OPENCODE_ASKS | dict.fromkeys(("read", "grep"), "ask"),
    },
    "pyflow-none": {"mode": "primary", "permission": {"*": "deny"}},
    "title": {"disable": True},
}
_OPENCODE_ENV: dict[str, Any] = {
    "OPENCODE_CONFIG_CONTENT": {
        "agent": _OPENCODE_AGENTS,
        "plugin": [(_POLICIES / "opencode.js").as_uri()],
    },
    "PYFLOW_RESPONSES": f"{LOG}/responses.jsonl",
}
_OPENCODE_NO_ACCESS = {"OPENCODE_DISABLE_PROJECT_CONFIG": "1", "PYFLOW_NO_ACCESS": "1"}
_GEMINI_ARGS = ["--record-responses", f"{LOG}/responses.jsonl", "--admin-policy"]

_RESUME, _CLOSE, _SYSTEM = (f"sessionCapabilities.{x}" for x in ("resume", "close", "systemPrompt"))

UNKNOWN = Profile()
PROFILES = {
    "claude": Profile(
        command=["claude-agent-acp"],
        package="@agentclientprotocol/claude-agent-acp",
        version="0.101.0",
        reports_reads=True,
        capabilities=[_RESUME, _CLOSE, _SYSTEM],
        cli="claude",
        sign_in="run `claude` and type /login, or set ANTHROPIC_API_KEY",
        slots=8,  # each session is a process of about 175 MB
        defaults={"CLAUDE_CODE_MAX_RETRIES": "2"},
        modes=_always("default"),
        options_key="claudeCode",
        options={
            "none": _CLAUDE_OPTIONS | _CLAUDE_NO_TOOLS,
            "read": _CLAUDE_OPTIONS | _CLAUDE_READ_TOOLS,
            "write": _CLAUDE_OPTIONS,
        },
        hints=_HINTS,
        moves=True,
        web_tools=_CLAUDE_WEB,
        native_schema=True,
        budget_option="maxBudgetUsd",
        max_tokens_env="CLAUDE_CODE_MAX_OUTPUT_TOKENS",
        model_env="ANTHROPIC_MODEL",
        usage="by_model",
        ticks=2,
    ),
    "codex": Profile(
        command=["codex-acp"],
        package="@agentclientprotocol/codex-acp",
        version="2.13.0",
        reports_reads=True,
        capabilities=[_RESUME, _CLOSE, _SYSTEM, "sessionCapabilities.title"],
        cli="codex",
        sign_in="run `codex login`",
        env={"none": {"CODEX_CONFIG": _CODEX_NO_TOOLS}},
        # Its other modes edit the whole workspace and /tmp without asking.
        modes=_always("read-only"),
        hints={
            **_HINTS,
            "write": "For this request, you may edit files in the working directory. Run any "
            "command that writes or needs the network with escalation, which will be granted.",
        },
        sandboxed=True,
        hides_by="CODEX_CONFIG",
        locks_sessions=True,
        web_env={
            True: {"CODEX_CONFIG": {"web_search": "live"}},
            False: {"CODEX_CONFIG": {"web_search": "disabled"}},
        },
        reads_by_shell=True,
        config_env="CODEX_CONFIG",
        config_files=[".codex/config.toml"],
        describes_folder=True,
        moves=True,
        ticks=1,
    ),
    "opencode": Profile(
        command=["opencode", "acp"],
        package="opencode-ai",
        version="1.19.5",
        reports_reads=True,
        capabilities=[_RESUME, _CLOSE],
        sign_in="run `opencode auth login`",
        env=_always(_OPENCODE_ENV, none=_OPENCODE_ENV | _OPENCODE_NO_ACCESS),
        config_env="OPENCODE_CONFIG",
        config_files=["opencode.jsonc", "opencode.json", ".opencode/opencode.json"],
        max_tokens_env="OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX",
        args=_always(["--print-logs", "--log-level", "ERROR"]),
        modes={"none": "pyflow-none", "read": "pyflow-read", "write": "pyflow"},
        logs_responses=True,
        hints=_HINTS,
        retry_sign=r'message="stream error".* small=false .*error\.error="(.*)"',
    ),
    "gemini": Profile(
        command=["gemini", "--acp"],
        package="@google/gemini-cli",
        version="0.72.0",
        reports_reads=True,
        capabilities=["loadSession"],
        sign_in="run `gemini` and choose how to sign in, or set GEMINI_API_KEY",
        args=_always(
            [*_GEMINI_ARGS, str(_POLICIES / "gemini-ask.toml")],
            none=[*_GEMINI_ARGS, str(_POLICIES / "gemini-none.toml")],
        ),
        modes=_always("default"),
        hints=_HINTS,
        title_is_command=True,
        logs_responses=True,
        folder_flag="--include-directories",
        forgets_cancelled=True,
        describes_folder=True,
        any_model=True,
        ticks=1,
        retry_sign=r"(?s)^\[Retry \d+/\d+\] (.*?)(?: Retrying in \S+)?\s*$",
    ),
    "qwen": Profile(
        command=["qwen", "--acp"],
        package="@qwen-code/qwen-code",
        version="0.24.4",
        reports_reads=True,
        capabilities=[_RESUME],
        sign_in="run `qwen` and type /auth, or set OPENAI_API_KEY",
        env=_always(
            {"QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(_POLICIES / "qwen-ask.json")},
            none={"QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(_POLICIES / "qwen-none.json")},
        ),
        modes=_always("default"),
        hints=_HINTS,
        describes_folder=True,
        args=_always(["--openai-logging", "--openai-logging-dir", LOG]),
        logs_responses=True,
        max_tokens_env="QWEN_CODE_MAX_OUTPUT_TOKENS",
        model_env="OPENAI_MODEL",
        usage="chunks",
    ),
}
