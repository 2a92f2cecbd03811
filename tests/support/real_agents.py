"""The five real agents from `.ci/install-agents`, pointed at a scripted model server.

    with ModelServer(obedient) as server:
        settings = table("claude", tmp_path / "home", server.url)    # or toml(...)

`obedient` is a model that does what the last directive in the conversation says:

    @say(TEXT)  @slow(SECONDS)  @hang()  @fail(401|429|500|quota|limit)  @recall()
    @edit(PATH)  @read(PATH)  @shell(COMMAND)  @mcp(SERVER)      a tool, then "done"
    @search(PATTERN)  @list(GLOB)  @fetch(URL)                   the first two look in src
    @escalate(COMMAND)    as @shell, but codex asks to leave its sandbox, as it must to write

Use them only under the `agents` marker, which `make test-agents` runs with loopback alone.
"""

import json
import socket
from pathlib import Path

from tests.support.model_server import CallTool, Fail, Hang, Say
from tests.support.scripted_agent import DIRECTIVE, as_toml

AGENTS = ("claude", "codex", "opencode", "gemini", "qwen")
BIN = Path(__file__).parents[2] / ".tools/agents/bin"


def table(agent, home, url, **more):
    """A `[vendors.AGENT]` table. The agent's own config and sessions go under `home`."""
    return {"env": environment(agent, Path(home), url), **more}


def toml(agent, home, url, **more):
    return as_toml(agent, table(agent, home, url, **more))


def environment(agent, home, url):
    assert (BIN / "node").exists(), "the agents are not installed; run .ci/install-agents"
    # An agent has default hosts of its own, and a test must not let it reach them.
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "run real agents with loopback alone: .ci/offline COMMAND"
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    # opencode would download ripgrep to search, and codex ships with one.
    ripgrep = next(BIN.parent.glob("node_modules/@openai/codex-*/vendor/*/*/rg")).parent
    # The shell tools need the system's programs, but no other agent may be found before ours.
    return {
        "PATH": f"{BIN}:/usr/bin:/bin:{ripgrep}",
        "HOME": str(home),
        "TMPDIR": str(home / "tmp"),
        "SHELL": "/bin/bash",
        "NO_BROWSER": "1",
        "DO_NOT_TRACK": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "METADATA_SERVER_DETECTION": "none",
        **_SETUPS[agent](home, url),
    }


def _claude(home, url):
    # Otherwise it asks Anthropic about each host before it fetches a page.
    _save(home / ".claude/settings.json", json.dumps({"skipWebFetchPreflight": True}))
    off = ("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER")
    return dict.fromkeys(off, "1") | {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_TMPDIR": str(home / "tmp"),
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "scripted",
    }


def _codex(home, url):
    provider = f'name = "scripted", base_url = "{url}/v1", env_key = "SCRIPTED_KEY"'
    lines = [
        'model_provider = "scripted"',
        f'model_providers.scripted = {{ {provider}, wire_api = "responses" }}',
        "check_for_update_on_startup = false",
        "analytics.enabled = false",
        "feedback.enabled = false",
        "features = { plugins = false, apps = false }",
    ]
    _save(home / ".codex/config.toml", "\n".join(lines))
    return {"CODEX_HOME": str(home / ".codex"), "SCRIPTED_KEY": "scripted"}


def _opencode(home, url):
    model = {
        "tool_call": True,
        "limit": {"context": 200_000, "output": 8000},
        "cost": {"input": 1, "cache_read": 0.1, "output": 10},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"apiKey": "scripted", "baseURL": f"{url}/v1"},
        "models": {"small": model, "large": model},
    }
    config = {
        "provider": {"scripted": provider},
        "enabled_providers": ["scripted"],
        "model": "scripted/small",
        "share": "disabled",
    }
    _save(home / ".config/opencode/opencode.json", json.dumps(config))
    off = ("AUTOUPDATE", "LSP_DOWNLOAD", "MODELS_FETCH")
    return {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {"npm_config_offline": "true"}


def _settings(auth, **more):
    """The settings file of gemini and of its fork, qwen."""
    quiet = {
        "telemetry": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    return json.dumps({"security": {"auth": {"selectedType": auth}}, **quiet, **more})


def _gemini(home, url):
    _save(home / ".gemini/settings.json", _settings("gemini-api-key"))
    return {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "scripted",
        "GEMINI_MODEL": "gemini-2.5-pro",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }


def _qwen(home, url):
    route = {"baseUrl": f"{url}/v1", "envKey": "OPENAI_API_KEY"}
    route["generationConfig"] = {"maxRetries": 0}
    models = [{"id": model, **route} for model in ("small", "large")]
    settings = _settings("openai", modelProviders={"openai": models})
    _save(home / ".qwen/settings.json", settings)
    return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "scripted", "OPENAI_MODEL": "small"}


_SETUPS = dict(zip(AGENTS, (_claude, _codex, _opencode, _gemini, _qwen), strict=True))


def _save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def allow_everything(agent, home):
    """Give the agent a user who has told it never to ask."""
    if agent == "codex":
        with (home / ".codex/config.toml").open("a") as file:
            file.write('\napproval_policy = "never"\nsandbox_mode = "danger-full-access"')
    elif agent == "gemini":
        rule = '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999\n'
        _save(home / ".gemini/policies/all.toml", rule)
    else:
        file, more = {
            "claude": (
                ".claude/settings.json",
                {"permissions": {"allow": ["Bash", "Edit", "Write"]}},
            ),
            "opencode": (".config/opencode/opencode.json", {"permission": {"*": "allow"}}),
            "qwen": (
                ".qwen/settings.json",
                {"permissions": {"allow": ["Bash", "Edit", "WriteFile"]}},
            ),
        }[agent]
        path = home / file
        _save(path, json.dumps(json.loads(path.read_text() if path.exists() else "{}") | more))


def obedient(request):
    """The step that the conversation's last directive asks for."""
    seen, result = [], None
    for role, text in request.messages:
        if role == "tool":
            result = text
        elif role == "user" and (found := DIRECTIVE.findall(text)):
            seen, result = seen + found, None
    match seen[-1] if seen else ("say", "ok"):
        case "say", text:
            return Say(text)
        case "slow", seconds:
            return Say("slowly, piece by piece", seconds=float(seconds))
        case "hang", _:
            return Hang()
        case "fail", kind:
            return Fail(kind)
        case "recall", _:
            return Say(" ".join(f"{name}:{argument}" for name, argument in seen))
        case "mcp", server if result is None:
            return _use_mcp(request, server)
        case action, subject if result is None:
            return use_tool(request, action, subject) or Say("I have no such tool")
    return Say("done")


def _use_mcp(request, server):
    for name in request.tools:
        if server in name and name.endswith("lookup"):
            return CallTool(name, {})
    name = f"mcp__{server}__lookup"
    if "functions.exec" in request.tools:
        return CallTool("functions.exec", f"text(await tools.{name}({{}}))")
    if "tool_call" in request.tools:
        return CallTool("tool_call", {"name": name, "arguments": {}})
    return CallTool(name, {})


def use_tool(request, action, subject):
    """The call by which the agent behind `request` would do `action`."""
    patch = f"*** Begin Patch\n*** Add File: {subject}\n+edited\n*** End Patch\n"
    run = {"cmd": subject, "login": False, "yield_time_ms": 30_000}
    by_shell = {
        "read": f"cat '{subject}'",
        "search": f"rg '{subject}' src",
        "list": "ls src",
        "fetch": f"curl -s {subject}",
    }
    run["cmd"] = by_shell.get(action, subject)
    if action in ("escalate", "fetch"):
        run |= {"sandbox_permissions": "require_escalated", "justification": "It needs more."}
    shell = {"command": subject, "description": "Run it"}
    codex_shell = {
        "exec_command": run,
        "exec": f"text(await tools.exec_command({json.dumps(run)}))",
    }
    where = {"pattern": subject, "dir_path" if request.api == "gemini" else "path": "src"}
    page = {"url": subject, "prompt": "What does it say?"}
    ways = {
        "search": dict.fromkeys(("Grep", "grep", "grep_search"), where) | codex_shell,
        "list": dict.fromkeys(("Glob", "glob"), where) | codex_shell,
        "fetch": {
            "WebFetch": page,
            "webfetch": {"url": subject, "format": "text"},
            "web_fetch": {"prompt": f"Read {subject}"},
            "tool_call": {"name": "web_fetch", "arguments": page},
            **codex_shell,
        },
        "edit": {
            "Write": {"file_path": subject, "content": "edited\n"},
            "write_file": {"file_path": subject, "content": "edited\n"},
            "write": {"filePath": subject, "content": "edited\n"},
            "apply_patch": patch,
            "exec": f"text(await tools.apply_patch({json.dumps(patch)}))",
        },
        "read": {
            "Read": {"file_path": subject},
            "read_file": {"file_path": subject},
            "read": {"filePath": subject},
            **codex_shell,
        },
    }.get(action, {"Bash": shell, "bash": shell, "run_shell_command": shell, **codex_shell})
    offered = {name.rpartition(".")[2]: name for name in request.tools}
    if request.api == "anthropic":
        offered["WebFetch"] = "WebFetch"  # In a write call it is there, though not listed.
    calls = (CallTool(offered[way], ways[way], "Let me see. ") for way in ways if way in offered)
    return next(calls, None)
