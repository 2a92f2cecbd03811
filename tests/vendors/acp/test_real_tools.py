"""What the five real agents may do with their tools, and what they report having done."""

import json
import shutil
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import click
import pytest

from pyflow.vendors import Denied, ToolCall, Used
from tests.support import real_agents
from tests.support.bare_vendor import BareVendor
from tests.support.model_server import CallTool, ModelServer
from tests.support.project import Project

pytestmark = [pytest.mark.agents, pytest.mark.parametrize("name", real_agents.AGENTS)]


@pytest.fixture
def server():
    with ModelServer(real_agents.obedient) as server:
        yield server


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    project.write("src/a.py", "needle = 1\n")
    project.write("b.py", "hay = 2\n")
    project.commit()
    return project


@pytest.fixture
def table(name, server, tmp_path):
    return real_agents.table(name, tmp_path / "home", server.url)


@pytest.fixture
def page(name, table, tmp_path, machine_path):
    """A page on loopback, with `url` and `visits`. claude fetches by HTTPS alone."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page.visits += 1
            self.send_response(200)
            self.send_header("content-type", "text/plain")
            self.end_headers()
            self.wfile.write(b"High tide is at noon.")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as page:
        page.visits, page.url = 0, f"http://127.0.0.1:{page.server_port}/tides"
        if name == "claude":
            key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
            make = (
                "req -x509 -nodes -newkey rsa:2048 -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
            )
            openssl = shutil.which("openssl", path=machine_path)
            subprocess.run([openssl, *make.split(), "-keyout", key, "-out", cert], check=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(cert, key)
            page.socket = context.wrap_socket(page.socket, server_side=True)
            page.url = page.url.replace("http:", "https:")
            table["env"]["NODE_EXTRA_CA_CERTS"] = str(cert)
        threading.Thread(target=page.serve_forever, args=(0.02,), daemon=True).start()
        yield page
        page.shutdown()


async def used_by(agent, prompt, **options):
    """One conversation goes on throughout, so each turn's options must replace the last one's."""
    session = agent.session if agent.events else None
    agent.events.clear()
    await agent.ask(prompt, session=session, **options)
    return {
        f"{each.how} {each.path.relative_to(agent.project)} {each.detail}".strip()
        if each.path
        else each.how
        for each in agent.seen(Used)
        if each.how != "load"
    }


async def test_it_reports_what_it_looked_at(name, table, project):
    top, names_folders = project.root, name not in ("codex", "gemini")
    async with BareVendor(name, table, top) as agent:
        assert agent.vendor.capabilities.reports_reads
        assert await used_by(agent, f"@read({top}/src/a.py)") == {"read src/a.py"}
        [call] = agent.seen(ToolCall)
        assert (call.kind, call.status, call.paths) == ("read", "completed", (f"{top}/src/a.py",))
        assert call.seconds >= 0 and ("needle = 1" in call.output) == (name != "gemini")
        for prompt, used in {
            f"@read({top}/none.py)": {"read none.py"},
            "@search(need.e)": {"search src need" if names_folders else "search"},
            "@list(*.py)": {"list src **/*.py" if names_folders else "search"},
            "@shell(cat b.py src/a.py)": {"read b.py", "read src/a.py"},
            "@shell(cd src && cat a.py ../b.py)": {"read src/a.py", "read src/../b.py"},
            "@shell(git -C src log -1 | sed -n 1p)": {"history src HEAD"},
            "@shell(nl b.py src/a.py)": {
                "read b.py",
                "other" if name == "codex" else "read src/a.py",
            },
        }.items():
            assert await used_by(agent, prompt) == used, prompt
            [call] = agent.seen(ToolCall)
            assert call.status == ("failed" if "none.py" in prompt else "completed"), prompt
            assert not agent.seen(Denied), prompt
        assert "hay = 2" in call.output
        assert await used_by(agent, f"@edit({top}/c.py)", access="write") == {"edit c.py"}
        await used_by(agent, f"@edit({top}/new/deep/c.py)", access="write")
        assert project.read("new/deep/c.py") == "edited\n"
        assert await used_by(agent, "@escalate(touch d)", access="write") == {"command"}


async def test_a_search_of_one_file_takes_in_whatever_the_agent_goes_through(
    name, table, project, server
):
    project.write("src/other.py", "needle = 'beside'\n")

    def model(request):
        step = real_agents.obedient(request)
        if isinstance(step, CallTool) and "path" in step.arguments:
            step.arguments["path"] = "src/a.py"
        return step

    server.script = model
    async with BareVendor(name, table, project.root) as agent:
        used = await used_by(agent, "@search(needle)")
        [call] = agent.seen(ToolCall)
    assert "beside" not in call.output or not used.isdisjoint({"search src needle", "search"})


async def test_allow_and_web_widen_a_read_call_and_no_more(name, table, project, server, page):
    top = project.root
    table["env"]["PATH"] += f":{Path(sys.executable).parent}"
    table["env"]["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    project.write("test_it.py", "def test_it(): pass\n")

    async def outcome(prompt, **options):
        used = await used_by(agent, prompt, **options)
        return [call.status for call in agent.seen(ToolCall)], used

    async with BareVendor(name, table, top) as agent:
        allow, denied = ("pytest *",), (["denied"], set())
        assert await outcome("@escalate(pytest -q)", allow=allow) == (["completed"], {"command"})
        assert "1 passed" in "".join(server.requests[-1].results)
        assert await outcome("@escalate(pytest -q)") == denied
        for prompt in ("@escalate(pytest; touch x)", f"@edit({top}/x)"):
            assert await outcome(prompt, allow=allow) == denied, prompt
        assert not (top / "x").exists()

        fetch = f"@fetch({page.url})"
        await outcome(fetch)
        assert await outcome(fetch, access="write", web=False) == denied
        assert not page.visits
        server.requests.clear()
        statuses, used = await outcome(fetch, web=True)
        assert used == {"web"} and not agent.seen(Denied)
        if name == "gemini":  # It is let through, and then itself refuses any private address.
            assert statuses == ["failed"] and "Blocked Host" in agent.seen(ToolCall)[0].output
            search = CallTool("google_web_search", {"query": "tides"})
            server.script = lambda r: search if "Look it up." in r.messages[-1][1] else "done"
            assert await outcome("Look it up.", web=True) == (["completed"], {"web"})
            assert await outcome("Look it up.") == denied
        else:
            assert any("High tide" in json.dumps(request.body) for request in server.requests)
        if name == "codex":  # Its search is the provider's, which never asks.
            for web, live in ((True, [True]), (False, [])):
                await agent.ask("@say(ok)", model="gpt-5.5", web=web)
                tools = server.requests[-1].body["tools"]
                searches = [tool for tool in tools if tool["type"] == "web_search"]
                assert [tool["external_web_access"] for tool in searches] == live


async def test_mcp_names_the_servers_that_a_call_gets(name, table, project, server):
    command = [sys.executable, str(Path(real_agents.__file__).with_name("mcp_tool.py"))]
    table["mcp_servers"] = {"docs": {"command": command}, "deploy": {"command": command}}
    async with BareVendor(name, table, project.root) as agent:
        for tool in ("deploy", "docs"):
            used = await used_by(agent, f"@mcp({tool})", access="write", mcp=("docs",))
            assert ("found it" in "".join(server.requests[-1].results)) == (tool == "docs")
        assert "mcp" in used


def test_an_audit_whose_reviewer_looks_around_meets_no_denial(name, table, project, server):
    steps = [
        ("read", f"{project.root}/b.py"),
        ("search", "needle"),
        ("shell", "cd src && git log -1"),
    ]

    def reviewer(request):
        if len(request.results) < len(steps):
            return real_agents.use_tool(request, *steps[len(request.results)])
        if "StructuredOutput" in request.tools and len(request.results) == len(steps):
            return CallTool("StructuredOutput", {"bugs": []})
        return '{"bugs": []}'

    server.script = reviewer
    (package := project.root / "src/click").mkdir()
    for module in ("globals.py", "_textwrap.py"):
        shutil.copy(Path(click.__file__).with_name(module), package)
    project.write("pyflow.toml", real_agents.as_toml(name, table))
    done = project.cli("run", "audit", "--arg", "path=src/click", "--vendor", name)
    assert (done.returncode, done.json["status"]) == (0, "ok"), done.stderr
    assert len(done.json["result"]["reviewed"]) == 2
    seen = "".join(server.requests[-1].results)
    assert "hay = 2" in seen and "a.py" in seen and "Author: pyflow tests" in seen
    records = project.cli("show", "--json").json["records"]
    assert records and not any(record["denials"] for record in records)


def test_a_flow_passes_its_grants_on_to_read_calls(name, table, project, server, page):
    table["env"]["PATH"] += f":{Path(sys.executable).parent}"
    table["env"]["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    project.write("pyflow.toml", real_agents.as_toml(name, table))
    project.write(".gitignore", "__pycache__/\n")
    project.write("test_it.py", "def test_it(): pass\n")
    project.flow("""
        async def main(top: str, url: str):
            async with session(allow=["pytest *"]) as tester:
                await tester.send("@escalate(pytest -q)")
                await tester.send("@escalate(pytest; touch x)")
                await tester.send(f"@edit({top}/x)")
                await tester.send("@escalate(pytest --junitxml=out.xml)", label="report")
            await agent(f"@fetch({url})")
            await agent(f"@fetch({url})", web=True)
    """)
    args = [f"--arg=top={project.root}", f"--arg=url={page.url}", "--vendor", name]
    done = project.cli("run", "flow.py", *args, "--allow", "pytest *")
    assert "--allow web" in done.json["error"]["message"] and not page.visits
    assert "`report` is a read call, but out.xml changed" in done.stderr
    done = project.cli("resume", "--allow", "web")
    assert (done.json["status"], done.json["calls"]["live"]) == ("ok", 1), done.stderr
    records = project.cli("show", "--json").json["records"]
    tests, chained, edit, report, _, fetch = (each for each in records if each["prompt"])
    assert any("1 passed" in "".join(request.results) for request in server.requests)
    assert not (tests["denials"] or tests["changes"] or fetch["denials"])
    assert chained["denials"] and edit["denials"] and not (project.root / "x").exists()
    assert report["changes"] == [{"path": "out.xml", "status": "added", "unsure": True}]
    assert bool(page.visits) == (name != "gemini")  # It refuses any private address itself.


async def test_max_cost_stops_a_turn_as_far_as_the_agent_reports(name, table, project, server):
    def reader(request):
        path = f"{project.root}/{len(request.results)}.txt"
        return real_agents.use_tool(request, "read", path) if len(request.results) < 8 else "done"

    for number in range(8):
        project.write(f"{number}.txt", f"{number}\n")
    server.script = reader
    if name != "claude":
        table["price"] = {"input": 3, "output": 15}
    project.write("pyflow.toml", real_agents.as_toml(name, table))
    report = await project.run("async def main(): await agent('Read.', max_cost=0.004)", name)
    [record] = report.records
    if name in ("claude", "qwen"):
        assert record.cause == "cost" and len(server.requests) < 8
    else:
        assert record.value == "done"
        assert any("past max_cost" in each.text for each in report.logs)
    assert record.cost_usd > 0.004
