"""The protocol, on stdio: tool calls in, views and errors out, until the client leaves."""

import json
import os
import signal
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from pyflow._api.runs import RunOptions
from pyflow._base.config import validated
from pyflow._base.faults import internal_error
from pyflow._base.protocol import Access
from pyflow._base.text import headline, printable, suggest
from pyflow._mcp.allowance import Allowance
from pyflow._mcp.runner import Runner, open_runner
from pyflow._mcp.tools import TOOLS, Caller, Tool
from pyflow._mcp.views import View, clipped
from pyflow.errors import FlowError

_INSTRUCTIONS = (
    "pyflow calls coding agents and models of any vendor, one at a time (`agent`) or many from a "
    "Python flow (`flow_run`; read `flow_manual` to write one, and give it as `source`). Calls "
    "cost money. They are journaled, and pass the operator's policy and limits, which `status` "
    "shows."
)


async def serve(project: Path, operator: RunOptions, access: Access) -> None:
    async with open_runner(Allowance(project, operator, access)) as runner:
        server = Server(
            "pyflow",
            version=version("pyflow-agents"),
            instructions=_INSTRUCTIONS,
            on_list_tools=_list_tools,
            on_call_tool=partial(_call_tool, runner),
        )
        async with anyio.create_task_group() as group:
            group.start_soon(_end_on_signal, runner)
            try:
                async with stdio_server() as (incoming, outgoing):
                    await server.run(incoming, outgoing, server.create_initialization_options())
            except* (BrokenPipeError, anyio.BrokenResourceError):
                pass  # The client left with a reply on its way.
            # Calls under way are being paid for. A client that will not wait sends a signal.
            await runner.close(patiently=True)
            group.cancel_scope.cancel()


async def _end_on_signal(runner: Runner) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        await anext(signals)
        await runner.close()
        os._exit(130)  # The thread that reads stdin cannot be cancelled, or waited for.


async def _list_tools(
    context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    if params and params.cursor:
        raise MCPError(types.INVALID_PARAMS, "there is one page of tools, so no cursor is valid")
    return types.ListToolsResult(tools=[_describe(name, tool) for name, tool in TOOLS.items()])


def _describe(name: str, tool: type[Tool]) -> types.Tool:
    schema = tool.model_json_schema()
    description = " ".join(schema.pop("description").split())
    del schema["title"]
    for each in schema["properties"].values():
        del each["title"]
        # Leaving an argument out says the same as null, and not every model's API takes `anyOf`.
        each.update(each.pop("anyOf", [{}])[0])
        if each.get("default", True) is None:
            del each["default"]
    hints = types.ToolAnnotations(
        read_only_hint=tool.effect == "reads",
        destructive_hint=tool.effect in ("stops", "spends"),
        open_world_hint=tool.effect == "spends",
    )
    return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)


async def _call_tool(
    runner: Runner, context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    if params.name not in TOOLS:
        close = suggest(params.name, list(TOOLS))
        raise MCPError(types.INVALID_PARAMS, f"there is no tool {params.name!r:.80}{close}")
    client = context.session.client_params
    name = headline(client.client_info.name) if client else ""
    try:
        tool = validated(TOOLS[params.name], params.arguments or {}, params.name)
        view = await tool.call(Caller(runner, name or "an unnamed MCP client"))
    except FlowError as error:
        return _result({"error": {"message": clipped(str(error))}}, is_error=True)
    except Exception as error:
        raise MCPError(types.INTERNAL_ERROR, printable(str(internal_error(error)))) from None
    return _result(view, is_error=view.get("status") in ("failed", "braked"))


def _result(view: View, *, is_error: bool) -> types.CallToolResult:
    # Half a surrogate pair in an agent's text cannot be sent, and would end the connection.
    text = json.dumps(view, ensure_ascii=False).encode(errors="replace").decode()
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content=json.loads(text),
        is_error=is_error,
    )
