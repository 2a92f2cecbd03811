"""A `[vendors.NAME]` table of type `acp`. Importing this costs nearly nothing."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pyflow._base.config import Table
from pyflow.vendors._acp.profiles import PROFILES, UNKNOWN, Profile
from pyflow.vendors._base import Access
from pyflow.vendors._settings import VendorSettings

_CHOOSES_A_MODEL = re.compile(
    r"(ANTHROPIC|OPENAI|QWEN|(GOOGLE_)?GEMINI)_(\w*MODEL|BASE_URL|SYSTEM_MD)"
    r"|(CLAUDE|CODEX|OPENCODE|QWEN)_(CONFIG\w*|HOME)|CLAUDE_CODE_EFFORT_LEVEL"
)


class McpServer(Table):
    """A program or an HTTP endpoint whose tools the agent may use."""

    command: list[str] | None = Field(default=None, min_length=1)
    env: dict[str, str] = Field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    access: Literal["read", "write"] = "write"
    """The least access that a call needs to get this server."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.command) == bool(self.url) or (self.env if self.url else self.headers):
            raise ValueError("give either command (with env) or url (with headers)")
        return self


class AgentSettings(VendorSettings):
    """Under a built-in name, or with `profile`, every key has a default."""

    command: list[str] | None = Field(default=None, min_length=1)
    env: dict[str, str] = Field(default_factory=dict)
    profile: str | None = None
    modes: dict[Access, str] = Field(default_factory=dict)
    model_env: str | None = None
    mcp_servers: dict[str, McpServer] = Field(default_factory=dict)
    max_tokens: int | None = Field(default=None, ge=1)
    native_schema: bool = True
    reports_reads: bool | None = None
    start_timeout: float = Field(default=120, gt=0)

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if self.profile is not None and self.profile not in PROFILES:
            raise ValueError(f"profile must be one of {', '.join(PROFILES)}")
        if not self.resolved().command:
            raise ValueError('give the command that starts it: command = ["my-agent", "--acp"]')
        return self

    def resolved(self) -> Profile:
        """The agent's profile, with this table's keys in place of its own."""
        base = PROFILES.get(self.profile or self.name, UNKNOWN)
        return replace(
            base,
            command=self.command or base.command,
            modes={**base.modes, **self.modes},
            model_env=self.model_env or base.model_env,
            max_tokens=self.max_tokens,
            home=Path(self.env["HOME"]) if self.env.get("HOME") else None,
            reports_reads=base.reports_reads if self.reports_reads is None else self.reports_reads,
            native_schema=self.native_schema and base.native_schema,
        )

    def _what_shapes_answers(self, tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """With the variables from which an agent takes its model, its server and its settings."""
        own = self.resolved().model_env
        names = [name for name in os.environ if name == own or _CHOOSES_A_MODEL.fullmatch(name)]
        env = {name: os.environ[name] for name in names} | self.env
        return super()._what_shapes_answers(tables) | {"env": env}

    def which(self, program: str) -> str | None:
        return shutil.which(os.path.expanduser(program), path=self.env.get("PATH"))

    def problem(self) -> str | None:
        profile = self.resolved()
        program = profile.command[0]
        # A relative path is relative to the project, which is not known until the vendor is built.
        if self.which(program) or ("/" in program and program[0] not in "/~"):
            return None
        if self.command:
            return f"there is no program {program!r}; check command in [vendors.{self.name}]"
        install = f"npm install -g {profile.package}"
        if profile.cli and self.which(profile.cli):
            return f"{profile.cli} is installed, but its ACP adapter is not: {install}"
        return f"{program} is not installed: {install}"
