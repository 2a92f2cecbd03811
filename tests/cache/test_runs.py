"""What the cache means for a run: its keys, its limits, its journal and its options."""

import json
import shutil
from dataclasses import asdict
from functools import partial

import pytest

from pyflow import Limits, UsageError
from pyflow._api import export, runs
from pyflow.testing import FakeVendor
from tests.support import reader


async def test_a_hit_is_free_and_passes_every_brake(project):
    first = await project.ask("read a.py", "say hi")
    assert asdict(first.cache) == {"hits": 0, "misses": 2, "stored": 2, "saved_usd": 0}
    project.write(".pyflow/hooks/pre-agent", "#!/bin/sh\nexit 2\n").chmod(0o755)
    second = await project.ask("read a.py", "say hi", limits=Limits(max_agents=0, max_cost=0))
    assert second.to_dict()["cache"] == {"hits": 2, "misses": 0, "stored": 0, "saved_usd": 0.5}
    assert asdict(second.calls) == {"total": 2, "live": 0, "reused": 2, "failed": 0}
    assert (second.result, second.cost_usd, reader.calls) == (first.result, 0, [])
    assert [(call.reused, call.state) for call in second.records] == [(True, "cached")] * 2
    assert second.records[0].inputs == first.records[0].inputs


async def test_an_answer_given_without_a_read_grant_is_no_hit_with_it(project):
    await project.ask("say hi")
    assert await project.misses("say hi", allow=["read:.env"]) == ["new"]
    assert await project.misses("say hi", allow=["pytest *"]) == [None]


async def test_night_after_night_goes_on_from_a_brake(project):
    args, limits = {"prompts": [f"say {n}" for n in range(5)]}, Limits(max_agents=2)
    for status, live in (("braked", [0, 1]), ("braked", [2, 3]), ("ok", [4])):
        report = await project.night(args=args, limits=limits)
        assert (report.status, sorted(reader.calls)) == (status, [f"say {n}" for n in live])


async def test_a_run_of_hits_needs_no_cache_afterwards(project, tmp_path):
    asked = ("read a.py", "rg src needle", "$ git log")
    await project.ask(*asked)
    hits = await project.ask(*asked, run_dir=project.run_dir)
    shutil.rmtree(project.root / ".pyflow/cache")
    assert (await runs.replay(str(project.run_dir))).result == hits.result
    exported = await export.export_run(str(project.run_dir), tmp_path / "fixture.jsonl")
    assert (exported.report.result, exported.report.calls.total) == (hits.result, 3)

    resume = partial(project.ask, *asked, run_dir=project.run_dir, cache=False)
    again = await resume()
    assert (again.calls.reused, again.cache, again.stale) == (3, None, [])
    project.write("src/d.py", "needle")
    again = await resume()
    assert reader.calls == ["rg src needle"] and not again.stale


async def test_identical_requests_stay_distinct_also_after_a_resume(project):
    votes = (await project.ask(*["roll"] * 3)).result
    assert len({*votes}) == 3
    assert (await project.ask("roll", run_dir=project.run_dir)).result == votes[:1]
    more = await project.ask(*["roll"] * 4, run_dir=project.run_dir)
    assert more.result[:3] == votes and more.result[3] not in votes and len(reader.calls) == 1

    in_trees = await project.night("""
        async def vote(name):
            async with worktree(name):
                return await agent("roll")
        async def main():
            return [await vote("one"), await vote("two")]
    """)
    assert in_trees.result == votes[:2]


async def test_redo_passes_the_cache_by_and_replaces_the_entry(project):
    resume = partial(project.night, args={"prompts": ["roll"]}, run_dir=project.run_dir)
    old = await resume()
    assert (await resume(redo="roll", limits=Limits(max_agents=1))).status == "braked"
    new = await resume(limits=Limits(max_agents=9))
    assert new.result != old.result and new.records[0].cache_miss == "--redo"
    assert (await project.ask("roll")).result == new.result and len(project.entries()) == 1


async def test_a_hit_has_to_fit_the_flows_schema_today(project):
    source = """
        from pydantic import BaseModel, field_validator
        class Size(BaseModel):
            n: int
            @field_validator("n")
            def small(cls, n):
                assert n < %d, "too large"
                return n
        async def main():
            return await agent('say {"n": 5}', schema=Size, retries=0)
    """
    await project.night(source % 9)
    assert (await project.night()).cache.hits == 1
    [call] = (await project.night(source % 3)).records
    assert call.status == "failed" and "too large" in call.cache_miss


async def test_the_key_is_the_request_that_would_be_sent(project):
    table = '[vendors.reader]\nslots = %d\nenv = {MODE = "%s", API_KEY = "%s", BIN = "%s/bin"}'
    project.configure(table % (1, "fast", "hunter2-one", project.root))
    typed = {"schema": {"type": "integer"}}
    await project.ask("say 1", options=typed)
    other = project.clone("elsewhere")
    other.configure(table % (2, "fast", "hunter2-two", other.root))
    ask = partial(other.misses, "say 1")
    assert await ask(options=typed | {"label": "x", "timeout": 5, "vendor": "reader"}) == [None]
    titled = {"schema": {"type": "integer", "title": "Size"}}
    for change in (titled, {"system": "x"}, {"effort": "low"}, {"cwd": "src"}, {"inputs": []}):
        assert await ask(options=typed | change) == ["new"], change
    assert await ask(options=typed, model="large") == ["new"]
    other.configure(table % (2, "slow", "hunter2-two", other.root))
    assert await ask(options=typed) == ["new"]
    stored = b"".join(file.read_bytes() for file in other.entries())
    assert b"hunter2" not in stored and b"say 1" not in stored and b"elsewhere" not in stored


async def test_a_hit_still_needs_the_grants_of_its_call(project):
    args = {"prompts": ["read a.py"], "options": {"allow": ["pytest *"]}}
    assert (await project.night(args=args, allow=["pytest *"])).cache.stored == 1
    assert (await project.night(args=args)).error.type == "NotAllowed"


async def test_what_is_never_stored(project, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "opensesame42")
    source = """
        async def main():
            await agent("say 1", cache=False)
            await agent("say 2", access="write")
            await agent("edit a.py", allow=["x"])
            await agent("say opensesame" + "42")
            async with session() as talk:
                await talk.send("say 3")
            await agent("fail")
    """
    report = await project.night(source, allow=["x"])
    assert len(reader.calls) == 6 and (report.cache.misses, report.cache.stored) == (3, 0)
    project.flow("async def main():\n    return await agent('say 4', access='none')")
    await project.night(vendor=FakeVendor({"*": "fake"}))
    await project.night(dry_run=True)
    assert not project.entries()
    await project.night()
    assert (await project.night(vendor=FakeVendor({"*": "fake"}))).result == "fake"


async def test_without_snapshots_only_calls_with_no_tools_are_cached(project):
    await project.ask("read a.py")
    project.write("pyflow.toml", "snapshots = false\n")
    report = await project.ask("read a.py")
    [call] = report.records
    assert (call.cache_miss, call.not_stored) == ("snapshots are off", "it ran with no snapshot")
    for expected in ("new", None):
        assert await project.misses("say hi", options={"access": "none"}) == [expected]


async def test_the_config_and_the_options_say_whether_and_where(project, tmp_path):
    assert (await project.ask("say hi", cache=None)).cache is None
    assert (await project.ask("say hi", cache=None, cache_read_only=True)).cache.stored == 0
    assert not (project.root / ".pyflow/cache").exists()

    project.configure('[cache]\nenabled = true\ndir = "ci/answers"')
    project.commit()
    assert (await project.ask("grep . a", cache=None)).cache.stored == 1
    assert await project.misses("grep . a", cache=None, cache_read_only=True) == [None]
    assert (await project.ask("say hi", cache=False)).cache is None
    assert project.git("status", "--porcelain") == ""

    shared = tmp_path / "shared"
    await project.ask("say hi", cache=None, cache_dir=shared, run_dir=project.run_dir)
    await project.ask("say more", cache=None, run_dir=project.run_dir)
    assert len([*shared.rglob("*.json")]) == 2

    for folder, problem in ((project.root / "src", "holds b.py"), (tmp_path, "holds the project")):
        with pytest.raises(UsageError, match=problem):
            await project.night(cache_dir=folder)


async def test_a_flow_cannot_write_to_the_cache(project):
    source = "async def main():\n    await write_text('answers/x.json', '{}')"
    report = await project.night(source, cache_dir=project.root / "answers")
    assert report.error.type == "NotAllowed"


async def test_a_cache_that_cannot_be_written_is_a_warning(project, tmp_path):
    (taken := tmp_path / "a file").touch()
    report = await project.ask("say 1", "say 2", cache_dir=taken)
    assert (report.result, report.cache.stored) == (["1", "2"], 0)
    [warning] = [log.text for log in report.logs if log.level == "warning"]
    assert f"cannot write the cache in {taken}" in warning


@pytest.mark.slow
async def test_the_commands(project, monkeypatch, tmp_path):
    monkeypatch.setenv(
        "PYTHONPATH", f"{tmp_path / 'site'}:{reader.__file__.rpartition('/tests/')[0]}"
    )
    await project.ask("read a.py", "say hi")
    project.write("a.py", "changed")
    args = json.dumps({"prompts": ["read a.py", "say hi"]})
    done = project.cli("run", "flow.py", "--vendor", "reader", "--args", args, "--cache-read-only")
    assert done.json["cache"] == {"hits": 1, "misses": 1, "stored": 0, "saved_usd": 0.25}
    assert "Cache: 1 hit, 1 miss (a.py changed), 0 stored" in done.stderr
    assert "which saved $0.25" in done.stderr
    assert (
        project.cli("show", done.json["run_id"], "read a.py").json["cache_miss"] == "a.py changed"
    )

    project.entries()[0].write_text("damaged")
    mine = project.write(".pyflow/cache/answers-1/notes.txt", "mine")
    assert project.cli("cache", "info").json["entries"] == 2
    assert project.cli("cache", "prune").json["kept"]["entries"] == 1
    assert project.cli("cache", "clear").json["removed"]["entries"] == 1
    assert mine.exists() and not project.entries()


async def test_a_vendor_object_is_known_by_its_class_and_its_texts(project):
    for model, live in (("small", ["read a.py"]), ("small", []), ("large", ["read a.py"])):
        vendor = reader.Reader(reader.Settings(type="reader", name="reader"))
        vendor.model = model
        await project.ask("read a.py", vendor=vendor)
        assert reader.calls == live
