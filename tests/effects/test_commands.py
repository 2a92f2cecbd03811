"""Commands on a resume, in great numbers, and while pyflow is suspended."""

import errno
import os
import resource
import signal
import sys
import time

import anyio
import pytest

from pyflow import CommandResult
from tests.support import scripted_agent
from tests.support.project import finished, wait_until


class Remote:
    """Stands in for programs. `push` fails until the remote is up, and `lint` always does."""

    def __init__(self):
        self.is_up, self.ran = False, []

    def __call__(self, argv):
        self.ran.append(" ".join(argv))
        fails = argv[0] == "lint" or (argv[0] == "push" and not self.is_up)
        return CommandResult(int(fails), f"took {len(self.ran)} s")


@pytest.mark.parametrize(
    ("ending", "again"),
    [
        ("await push()", ["push"]),
        ("try: await push()\n    except CommandError: raise ValueError('no') from None", ["push"]),
        ("assert not (await command(['push'], check=False)).exit_code", ["push"]),
        ("await parallel([push(), slowly()])", ["push"]),
        ("await parallel([push('a'), push('b'), slowly()])", ["push a", "push b"]),
        ("try: await push()\n    finally: await command(['tidy'])", ["push", "tidy"]),
        (
            "[done, _] = await parallel([push(), slowly()], settle=True)\n"
            "    if not done.ok: raise ValueError('no') from done.error",
            ["push"],
        ),
    ],
)
async def test_a_command_that_ended_the_run_runs_again_and_no_other_does(project, ending, again):
    flow = f"""
async def push(*args): await command(["push", *args])
async def slowly():
    await asyncio.sleep(5)
    await agent("meanwhile")
async def main():
    await agent("Explain " + (await command(["lint"], check=False)).stdout)
    {ending}
"""
    remote = Remote()
    assert (await project.run(flow, commands=remote)).status == "failed"
    remote.is_up, remote.ran = True, []
    report = await project.run(commands=remote)
    assert (report.status, report.calls.live, sorted(remote.ran)) == ("ok", 0, again)


async def test_a_failure_that_an_agent_was_told_of_stands_after_a_bug_in_the_flow(project):
    flow = """
        async def main():
            try:
                await command(["lint"], access="read")
            except CommandError as error:
                await agent(f"Explain {error}")
            return 1 / 0
    """
    remote = Remote()
    await project.run(flow, commands=remote)
    report = await project.run(flow.replace("/ 0", ""), commands=remote)
    assert (report.result, report.calls.live, remote.ran) == (1, 0, ["lint"])


@pytest.mark.slow
def test_many_commands_all_run_with_few_open_files(project):
    project.flow("""
        async def main():
            done = await parallel(command(["sleep", "2"], check=False) for _ in range(32))
            return {each.exit_code for each in done}
    """)

    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))

    report = project.cli("run", "flow.py", "--allow", "sleep *", preexec_fn=few_files).json
    assert report["result"] == [0]


@pytest.mark.parametrize("shortage", [errno.EMFILE, errno.EAGAIN, errno.ENOMEM])
async def test_a_shortage_of_pyflows_is_no_exit_code(project, monkeypatch, shortage):
    async def refuse(*args, **options):
        raise OSError(shortage, os.strerror(shortage))

    flow = "async def main(): return (await command(['true'], check=False)).exit_code"
    with monkeypatch.context() as patch:
        patch.setattr(anyio, "open_process", refuse)
        report = await project.run(flow, allow=["true"])
    assert report.status == "failed" and os.strerror(shortage) in report.error.message
    assert (await project.run()).result == 0


@pytest.mark.slow
def test_what_ended_in_time_while_pyflow_was_suspended_is_kept(project, tmp_path):
    project.write("pyflow.toml", 'vendor = "bot"\n' + scripted_agent.toml("bot", tmp_path / "bot"))
    project.flow("""
        WAIT = "touch began; until [ -e go ]; do sleep 0.02; done; echo done"
        async def limited():
            async with asyncio.timeout(4):
                return await agent("@await(go) @say(c)")
        async def main():
            await parallel(agent("so that the agents are running") for _ in range(3))
            *answers, ran = await parallel([
                agent("@await(go) @say(a)", timeout=4, retries=0),
                agent("@await(go) @say(b)", idle_timeout=4, retries=0),
                limited(),
                command(["sh", "-c", WAIT], timeout=4),
            ])
            return [*answers, ran.stdout]
    """)
    run = project.spawn("run", "flow.py", "--allow", "sh *")
    wait_until(lambda: len(scripted_agent.prompts(tmp_path / "bot")) == 6)
    wait_until((project.root / "began").exists)
    run.send_signal(signal.SIGSTOP)
    project.write("go", "")
    time.sleep(6)
    run.send_signal(signal.SIGCONT)
    assert finished(run).json["result"] == ["a", "b", "c", "done\n"]


SAY = """
    async def main(env: dict | None):
        return (await command(["sh", "-c", "echo $WORD $PYTHONPATH ${HOME:+home}"], env=env)).stdout
"""


async def test_variables_are_added_and_are_part_of_the_key(project, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    plain = await project.run(SAY, args={"env": None}, allow=["sh *"])
    assert list(plain.records[0].request) == ["argv"]
    assert (await project.run(args={"env": {}})).records[0].reused
    assert (await project.run(args={"env": {"WORD": "é $x"}})).result == "é $x home\n"
    assert (await project.run(args={"env": {"WORD": "b"}})).result == "b home\n"
    for bad in ({"A=B": "c"}, {"A": 1}, {"A": "\0"}):
        assert "command(): env=" in (await project.run(args={"env": bad})).error.message


async def test_a_variable_that_changes_what_runs_needs_a_grant(project, tmp_path):
    args = {"env": {"PYTHONPATH": "src", "WORD": "a"}}
    dry = await project.run(SAY, args=args, dry_run=True, run_dir=tmp_path / "dry")
    assert list(dry.records[0].missing_grants) == ["sh *", "env:PYTHONPATH"]
    refused = await project.run(args=args, allow=["sh *"])
    assert "--allow env:PYTHONPATH" in refused.error.message
    assert (await project.run(allow=["env:PYTHONPATH"])).result == "a src home\n"


@pytest.mark.slow
async def test_output_is_whole_or_an_error_to_read(project):
    flow = f"""
        async def main():
            lines = lambda n: [{sys.executable!r}, "-c", f"print('1234567\\\\n' * {{n}}, end='')"]
            whole, cut = await command(lines(1_500_000)), await command(lines(3_000_000))
            try:
                return cut.stdout
            except FlowError as error:
                return [len(whole.stdout.splitlines()), cut.exit_code, cut.stderr, str(error)]
    """
    *seen, error = (await project.run(flow, allow=[f"{sys.executable} *"])).result
    assert seen == [1_500_000, 0, ""] and "over the limit of 16 MiB" in error
