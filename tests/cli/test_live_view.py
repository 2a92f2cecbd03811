"""What a person sees on a real terminal of 80 columns while a flow runs, and after it."""

import re

import pytest

from tests.support.project import wait_until

COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
PIPELINE = """
    async def review(n):
        with phase("Review"):
            step = {0: "@fail(boom)", 1: "@cost(0.5)"}.get(n, "@think(hm) @await(go) @cost(0.5)")
            return await agent(step, label=f"review {n} " + "長い" * 40 * (n == 3), retries=0)

    async def fix(found):
        with phase("Fix"):
            return await agent("@cost(0.25) @say(fixed)")

    async def main():
        log("starting")
        return {"fixed": sum(x.ok for x in await pipeline(range(4), review, fix, settle=True))}
"""


@pytest.fixture(autouse=True)
def the_signal_is_no_edit(project):
    project.write(".gitignore", "go")


def test_the_view_shows_phases_calls_and_totals_and_then_gives_way_to_the_report(project, terminal):
    project.flow(PIPELINE)
    screen = terminal("run", "flow.py", "--deadline", "1h")
    screen.expect("thinking", 2).expect("3/5 done · 2 running · 1 failed · $0.75")
    *_, review, fix, short, long, totals = screen.lines
    assert re.fullmatch(r"▸ Review  ━{10}─{10} 2/4  1 failed", review)
    assert re.fullmatch(r"✓ Fix     ━{20} 1/1", fix)
    assert re.fullmatch(r"  . review 2 +[\d.]+s  thinking", short)
    assert re.fullmatch(r"  . review 3 [長い]+… +[\d.]+s  thinking", long)
    assert totals.endswith("s of 1h00m")
    assert COLOUR.search(screen.raw)

    project.write("go", "")
    assert screen.finish() == 1
    assert re.fullmatch(
        r"""Run \S+ of flow
starting
failed review 0: bot: boom \(vendor\)

! Review  ━{20} 4/4  1 failed
✓ Fix     ━{20} 3/3

fixed  3

1 call failed \(vendor\): review 0
  bot: boom
To try again: pyflow resume \S+
partial: 7 calls, 1 failed \(vendor\), \$2.25.*s""",
        screen.text,
    ), screen.text


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "rows"), [(80, 24), (40, 8)])
def test_a_thousand_calls_fit_on_one_screen(project, terminal, columns, rows):
    project.flow("""
        async def check(n):
            with phase(f"Part {n % 20}"):
                return await agent("@await(go) @fail(no)" if n % 2 else "@await(go)", retries=0)
        async def main():
            await parallel(map(check, range(1000)), settle=True)
    """)
    screen = terminal("run", "flow.py", "--max-agents", 1000, columns=columns, rows=rows)
    screen.expect("0/1,000 done").expect("more running").expect("more phases")
    assert len(screen.lines) <= rows + 1
    project.write("go", "")
    assert screen.finish() == 1
    assert "and 495 more" in screen.text
    assert "500 failed" in "".join(screen.lines[-2:])
    assert len(screen.lines) < 40


@pytest.mark.slow
def test_a_resume_gives_a_few_reasons_of_each_kind_and_counts_the_rest(project, terminal):
    flow = """
        async def fix(name):
            await agent(f"Fix {name}", access="write", label=f"fix {name}")
            await agent(f"Test {name}", label=f"test {name}")
        async def main():
            await parallel(map(fix, "abcdefgh"))
    """
    project.flow(flow)
    project.cli("run", "flow.py")
    project.flow(flow.replace("Fix", "Mend"))
    screen = terminal("resume")
    assert (screen.finish(), screen.text.count("\nagain  ")) == (0, 10)
    assert "and 3 more: ran again (prompt changed)" in screen.text
    assert "and 3 more: ran again (follows the write …)" in screen.text


@pytest.mark.slow
def test_cost_is_shown_against_its_limit_and_a_brake_says_how_to_go_on(project, terminal):
    project.flow("""
        async def main():
            with phase("Work"):
                await parallel(agent(f"{'@await(go)' * n} @cost(1)") for n in range(5))
    """)
    screen = terminal("run", "flow.py", "--max-cost", 2, "--parallel", 1)
    screen.expect("1/5 done · 1 running · 3 waiting · $1.00 of $2.00")
    project.write("go", "")
    assert screen.finish() == 3
    assert "2/5  3 braked" in screen.text
    assert "3 calls were waiting" in " ".join(screen.text.split())
    assert re.fullmatch(r"To go on: pyflow resume \S+ --max-cost [\d.]+", screen.lines[-2])
    assert screen.lines[-1].startswith("braked (max_cost): 2 calls, $2.00")


@pytest.mark.parametrize(
    "env", [{"NO_COLOR": "1"}, pytest.param({"TERM": "dumb"}, marks=pytest.mark.slow)], ids=str
)
def test_no_colour_is_sent_when_none_is_wanted_and_no_agent_can_steer(project, terminal, env):
    project.flow("""
        EVIL = "\\x1b[31m\\x1b]0;owned\\x07\\x9b2J\\r"
        async def main():
            with phase(EVIL):
                print(EVIL)
                await parallel([agent(f"@await(go) @fail({EVIL})", retries=0)], settle=True)
                return {EVIL: await agent(f"@say({EVIL})", label=EVIL)}
    """)
    screen = terminal("run", "flow.py", env=env).expect("@await(go)")
    project.write("go", "")
    assert screen.finish() == 1
    assert "\\x1b]0;owned\\x07" in screen.text
    assert not COLOUR.search(screen.raw)
    assert not re.search(b"\x1b]|\x07|\xc2\x9b", screen.raw)
    assert (b"\x1b" in screen.raw) == ("NO_COLOR" in env)


@pytest.mark.slow
def test_with_stdout_piped_the_terminal_has_the_view_and_the_pipe_the_json(project, terminal):
    project.flow("async def main(): return await agent('@await(go) @say(yes)')")
    with (project.root / "out").open("w") as out:
        screen = terminal("run", "flow.py", stdout=out).expect("1 running")
    project.write("go", "")
    assert screen.finish() == 0
    assert '"result": "yes"' in project.read("out")
    assert screen.lines[-1].startswith("ok: 1 call")


@pytest.mark.slow
def test_a_terminal_that_is_not_read_holds_up_no_call(project, terminal):
    project.flow("""
        async def main():
            for n in range(100):
                log("x" * 1000)
            await write_text("done", await agent("@say(yes)"))
    """)
    screen = terminal("run", "flow.py")
    wait_until((project.root / "done").exists)
    assert screen.finish() == 0
