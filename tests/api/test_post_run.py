"""The post-run hook, and the example that ships for it."""

import json
from pathlib import Path

import anyio
import pytest

from pyflow._api import post_run, runs
from tests.support.loopback import dead_end, receiver

EXAMPLE = Path(__file__).parents[2] / "docs/hooks/notify-webhook"
ASKS = "async def main(): return await ask('Ship <!channel> é?')"


def install(folder, text):
    script = folder / "hooks/post-run"
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(text)
    script.chmod(0o755)


async def test_it_gets_the_report_of_each_real_attempt(project, tmp_path):
    install(Path.home() / ".pyflow", "#!/bin/sh\ncat >> ../reports\n")
    await project.run(ASKS, dry_run=True, run_dir=tmp_path / "dry")
    paused = await project.run()
    ended = await project.run(answers=lambda question: "yes")
    await runs.replay(project.run_dir)
    install(project.root / ".pyflow", "#!/bin/sh\ntouch ../ours\n")
    await project.run()
    got = [json.loads(line) for line in (tmp_path / "reports").read_text().splitlines()]
    assert got == [paused.to_dict(), ended.to_dict()] and (tmp_path / "ours").exists()


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ("#!/bin/sh\nprintf 'no \\033[2Jroute' >&2; exit 2\n", r"exited with 2: no \x1b[2Jroute"),
        ("#!/bin/sh\nsleep 60\n", "was killed"),
        ("#!/bin/sh\r\ntrue\r\n", "CRLF"),
        ("#!/no/such/shell\n", "could not be started"),
    ],
)
async def test_a_fault_is_a_warning_and_no_more(project, caplog, monkeypatch, script, warning):
    if "sleep" in script:
        monkeypatch.setattr(post_run, "SECONDS", 0.05)
    install(project.root / ".pyflow", script)
    report = await project.run("async def main(): return 1")
    assert (report.status, report.result) == ("ok", 1) and warning in caplog.text


async def test_ctrl_c_does_not_have_to_wait_for_it(project, caplog):
    install(project.root / ".pyflow", "#!/bin/sh\ntouch began; sleep 60\n")
    options = runs.options_of(project.flow("async def main(): pass"), project=project.root)
    async with anyio.create_task_group() as group:
        group.start_soon(runs.start, options)
        while not (project.root / "began").exists():
            await anyio.sleep(0.01)
        options.controls.drain()
    assert "was interrupted" in caplog.text


async def test_the_example_sends_a_notice_or_says_why_not(project, monkeypatch, caplog):
    install(project.root / ".pyflow", EXAMPLE.read_text())
    with receiver() as (url, bodies):
        monkeypatch.setenv("NOTIFY_URL", url)
        report = await project.run(ASKS)
    said = f"flow {report.run_id}: paused, $0.00\nWaits for an answer: Ship &lt;!channel&gt; é?"
    assert [json.loads(body) for body in bodies] == [{"text": said}]
    with dead_end(listens=False) as url:
        monkeypatch.setenv("NOTIFY_URL", url)
        await project.run()
    assert "the notice was not sent" in caplog.text
