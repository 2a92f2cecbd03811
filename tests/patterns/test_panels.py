import re

import pytest

from pyflow import AgentError, Limits
from pyflow.testing import FakeVendor


def flow(call):
    return f"from pyflow.patterns import *\nasync def main():\n    return await {call}\n"


def voters(script):
    """Voter number n does as the nth letter says: yes, no, or die."""

    def reply(request):
        letter = script[int(request.label.rpartition("#")[2]) - 1]
        if letter == "x":
            raise AgentError("the checker died", kind="timeout")
        return {"reason": request.label, "answer": {"y": "yes", "n": "no"}[letter]}

    return FakeVendor(reply)


async def test_when_most_checkers_die_the_rest_approve_nothing(project):
    report = await project.run(flow('vote("Safe?", voters=15)'), voters("yyyy" + "x" * 11))
    assert report.result["verdict"] == "unverified"
    assert len(report.result["yes"]) == 4
    assert [each[:8] for each in report.result["failed"]] == ["timeout:"] * 11
    assert (report.status, report.calls.failed) == ("partial", 11)

    report = await project.run(vendor=voters("y" * 15))
    assert (report.result["verdict"], report.calls.live) == ("yes", 11)


@pytest.mark.parametrize(
    ("script", "quorum", "verdict"),
    [
        ("yyn", None, "yes"),
        ("nxn", None, "no"),
        ("ynx", None, "unverified"),
        ("nxx", None, "unverified"),
        ("yynn", 2, "unverified"),
        ("yyn", 3, "unverified"),
        ("yxx", 1, "yes"),
        ("ynn", 1, "no"),
    ],
)
async def test_a_side_needs_its_quorum_and_a_lead(project, script, quorum, verdict):
    call = f'vote("Safe?", voters={len(script)}, quorum={quorum})'
    assert (await project.run(flow(call), voters(script))).result["verdict"] == verdict


async def test_each_seat_has_its_own_options_over_the_shared_ones(project):
    call = 'vote("Q", voters=["codex", {"model": "big"}, None], model="small", label="ask")'
    report = await project.run(flow(call), voters("yyy"))
    assert [(r.label, r.request.get("vendor"), r.request["model"]) for r in report.records] == [
        ("ask #1", "codex", "small"),
        ("ask #2", None, "big"),
        ("ask #3", None, "small"),
    ]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ('vote("Q", voters=0)', "nobody to ask"),
        ('vote("Q", voters="codex")', "takes a list"),
        ('vote("Q", quorum=4)', "from 1 to 3"),
        ('vote("Q", role="nobody")', "no role 'nobody'"),
        ('judge("Q", [])', "at least one candidate"),
    ],
)
async def test_a_mistake_in_the_flow_is_an_error_and_no_verdict(project, call, words):
    report = await project.run(flow(call))
    assert (report.status, report.calls.live) == ("failed", 0)
    assert words in report.error.message


async def test_a_vote_cannot_be_taken_for_a_yes(project):
    report = await project.run(flow('vote("Q") and "approved"'), voters("xxx"))
    assert 'verdict == "yes"' in report.error.message


def judges(dead=()):
    """Each scores a candidate by its length, and gives the first that it sees one more."""

    def reply(request):
        if request.label[-1] in dead:
            raise AgentError("gone", kind="timeout")
        shown = re.findall(r"<(candidate_\d)>\n(.*)", request.prompt)
        return {n: {"reason": text, "score": len(text) + (n[-1] == "1")} for n, text in shown}

    return FakeVendor(reply)


async def test_judges_see_the_candidates_in_turn_and_scores_find_their_owners(project):
    result = (await project.run(flow('judge("Best?", ["aa", "bbb", "c"])'), judges())).result
    assert result["winner"] == 1
    assert result["scores"] == pytest.approx([2 + 1 / 3, 3 + 1 / 3, 1 + 1 / 3])
    assert result["reasons"] == [["aa"] * 3, ["bbb"] * 3, ["c"] * 3]


async def test_too_few_judges_name_no_winner(project):
    result = (await project.run(flow('judge("Best?", ["a", "bb"])'), judges(dead="12"))).result
    assert (result["winner"], result["scores"], len(result["failed"])) == (None, [], 2)


@pytest.mark.parametrize(
    ("call", "vendor"), [('vote("Q")', voters("yyy")), ('judge("Q", ["a"])', judges())]
)
async def test_a_brake_passes_through_even_with_a_quorum_in(project, call, vendor):
    report = await project.run(flow(call), vendor, limits=Limits(max_agents=2))
    assert (report.status, report.result, report.calls.live) == ("braked", None, 2)
