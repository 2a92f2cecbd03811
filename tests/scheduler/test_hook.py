"""The policy hook, and the lineage that it sees."""

import json
import os
from pathlib import Path

import pytest

from pyflow import UsageError
from pyflow._scheduler import hook
from tests.support.processes import pids_in, running
from tests.support.vendors import Scripted

EXAMPLES = Path(__file__).parents[2] / "docs" / "hooks"
FALL_BACK = """
    async def main():
        try:
            return await agent("q", vendor="claude", label="first")
        except AgentError as error:
            return [error.kind, str(error), await agent("q", vendor="codex")]
"""
ONE_CALL = "async def main(): await agent('q')"


def install(folder, script, mode=0o755):
    path = folder / "hooks" / "pre-agent"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(script.encode())
    path.chmod(mode)
    return path


async def test_a_flow_falls_back_when_the_hook_denies_its_first_vendor(project):
    install(
        project.root / ".pyflow",
        '#!/bin/sh\ngrep -q \'"vendor":"codex\' || { echo nö >&2; exit 2; }',
    )
    vendor = Scripted()
    report = await project.run(FALL_BACK, vendor)
    assert report.result == ["policy_denied", "nö\n", "re: q"]
    assert [request.vendor for request in vendor.requests] == ["codex"]


async def test_the_hook_is_told_who_asks_for_what_and_only_of_live_calls(project):
    install(project.root / ".pyflow", "#!/bin/sh\ncat >> asked")
    flow = """
        async def main():
            async with session(vendor="codex", model="m", access="write") as s:
                await s.send("one", label="first")
                await s.send("two")
    """
    report = await project.run(flow, Scripted(cost=0.5))
    await project.run()
    first, second = map(json.loads, project.read("asked").splitlines())
    assert first["caller"] == {
        "run_id": report.run_id, "flow": "flow", "project": str(project.root),
        "parent": None, "depth": 0,
    }  # fmt: skip
    assert first["request"] == {
        "allow": [],
        "web": None,
        "mcp": None,
        "max_cost": None,
        "vendor": "codex", "model": "m", "access": "write", "label": "first",
        "prompt_head": "one", "prompt_chars": 3,
    }  # fmt: skip
    assert (first["kind"], second["kind"]) == ("hire", "follow_up")
    assert second["counts"] == {"agents": 1, "running": 0, "cost_usd": 0.5, "cost_24h_usd": 0.5}
    assert second["usage"]["codex"]["calls"] == 1


@pytest.mark.parametrize(
    ("script", "mode", "cause"),
    [
        ("#!/bin/sh\nexit 1", 0o755, "exited with 1"),
        ("#!/bin/sh\nkill -9 $$", 0o755, "exited with -9"),
        ("#!/bin/sh\nhead -c 9000000 /dev/zero >&2; exit 3", 0o755, "exited with 3"),
        ("#!/bin/sh\nsleep 600 & echo $! > child; wait", 0o755, "was killed"),
        ("#!/bin/sh -e\r\nexit 0\r\n", 0o755, "CRLF"),
        ("\ufeff#!/bin/sh\nexit 0", 0o755, "byte-order mark"),
        ("#!/no/such/shell\n", 0o755, "could not be started"),
        ("#!/bin/sh\nexit 0", 0o644, "chmod +x"),
    ],
)
async def test_a_broken_hook_never_opens_the_gate_or_reads_like_a_denial(
    project, monkeypatch, script, mode, cause
):
    monkeypatch.setattr(hook, "SECONDS", 0.5 if "sleep" in script else 60)
    path, vendor = install(project.root / ".pyflow", script, mode), Scripted()
    error = (await project.run(ONE_CALL, vendor)).records[0].error
    assert (error["kind"], vendor.requests) == ("policy_fault", [])
    assert cause in error["message"]
    assert str(path) in error["message"]
    assert not any(map(running, pids_in(project.root / "child")))


async def test_a_long_denial_is_cut_on_a_character(project):
    install(project.root / ".pyflow", f"#!/bin/sh\nprintf x{'é' * 1500} >&2; exit 2")
    assert (await project.run(ONE_CALL)).error.message == "x" + "é" * 999


async def test_the_projects_hook_replaces_the_users_even_as_a_broken_link(project):
    install(Path.home() / ".pyflow", "#!/bin/sh\nexit 2")
    assert (await project.run(ONE_CALL)).records[0].error["kind"] == "policy_denied"
    ours = install(project.root / ".pyflow", "#!/bin/sh\nexit 0")
    assert (await project.run()).status == "ok"
    ours.unlink()
    ours.symlink_to("gone")
    assert (await project.run(redo=["q"])).records[0].error["kind"] == "policy_fault"


async def test_the_spend_example_routes_to_the_second_vendor(project, tmp_path):
    install(project.root / ".pyflow", (EXAMPLES / "route-by-spend").read_text())
    assert (
        await project.run(FALL_BACK, Scripted(cost=25), run_dir=tmp_path / "a")
    ).result == "re: q"
    report = await project.run(FALL_BACK)
    assert report.result[1:] == ["claude has cost $25.00 in the last 24 hours\n", "re: q"]


async def test_the_depth_example_narrows_the_vendors_of_a_child_run(project, tmp_path):
    install(project.root / ".pyflow", (EXAMPLES / "vendors-by-depth").read_text())
    parent = await project.run(FALL_BACK, run_dir=tmp_path / "parent")
    child = await project.run(FALL_BACK, parent=parent.run_id)
    assert (parent.result, child.result[1]) == ("re: q", "at depth 1, use one of: codex, qwen\n")


async def test_a_run_hangs_under_the_call_that_started_it_to_a_limited_depth(
    project, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYFLOW_PARENT", " ")
    for depth in range(4):
        vendor = Scripted()
        header = (await project.run(ONE_CALL, vendor, run_dir=tmp_path / str(depth)))._run.header
        under = f"{header.parent}/{header.parent_call}"
        assert (header.depth, under) == (
            depth,
            os.environ["PYFLOW_PARENT"].strip() or "None/None",
        )
        monkeypatch.setenv("PYFLOW_PARENT", vendor.requests[0].parent)
    with pytest.raises(UsageError, match="max_depth"):
        await project.run()
    assert (await project.run(parent=""))._run.header.depth == 0


async def test_an_unknown_parent_and_another_projects_get_one_error(project, tmp_path):
    other = type(project)(tmp_path / "other")
    foreign = (await other.run(ONE_CALL, run_dir=None)).run_id
    messages = set()
    for parent in (foreign, "nobody"):
        with pytest.raises(UsageError) as caught:
            await project.run(ONE_CALL, parent=parent)
        messages.add(str(caught.value).replace(parent, "ID"))
    assert len(messages) == 1
