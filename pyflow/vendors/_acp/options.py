"""A call's `allow`, `web` and `mcp`: whether they can hold, and what the agent is told."""

from pyflow._base.text import suggest
from pyflow.errors import AgentError
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.settings import AgentSettings, McpServer
from pyflow.vendors._base import Request


def check(request: Request, settings: AgentSettings) -> None:
    """Refuses a call that names an MCP server which it cannot have."""
    for name in (name for name in request.mcp or () if name not in servers(request, settings)):
        problem = f'the MCP server {name!r} needs access="write", or access = "read" in its table'
        if name not in settings.mcp_servers:
            known = suggest(name, list(settings.mcp_servers))
            problem = f"[vendors.{settings.name}.mcp_servers] has no MCP server {name!r}{known}"
        raise AgentError(f"{settings.name}: {problem}", kind="tool_denied")


def servers(request: Request, settings: AgentSettings) -> dict[str, McpServer]:
    """The MCP servers that the call gets."""
    return {
        name: server
        for name, server in settings.mcp_servers.items()
        if request.access in (server.access, "write")
        and (request.mcp is None or name in request.mcp)
    }


def hint(request: Request, profile: Profile) -> str | None:
    """Words for the prompt that spare the model from finding out its limits by trial."""
    sentences = [profile.hints.get(request.access)]
    how = " with escalation, which will be granted" if profile.sandboxed else ""
    if request.access == "read" and request.allow:
        patterns = ", ".join(f"`{pattern}`" for pattern in request.allow)
        sentences.append(f"You may also run commands of these forms{how}: {patterns}.")
    if request.access == "read" and request.web:
        sentences.append("You may use the web.")
        if profile.sandboxed:
            sentences.append(f"To fetch a page, run `curl -sL URL`{how}.")
    if request.access == "write" and request.web is False:
        sentences.append("Do not use the web.")
    return " ".join(filter(None, sentences)) or None
