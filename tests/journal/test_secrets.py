"""A planted secret is in nothing that pyflow shows while it runs, or offers for sharing."""

import os

import pytest

from tests.support import scripted_agent

TOKEN, PASSWORD = "planted-token-0123456789", "planted-pw"
FLOW = """
    async def main():
        printed = (await command(["sh", "-c", "echo $DEPLOY_TOKEN; cat .env"])).stdout
        log(f"got {printed}")
        phase(printed.split()[0])
        said = " ".join(printed.split())
        answer = await agent(f"@shell(echo {said}) @say({said})", access="write")
        await agent(f"@say({said})", access="none")
        await artifact("notes.md", answer)
        await command(["sh", "-c", "echo $DEPLOY_TOKEN >&2; exit 1"], check=True)
"""


@pytest.mark.slow
def test_a_secret_stays_in_the_journal(project, tmp_path):
    project.write(".gitignore", ".env\n")
    dotenv = project.write(".env", f"DB={PASSWORD}\n")
    table = scripted_agent.table(tmp_path / "state")
    project.write("pyflow.toml", scripted_agent.as_toml("bot", table))
    project.flow(FLOW)
    project.commit()
    shared = tmp_path / "shared"
    traced = {
        "OTEL_TRACES_EXPORTER": "console",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
    }
    flags = ["--vendor=bot", "--allow=sh *", "--otel", f"--artifacts={shared}/artifacts"]
    env = os.environ | traced | {"DEPLOY_TOKEN": TOKEN}
    run = project.cli("run", "flow.py", *flags, f"--cache-dir={shared}/cache", env=env)
    assert run.json["error"]["type"] == "CommandError", run.stderr
    assert "got <secret:DEPLOY_TOKEN>" in run.stderr and "gen_ai.output.messages" in run.stderr

    dotenv.write_text("")
    export = project.cli("export", "-o", shared / "run.jsonl")
    assert export.returncode == 0, export.stderr
    resume = project.cli("resume")
    tools = [each["tools"] for each in project.cli("show", "--json").json["records"]]
    assert (shared / "artifacts/notes.md").read_text() == "<secret:DEPLOY_TOKEN> DB=<secret:DB>"
    files = [each.read_text() for each in shared.rglob("*") if each.is_file()]
    assert "<secret:DB>" in str(tools)
    assert not [text for text in (run.stderr, resume.stderr, str(tools), *files) if "plant" in text]
