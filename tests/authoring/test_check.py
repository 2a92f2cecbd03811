"""`pyflow check`. In each sample, a comment `#!` marks a line with a finding, and its words."""

import re
import textwrap
from pathlib import Path

import pytest

from pyflow._api.project.authoring import check, check_source

ROOT = Path(__file__).parents[2]
HEAD = "import asyncio, itertools, time, pyflow\nfrom datetime import datetime\n"
HEAD += "from pyflow import *\nfrom pyflow.patterns import *\n"


def assert_marked(source):
    lines = enumerate(source.split("\n"), 1)
    marked = [(n, mark[1]) for n, line in lines if (mark := re.search("#! (.*)", line))]
    found = check_source(source)
    assert [each.line for each in found] == [n for n, _ in marked], list(map(str, found))
    for each, (_, words) in zip(found, marked, strict=True):
        assert words in each.message


def in_main(body, top=""):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    assert_marked(f"{HEAD}{textwrap.dedent(top)}\nasync def main(items, n):{body}")


def test_what_the_sandbox_would_refuse():
    in_main("""
        import subprocess  #! `subprocess` is not available
        open("x")  #! read_text
        open("y")  # pyflow: ignore  #! read_text
        from pyflow.patterns import votes  #! did you mean 'vote'
    """)


def test_options_that_do_not_exist():
    in_main("""
        await agent("p", shema=bool)  #! did you mean 'schema'
        await pyflow.agent(
            "p",
            temperature=0,  #! It takes: prompt, schema
        )
        await agent("p", bool)  #! too many positional
        await agent(label="x")  #! missing a required argument: 'prompt'
        await agent("p", access="rw")  #! none, read, write
        await parallel(agent("a"), agent("b"))  #! too many positional
        await agent("p", allow="pytest *")  #! write allow=['pytest *']
        await agent("p", access="write", allow=["pytest *"])  #! may run any command
        await agent("p", access="none", web=True)  #! gives no tools
        await command("pytest -q")  #! takes a list
        await vote("q", modle="m")  #! did you mean 'model'
        async with session(acess="write") as talk:  #! did you mean 'access'
            await talk.send("p", lable="x")  #! did you mean 'label'
    """)


def test_options_that_do_or_might():
    in_main("""
        await agent(*items, **n)
        await vote("q", allow=["pytest *"], web=True, mcp=["docs"], max_cost=1)
        await agent("p", access="write", web=False, allow=[])
        await agent(prompt="p", schema=bool, access=n, idle_timeout=3)
        await subflow("other", anything=1, access="all")
        await pipeline(items, str, str, str, str, str, limit=2)
        await vote("q", voters=5, role="skeptic")
        async with pyflow.session(access="write") as talk:
            await talk.send("p", schema=int, label="x")
    """)


def test_a_once_name_that_different_commands_would_share():
    in_main("""
        for repo in items:
            await command(["push", repo], once="push")  #! once=f"push {repo}"
            await command(["push", repo], once=f"push {repo}", env={"CI": "1"})
            await command(["announce"], once="announce")
        await parallel(command(["tag", x], once="tag") for x in items)  #! only the first `x`
        await command(["push"], once=True)  #! takes a name
    """)


def test_a_missing_await():
    helper = "async def review(path):\n    return await agent(path)"
    in_main(
        """
        agent("dropped")  #! write `await agent(...)`
        review("own function")  #! review() is never awaited
        asyncio.sleep(1)  #! `await asyncio.sleep(...)`
        unused = agent("p")  #! never awaited
        text = read_text("f")  #! read_text() is never awaited
        await agent(f"{text}")
        await agent(read_text("f"))  #! read_text() is never awaited
        await command(["ls"]).stdout  #! command() is never awaited
        if agent("p", schema=bool):  #! never awaited
            pass
        for path in glob("*"):  #! never awaited
            await log(path)  #! remove the `await`
        with session() as talk:  #! async with session
            talk.send("p")  #! `await talk.send(...)`
        async with worktree() as tree:
            tree.merge()  #! never awaited
        phase("Bare")  #! `with phase(...):`
        return parallel([])  #! never awaited
        """,
        helper,
    )


def test_a_call_that_is_handed_on_is_no_missing_await():
    helpers = """
        def later(path):
            return agent(path)
        async def stream():
            yield 1
        async def deferred() -> "Awaitable[str]":
            return agent("p")
        def shadowed(agent):
            agent("just a parameter", anything=1)
    """
    in_main(
        """
        await parallel(agent(each) for each in items)
        await parallel([agent("a"), agent("b")] + [agent("c")])
        await asyncio.gather(agent("a"), *[agent(each) for each in items])
        await race([agent("a"), agent("b")])
        await pipeline(items, lambda each: agent(each))
        task = asyncio.create_task(agent("a"))
        calls, by_name = [], {"a": agent("a")}
        calls.append(agent("a"))
        calls += [agent("b")]
        by_name["b"] = agent("b")
        one, two = agent("a"), agent("b")
        first = agent("a")
        second = agent("b") if n else None
        answer = agent("a")
        answer = await answer
        print(answer.upper(), await first)
        async with asyncio.TaskGroup() as group:
            group.create_task(agent("a"))
        async for each in stream():
            await asyncio.wait_for(agent("a"), 3)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(session())
        """,
        helpers,
    )


def test_a_loop_around_an_agent_with_no_bound():
    helpers = "async def fix():\n    await deeper()\nasync def deeper():\n    await agent('p')"
    in_main(
        """
        while True:  #! has no bound
            if await agent("Done?", schema=bool):
                break
        while (await command(["pytest"], check=False)).exit_code:  #! has no bound
            await fix()
        while True:  #! has no bound
            n += 1
            if await agent(f"Round {n}") == "done":
                return
        for number in itertools.count():  #! has no bound
            await vote("Done?")
        while items:  #! has no bound
            items.extend(await agent(items.pop(), schema=list[str]))
        while True:  # pyflow: ignore
            await agent("p")
        """,
        helpers,
    )


def test_a_loop_with_a_bound_or_with_no_agent():
    in_main("""
        while n < 5 and not await agent("Done?", schema=bool):
            n += 1
        while True:
            n = n + 1
            await agent("p")
            if n == 9:
                raise ValueError
        while n:
            n -= 1
            await agent("p")
        while items:
            await agent(items.pop())
        while items:
            batch, items = items[:5], items[5:]
            await agent(str(batch))
        while len(items) < 3:
            items.append(await agent("p"))
        while True:
            await agent(await items.get())
        while budget().remaining_agents > 5:
            await agent("p")
        end = time.monotonic() + 60
        while time.monotonic() < end:
            await agent("p")
        async with asyncio.timeout(60):
            while True:
                await agent("p")
        while await ask("Again?", schema=bool):
            await agent("p")
        for number in itertools.count():
            await agent("p")
            if number > 3:
                break
        while True:
            await asyncio.sleep(1)
    """)


def test_the_clock_or_the_budget_in_a_prompt():
    in_main(
        """
        await agent(f"It is {datetime.now():%F}")  #! the clock is in this prompt
        left = budget().remaining_usd
        note = "You have $" + str(round(left))
        await agent("\\n".join(["Work.", note]))  #! the budget
        await agent("p", system="At {}".format(stamp()))  #! the clock
        await vote(question=f"{STARTED}")  #! the clock
        """,
        "STARTED = time.time()\ndef stamp():\n    return time.strftime('%F')",
    )


def test_the_clock_or_the_budget_that_only_steers():
    in_main("""
        room = budget().remaining_agents
        await parallel(agent(f"Review {each}") for each in items[:room])
        await agent(f"Review {items[:room]}", label=f"at {time.time()}", timeout=room)
        await agent("Be brief" if room < 5 else "Be thorough")
        await agent(time.strftime("%F", n))
        log(f"{room} left at {datetime.now()}")
    """)


@pytest.mark.parametrize(
    "source",
    [
        "x = 1  #! has no `main`",
        "\ndef main():  #! must be async\n    pass",
        "async def main(:  #! SyntaxError",
        "from pyflow import agent as hire\nasync def main():\n    hire('p')  #! `await hire(...)`",
        "def agent(x): ...\nasync def main():\n    agent(x=1)",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import yaml\nmain = None",
        "from pyflow import agent\nasync def main():\n    await agent(" + "'a' + " * 400 + "'b')",
    ],
)
def test_whole_modules(source):
    assert_marked(source)


@pytest.mark.parametrize("flow", sorted((ROOT / "flows").glob("*.py")), ids=lambda path: path.stem)
def test_each_shipped_flow_passes(flow):
    assert check(ROOT, flow) == []


def test_the_command_names_each_place_and_runs_nothing(project):
    source = "import helper\r\nraise SystemExit(7)\r\nasync def main():\r\n    open('é')\r\n"
    project.write("flows/mine.py", "").write_text(source, encoding="utf-16")
    project.write("flows/helper.py", "from pyflow import agent\n\nagent('p')\n")
    done = project.cli("check", "mine", "audit")
    places = [line.partition(": ")[0] for line in done.stdout.splitlines()]
    assert (done.returncode, places) == (1, ["flows/helper.py:3", "flows/mine.py:4"])
    assert not (project.root / ".pyflow").exists()


def test_a_clean_flow_exits_with_0_and_an_unknown_one_with_2(project):
    clean, unknown = project.cli("check", "audit"), project.cli("check", "audti")
    assert (clean.returncode, clean.stdout) == (0, "")
    assert unknown.returncode == 2
    assert "did you mean 'audit'" in unknown.stderr


def test_an_unnamed_worktree_in_a_loop():
    helpers = """
        async def in_turn(item):
            async with worktree():  #! Write worktree(name)
                pass
        async def as_a_task(item):
            async with worktree():
                pass
    """
    in_main(
        """
        for item in items:
            async with worktree(base="main"):  #! in a loop and has no name
                pass
            async with worktree(item), worktree(name=item):
                await in_turn(item)
        await parallel([as_a_task(item) for item in items])
        """,
        helpers,
    )


def test_a_name_of_pyflows_that_is_not_imported():
    source = textwrap.dedent("""
        async def main(log):
            global ask
            ask = log
            try:
                log(await agent("first"))  #! add `from pyflow import agent`
                await agent("said once")
                await vote("q")  #! add `from pyflow.patterns import vote`
            except (OSError, AgentError):  #! add `from pyflow import AgentError`
                return other()

        def other():
            return ask()
    """)
    assert_marked(source)
    assert check_source(f"from math import *\n{source}") == []
