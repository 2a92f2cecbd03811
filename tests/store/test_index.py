"""Listing runs: the order, the pages, and an index that is only ever a cache."""

import random
import shutil

import anyio
import pytest

from pyflow._api.history import children_of, list_runs
from pyflow._journal import file
from pyflow._store.places import find_run, runs_folder
from pyflow.errors import UsageError
from pyflow.testing import FakeVendor
from tests.store.journals import append, call, end, running, write_run
from tests.support.project import wait_until


def listed(project, **options):
    return [(run.id, run.status) for run in list_runs(project.root, **options).runs]


@pytest.fixture
def rows_read(monkeypatch):
    """The journals' rows that are folded from here on."""
    rows, from_line = [], file.from_line
    monkeypatch.setattr(file, "from_line", lambda line: rows.append(line) or from_line(line))
    return rows


def test_running_runs_come_first_and_the_rest_by_when_they_ended(project):
    write_run(project.root, "long", began=100, ended=900)
    write_run(project.root, "short", began=500, ended=600, status="failed")
    older = write_run(project.root, "older", began=10, status=None)
    newer = write_run(project.root, "newer", began=20, status=None)
    with running(older), running(newer):
        assert listed(project) == [
            ("newer", "running"), ("older", "running"), ("long", "ok"), ("short", "failed"),
        ]  # fmt: skip


def test_a_run_whose_process_has_died_is_interrupted_and_takes_its_place_by_time(project):
    write_run(project.root, "later", ended=2000)
    with running(write_run(project.root, "killed", ended=1500, status=None, calls=2)):
        assert listed(project)[0] == ("killed", "running")
    _, killed = list_runs(project.root).runs
    assert (killed.status, killed.finished, killed.cost_usd) == ("interrupted", 1500, 0.5)


@pytest.mark.parametrize("limit", [1, 3, 5, 6, 7])
def test_pages_hold_each_run_once_and_the_last_says_that_it_is(project, limit):
    times = random.Random(limit)
    ends = {f"run-{n}": times.choice([2000, 2001]) for n in range(6)}
    for id, ended in ends.items():
        write_run(project.root, id, ended=ended)
    pages = [list_runs(project.root, limit=limit)]
    while pages[-1].has_more:
        pages.append(list_runs(project.root, limit=limit, before=pages[-1].cursor))
    assert [run.id for page in pages for run in page.runs] == sorted(
        ends, key=lambda id: (ends[id], id), reverse=True
    )
    assert (len(pages), pages[-1].cursor) == (-(-6 // limit), None)


def test_a_cursor_outlasts_new_runs_and_the_deletion_of_its_own(project):
    for n in range(4):
        write_run(project.root, f"run-{n}", began=1000 + n)
    cursor = list_runs(project.root, limit=2).cursor
    write_run(project.root, "new", began=5000)
    shutil.rmtree(runs_folder(project.root) / "run-2")
    assert listed(project, before=cursor) == [("run-1", "ok"), ("run-0", "ok")]


def test_there_is_no_more_when_the_only_further_run_has_lost_its_journal(project):
    oldest = write_run(project.root, "oldest", began=10)
    write_run(project.root, "newest")
    assert list_runs(project.root, limit=1).has_more
    (oldest / file.NAME).unlink()
    assert not list_runs(project.root, limit=1).has_more


@pytest.mark.parametrize(
    ("options", "cause"), [({"limit": 0}, "at least 1"), ({"before": "yesterday"}, "not a cursor")]
)
def test_a_bad_limit_or_cursor_is_refused(project, options, cause):
    with pytest.raises(UsageError, match=cause):
        list_runs(project.root, **options)


def test_listing_a_project_with_no_runs_leaves_nothing_in_it(project):
    assert (listed(project), list(project.root.iterdir())) == ([], [])


def test_a_journal_that_cannot_be_read_is_listed_with_nothing_made_up(project):
    (write_run(project.root, "bad") / file.NAME).write_text("not a journal\n")
    (run,) = list_runs(project.root).runs
    assert (run.status, run.calls, run.cost_usd) == ("unreadable", None, None)


@pytest.mark.parametrize("harm", ["damaged", "deleted", "blocked"])
def test_the_index_is_only_a_cache(project, harm):
    write_run(project.root, "one")
    before, folder = list_runs(project.root), runs_folder(project.root) / ".index"
    if harm == "damaged":
        next(folder.iterdir()).write_bytes(b"junk" * 1000)
    else:
        shutil.rmtree(folder)
    if harm == "blocked":
        folder.touch()
    assert list_runs(project.root) == before


async def test_a_run_keeps_its_own_line_so_that_a_listing_folds_no_journal(project, rows_read):
    report = await project.run("async def main(): return await agent('a'), await agent('b')")
    await project.run("async def main(): return await agent('a'), await agent('c')")
    rows_read.clear()
    (run,) = list_runs(project.root).runs
    assert (run.id, run.status, run.calls, run.folder) == (report.run_id, "ok", 3, report.run_dir)
    assert rows_read == []


@pytest.mark.slow
async def test_a_large_running_journal_is_listed_up_to_date_and_unread(project, rows_read):
    def shows_both():
        return [(run.status, run.calls) for run in list_runs(project.root).runs] == [("running", 2)]

    async def look(request):
        assert (project.run_dir / file.NAME).stat().st_size > 2 << 20
        await anyio.to_thread.run_sync(wait_until, shows_both)
        rows_read.clear()
        return shows_both() and len(rows_read)

    vendor = FakeVendor({"large": "x" * (2 << 20), "look": look})
    flow = "async def main(): await agent('large'); return await agent('look', timeout=None)"
    assert (await project.run(flow, vendor)).result == "0"


def test_a_large_journal_whose_run_left_no_last_line_is_read_again(project):
    run_dir = write_run(project.root, "large", status=None)
    append(run_dir, call(1, "x" * (2 << 20)), 1002)
    with running(run_dir):
        listed(project)
        append(run_dir, [*call(2), end("ok")], 1003)
    (run,) = list_runs(project.root).runs
    assert (run.status, run.calls, run.cost_usd) == ("ok", 3, 0.75)


@pytest.mark.slow
@pytest.mark.parametrize("status", ["braked", None])
def test_a_huge_journal_that_the_index_lacks_is_listed_by_its_ends(project, rows_read, status):
    run_dir = write_run(project.root, "huge", status=None)
    append(run_dir, call(1, "x" * (33 << 20)), 1002)
    append(run_dir, [end(status) | {"result": "x" * (3 << 20)}] if status else [], 1003)
    (run,) = list_runs(project.root).runs
    assert (run.status, run.flow) == (status or "interrupted", "audit")
    assert (run.calls, run.cost_usd, rows_read) == (None, None, [])


async def test_a_run_given_a_name_in_the_runs_folder_is_listed_once(project):
    named = runs_folder(project.root) / "nightly"
    report = await project.run("async def main(): pass", run_dir=named)
    assert listed(project) == [("nightly", "ok")]
    assert find_run(project.root, report.run_id) == find_run(project.root, "nightly") == named


def test_runs_can_be_picked_by_flow_and_by_parent(project):
    write_run(project.root, "top")
    write_run(project.root, "second", began=1200, parent="top", flow="fix")
    write_run(project.root, "first", began=1100, ended=1900, parent="top")
    assert listed(project, flows=["fix"]) == [("second", "ok")]
    assert listed(project, flows=[]) == []
    assert [run.id for run in children_of(project.root, "top")] == ["first", "second"]
