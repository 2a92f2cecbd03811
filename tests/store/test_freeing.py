import random
import shutil

import pytest

from pyflow import FlowError
from pyflow._api.undo import undo
from pyflow._store.freeing import free_snapshots, snapshot_bytes
from tests.support.file_agents import file_agent

FLOW = 'async def main(word: str):\n    await agent(f"set a.txt {word}", access="write")'


@pytest.fixture
async def runs(project, tmp_path):
    """Two runs, of which the first overwrote a megabyte that does not compress."""
    project.write("a.txt", random.Random(0).randbytes(1 << 20).hex())
    for word in ("one", "two"):
        vendor = file_agent(simulated=False)
        await project.run(FLOW, vendor, args={"word": word}, run_dir=tmp_path / word)
    return tmp_path / "one", tmp_path / "two"


async def test_what_only_a_deleted_run_needed_is_freed(project, runs):
    free_snapshots(project.root)
    assert snapshot_bytes(project.root) > 1 << 20
    shutil.rmtree(runs[0])
    assert free_snapshots(project.root) > 1 << 20

    assert (await undo(runs[1])).problem is None
    assert project.read("a.txt") == "one\n"
    free_snapshots(project.root)
    resumed = await project.run(run_dir=runs[1])
    assert (project.read("a.txt"), resumed.logs, resumed.calls.live) == ("two\n", [], 0)


async def test_nothing_is_freed_while_a_journal_cannot_be_read(project, runs):
    (runs[0] / "journal.jsonl").write_text('{"type":"run","format":99}\n')
    with pytest.raises(FlowError, match="format 99"):
        free_snapshots(project.root)
    assert snapshot_bytes(project.root) > 1 << 20
