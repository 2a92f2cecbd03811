"""Freeze what a release stores: use it in a small project, and archive all that it leaves behind.

    python -m venv /tmp/pyflow-VERSION/venv
    /tmp/pyflow-VERSION/venv/bin/pip install 'RELEASED_CHECKOUT[mcp]' pytest
    python -m tests.released.make VERSION

Journals hold absolute paths, hence the fixed folder: no byte has to be edited afterwards. An
archive is made once, and never again; this script grows with the releases. An archive holds:

    shop/         the project, with its git repository, its recorded tests and its `.pyflow`
    .pyflow/      `PYFLOW_HOME`, with the open worktrees. The first two releases kept none there
    bot/          the agent's own memory of its sessions
    survey.jsonl  an export of the run of `survey`
    said.json     what the release printed, by the names that `use` gives
"""

import asyncio
import json
import shlex
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters

from tests.support import scripted_agent
from tests.support.project import Project

SCRIPT = {
    "Be skeptical": '@say({"reason": "It skips the first.", "reviewer_is_right": true})',
    "Find the bugs": '@say({"bugs": [{"problem": "Off by one.", "line": 2, "severity": "high"}]})'
    " @usage(100,20) @cost(0.25)",
    "one file alone.*a.txt": "@edit(a.txt)",
}
HIRE = {"prompt": "@say(déjà vu) @cost(0.5)", "effort": "low", "key": "a hire", "wait": 50}
FLOW_RUN = {"flow": "greet", "args": {"name": "MCP"}, "key": "a run", "wait": 50}

FILES = {
    ".gitignore": "__pycache__/\n",
    "pyflow.toml": """\
        vendor = "bot"
        allow = ["echo *", "true"]

        [limits]
        spawn_rate = 1000

        [roles.skeptic]
        system = "Doubt it."

        [vendors.bot]
        type = "acp"
        command = ["bot"]
        env = {MOOD = "calm"}
    """,
    "a.txt": "a\n",
    "b.txt": "b\n",
    "notes.md": "one\r\ntwo\r\n",
    "src/cart.py": "def total(prices):\n    return sum(prices[1:])\n",
    ".agents/skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Tidies.\n---\nTidy up.\n",
    ".agents/skills/tidy/rules.md": "No dead code.\n",
    "flows/greet.py": """\
        from pyflow import agent


        async def main(name: str) -> str:
            return await agent(f"@say(Hello, {name})")
    """,
    "flows/chat.py": """\
        from pyflow import session


        async def main(prompt: str, id: str | None = None) -> dict[str, str]:
            async with session(id) as talk:
                return {"id": talk.id, "answer": await talk.send(prompt)}
    """,
    "flows/survey.py": """\
        import asyncio
        import random

        from pydantic import BaseModel, Field

        from pyflow import *


        class Note(BaseModel):
            "One remark."

            text: str = Field(title="Remark", description="in a word")
            line: int = 1


        async def main(pattern: str = "*.txt") -> list[object]:
            with phase("Read"):
                texts = await pipeline(await glob(pattern), read_text)
                notes = await read_text("notes.md")
            with phase("Ask"):
                answers = await parallel([
                    agent(f"{texts} {notes} {random.random()} @read(a.txt) @cost(0.5)"),
                    agent('@say([{"text": "née"}])', schema=list[Note], role="skeptic"),
                    agent('@say({"n": 1})', schema={"type": "object", "required": ["n"]}),
                    agent("@say(true)", schema=bool, access="none", system="Be brief."),
                    agent("@say(tidy)", skill="tidy", cwd="src", model="large", effort="high"),
                    agent("@say(twice)"),
                    agent("@say(twice)"),
                ])
            await asyncio.sleep(0.01)
            await agent("@edit(edited.out)", access="write")
            await write_text("out/notes.md", await checkpoint("notes", notes.upper()))
            return [
                answers,
                await command(["echo", "hi"], access="read", input="", cwd="src"),
                await command(["true"]),
                await ask("How many?", schema=int, default=3),
                await subflow("greet", name="subflow"),
                await subflow("audit", path="src", skeptics=1),
            ]
    """,
    "flows/mend.py": """\
        from pyflow import ask, session, worktree, write_text


        async def main() -> str:
            async with worktree("mend") as tree, session(access="write") as coder:
                await coder.send("@edit(b.txt)")
                await write_text("new.md", "new\\n")
                if await ask(f"Merge this?\\n{await tree.diff()}", schema=bool):
                    await tree.merge()
                return await coder.send("@recall()")
    """,
    "flows/welcome.py": """\
        from pyflow import agent, ask


        async def main() -> list[str]:
            return [await agent("@say(Welcome)"), await ask("Who is there?")]
    """,
    "flows/tend.py": """\
        from pyflow import agent, artifact, command, worktree, write_text


        async def main(word: str) -> str:
            await agent("@edit(garden.md)", access="write")
            await write_text("sign.md", word)
            async with worktree("shed") as tree:
                await write_text("shed.md", word)
                await tree.merge("Build the shed")
            await command(["echo", "done"], once="tell", access="none")
            await artifact("log.md", word)
            return word
    """,
    "flows/spent.py": """\
        from pyflow import usage


        async def main() -> object:
            return await usage()
    """,
    "tests/test_flows.py": """\
        def test_greet(flow):
            assert flow.run_sync("greet", args={"name": "test"}).result == "Hello, test"


        def test_audit(flow):
            report = flow.run_sync("audit", args={"path": "src"})
            assert [(bug["path"], bug["line"]) for bug in report.result["confirmed"]] == [
                ("src/cart.py", 2)
            ]
    """,
}


def install_bot(folder):
    """Put the program `bot`, which the project's config names, in `folder`/bin."""
    argv = scripted_agent.table(folder / "bot", script=SCRIPT)["command"]
    program = folder / "bin" / "bot"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\nexec {shlex.join(argv)}\n")
    program.chmod(0o755)
    return program.parent


class Release:
    """The released programs, in a project that they have to themselves."""

    def __init__(self, folder):
        self.project, self.programs = Project(folder / "shop"), folder / "venv" / "bin"
        self.env = {
            "PATH": f"{install_bot(folder)}:/usr/bin:/bin",
            "HOME": str(folder),
            "USER": "owner",
            "LANG": "C.UTF-8",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        (folder / ".gitconfig").write_text("[user]\nname = owner\nemail = owner@example.invalid\n")

    def call(self, *argv, exits=0):
        options = {"cwd": self.project.root, "env": self.env, "stdin": subprocess.DEVNULL}
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert done.returncode == exits, done.stdout + done.stderr
        return done.stdout

    def pyflow(self, line, exits=0):
        printed = self.call(self.programs / "pyflow", *shlex.split(line), exits=exits)
        return json.loads(printed) if printed.startswith(("{", "[")) else printed.strip()

    async def mcp(self, tool, arguments):
        server = StdioServerParameters(
            command=str(self.programs / "pyflow"), args=["mcp"], cwd=self.project.root, env=self.env
        )
        async with Client(server) as client:
            result = await client.call_tool(tool, arguments)
        assert not result.is_error, result
        return result.structured_content


def use(release):
    """Leave one of everything that pyflow stores."""
    pyflow, said = release.pyflow, {}
    for path, text in FILES.items():
        release.project.write(path, text)
    release.call("git", "init", "--quiet", "--template=", "--initial-branch=main")
    record = ("-p", "no:cacheprovider", "--pyflow-record=once")
    release.call(release.programs / "python", "-m", "pytest", *record)
    release.call("git", "add", "--all")
    release.call("git", "commit", "--quiet", "--message=Begin")

    said["migrate"] = pyflow("run migrate --arg task=Edit. --arg 'pattern=*.txt' --arg test=true")
    said["audit"] = pyflow("run audit --arg path=src --cache")
    said["survey"] = pyflow("run survey")
    pyflow(f"export {said['survey']['run_id']} -o ../survey.jsonl")
    tend = pyflow("run tend --arg word=old")["run_id"]
    pyflow(f"undo {tend}")
    said["tend"] = pyflow(f"resume {tend} --rewind --arg word=new")
    said["diff"] = pyflow(f"diff {tend}")
    said["chat"] = pyflow("run chat --arg 'prompt=Remember red.'")
    said["mend"] = pyflow("run mend", exits=4)
    said["welcome"] = paused = pyflow("run welcome", exits=4)
    pyflow(f"answer {paused['run_id']} {paused['pending'][0]['id']} nobody")

    said["hire"] = asyncio.run(release.mcp("agent", HIRE))
    said["flow_run"] = asyncio.run(release.mcp("flow_run", FLOW_RUN))
    declined = pyflow("suggest greet 'Say more' --reason Terse")
    pyflow(f"suggestions decline {declined['id']} --reason 'It is enough'")
    pyflow("suggest audit 'Ask three skeptics' --by bot --on-behalf-of owner")
    said["token"] = pyflow("viewers issue support --flow greet")
    said["revoked token"] = pyflow("viewers issue sales --flow audit")
    pyflow("viewers revoke sales")
    pyflow(f"resume {said['migrate']['run_id']}")  # Its last test runs again on today's files.
    said["spent"] = pyflow("run spent")
    said |= {listing: pyflow(listing) for listing in ("runs", "suggestions", "viewers")}
    return said | {"at": time.time()}


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(version):
    folder = Path(f"/tmp/pyflow-{version}")
    said = use(Release(folder))
    (folder / "said.json").write_text(json.dumps(said, indent=1))
    (folder / "bot" / "log.jsonl").unlink()
    with tarfile.open(Path(__file__).with_name(f"{version}.tar.gz"), "x:gz") as archive:
        for name in ("shop", ".pyflow", "bot", "survey.jsonl", "said.json"):
            archive.add(folder / name, name, filter=without_owner)


if __name__ == "__main__":
    main(*sys.argv[1:])
