"""Freeze a run of a release in each state that a resume has to deal with.

    python -m venv /tmp/pyflow-NAME/venv
    /tmp/pyflow-NAME/venv/bin/pip install RELEASED_CHECKOUT
    python -m tests.released.make_states NAME

As with `make.py`, an archive is made once, and never again. `0.2.0-states` was made by the release
itself, 5a73eb0; `0.2.0` by e4d1232, a little before it. An archive has a folder for each of STATES:

    shop/         a project of its own, with its git repository, its `.pyflow` and flow.py
    bot/          the agent's own memory of its sessions
    export.jsonl  an export of the run
    said.json     what the release printed of the run, by the names that `describe` gives
"""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import psutil

from tests.released.make import Release, without_owner
from tests.support.project import wait_until

FILES = {
    "pyflow.toml": """\
        vendor = "bot"
        allow = ["sh *", "cat *"]

        [vendors.bot]
        type = "acp"
        command = ["bot"]
        reports_reads = true

        [vendors.silent]
        type = "acp"
        command = ["bot"]
    """,
    "a.txt": "a\n",
    "b.txt": "b\n",
    "notes.md": "one\ntwo\nthree\nfour\nfive\n",
    "rules.md": "Be brief.\n",
}

EVERY_WRITE = """
    async def main() -> list[str]:
        review = await agent("@read(rules.md) @say(fine) @cost(0.25)", label="review")
        await agent("@edit(a.txt) @cost(0.5)", access="write", label="edit")
        await agent("@sneak(c.txt)", access="write", vendor="silent", label="unreported")
        await agent("@shell(echo shell >> b.txt)", access="write", label="shell")
        await command(["sh", "-c", "echo made > made.txt"], label="make")
        await write_text("notes.md", await read_text("notes.md") + "six\\n")
        async with worktree("side") as tree:
            await agent("@shell(echo side > side.txt)", access="write", label="side")
            await command(["cat", "side.txt"], access="read", label="test side")
            await tree.merge("Add the side")
        test = await command(["cat", "a.txt", "b.txt", "side.txt"], access="read", label="test")
        return [review, test.stdout]
"""
OPEN_TREE = """
    async def main() -> str:
        async with worktree("mend") as tree, session(access="write") as coder:
            await coder.send("@edit(a.txt)", label="edit")
            await coder.send("@shell(echo shell >> b.txt)", label="shell")
            await command(["cat", "a.txt"], access="read", label="test")
            if await ask("Merge this?", schema=bool):
                await tree.merge("Mend it")
            return await coder.send("@recall()", label="recall")
"""
SLOW_AGENT = """
    async def main() -> str:
        review = await agent("@read(rules.md) @say(fine)", label="review")
        await agent("@edit(a.txt) @await(../go)", access="write", label="edit")
        return review
"""
SLOW_COMMAND = """
    APPEND = 'echo line >> b.txt; while [ -e "$HOME/hold" ]; do sleep 0.1; done'


    async def main(in_tree: bool = False) -> str:
        if not in_tree:
            return await work()
        async with worktree("mend") as tree:
            answer = await work()
            await tree.merge("Mend it")
            return answer


    async def work() -> str:
        answer = await agent("@edit(a.txt) @say(fine)", access="write", label="edit")
        await command(["sh", "-c", APPEND], label="append")
        return answer
"""
ONE_FIX = """
    async def main(word: str) -> str:
        await agent("@read(rules.md) @say(fine)", label="review")
        await agent(f"@edit({word}.txt)", access="write", label="add")
        await agent(f"@shell(echo {word} >> b.txt)", access="write", label="append")
        return (await command(["cat", "b.txt"], access="read", label="test")).stdout
"""
REVIEWS = """
    async def fix() -> None:
        await agent("@read(rules.md) @say(fine)", label="review rules")
        await agent("@edit(a.txt)", access="write", label="edit")
        await write_text("notes.md", await read_text("notes.md") + "six\\n")


    async def main() -> str:
        await parallel([fix(), agent("@read(b.txt) @say(fine)", label="review b")], limit=1)
        return (await command(["cat", "notes.md"], access="read", label="test")).stdout
"""
TWO_QUESTIONS = """
    async def main() -> list[str]:
        return [
            await agent("@say(plain) @cost(0.25)", access="none", label="no tools"),
            await agent("@read(rules.md) @say(read) @cost(0.5)", label="tools"),
        ]
"""


def begin(release, flow):
    for path, text in FILES.items():
        release.project.write(path, text)
    release.project.flow(flow)
    release.call("git", "init", "--quiet", "--template=", "--initial-branch=main")
    release.call("git", "add", "--all")
    release.call("git", "commit", "--quiet", "--message=Begin")


def kill_when(release, arguments, *signs):
    """Start the flow, and kill it once each (pattern, text) of `signs` is in a file."""
    root = release.project.root

    def shows(pattern, text):
        return any(text in path.read_text() for path in root.glob(pattern))

    hold = root.parent / "hold"
    hold.touch()
    argv = [release.programs / "pyflow", "run", "flow.py", *arguments]
    run = subprocess.Popen(argv, cwd=root, env=release.env, stdin=subprocess.DEVNULL)
    wait_until(lambda: all(shows(*sign) for sign in signs))
    children = psutil.Process(run.pid).children(recursive=True)
    run.kill()
    run.wait()
    psutil.wait_procs(children, timeout=10)
    hold.unlink()


def finished(release):
    begin(release, EVERY_WRITE)
    release.pyflow("run flow.py")


def undone(release):
    finished(release)
    release.pyflow("undo")


def paused(release):
    begin(release, OPEN_TREE)
    release.pyflow("run flow.py", exits=4)


def killed_agent(release):
    begin(release, SLOW_AGENT)
    kill_when(release, [], (".pyflow/runs/*/journal.jsonl", '"title":"edit a.txt"'))


def killed_command(release):
    begin(release, SLOW_COMMAND)
    kill_when(release, [], ("b.txt", "line"))


def killed_in_tree(release):
    begin(release, SLOW_COMMAND)
    kill_when(release, ["--arg=in_tree=true"], (".pyflow/worktrees/*/*/b.txt", "line"))


def rewound(release):
    begin(release, ONE_FIX)
    release.pyflow("run flow.py --arg word=old")
    release.pyflow("resume --rewind --arg word=new")


def not_rewound(release):
    begin(release, ONE_FIX)
    release.pyflow("run flow.py --arg word=old")
    release.pyflow("resume --arg word=new")


def edited(release):
    """A person edits a file that only a review read, and touches up one that the run wrote."""
    begin(release, REVIEWS)
    release.pyflow("run flow.py")
    release.project.write("b.txt", "b\nmine\n")
    release.project.write("notes.md", release.project.read("notes.md").replace("one", "mine"))
    release.pyflow("resume")


def stale(release):
    """A person edits a file that was read by a review, from which writes follow."""
    begin(release, REVIEWS)
    release.pyflow("run flow.py")
    release.project.write("rules.md", "Be thorough.\n")
    release.pyflow("resume")


def stashed(release):
    """A person stashes the run's work, and a resume restores it."""
    begin(release, REVIEWS)
    release.pyflow("run flow.py")
    release.call("git", "stash", "--quiet")
    release.pyflow("resume")


def cached(release):
    """The second of two runs, which the cache answered."""
    begin(release, TWO_QUESTIONS)
    release.pyflow("run flow.py --cache")
    release.pyflow("run flow.py --cache")


STATES = [
    finished,
    undone,
    paused,
    killed_agent,
    killed_command,
    killed_in_tree,
    rewound,
    not_rewound,
    edited,
    stale,
    stashed,
    cached,
]


def describe(release):
    """What the release says of the latest run. None of these commands changes it."""
    run_id = release.pyflow("runs")["runs"][0]["id"]
    release.pyflow(f"export {run_id} -o ../export.jsonl")
    return {"show": release.pyflow(f"show {run_id}"), "diff": release.pyflow(f"diff {run_id}")}


def main(name):
    top = Path(f"/tmp/pyflow-{name}")
    folders = [top / state.__name__ for state in STATES]
    for state, folder in zip(STATES, folders, strict=True):
        folder.mkdir()
        (folder / "venv").symlink_to(top / "venv")
        release = Release(folder)
        state(release)
        (folder / "said.json").write_text(json.dumps(describe(release), indent=1))
        (folder / "bot" / "log.jsonl").unlink()
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.gz"), "x:gz") as archive:
        for folder in folders:
            for part in ("shop", "bot", "export.jsonl", "said.json"):
                archive.add(folder / part, f"{folder.name}/{part}", filter=without_owner)


if __name__ == "__main__":
    main(*sys.argv[1:])
