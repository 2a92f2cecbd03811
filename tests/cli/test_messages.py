"""What a run says on a stderr that is no terminal, and that saying it cannot harm the run."""

import os
import re
import subprocess
import textwrap

import pytest

from tests.support.project import PYFLOW, finished

FIXES = """
    async def main():
        await agent("@cost(0.5) @usage(1000,200)", label="review")
        await agent("Fix it. @cost(0.25)", access="write", label="fix")
        return await agent("@cost(0.25) @say(passed)", label="test")
"""


@pytest.mark.slow
def test_a_log_has_plain_lines_and_a_resume_says_what_it_saved_and_why_calls_run(project):
    project.flow(FIXES)
    first = project.cli("run", "flow.py").stderr.splitlines()
    assert first[1] == "start  review"
    assert re.fullmatch(r"done   review \(\S+s, \$0.50, 1/1\)", first[2])
    assert re.fullmatch(r"ok: 3 calls, \$1.00, \S+s", first[-1])

    project.flow(FIXES.replace("Fix it.", "Fix it well."))
    said = project.cli("resume").stderr
    assert "again  fix: prompt changed\n" in said
    assert "again  test: follows the write `fix`\n" in said
    assert "Reused 1 call, which saved $0.50, 1,200 tokens" in said
    assert said.splitlines()[-1].startswith("ok: 3 calls (2 live, 1 reused), $0.50")


@pytest.mark.slow
def test_the_last_line_has_every_cause_and_never_takes_an_unknown_cost_for_none(project):
    project.flow("""
        async def main():
            prompts = ["@cost(1)", "@say(free?)", "@fail(no)", "@fail(no)", "@stop(refusal)"]
            await parallel(agent(prompt, retries=0) for prompt in prompts)
    """)
    said = project.cli("run", "flow.py").stderr
    assert 'File "flow.py", line 5, in main' in said
    assert re.match(
        r"failed \(AgentError\): 5 calls, 3 failed \(2 vendor, 1 model_refused\), \$1.00 \+ \d unp",
        said.splitlines()[-1],
    )


@pytest.mark.slow
def test_the_commands_that_a_paused_run_prints_work_as_they_are(project):
    project.flow("async def main(): return await ask('How many?', schema=int)")
    said = project.cli("run", "flow.py", "--run-dir", "my run").stderr
    assert "? How many? (a whole number)" in said
    answer, resume = re.findall(r"pyflow .*", said)
    script = f"{answer.replace('VALUE', '-3')} && {resume}"
    done = subprocess.run(script, shell=True, cwd=project.root, capture_output=True, text=True)
    assert '"result": -3' in done.stdout, done.stderr
    assert "again" not in done.stderr


@pytest.mark.slow
def test_a_shipped_flow_that_lacks_a_grant_gives_a_command_that_works_and_no_traceback(project):
    done = project.cli("run", "until_green", "--arg", "test=true")
    assert "Traceback" not in done.stderr
    assert "until_green.py" in done.json["error"]["traceback"]
    [again] = re.findall(r"To try again: (.*)", done.stderr)
    assert subprocess.run(again, shell=True, cwd=project.root, capture_output=True).returncode == 0


@pytest.mark.slow
def test_an_error_that_comes_with_advice_is_said_once(project):
    project.flow("async def main(): await agent('hi', acess='write')")
    said = project.cli("run", "flow.py").stderr
    assert said.count("TypeError: ") == 1
    assert 'File "flow.py"' in said and "Its options are" in said


@pytest.mark.slow
def test_doctor_sends_a_dumb_terminal_no_escape_code(terminal):
    screen = terminal("doctor", env={"TERM": "dumb"})
    screen.finish()
    assert b"sandbox" in screen.raw and b"\x1b" not in screen.raw


@pytest.mark.slow
def test_a_dry_run_gives_its_findings_once_and_is_marked(project):
    project.flow("""
        async def main():
            with phase("Check"):
                await parallel(agent(f"{n}") for n in range(3))
                await command(["pytest", "-q"])
    """)
    said = project.cli("run", "flow.py", "--dry-run", "--max-agents", 2).stderr
    assert "Check: 3 agent calls, 1 command" in said
    assert (said.count("--allow 'pytest"), said.count("Raise it with --max-agents 3")) == (1, 1)
    assert said.splitlines()[-1].startswith("ok (dry run): 3 calls")


@pytest.mark.slow
@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_a_stream_that_is_closed_or_full_changes_nothing(project, redirection):
    project.flow("async def main(): print('hello'); return await agent('@say(yes)')")
    argv = ["sh", "-c", f'"$@" run flow.py {redirection}', "sh", *PYFLOW]
    assert subprocess.run(argv, cwd=project.root, capture_output=True).returncode == 0
    assert project.cli("replay").json["result"] == "yes"


@pytest.mark.slow
@pytest.mark.parametrize(("flow", "code"), [("flow.py", 3), ("missing.py", 2)])
def test_a_reader_who_has_left_changes_no_exit_code(project, flow, code):
    project.flow("async def main(): await agent('one'); await agent('two')")
    reader, writer = os.pipe()
    os.close(reader)
    done = project.cli("run", flow, "--max-agents", 1, stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == code


@pytest.mark.slow
def test_a_reader_who_stalls_holds_up_neither_the_run_nor_its_report(project):
    project.flow("async def main():\n    for n in range(300): log('x' * 1000)")
    reader, writer = os.pipe()
    done = finished(project.spawn("run", "flow.py", stderr=writer))
    os.close(reader)
    os.close(writer)
    assert (done.returncode, done.json["status"]) == (0, "ok")


@pytest.mark.slow
def test_a_display_that_fails_says_so_and_costs_the_run_nothing(project, terminal, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        textwrap.dedent("""
            from pyflow._cli import live, reporting
            reporting.summary = live.frame = live.last_frame = lambda *_, **__: 1 / 0
        """)
    )
    project.flow("async def main(): return await agent('@await(go) @say(yes)')")
    screen = terminal("run", "flow.py", "--json", env={"PYTHONPATH": str(tmp_path)})
    screen.expect("the live view failed")
    project.write("go", "")
    assert screen.finish() == 0
    assert '"result": "yes"' in screen.text
    assert "Traceback" not in screen.text


def test_a_current_folder_that_is_gone_is_named_as_the_cause(project):
    script = 'mkdir gone && cd gone && rm -r ../gone && "$0" runs'
    done = subprocess.run(["sh", "-c", script, *PYFLOW], cwd=project.root, capture_output=True)
    assert (done.returncode, b"current folder is gone" in done.stderr) == (2, True)
