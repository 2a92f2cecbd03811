"""A read call that was cut short, or that ran elsewhere, while its file was edited."""

import anyio
import pytest

from pyflow.vendors import SessionOpened, Used
from tests.support.vendors import Scripted

FLOW = "async def main(): return await agent('look')"


def reader(meanwhile, **capabilities):
    """It reads `a` once. A session, or a worker, remembers that."""
    remembered = []

    async def work(request, emit):
        emit(SessionOpened("its own"))
        if not request.session:
            remembered.append((request.root / "a").read_text())
        await meanwhile(request)
        if capabilities or not request.session:
            emit(Used("read", request.root / "a"))
        return remembered[-1]

    return Scripted(work, reports_reads=True, simulated=False, virtual_time=False, **capabilities)


async def cut_short(project, **capabilities):
    async def stop(request):
        if len(vendor.requests) == 1:
            scope.cancel()
            await anyio.sleep_forever()

    project.write("a", "old")
    vendor = reader(stop, **capabilities)
    with anyio.CancelScope() as scope:
        await project.run(FLOW, vendor)
    return vendor


@pytest.mark.parametrize(("edited", "session"), [("flow.py", "its own"), ("a", None)])
async def test_it_goes_on_in_its_session_unless_a_file_was_edited(project, edited, session):
    vendor = await cut_short(project)
    project.write(edited, project.read(edited) + "\n")
    report = await project.run(vendor=vendor)
    assert (report.status, report.result) == ("ok", project.read("a"))
    assert vendor.requests[-1].session == session


async def test_a_workers_answer_is_of_the_files_as_they_were_before_the_stop(project):
    vendor = await cut_short(project, reattaches=True)
    project.write("a", "new")
    report = await project.run(vendor=vendor)
    assert (report.status, [each.paths for each in report.stale]) == ("partial", [["a"]])
    assert (await project.run(vendor=vendor)).result == "new"


async def test_a_worker_does_not_see_an_edit_that_is_made_while_it_works(project):
    async def edit(request):
        project.write("a", "new")

    project.write("a", "old")
    report = await project.run(FLOW, reader(edit, reattaches=True))
    assert (report.status, [each.paths for each in report.stale]) == ("partial", [["a"]])
