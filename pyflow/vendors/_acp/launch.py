"""What an agent is given: the command and environment of its process, its sessions, its prompts."""

import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyflow._base import git
from pyflow._base.text import read_input
from pyflow._files.paths import real
from pyflow._git.editables import Editables
from pyflow.errors import AgentError
from pyflow.vendors import _native
from pyflow.vendors._acp.link import Link
from pyflow.vendors._acp.options import servers
from pyflow.vendors._acp.outcome.responses import Responses
from pyflow.vendors._acp.profiles import LOG, Profile
from pyflow.vendors._acp.reading import Readable
from pyflow.vendors._acp.settings import AgentSettings, McpServer
from pyflow.vendors._acp.turn import ANSWER_TOOL
from pyflow.vendors._base import Request, Site
from pyflow.vendors._schemas import instructions

_INTERRUPTED = (
    "Your work on this request was cut short, so part of it may already be done. "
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
        self.responses = Responses() if self.profile.logs_responses else None
        self._editables = Editables(site.project)

    def launch(
        self, request: Request, model: str | None = None, skill_folder: Path | None = None
    ) -> Launch:
        """`model` is one that has to be named at start-up."""
        env = {**self.profile.defaults, **git.environment(), **self.site.env, **self.settings.env}
        access, for_web = request.access, self.profile.web_env.get(request.web, {})
        for name, value in [*self.profile.env.get(access, {}).items(), *for_web.items()]:
            if isinstance(value, str):
                env[name] = self._with_log(value)
            else:
                env[name] = self._merged(name, env.get(name), value)
        if model and self.profile.model_env:
            env[self.profile.model_env] = model
        if self.profile.max_tokens and self.profile.max_tokens_env:
            env[self.profile.max_tokens_env] = str(self.profile.max_tokens)
        if access == "none" and (variable := self.profile.config_env):
            env |= self._projects_model(variable, env.get(variable))
        program, *args = self.profile.command
        flag = self.profile.folder_flag
        if flag and skill_folder and not skill_folder.is_relative_to(request.cwd):
            args += [flag, str(skill_folder)]
        args += map(self._with_log, self.profile.args.get(access, ()))
        argv = (os.path.expanduser(program), *args)
        return Launch(argv, tuple(sorted(env.items())), tuple(servers(request, self.settings)))

    def _projects_model(self, variable: str, theirs: str | None) -> dict[str, str]:
        """The project's choice of model holds even where its config is not looked for."""
        files = (self.site.project / name for name in self.profile.config_files)
        if not (file := next(filter(os.path.isfile, files), None)):
            return {}
        if file.suffix != ".toml":
            return {variable: theirs or str(file)}
        try:
            config = tomllib.loads(read_input(file))
        except ValueError as error:
            raise AgentError(f"{self.settings.name}: {file}: {error}", kind="unavailable") from None
        choice = {key: config[key] for key in ("model", "model_reasoning_effort") if key in config}
        return {variable: json.dumps(choice | json.loads(theirs or "{}"))}

    def _with_log(self, text: str) -> str:
        return text.replace(LOG, str(self.responses.folder)) if self.responses else text

    def in_worktree(self, launch: Launch, root: Path) -> Launch:
        """So that the tests which the agent runs there import that tree's code. It blocks."""
        env = dict(launch.env)
        if not (more := self._editables.environment(root, env)):
            return launch
        return replace(launch, env=tuple(sorted((env | more).items())), is_for_one_tree=True)

    def confined(self, launch: Launch, readable: Readable) -> Launch:
        """For an agent that reads without asking: its sandbox hides what it can. It blocks."""
        env, variable = dict(launch.env), str(self.profile.hides_by)
        places = [*env.get("PATH", "").split(os.pathsep), self.settings.which(launch.argv[0])]
        places += map(env.get, ("CODEX_HOME", "CODEX_PATH", "TMPDIR", "VIRTUAL_ENV"))
        home = real(env.get("HOME") or Path.home())
        hidden = readable.hide(home, (Path(place) for place in places if place))
        files = {":root": "read"} | dict.fromkeys(map(str, hidden), "deny")
        config = {
            "default_permissions": "pyflow",
            "permissions": {"pyflow": {"filesystem": files}},
            # Or its commands would get the keys in the environment and in the shell's profile.
            "shell_environment_policy": {"inherit": "core"},
            "allow_login_shell": False,
            "features": {"shell_snapshot": False},
        }
        env[variable] = self._merged(variable, env.get(variable), config)
        return replace(launch, env=tuple(sorted(env.items())), is_for_one_tree=True)

    def start(self, launch: Launch) -> Link:
        name, patience = self.settings.name, self.settings.start_timeout
        if problem := self.settings.problem():
            raise AgentError(f"{name}: {problem}", kind="unavailable")
        env = dict(launch.env)
        return Link(name, launch.argv, cwd=self.site.project, env=env, patience=patience)

    def session(self, link: Link, request: Request) -> dict[str, Any]:
        """The parameters that open a session for `request`."""
        given = servers(request, self.settings).items()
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
            raw = [{"type": "user"}, {"type": "system", "subtype": "hook_response"}]
            extension = {"options": options, "emitRawSDKMessages": raw}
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
    if isinstance(base, list) and isinstance(top, list):
        return [*base, *top]
    if not (isinstance(base, dict) and isinstance(top, Mapping)):
        return top
    return base | {key: _overlay(base.get(key), value) for key, value in top.items()}
