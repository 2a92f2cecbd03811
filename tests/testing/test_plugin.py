"""The plugin as a user meets it: in a pytest of its own."""

import subprocess
import sys
import textwrap

import pytest

from tests.support import scripted_agent
from tests.testing.support import run_pytest

FLOW = """
from pyflow import agent, parallel

async def main(topic: str = "cats"):
    return await parallel([agent(f"Praise {topic}"), agent("Sum up", role="brief")])
"""
CONFTEST = """
import pathlib, pytest
from tests.testing.support import real

@pytest.fixture
def paid():
    def reply(request):
        with open(pathlib.Path(__file__).with_name("hired.txt"), "a") as log:
            print(request.prompt, file=log)
        return request.prompt.upper()
    return real(reply)
"""
INI = "[pytest]\nasyncio_default_fixture_loop_scope = function\nasyncio_mode = auto\n"
TEST = """
async def test_it(flow, paid):
    report = await flow.run("flow.py", vendor=paid)
    assert report.result[0].endswith("CATS")
"""


class Suite:
    def __init__(self, pytester):
        self.pytester, self.root = pytester, pytester.path
        self.journal = self.root / "journals/test_a/test_it.jsonl"
        self.write("flow.py", FLOW)
        self.write("pyflow.toml", '[roles.brief]\nsystem = "Be brief."\n[limits]\nspawn_rate = 999')
        self.write("conftest.py", CONFTEST)
        self.write("test_a.py", TEST)
        self.write("pytest.ini", INI)

    def write(self, name, text):
        (self.root / name).write_text(textwrap.dedent(text))

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def run(self, *args, mode=None, **outcomes):
        """Run pytest; what it printed."""
        args += (f"--pyflow-record={mode}",) if mode else ()
        result = run_pytest(*args)
        result.assert_outcomes(**outcomes or {"passed": 1})
        return result.stdout.str()

    def hired(self):
        """The prompts that were paid for since this was last asked."""
        log = self.root / "hired.txt"
        prompts = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return sorted(prompts)

    def journals(self):
        return sorted(each.name for each in self.root.rglob("journals/*/*"))


@pytest.fixture
def suite(pytester, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return Suite(pytester)


@pytest.fixture
def recorded(suite):
    suite.run(mode="once")
    assert suite.hired() == ["Praise cats", "Sum up"]
    return suite


def test_a_missing_journal_fails_with_the_command_that_records_it(suite):
    said = suite.run(failed=1)
    assert "cannot replay journals/test_a/test_it.jsonl: there is no such file" in said
    assert "Traceback" not in said and "_fixture.py" not in said
    assert suite.hired() == suite.journals() == []

    command = next(line for line in said.splitlines() if line.startswith("  pytest "))
    suite.run(*command.split()[1:])
    assert suite.journals() == ["test_it.jsonl"]


@pytest.mark.parametrize("mode", [None, "none", "once", "new_episodes"])
def test_a_journal_that_fits_is_replayed_and_left_alone(recorded, mode):
    before = recorded.journal.stat().st_ino
    recorded.run(mode=mode)
    assert recorded.hired() == []
    assert recorded.journal.stat().st_ino == before


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["none", "once"])
@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("flow.py", "Praise", "Laud", "-prompt: Praise cats\n+prompt: Laud cats"),
        ("flow.py", "])", ", agent('More')])", "+prompt: More"),
        ("flow.py", ', agent("Sum up", role="brief")', "", "did not ask for 1 recorded call"),
        ("pyflow.toml", "brief.", "long.", "-system: Be brief.\n+system: Be long."),
        ("test_a.py", "paid)\n", "paid, args={'topic': 'dogs'})\n", "+prompt: Praise dogs"),
        ("test_a.py", "paid)\n", "paid, model='big')\n", "+model: big"),
        ("journals/test_a/test_it.jsonl", '"SUM UP","at', '"X","at', "edited by hand"),
    ],
    ids=["prompt", "new call", "unused record", "role", "argument", "model", "damage"],
)
def test_any_difference_fails_and_is_shown(recorded, mode, name, old, new, complaint):
    recorded.edit(name, old, new)
    said = recorded.run(mode=mode, failed=1)
    assert complaint in said
    assert "pytest test_a.py::test_it --pyflow-record=rewrite" in said
    assert recorded.hired() == []


def test_other_limits_than_were_recorded_fail(recorded):
    recorded.write("test_a.py", "import pyflow" + TEST)
    recorded.edit("test_a.py", "paid)\n", "paid, limits=pyflow.Limits(max_agents=1))\n")
    assert "recorded with max_agents=100, not 1" in recorded.run(failed=1)


def test_new_episodes_pays_only_for_what_is_new(recorded):
    recorded.edit("flow.py", "Praise", "Laud")
    recorded.run(mode="new_episodes")
    assert recorded.hired() == ["Laud cats"]
    assert "Praise" not in recorded.journal.read_text()
    extended = recorded.journal.read_text()

    recorded.run(mode="rewrite")
    assert recorded.hired() == ["Laud cats", "Sum up"]
    assert recorded.journal.read_text() == extended


def test_a_recording_that_fails_leaves_the_old_journal(recorded):
    before = recorded.journal.read_bytes()
    failure = 'raise __import__("pyflow").AgentError("log in first", kind="auth")'
    recorded.edit("conftest.py", "return request.prompt.upper()", failure)
    said = recorded.run(mode="rewrite", failed=1)
    assert "is left as it was" in said and "log in first" in said
    assert recorded.journal.read_bytes() == before
    assert recorded.journals() == ["test_it.jsonl"]


def test_the_ini_file_sets_the_mode_and_the_flag_beats_it(suite):
    suite.edit("pytest.ini", "= auto", "= auto\npyflow_record = once")
    suite.run(mode="none", failed=1)
    suite.run()
    suite.edit("pytest.ini", "once", "always")
    assert "'always' is not one of" in run_pytest().stdout.str()


def test_a_journal_replays_after_a_checkout_with_crlf(recorded):
    recorded.edit("flow.py", '"Sum up"', '"""Sum\nup"""')
    recorded.run(mode="rewrite")
    for argv in ("init -q", "add flow.py pyflow.toml journals"):
        subprocess.run(["git", *argv.split()], check=True)
    for path in (recorded.journal, recorded.root / "flow.py", recorded.root / "pyflow.toml"):
        path.unlink()
    subprocess.run(["git", "-c", "core.autocrlf=true", "checkout", "-q", "."], check=True)
    assert b"\r\n" in recorded.journal.read_bytes()
    assert b"\r\n" in (recorded.root / "flow.py").read_bytes()
    recorded.run()


@pytest.mark.slow
def test_each_case_class_and_run_has_a_journal_of_its_own(suite):
    suite.write(
        "test_a.py",
        """
        import pytest

        @pytest.mark.parametrize("topic", ["cats", "Cats", "../a b", "../a:b"])
        async def test_it(flow, paid, topic):
            report = await flow.run("flow.py", vendor=paid, args={"topic": topic})
            assert report.result[0] == f"PRAISE {topic.upper()}"

        class TestMore:
            def test_it(self, flow, paid):
                for topic in "ab":
                    report = flow.run_sync("flow.py", vendor=paid, args={"topic": topic})
                    assert report.result[0][-1] == topic.upper()

        @pytest.mark.pyflow_journal("shared")
        @pytest.mark.parametrize("place", [0, 1])
        async def test_named(flow, paid, place):
            assert (await flow.run("flow.py", vendor=paid)).result[place]

        @pytest.mark.pyflow_journal("journals/test_a/shared.jsonl")
        async def test_by_path(flow):
            assert (await flow.run("flow.py")).calls.reused == 2
        """,
    )
    assert "pytest 'test_a.py::test_it[../a b]' --pyflow" in suite.run(failed=8)
    suite.run(mode="once", passed=8)
    names = suite.journals()
    assert len({name.lower() for name in names}) == 7
    assert {"TestMore.test_it.2.jsonl", "shared.jsonl", "test_it[cats].jsonl"} < set(names)
    suite.run(passed=8)


def test_anyio_shares_the_journal_that_pytest_asyncio_recorded(recorded):
    recorded.write("pytest.ini", "[pytest]")
    recorded.write("test_a.py", "import pytest\npytestmark = pytest.mark.anyio" + TEST)
    assert "test_it[asyncio] PASSED" in recorded.run("-v", "-p", "no:asyncio", "-k", "asyncio")


@pytest.mark.slow
def test_workers_of_xdist_record_and_replay(suite, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    marked = "import pytest\n@pytest.mark.parametrize('n', range(4))" + TEST
    suite.write("test_a.py", marked.replace("paid):", "paid, n):"))
    suite.pytester.runpytest_subprocess("-n2", "--pyflow-record=once").assert_outcomes(passed=4)
    assert len(suite.hired()) == 8
    suite.run(passed=4)


def test_an_inline_flow_is_recorded_and_its_secrets_are_not(suite, monkeypatch):
    suite.write(
        "test_a.py",
        """
        import os
        from pyflow import agent, parallel

        async def test_it(flow, paid, tmp_path):
            async def use(key: str, folder: str):
                return await parallel(agent(f"Use {key} in {folder}/x") for _ in range(2))

            args = {"key": os.environ.get("SHOP_KEY", "unset"), "folder": str(tmp_path)}
            report = await flow.run(use, vendor=paid, args=args, project=tmp_path)
            assert report.status == "ok"
        """,
    )
    monkeypatch.setenv("SHOP_KEY", "0123-4567-89")
    suite.run(mode="once")
    assert "0123-4567-89" not in suite.journal.read_text()
    assert "Use <secret:SHOP_KEY> in <project>/x" in suite.journal.read_text()
    monkeypatch.delenv("SHOP_KEY")
    suite.run()


def test_an_edit_to_a_subflow_is_a_miss(suite):
    suite.write("inner.py", FLOW)
    suite.write(
        "flow.py", 'import pyflow\nasync def main(): return await pyflow.subflow("inner.py")'
    )
    suite.run(mode="once")
    suite.edit("inner.py", "Praise", "Laud")
    assert "+prompt: Laud cats" in suite.run(failed=1)


def test_a_fake_needs_no_journal_and_its_own_mistakes_fail_the_test(suite):
    suite.write(
        "test_a.py",
        """
        from pyflow.testing import FakeVendor

        async def test_fine(flow):
            assert (await flow.run("flow.py", vendor=FakeVendor({"*": "a"}))).result == ["a", "a"]

        async def test_dry(flow):
            assert (await flow.run("flow.py", dry_run=True)).calls.total == 2

        async def test_no_rule(flow):
            await flow.run("flow.py", vendor=FakeVendor({"Praise *": "a"}))
        """,
    )
    said = suite.run(mode="rewrite", passed=2, failed=1)
    assert "FakeVendor has no answer" in said and "'Sum up'" in said
    assert suite.journals() == []
    assert not (suite.root / ".pyflow").exists()


def test_by_default_nothing_reaches_a_vendor_that_the_flow_names(suite, tmp_path):
    state = tmp_path / "bot"
    suite.write("pyflow.toml", 'vendor = "bot"\n' + scripted_agent.toml("bot", state))
    suite.write(
        "flow.py",
        """
        from pyflow import agent, parallel, session
        async def main(more: int = 0):
            async with session(vendor="bot") as chat:
                calls = [chat.send("Hi"), *(agent("More", vendor="bot") for _ in range(more))]
                await parallel(calls, settle=True)
        """,
    )
    suite.write("test_a.py", "async def test_it(flow): await flow.run('flow.py')")
    suite.run(mode="once")
    heard = scripted_agent.log(state)
    assert heard
    suite.write(
        "test_a.py",
        """
        import pytest
        from pyflow.testing import FakeVendor

        @pytest.mark.parametrize("options", [
            {},
            {"vendor": FakeVendor({"*": "ok"})},
            {"vendor": "bot", "dry_run": True},
            pytest.param({"args": {"more": 1}}, marks=pytest.mark.xfail),
        ])
        @pytest.mark.pyflow_journal("test_it")
        async def test_it(flow, options):
            await flow.run("flow.py", **options)

        @pytest.mark.xfail
        async def test_with_no_journal(flow):
            await flow.run("flow.py", vendor="bot")
        """,
    )
    suite.write(".pyflow/config.toml", "The user's config, in pytester's home, is never read.")
    suite.run(passed=3, xfailed=2)
    assert scripted_agent.log(state) == heard


def test_a_run_that_does_not_use_the_plugin_imports_none_of_the_engine(pytester):
    pytester.makepyfile("""
        import sys
        def test_light():
            ours = {name for name in sys.modules if name.startswith(("pyflow", "pydantic"))}
            assert ours == {"pyflow", "pyflow.testing", "pyflow.testing._plugin"}
    """)
    # Other plugins may import pydantic, as one that `make bench` installs does.
    ours_alone = ("--disable-plugin-autoload", "-p", "pyflow")
    pytester.runpytest_subprocess(*ours_alone).assert_outcomes(passed=1)


@pytest.mark.parametrize("access", ["read", "write"])
def test_a_request_that_is_made_once_too_often_has_used_up_its_records(suite, access):
    flow = f"""
        from pyflow import agent
        async def main():
            for _ in range(2):
                await agent("Praise cats", access="{access}")
            return [await agent("Sum up cats")]
    """
    suite.write("flow.py", flow)
    run_pytest("--pyflow-record=once").assert_outcomes(passed=1)
    suite.write("flow.py", flow.replace("range(2)", "range(3)"))
    run_pytest().stdout.fnmatch_lines(["*records are used up. It was recorded 2 times*"])
