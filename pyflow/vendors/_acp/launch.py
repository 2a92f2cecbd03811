"""What an agent is given: the command and environment of its process, its sessions, its prompts."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyflow._workspace import git
from pyflow._workspace.editables import Editables
from pyflow.errors import AgentError
from pyflow.vendors import _native
from pyflow.vendors._acp.link import Link
from pyflow.vendors._acp.options import servers
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.settings import AgentSettings, McpServer
from pyflow.vendors._acp.turn import ANSWER_TOOL
from pyflow.vendors._base import Request, Site
from pyflow.vendors._schemas import instructions

_INTERRUPTED = (
    "Your work on the request below was cut short, so part of it may already be done. "
    "Check, go on from there without doing anything twice, and give your whole answer."
)
_LIFTED = "Any standing instructions given earlier no longer apply."


@dataclass(frozen=True)
class Launch:
    """Calls with equal launches share a process."""

    argv: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    servers: tuple[str, ...]
    """opencode lets a session use the MCP servers of any other in its process."""
    is_for_one_tree: bool = False


class Launcher:
    """Works out from the settings and the profile how to start a process and open a session."""

    def __init__(self, settings: AgentSettings, site: Site) -> None:
        self.settings, self.site = settings, site
        self.profile: Profile = settings.resolved()
        self._editables = Editables(site.project)

    def launch(
        self, request: Request, model: str | None = None, skill_folder: Path | None = None
    ) -> Launch:
        """`model` is one that has to be named at start-up."""
        env = {**self.profile.defaults, **git.environment(), **self.site.env, **self.settings.env}
        access, for_web = request.access, self.profile.web_env.get(request.web, {})
        for name, value in [*self.profile.env.get(access, {}).items(), *for_web.items()]:
            env[name] = (
                value if isinstance(value, str) else self._merged(name, env.get(name), value)
            )
        if model and self.profile.model_env:
            env[self.profile.model_env] = model
        if self.profile.max_tokens and self.profile.max_tokens_env:
            env[self.profile.max_tokens_env] = str(self.profile.max_tokens)
        if access == "none" and self.profile.config_env:
            # The project's choice of provider and model still holds.
            files = (self.site.project / name for name in self.profile.config_files)
            if file := next(filter(os.path.isfile, files), None):
                env.setdefault(self.profile.config_env, str(file))
        program, *args = self.profile.command
        flag = self.profile.folder_flag
        if flag and skill_folder and not skill_folder.is_relative_to(request.cwd):
            args += [flag, str(skill_folder)]
        argv = (os.path.expanduser(program), *args, *self.profile.args.get(access, ()))
        return Launch(argv, tuple(sorted(env.items())), tuple(self.servers(request)))

    def in_worktree(self, launch: Launch, root: Path) -> Launch:
        """So that the tests which the agent runs there import that tree's code. It blocks."""
        env = dict(launch.env)
        if not (more := self._editables.environment(root, env)):
            return launch
        return replace(launch, env=tuple(sorted((env | more).items())), is_for_one_tree=True)

    def start(self, launch: Launch) -> Link:
        name, patience = self.settings.name, self.settings.start_timeout
        if problem := self.settings.problem():
            raise AgentError(f"{name}: {problem}", kind="unavailable")
        env = dict(launch.env)
        return Link(name, launch.argv, cwd=self.site.project, env=env, patience=patience)

    def servers(self, request: Request) -> dict[str, McpServer]:
        return servers(request, self.settings)

    def session(self, link: Link, request: Request) -> dict[str, Any]:
        """The parameters that open a session for `request`."""
        given = self.servers(request).items()
        params: dict[str, Any] = {
            "cwd": str(request.cwd.absolute()),
            "mcpServers": [self._server(link, name, server) for name, server in given],
        }
        if request.system and link.offers("sessionCapabilities", "systemPrompt"):
            content = [{"type": "text", "text": request.system}]
            params["systemPrompt"] = {"mode": "append", "content": content}
        if self.profile.options_key:
            env = {"PYFLOW_PARENT": request.parent} if request.parent else {}
            options = _overlay(self.options(request), {"env": env})
            extension = {"options": options, "emitRawSDKMessages": [{"type": "user"}]}
            params["_meta"] = {self.profile.options_key: extension}
        return params

    def options(self, request: Request) -> dict[str, Any]:
        """The options of the profile that a session has to be opened with for `request`."""
        options = dict(self.profile.options.get(request.access, {}))
        if request.web and "tools" in options:
            options["tools"] = [*options["tools"], *self.profile.web_tools]
        if request.mcp is not None and self.profile.options_key:
            options["strictMcpConfig"] = True
        # The agent counts from the session's start, and by its own prices.
        counts_alike = request.session is None and self.settings.price is None
        if request.max_cost and self.profile.budget_option and counts_alike:
            options[self.profile.budget_option] = request.max_cost
        if schema := self._enforced(request):
            shape = _native.wrapped(_native.portable(schema))
            options["outputFormat"] = {"type": "json_schema", "schema": shape}
            tries = {"MAX_STRUCTURED_OUTPUT_RETRIES": str(request.retries + 1)}
            options["env"] = {**options["env"], **tries}
        return options

    def asking(self, request: Request) -> str:
        """What follows the prompt to ask for its schema, where that is left to this vendor."""
        if request.schema is None or not self.profile.native_schema:
            return ""
        if self._enforced(request):
            return f"\n\nHand in your answer through {ANSWER_TOOL}, which you may always call."
        return instructions(request.schema)

    def _enforced(self, request: Request) -> Mapping[str, Any] | None:
        can = self.profile.native_schema and request.schema and _native.enforceable(request.schema)
        return request.schema if can else None

    def _server(self, link: Link, name: str, server: McpServer) -> dict[str, Any]:
        if server.command:
            # The protocol wants an absolute path.
            program, *args = server.command
            near = self.site.project / os.path.expanduser(program)
            path = self.settings.which(str(near) if "/" in program else program)
            if path:
                return {"name": name, "command": path, "args": args, "env": _pairs(server.env)}
            problem = f"there is no program {program!r}"
        elif link.offers("mcpCapabilities", "http"):
            headers = _pairs(server.headers)
            return {"name": name, "type": "http", "url": server.url, "headers": headers}
        else:
            problem = "this agent takes no MCP server by url"
        raise AgentError(f"[vendors.{link.name}.mcp_servers.{name}]: {problem}", kind="unavailable")

    def _merged(self, variable: str, theirs: str | None, ours: Mapping[str, Any]) -> str:
        try:
            return json.dumps(_overlay(json.loads(theirs or "{}"), ours))
        except ValueError as error:
            message = f"{self.settings.name}: {variable} is not plain JSON: {error}"
            raise AgentError(message, kind="unavailable") from None


def compose(request: Request, hint: str | None, *, system: str | None, remembers: bool) -> str:
    """The text to send. `system` is the session's own, and it `remembers` the history or not."""
    parts = []
    # Agents keep the system prompt that a session began with, so a change has to go here.
    if system != (request.system or ""):
        news = "\n\n".join(filter(None, (_LIFTED if system != "" else "", request.system)))
        parts.append(f"<instructions>\n{news}\n</instructions>")
    if request.history and not remembers:
        parts.append("Our conversation so far:")
        for past in request.history:
            parts += [f"<user>\n{past.prompt}\n</user>", f"<you>\n{past.answer}\n</you>"]
    if request.interrupted and (remembers or request.access == "write"):
        parts.append(_INTERRUPTED)
    if hint:
        parts.append(hint)
    # An agent would run a prompt such as "/logout", or "/tmp/a.py fails", as its own command.
    if not parts and request.prompt.lstrip().startswith(("/", "$", "!")):
        parts.append("The request:")
    return "\n\n".join([*parts, request.prompt])


def _pairs(values: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items()]


def _overlay(base: Any, top: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(top, Mapping)):
        return top
    return base | {key: _overlay(base.get(key), value) for key, value in top.items()}
