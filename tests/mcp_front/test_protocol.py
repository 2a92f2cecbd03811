"""The server as the MCP specification has it, down to the bytes on its pipes."""

import json
import subprocess
import sys

import jsonschema
import pytest
from mcp import MCPError, types

from pyflow._journal import file
from pyflow._mcp.views import PAGE, clipped
from tests.support.project import wait_until


class Wire:
    """A client with no SDK, in the oldest version of the protocol."""

    def __init__(self, project, *options):
        self.process = project.spawn("mcp", *options, stdin=subprocess.PIPE)
        client = {"name": "bare", "version": "1"}
        self.send("initialize", 0, protocolVersion="2024-11-05", capabilities={}, clientInfo=client)
        assert self.receive()["result"]["protocolVersion"] == "2024-11-05"
        self.send("notifications/initialized")

    def send(self, method, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        message |= {} if id is None else {"id": id}
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def start(self, tool, id, /, **arguments):
        self.send("tools/call", id, name=tool, arguments=arguments)

    def call(self, tool, /, **arguments):
        self.start(tool, "call", **arguments)
        reply = self.receive()
        assert reply["id"] == "call"
        return json.loads(reply["result"]["content"][0]["text"])


@pytest.fixture
def connect(project, configure):
    wires = []

    def connect(*options):
        wires.append(Wire(project, *options))
        return wires[-1]

    configure()
    yield connect
    for wire in wires:
        wire.process.kill()
        wire.process.wait()


async def test_the_tools_describe_themselves_and_an_unknown_one_is_no_result(serve, project):
    async with serve() as server:
        tools = {tool.name: tool for tool in (await server.client.list_tools()).tools}
        with pytest.raises(MCPError, match="did you mean 'agent'") as unknown:
            await server.client.call_tool("agnet", {})
        with pytest.raises(MCPError) as paged:
            await server.client.list_tools(cursor="more")
        assert (await server.call("status"))["latest"] == []
    assert unknown.value.code == paged.value.code == types.INVALID_PARAMS
    assert not (project.root / ".pyflow").exists()

    assert list(tools) == [
        *("agent", "agent_read", "agent_stop", "status"),
        *("flow_list", "flow_manual", "flow_check", "flow_run", "flow_status", "flow_diff"),
        "suggest",
    ]
    for tool in tools.values():
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        assert all("type" in each for each in tool.input_schema["properties"].values())
    hints = {name: tool.annotations for name, tool in tools.items()}
    may_destroy = [name for name in tools if hints[name].destructive_hint is not False]
    assert may_destroy == ["agent", "agent_read", "agent_stop", "flow_run"]
    assert not any(hints[name].read_only_hint for name in [*may_destroy, "suggest"])


@pytest.mark.slow
def test_stdout_has_only_replies_whatever_flows_agents_and_clients_say(connect, project):
    project.flow("""
        async def main():
            print("from the flow")
            await command(["echo", "from a command"])
            return await agent("@flood(100) @say(a\\nb)")
    """)
    wire = connect("--allow", "echo *")
    print("not JSON\n", file=wire.process.stdin, flush=True)
    wire.start("flow_run", 1, flow="flow.py", wait=50)
    while (reply := wire.receive())["id"] != 1:
        assert reply["error"]["code"] == types.PARSE_ERROR
    assert json.loads(reply["result"]["content"][0]["text"])["result"] == "a\nb"
    stdout, stderr = wire.process.communicate(timeout=60)
    assert (wire.process.returncode, stdout) == (0, "") and "Traceback" not in stderr


@pytest.mark.slow
def test_a_cancelled_request_gets_no_reply_and_its_hire_goes_on(connect, project, bot):
    wire, request = connect(), {"prompt": "@await(go) @say(kept)", "key": "k", "wait": 50}
    wire.start("agent", 1, **request)
    wait_until(lambda: bot.prompts)
    wire.send("notifications/cancelled", requestId=1)
    assert [each["status"] for each in wire.call("status")["latest"]] == ["running"]
    project.write("go", "")
    assert wire.call("agent", **request)["answer"] == "kept" and len(bot.prompts) == 1
    assert wire.process.communicate(timeout=60)[0] == ""


@pytest.mark.slow
def test_a_call_outlives_its_client_and_any_later_server_gives_its_answer(connect, project, bot):
    wire = connect("--access", "write", "--parallel", "1")
    hire = wire.call("agent", prompt="@await(go) @say(kept)", access="write")
    wait_until(lambda: bot.prompts)
    queued = wire.call("agent", prompt="@say(never)")
    wire.process.stdout.close()
    wire.start("status", 1)
    wire.process.stdin.close()
    with pytest.raises(subprocess.TimeoutExpired):
        wire.process.wait(2)
    project.write("go", "")
    assert (wire.process.wait(60), wire.process.stderr.read()) == (0, "")

    later = connect("--access", "none", "--max-agents", "0")
    assert later.call("agent_read", id=hire["id"], wait=50)["answer"] == "kept"
    assert "error" in later.call("agent_read", id=queued["id"]) and len(bot.prompts) == 1


@pytest.mark.slow
def test_a_signal_interrupts_the_runs_and_ends_the_server(connect, project, bot):
    wire = connect()
    hire = wire.call("agent", prompt="@hang()")
    wait_until(lambda: bot.prompts)
    wire.process.terminate()
    assert wire.process.wait(60) == 130
    run = file.read(project.root / ".pyflow/runs" / hire["id"] / file.NAME)
    assert run.last.end.status == "interrupted"


@pytest.mark.slow
def test_it_refuses_to_start_on_stderr_alone(project):
    program = "import sys; sys.modules['mcp'] = None; from pyflow._cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "mcp"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and "install 'mcp" in done.stderr
    done = project.cli("mcp", "--allow", "'unclosed")
    assert (done.returncode, done.stdout) == (2, "") and "is not valid" in done.stderr


def test_whatever_is_left_out_of_a_view_is_said_to_be():
    view = clipped({"rows": [{"text": "x" * 10_000}] * 1000, "after": 1})
    assert len(json.dumps(view)) < 1.2 * PAGE
    assert "8,000 more characters" in view["rows"][0]["text"] and "more]" in view["rows"][-1]
