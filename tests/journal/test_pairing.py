"""Which earlier call a call is shown as standing for, after an edit to the flow."""

import pytest

from pyflow.testing import FakeVendor

README = """
    async def review(source, path):
        return await agent(f"List the bugs in {path}:\\n{source}", schema=list[str])

    async def verify(bugs, path):
        asked = (agent(f"In {path}, is this real? {bug}", schema=bool) for bug in bugs)
        return await parallel(asked, limit=1)

    async def main():
        return await pipeline(await glob("*.txt"), read_text, review, verify)
"""


def answer(request):
    return ["it leaks a handle", "off by one"] if "bugs" in request.prompt else True


async def pairs_after(project, before, after, vendor=None):
    """For each agent call that the resume pays for: the prompt that it stands for, and why."""
    await project.run(before, vendor)
    report = await project.run(after, vendor)
    assert report.status == "ok", report.error
    return {
        call.prompt: (call.earlier and report.call(call.earlier).prompt, call.why)
        for call in report.records
        if call.prompt and not call.reused
    }


async def test_unlabelled_calls_pair_by_place_and_item(project):
    for name in "abc":
        project.write(f"{name}.txt", "same")
    edited = README.replace("List the", "Find all").replace(
        "In {path}, is this real?", "Do you believe this of {path}:"
    )
    pairs = await pairs_after(project, README, "\n    # A new line.\n" + edited, FakeVendor(answer))
    expected = {}
    for path in ("a.txt", "b.txt", "c.txt"):
        expected[f"Find all bugs in {path}:\nsame"] = f"List the bugs in {path}:\nsame"
        for bug in ("it leaks a handle", "off by one"):
            expected[f"Do you believe this of {path}: {bug}"] = f"In {path}, is this real? {bug}"
    assert pairs == {new: (old, "prompt changed") for new, old in expected.items()}


@pytest.mark.parametrize("label", ["None", "'review'"])
@pytest.mark.parametrize(
    "body",
    [
        "await parallel(CALL for item in ITEMS)",
        "await asyncio.gather(*[CALL for item in ITEMS])",
        "await pipeline(ITEMS, lambda item: CALL)",
        "for item in ITEMS: await CALL",
    ],
)
async def test_items_keep_their_calls_when_they_are_reordered_added_and_dropped(
    project, body, label
):
    def flow(verb, items):
        call = f"agent(f'{verb} {{item}}.', label={label})"
        return f"ITEMS = {items}\nasync def main():\n    {body.replace('CALL', call)}\n"

    before, after = ["cart", "users", "stats"], ["fresh", "stats", "cart"]
    assert await pairs_after(project, flow("Review", before), flow("Look hard at", after)) == {
        "Look hard at fresh.": (None, "new"),
        "Look hard at stats.": ("Review stats.", "prompt changed"),
        "Look hard at cart.": ("Review cart.", "prompt changed"),
    }


async def test_a_call_that_is_put_in_before_another_does_not_take_its_place(project):
    before = """
        async def ask_for(text):
            return await agent(text)
        async def main():
            plan = await ask_for("Plan it")
    """
    after = before.replace(
        'plan = await ask_for("Plan it")',
        'facts = await ask_for("Look around")\n            plan = await ask_for("Make a plan")',
    )
    assert await pairs_after(project, before, after) == {
        "Look around": (None, "new"),
        "Make a plan": ("Plan it", "prompt changed"),
    }


async def test_a_call_stands_for_its_latest_version(project):
    flow = "async def main():\n    await parallel(agent(f'VERB {n}') for n in range(3))"
    await project.run(flow.replace("VERB", "one"))
    pairs = await pairs_after(project, flow.replace("VERB", "two"), flow.replace("VERB", "three"))
    assert pairs == {f"three {n}": (f"two {n}", "prompt changed") for n in range(3)}
