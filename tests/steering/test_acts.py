"""`tell`, `retry` and `skip` on a live run, through its inbox."""

import asyncio
import shutil
from contextlib import asynccontextmanager
from functools import partial

import pytest
from anyio.to_thread import run_sync

from pyflow import AgentError, FlowError, Limits
from pyflow._api import export, runs
from pyflow._api.people import steering
from pyflow._base.config import user_name
from pyflow._journal import file
from pyflow._journal.events import Act, now
from pyflow._steering.orders import Order, Orders
from pyflow.errors import UsageError
from pyflow.testing import FakeVendor, Reply
from pyflow.vendors import SessionOpened, Spend, Text, Used
from tests.support.project import wait_until
from tests.support.vendors import Scripted

TWO = """
async def main():
    calls = [agent(f"do {name}", access="write", label=name) for name in "ab"]
    return [o.value if o.ok else o.error.kind for o in await parallel(calls, settle=True)]
"""


class Agents(Scripted):
    """Each adds a line to its file, and is stuck for as long as its prompt is the flow's own."""

    def __init__(self, *stuck, sessions=True, **capabilities):
        super().__init__(self.work, virtual_time=False, reports_reads=True, **capabilities)
        self.stuck = {name: asyncio.Event() for name in stuck}
        self.sessions = sessions

    async def work(self, request, emit):
        if self.sessions:
            emit(SessionOpened(request.session or f"{request.label}{len(self.of(request.label))}"))
        path = request.cwd / f"{request.label}.txt"
        if request.access == "write" and not request.session:
            before = path.read_text() if path.exists() else ""
            emit(Used("edit", path))
            path.write_text(f"{before}by the agent\n")
        emit(Text("so far"))
        if request.label in self.stuck and request.prompt == f"do {request.label}":
            emit(Spend(input=1, cost_usd=0.25))
            await self.stuck[request.label].wait()
        return request.prompt

    def of(self, label):
        return [request for request in self.requests if request.label == label]


@asynccontextmanager
async def live(project, source, vendor, *started, **options):
    running = asyncio.create_task(project.run(source, vendor, **options))
    try:
        await run_sync(wait_until, lambda: running.done() or all(map(vendor.of, started)))
        yield running
    finally:
        running.cancel()
        await asyncio.wait([running])


async def steer(project, *args, **options):
    return await run_sync(partial(steering.steer, project.run_dir, *args, **options))


@pytest.mark.parametrize("sessions", [True, False])
async def test_tell_is_a_further_turn_of_the_same_conversation(project, sessions):
    vendor = Agents("a", "b", sessions=sessions, cost=1.0)
    async with live(project, TWO, vendor, "a", "b") as running:
        await steer(project, "a", "tell", "use tabs")
        vendor.stuck["b"].set()
        report = await running
    assert (report.status, report.result) == ("ok", ["use tabs", "do b"])
    _, told = vendor.of("a")
    assert told.session == ("a1" if sessions else None)
    assert [(x.prompt, x.answer) for x in told.history] == [("do a", "so far\n[interrupted]")]
    a, b = report.records
    (act,) = a.steered
    assert act == {"act": "tell", "text": "use tabs", "by": user_name(), "at": act["at"]}
    assert (a.prompt, a.cost_usd, b.steered, len(vendor.of("b"))) == ("do a", 1.25, [], 1)


async def test_retry_starts_from_the_files_as_the_call_found_them(project):
    project.write("a.txt", "mine\n")
    vendor = Agents("a", "b", cost=1.0)
    async with live(project, TWO, vendor, "a", "b") as running:
        await steer(project, "a", "retry", "be brief")
        vendor.stuck["b"].set()
        report = await running
    assert report.result == ["do a\n\nbe brief", "do b"]
    _, again = vendor.of("a")
    assert (again.session, again.history, again.interrupted) == (None, [], False)
    assert project.read("a.txt") == "mine\nby the agent\n"
    assert (report.cost_usd, report.calls.total) == (2.5, 2)


async def test_retry_is_refused_once_the_money_is_spent(project):
    vendor = Agents("a", "b")
    async with live(project, TWO, vendor, "a", limits=Limits(max_cost=0.2)):
        with pytest.raises(FlowError, match="is spent, of a limit"):
            await steer(project, "a", "retry")


async def test_a_turn_that_was_cut_off_does_not_make_its_vendor_one_without_a_price(project):
    async def hang_at_first(request, emit):
        return await asyncio.Event().wait() if request.prompt == "do a" else "done"

    vendor = Agents(simulated=False, cost=1.0)
    vendor.reply = hang_at_first
    async with live(project, TWO, vendor, "a") as running:
        await steer(project, "a", "tell", "go on")
        assert (await running).unpriced_calls == 1
    report = await project.run(TWO, vendor, redo=["b"], limits=Limits(max_cost=100))
    assert (report.status, report.calls.live) == ("ok", 1)


async def test_skip_leaves_none_of_its_edits_and_the_others_go_on(project):
    vendor = Agents("a", "b")
    async with live(project, TWO, vendor, "a", "b") as running:
        await steer(project, "a", "skip")
        assert not (project.root / "a.txt").exists()
        with pytest.raises(steering.Refused, match="cannot tell `a`: it has ended"):
            await steer(project, "a", "tell", "come back")
        vendor.stuck["b"].set()
        report = await running
    assert (report.result, report.cost_usd) == (["skipped", "do b"], 0.5)
    assert (project.read("b.txt"), vendor.cancelled) == ("by the agent\n", ["do a"])
    assert "a1" in vendor.released
    assert (report.status, report.calls.failed, report.records[0].changes) == ("ok", 0, [])
    assert (await project.run(vendor=vendor)).result == ["skipped", "do b"]
    assert (await project.run(vendor=Agents(), redo="a")).result == ["do a", "do b"]


class ShellAgents(Agents):
    def __init__(self, *stuck):
        super().__init__(*stuck, simulated=False)

    async def work(self, request, emit):
        emit(Used("command", detail="make"))
        return await super().work(request, emit)


async def test_an_unsure_change_is_taken_back_only_with_a_yes_and_is_kept(project):
    vendor = ShellAgents("a")
    async with live(project, TWO.replace('"ab"', '"a"'), vendor, "a") as running:
        project.write("mine.txt", "by hand\n")
        for verb in "retry", "skip":
            with pytest.raises(steering.Refused, match=r"mine\.txt may be someone else's. --yes"):
                await steer(project, "a", verb)
        assert (vendor.cancelled, project.read("mine.txt")) == ([], "by hand\n")
        await steer(project, "a", "skip", even_unsure=True)
        assert (await running).result == ["skipped"]
    assert not [*project.root.glob("*.txt")]
    project.git("apply", *(project.run_dir / "kept").glob("*.patch"))
    assert project.read("mine.txt") == "by hand\n"


async def test_a_change_that_has_been_committed_is_taken_back_only_with_a_yes(project):
    async with live(project, TWO, Agents("a"), "a"):
        project.commit()
        with pytest.raises(steering.Refused, match=r"a\.txt is in a commit. --yes"):
            await steer(project, "a", "skip")


async def test_a_change_that_is_skipped_does_not_stay_staged(project):
    project.commit()
    async with live(project, TWO, Agents("a", "b"), "a", "b"):
        project.git("add", "a.txt", "b.txt")
        await steer(project, "a", "skip")
        assert project.git("diff", "--cached", "--name-only") == "b.txt"


async def test_what_may_be_another_calls_work_is_never_taken_back(project):
    vendor = ShellAgents("a", "b")
    async with live(project, TWO, vendor, "a", "b"):
        project.write("built.txt", "")
        with pytest.raises(steering.Refused, match=r"built\.txt may be the work of `b`"):
            await steer(project, "a", "skip", even_unsure=True)
        assert vendor.cancelled == []


async def test_a_call_that_waits_for_a_slot_is_steered_without_one(project):
    project.write("pyflow.toml", "[limits]\nparallel = 1\n")
    vendor = Agents("a")
    async with live(project, TWO.replace('"ab"', '"abcde"'), vendor, "a") as running:
        await steer(project, "b", "skip")
        await steer(project, "d", "tell", "and this")
        await steer(project, "e", "retry", "and that")
        assert vendor.prompts == ["do a"]
        vendor.stuck["a"].set()
        report = await running
    assert vendor.prompts == ["do a", "do c", "do d\n\nand this", "do e\n\nand that"]
    assert (report.result[1], vendor.most_at_once) == ("skipped", 1)


@pytest.mark.parametrize("verb", ["tell", "retry", "skip"])
@pytest.mark.parametrize(
    "cut", [pytest.param("in the inbox", marks=pytest.mark.slow), "in the journal"]
)
async def test_an_act_that_is_cut_short_ends_as_if_it_had_not_been(project, verb, cut):
    async with live(project, TWO, Agents("a"), "a", "b") as running:
        id = steering.report(project.run_dir).find_call("a").id
        order = Order(id, Act(act=verb, text="" if verb == "skip" else "so", by="me", at=now()))
        journal = project.run_dir / file.NAME
        if cut == "in the journal":
            Orders(project.run_dir).post(order)
            await running
    if cut == "in the journal":
        rows = journal.read_text().splitlines(keepends=True)
        last = next(at for at, row in enumerate(rows) if '"steered"' in row)
        journal.write_text("".join(rows[: last + 1]))
        if verb == "retry":
            (project.root / "a.txt").unlink()
    Orders(project.run_dir).post(order)

    expected = [{"tell": "so", "retry": "do a\n\nso", "skip": "skipped"}[verb], "do b"]
    report = await project.run(vendor=Agents("a"))
    assert (report.result, len(report.records[0].steered)) == (expected, 1)
    assert Orders(project.run_dir).waiting() == []
    assert sorted(path.read_text() for path in project.root.glob("?.txt")) == ["by the agent\n"] * (
        1 if verb == "skip" else 2
    )
    assert (await runs.replay(journal)).result == expected


async def test_a_turn_of_a_session_that_is_retried_leaves_that_conversation(project):
    source = """
    async def main():
        async with session() as talk:
            return [await talk.send(f"do {name}", label=name) for name in "abc"]
    """
    vendor = Agents("b")
    async with live(project, source, vendor, "b") as running:
        await steer(project, "b", "retry", "better")
        await running
    assert [x.session for x in vendor.requests] == [None, "a1", None, "b2"]
    assert [x.prompt for x in vendor.requests[-1].history] == ["do a", "do b\n\nbetter"]


async def test_a_steered_answer_is_reused_by_its_run_and_by_no_other(project):
    source = "async def main(): return await agent('do a', label='a', access='none')"
    vendor = Agents("a", simulated=False)
    async with live(project, source, vendor, "a", cache=True) as running:
        await steer(project, "a", "tell", "so")
        assert (await running).records[0].not_stored == "it was steered"
    assert (await project.run(vendor=vendor, cache=True)).result == "so"
    shutil.rmtree(project.run_dir)
    assert (await project.run(vendor=Agents(simulated=False), cache=True)).result == "do a"


async def test_an_export_keeps_the_acts_without_secrets_or_names(project, monkeypatch, tmp_path):
    monkeypatch.setenv("A_TOKEN", "correct-horse")
    async with live(project, TWO, Agents("a", "b"), "a", "b") as running:
        await steer(project, "a", "tell", "use correct-horse")
        await steer(project, "b", "skip")
        await running
    await export.export_run(str(project.run_dir), tmp_path / "out.jsonl")
    told, skipped = (await runs.replay(tmp_path / "out.jsonl")).records
    assert told.steered == [{"act": "tell", "text": "use <secret:A_TOKEN>", "by": "", "at": 0}]
    assert (told.value, skipped.state) == ("use <secret:A_TOKEN>", "skipped")


async def test_a_call_on_a_worker_can_only_be_skipped(project):
    vendor = Agents("a", reattaches=True)
    async with live(project, TWO, vendor, "a") as running:
        for verb in "tell", "retry":
            with pytest.raises(steering.Refused, match="sent to a worker"):
                await steer(project, "a", verb, "so")
        assert vendor.cancelled == []
        await steer(project, "a", "skip")
        assert (await running).result == ["skipped", "do b"]


async def test_bad_requests_are_refused_with_the_reason(project, monkeypatch):
    source = "async def main(): await glob('*'); await agent('do a', label='a')"
    async with live(project, source, Agents("a"), "a"):
        glob = steering.report(project.run_dir).records[0].id
        for args, why in [
            (("a", "tell", " \n"), "the text is empty"),
            (("a", "tell", "caf\udce9"), "not valid UTF-8"),
            (("aa", "skip"), "has no call 'aa'"),
            ((glob, "skip"), "is no agent call"),
        ]:
            with pytest.raises(UsageError, match=why):
                await steer(project, *args)
        with monkeypatch.context() as inside:
            inside.setenv("PYFLOW_PARENT", "some-run")
            with pytest.raises(UsageError, match="only a person may steer"):
                await steer(project, "a", "skip")
    with pytest.raises(steering.Refused, match="its run is interrupted"):
        await steer(project, "a", "skip")


async def test_a_fake_scripts_a_skip(project):
    skip = Reply(AgentError("no", kind="skipped"), writes={"a.txt": "half"}, cost_usd=0.5)
    report = await project.run(TWO, FakeVendor({"a": skip, "b": "done"}))
    assert (report.result, report.cost_usd) == (["skipped", "done"], 0.5)
    assert [act["act"] for act in report.records[0].steered] == ["skip"]
    assert not (project.root / "a.txt").exists()


async def test_a_skipped_call_stays_skipped_when_what_it_read_changes(project):
    project.write("a.txt", "mine\n")
    vendor = Agents("a", simulated=False)
    async with live(project, TWO, vendor, "a") as running:
        await steer(project, "a", "skip")
        await running
    project.write("a.txt", "edited\n")
    report = await project.run(vendor=vendor)
    assert (report.status, report.result, report.calls.live) == ("ok", ["skipped", "do b"], 0)


async def test_a_scripted_skip_that_cannot_be_taken_back_fails(project):
    skip = Reply(AgentError("no", kind="skipped"), writes={"f": "half"}, seconds=2)
    over = Reply("done", writes={"f": "other"})
    source = (
        TWO.replace("[agent(", "[later(name == 'b', ")
        + """
async def later(waits, *args, **options):
    await asyncio.sleep(waits)
    return await agent(*args, **options)
"""
    )
    report = await project.run(source, FakeVendor({"a": skip, "b": over}))
    assert (report.result, project.read("f")) == (["vendor", "done"], "other")
