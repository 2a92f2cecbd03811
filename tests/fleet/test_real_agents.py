"""A worker that runs a real agent, on a scripted model."""

import pytest

from tests.support import real_agents
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.agents

FLOW = """
    async def main():
        async with worktree("fix") as tree:
            async with session(access="write") as fixer:
                await fixer.send("@escalate(echo four >> notes.txt)")
                heard = await fixer.send("@recall()")
            await agent("@read(notes.txt)", label="review")
            await tree.merge("Add four")
        return heard
"""


async def test_a_conversation_writes_in_a_worktree_and_a_reader_sees_that(fleet, tmp_path):
    with ModelServer(real_agents.obedient) as model:
        table = real_agents.table(
            "codex", tmp_path / "home", model.url, type="acp", profile="codex"
        )
        [worker] = fleet.hire(table=table)
        report = await fleet.run(FLOW)

    assert (report.status, report.result) == ("ok", "escalate:echo four >> notes.txt recall:")
    assert "four" in model.requests[-1].results[-1]
    assert fleet.project.git("show", "main:notes.txt") == "one\ntwo\nthree\nfour"
    assert fleet.project.git("status", "--short") == "?? flow.py"
    assert (worker.clone / "notes.txt").read_text() == "one\ntwo\nthree\n"
    assert report.tokens.output == 50 * len(model.requests)
