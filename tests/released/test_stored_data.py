"""What a release stored opens whole, and costs nothing more. `make.py` tells what is in an archive.

Only public names and the command are used, so these tests hold whatever becomes of the insides.
"""

import json
import os
import tarfile
import time
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters

import pyflow
from tests.released.make import FLOW_RUN, HIRE, install_bot
from tests.support import scripted_agent
from tests.support.project import PYFLOW, Project
from tests.testing.support import run_pytest
from tests.web.support import Served

pytestmark = pytest.mark.slow

WITH_SNAPSHOTS = ["0.2.0", "0.3.0"]


class Shop(Project):
    """The archived project, moved to `folder`. `said` is what the release printed."""

    def __init__(self, archive, folder):
        super().__init__(folder / "shop")
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
        self.said = json.loads((folder / "said.json").read_text())

    @property
    def prompts(self):
        """What has reached the agent since."""
        return scripted_agent.prompts(self.root.parent / "bot")

    async def resume(self, flow, **options):
        run_dir = self.root / ".pyflow/runs" / self.said[flow]["run_id"]
        return await pyflow.run(flow, run_dir=run_dir, **options)


@pytest.fixture(params=["0.1.0", *WITH_SNAPSHOTS])
def shop(request, tmp_path, monkeypatch):
    shop = Shop(Path(__file__).with_name(f"{request.param}.tar.gz"), tmp_path)
    monkeypatch.setenv("PATH", str(install_bot(tmp_path)), prepend=os.pathsep)
    monkeypatch.setenv("PYFLOW_HOME", str(tmp_path / ".pyflow"))
    monkeypatch.chdir(shop.root)
    return shop


def holds(now, then):
    """Whether `now` has all that `then` had. An object may have gained fields."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("flow", ["survey", "audit", "migrate"])
async def test_a_finished_run_resumes_with_nothing_done_again(shop, flow):
    head = shop.git("rev-parse", "HEAD")
    report = await shop.resume(flow)
    if report.status == "paused":  # Its calls are opaque, and a later run has added these files.
        assert all("garden.md" in each.paths for each in report.stale)
        report = await shop.resume(flow, keep_stale=True)

    then = shop.said[flow]
    assert (report.status, report.result) == ("ok", then["result"])
    assert (report.calls.live, report.calls.reused) == (0, then["calls"]["total"])
    assert {each.label for each in report.records if not each.reused} <= {"test"}
    assert shop.prompts == [] and shop.git("rev-parse", "HEAD") == head


async def test_a_paused_run_goes_on_in_its_worktree_and_its_session(shop):
    then = shop.said["mend"]
    paused = shop.cli("resume", then["run_id"])
    assert (paused.returncode, paused.json["calls"]["live"], shop.prompts) == (4, 0, [])
    (question,) = paused.json["pending"]
    assert question["question"] == then["pending"][0]["question"]

    assert shop.cli("answer", then["run_id"], question["id"], "yes").returncode == 0
    report = await shop.resume("mend")
    assert (report.status, shop.prompts) == ("ok", ["@recall()"])
    assert json.loads(report.result) == ["@edit(b.txt)", "@recall()"]
    assert (shop.read("b.txt"), shop.read("new.md")) == ("edited\n", "new\n")


@pytest.mark.parametrize("shop", WITH_SNAPSHOTS, indirect=True)
async def test_changes_can_still_be_shown_taken_back_and_restored(shop):
    run_id = shop.said["tend"]["run_id"]
    assert shop.cli("diff", run_id).stdout.strip() == shop.said["diff"]
    assert shop.cli("undo", run_id).returncode == 0
    assert not any((shop.root / name).exists() for name in ("garden.md", "sign.md", "shed.md"))

    report = await shop.resume("tend")
    assert (report.status, report.calls.live, shop.prompts) == ("ok", 0, [])
    assert (shop.read("sign.md"), shop.read("shed.md")) == ("new", "new")


async def test_an_answer_that_waited_for_a_resume_is_taken_up(shop):
    assert (await shop.resume("welcome")).result == ["Welcome", "nobody"]
    assert shop.prompts == []


async def test_a_new_run_goes_on_with_a_saved_session(shop):
    args = {"id": shop.said["chat"]["result"]["id"], "prompt": "@recall()"}
    report = await pyflow.run("chat", args=args)
    assert json.loads(report.result["answer"]) == ["Remember red.", "@recall()"]


def test_an_export_replays(shop):
    replayed = shop.cli("replay", "../survey.jsonl").json
    assert (replayed["status"], replayed["result"]) == ("ok", shop.said["survey"]["result"])


def test_recorded_tests_pass(shop):
    run_pytest("-p", "no:asyncio", "tests").assert_outcomes(passed=2)
    assert shop.prompts == []


async def test_spending_still_counts(shop, monkeypatch):
    clock, since = time.time, time.time() - shop.said["at"]
    monkeypatch.setattr(time, "time", lambda: clock() - since)
    assert holds((await pyflow.run("spent")).result, shop.said["spent"]["result"])


@pytest.mark.parametrize("listing", ["runs", "suggestions", "viewers"])
def test_a_listing_has_all_that_it_had(shop, listing):
    then = shop.said[listing]
    for run in then["runs"] if listing == "runs" else ():
        run["folder"] = str((shop.root / ".pyflow/runs" / run["id"]).resolve())
    now = shop.cli(listing).json
    assert holds(now, then), now


def test_a_viewer_is_let_in_unless_revoked(shop):
    def status(token):
        headers = {"Authorization": f"Bearer {shop.said[token]}"}
        return httpx2.get(f"{page.address}/api/runs", headers=headers, trust_env=False).status_code

    with Served(shop) as page:
        assert (status("token"), status("revoked token")) == (200, 401)


async def test_a_key_finds_its_hire_and_its_flow_run(shop):
    server = StdioServerParameters(command=PYFLOW[0], args=["mcp"], env=dict(os.environ))
    async with Client(server) as client:
        hire = (await client.call_tool("agent", HIRE)).structured_content
        run = (await client.call_tool("flow_run", FLOW_RUN)).structured_content
    assert holds(hire, shop.said["hire"] | {"repeat": True})
    assert holds(run, {"run_id": shop.said["flow_run"]["run_id"], "result": "Hello, MCP"})
    assert shop.prompts == []


def test_an_agent_call_made_through_mcp_resumes_though_its_flow_has_moved(shop):
    report = shop.cli("resume", shop.said["hire"]["id"]).json
    assert (report["result"], report["calls"]["reused"], shop.prompts) == ("déjà vu", 1, [])
