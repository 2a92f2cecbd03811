import itertools

from pyflow.vendors import SessionOpened
from tests.support.vendors import Scripted

TALK = """
    async def main(prompts: list[str], id: str | None = None):
        async with session(id) as s:
            for prompt in prompts:
                await s.send(prompt)
        return s.id
"""


def talker():
    names = itertools.count()

    def reply(request, emit):
        emit(SessionOpened(request.session or f"s{next(names)}"))
        return request.prompt.upper()

    return Scripted(reply)


def last_turn(vendor):
    request = vendor.requests[-1]
    return request.session, [(each.prompt, each.answer) for each in request.history]


async def test_a_conversation_goes_on_from_its_last_turn(project):
    vendor = talker()
    await project.run(TALK, vendor, args={"prompts": ["a", "b"]})
    assert (last_turn(vendor), vendor.released) == (("s0", [("a", "A")]), ["s0"])
    await project.run(TALK, vendor, args={"prompts": ["a", "b", "c"]})
    assert (last_turn(vendor), len(vendor.requests)) == (("s0", [("a", "A"), ("b", "B")]), 3)


async def test_after_an_edit_a_new_conversation_starts_from_the_transcript(project):
    vendor = talker()
    await project.run(TALK, vendor, args={"prompts": ["a", "b", "c"]})
    await project.run(TALK, vendor, args={"prompts": ["a", "x", "c"]})
    assert [(r.prompt, r.session) for r in vendor.requests[3:]] == [("x", None), ("c", "s1")]
    assert last_turn(vendor)[1] == [("a", "A"), ("x", "X")]


async def test_a_later_run_goes_on_by_id_and_the_earlier_one_then_branches_off(project, tmp_path):
    vendor = talker()
    id = (await project.run(TALK, vendor, args={"prompts": ["a"]})).result
    for prompt in "bc":
        await project.run(
            TALK, vendor, args={"prompts": [prompt], "id": id}, run_dir=tmp_path / prompt
        )
    assert last_turn(vendor) == ("s0", [("a", "A"), ("b", "B")])
    await project.run(TALK, vendor, args={"prompts": ["a", "z"]})
    assert last_turn(vendor) == (None, [("a", "A")])


async def test_an_unknown_id_is_an_error_and_not_a_fresh_start(project):
    report = await project.run(TALK, args={"prompts": ["a"], "id": "../nobody"})
    assert ("there is no session" in report.error.message, report.calls.total) == (True, 0)


async def test_sends_at_once_take_turns(project):
    flow = """
        async def main():
            async with session() as s:
                return await parallel(s.send(p) for p in "ab")
    """
    vendor = talker()
    assert (await project.run(flow, vendor)).result == ["A", "B"]
    assert last_turn(vendor) == ("s0", [("a", "A")])
