"""A journal through damage, a full disk and time."""

import errno
import json
import os
import random
import shutil
import tempfile
from pathlib import Path

import msgspec
import pytest

from pyflow import UsageError
from pyflow._api import reports, runs
from pyflow._base import atomic
from pyflow._journal import file
from pyflow._journal.events import Event
from pyflow._journal.rows import from_line, to_line
from tests.support.vendors import Scripted, by_prompt

FORMATS = Path(__file__).with_name("formats")
FLOW = """
    async def main():
        await agent("apart", access="none")
        await agent("write", access="write")
        return [await agent("after"), await agent("alone", access="none")]
"""


@pytest.fixture
async def journal(project):
    await project.run(FLOW)
    return project.run_dir / "journal.jsonl"


async def live_on_resume(project):
    vendor = Scripted()
    report = await project.run(vendor=vendor)
    assert report.status == "ok"
    return vendor.prompts, [log.text for log in report._run.last.logs]


async def test_a_journal_is_private_and_every_row_is_json(journal):
    assert journal.stat().st_mode & 0o777 == 0o600
    assert json.loads(journal.read_text().splitlines()[0])["format"] == 3
    assert [path.name for path in journal.parent.iterdir()] == [journal.name]


@pytest.mark.parametrize(("cut", "live"), [(1, []), (2, ["alone"]), (40, ["alone"])])
async def test_a_torn_last_row_is_dropped_and_every_whole_one_reused(project, journal, cut, live):
    data = journal.read_bytes()
    last_result_ends = data.index(b"\n", data.rindex(b'{"type":"result"')) + 1
    journal.write_bytes(data[: last_result_ends - cut])
    assert await live_on_resume(project) == (live, [])
    assert all(isinstance(from_line(line), Event) for line in journal.read_bytes().splitlines())


async def test_damage_is_reported_by_line_and_loses_only_what_follows_from_it(project, journal):
    lines = journal.read_bytes().splitlines(keepends=True)
    at = next(n for n, line in enumerate(lines) if b'"prompt":"write"' in line)
    lines[at] = lines[at].replace(b"write", b"wrote")
    journal.write_bytes(b"".join(lines))
    live, (warning,) = await live_on_resume(project)
    assert (live, f"line {at + 1}:" in warning) == (["write", "after"], True)


async def test_any_damage_gives_a_fold_or_a_clear_refusal(journal):
    rng, lines, refused = random.Random(0), journal.read_bytes().splitlines(keepends=True), 0
    for _ in range(400):
        broken = list(lines)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(broken))
            event = from_line(broken[at])
            row = msgspec.to_builtins(event) if isinstance(event, Event) else {"type": "log"}
            row[rng.choice([*row])] = rng.choice([None, 7, "x", [], {}, [[]], {"a": 1}, True])
            broken[at] = rng.choice([to_line(row), rng.randbytes(30), b"", rng.choice(lines)])
        journal.write_bytes(b"".join(broken))
        try:
            json.dumps(reports.report(journal.parent).to_dict(records=True))
        except UsageError:
            refused += 1
    assert 0 < refused < 200


async def test_a_newer_format_is_refused_by_name_and_left_as_it_is(project, journal):
    journal.write_bytes(before := journal.read_bytes().replace(b'"format":3', b'"format":7'))
    with pytest.raises(UsageError, match="format 7"):
        await project.run()
    assert journal.read_bytes() == before


async def test_a_result_is_on_disk_before_the_flow_sees_it(project, monkeypatch):
    durable, real = [b""], atomic.sync

    def sync(fd, data_only=False):
        real(fd)
        if data_only:
            durable[0] = (project.run_dir / "journal.jsonl").read_bytes()

    def reply(request, emit):
        assert request.prompt == "start" or f'"value":"{request.prompt}"'.encode() in durable[0]
        return request.prompt + "+"

    monkeypatch.setattr(atomic, "sync", sync)
    flow = "async def main(): return await pipeline(['start'], agent, agent, agent)"
    assert (await project.run(flow, Scripted(reply))).result == ["start+++"]


async def test_results_that_arrive_together_share_one_sync(project, monkeypatch):
    syncs = []
    monkeypatch.setattr(atomic, "sync", lambda fd, data_only=False: data_only and syncs.append(fd))
    await project.run("async def main(): await parallel(agent(str(n)) for n in range(96))")
    assert 3 <= len(syncs) <= 10


async def test_a_full_disk_stops_new_calls_and_keeps_those_under_way(project, monkeypatch):
    real, reserve = os.write, project.run_dir / ".reserve"

    def write(fd, data):
        if bytes(data[:16]) == b'{"type":"result"' and reserve.exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(fd, data)

    flow = "async def main(): await pipeline(['a', 'b'], agent, agent)"
    vendor = Scripted(latency=by_prompt(b=9))
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write)
        report = await project.run(flow, vendor)
    assert (report.status, vendor.prompts) == ("failed", ["a", "b"])
    assert "No space left on device" in report.error.message
    assert (await live_on_resume(project))[0] == ["re: a", "re: b"]


@pytest.mark.parametrize("by_hand", [0, 30, None], ids=["untouched", "in part", "appended by hand"])
async def test_results_that_did_not_fit_on_the_disk_are_taken_up_by_a_resume(
    project, monkeypatch, tmp_path, by_hand
):
    real, journal, full = os.write, project.run_dir / file.NAME, []

    def write(fd, data):
        if not journal.exists() or not os.path.samestat(os.fstat(fd), journal.stat()):
            return real(fd, data)
        if full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if data.startswith(b'{"type":"result"'):
            full.append(data := data[:20])
        return real(fd, data)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    flow = "async def main(): await pipeline(['a', 'b'], agent, agent)"
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write)
        report = await project.run(flow, Scripted(latency=by_prompt(b=9)))
    (unsaved,) = tmp_path.glob("pyflow-unsaved-*")
    assert str(unsaved) in report.error.message
    with journal.open("ab") as rows:
        rows.write(unsaved.read_bytes()[:by_hand])

    assert await live_on_resume(project) == (["re: a", "re: b"], [])
    assert not unsaved.exists()


async def test_format_1_replays_and_its_calls_still_match_on_resume(project):
    recorded = file.read(FORMATS / "1.jsonl")
    replayed = await runs.replay(FORMATS / "1.jsonl")
    assert (replayed.status, replayed.result) == ("partial", recorded.last.end.result)
    assert not recorded.damaged
    project.run_dir.mkdir()
    shutil.copy(FORMATS / "1.jsonl", project.run_dir / "journal.jsonl")
    project.write(
        "flow.py", recorded.last.program["modules"][recorded.last.program["entry"]]["source"]
    )
    project.write("notes.txt", "notes")
    project.write("pyflow.toml", "[roles.skeptic]\nsystem = 'Doubt it.'")
    project.write(".agents/skills/tidy/SKILL.md", "Tidy up.")
    project.write("flows/inner.py", "async def main(): return 1")
    vendor = Scripted()
    report = await project.run(vendor=vendor)
    assert vendor.prompts == ["fail"]
    assert [record.label for record in report.records if not record.reused] == ["fail"]
