"""A worker answers about the coordinator's code, or not at all."""

import asyncio
import random
import shutil
from pathlib import Path

import pytest

from tests.support.processes import eventually

pytestmark = pytest.mark.fleet

LOOK = """
    async def main():
        await agent("@shell(cat *.txt > seen; git log -1 --format=%H >> seen)", access="write")
        return await read_text("seen")
"""


async def test_a_worker_sees_uncommitted_changes_and_none_of_its_own(fleet):
    [worker] = fleet.hire()
    (worker.clone / "notes.txt").write_text("the worker's edit\n")
    (worker.clone / "stray.txt").write_text("the worker's file\n")
    fleet.project.write("notes.txt", "edited\n")
    fleet.project.write("à new.txt", "untracked\n")
    head = fleet.project.git("rev-parse", "HEAD")

    assert sorted((await fleet.run(LOOK)).result.split()) == sorted(["edited", "untracked", head])
    assert (worker.clone / "notes.txt").read_text() == "the worker's edit\n"


async def test_a_commit_that_a_worker_lacks_is_fetched_or_else_sent(fleet, tmp_path):
    [worker] = fleet.hire()
    # This could not be sent.
    (fleet.project.root / "large").write_bytes(random.Random(0).randbytes(3_000_000))
    fleet.project.commit()
    assert (await fleet.run(LOOK)).result.split()[-1] == fleet.project.git("rev-parse", "HEAD")

    worker.git("remote", "set-url", "origin", str(tmp_path / "gone"))
    fleet.project.write("notes.txt", "never pushed\n")
    fleet.project.commit()
    head = fleet.project.git("rev-parse", "HEAD")
    assert (await fleet.run(run_dir=tmp_path / "second")).result == f"never pushed\n{head}\n"

    (fleet.project.root / "larger").write_bytes(random.Random(1).randbytes(3_000_000))
    fleet.project.commit()
    assert "commit and push" in (await fleet.run(run_dir=tmp_path / "third")).error.message


async def test_a_worker_in_another_repository_or_with_another_vendor_refuses(fleet, tmp_path):
    worker = fleet.clone()
    shutil.rmtree(worker.clone / ".git")
    worker.git("init", "-q")
    worker.git("commit", "-qm", "Something else", "--allow-empty")
    worker.start().ready()
    flow = """
        async def main():
            asked = (agent(f"@say({access})", access=access) for access in ("read", "none"))
            outcomes = await parallel(asked, settle=True)
            return [each.value if each.ok else str(each.error) for each in outcomes]
    """
    read, none = (await fleet.run(flow)).result
    assert "a clone of the same repository" in read and none == "none"

    fleet.configure(vendor="another")
    for refusal in (await fleet.run(run_dir=tmp_path / "second")).result:
        assert "it runs bot, and the coordinator's config says another" in refusal
    assert fleet.prompts == ["@say(none)"]


async def test_a_patch_that_does_not_apply_changes_nothing_and_is_kept(fleet, gate):
    fleet.hire()
    flow = f"""
        async def main():
            try:
                await agent("@edit(new) @edit(notes.txt) @await({gate}) @say(did)", access="write")
            except AgentError as error:
                return [str(error), error.raw]
    """
    run = asyncio.create_task(fleet.run(flow))
    await eventually(lambda: fleet.prompts)
    fleet.project.write("notes.txt", "a person's edit\n")
    gate.touch()

    message, raw = (await run).result

    assert "do not apply" in message and raw == "did" and len(fleet.prompts) == 1
    assert fleet.project.read("notes.txt") == "a person's edit\n"
    assert not (fleet.project.root / "new").exists()
    kept = Path(message.rpartition("kept in ")[2])
    fleet.project.git("checkout", "notes.txt")
    fleet.project.git("apply", str(kept))
    assert fleet.project.read("notes.txt") == fleet.project.read("new") == "edited\n"
