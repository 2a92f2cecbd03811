"""`diff`, `undo` and the options of `resume` that go with them."""

import pytest

from tests.support import scripted_agent
from tests.support.project import wait_until


@pytest.mark.slow
def test_a_write_is_shown_undone_restored_and_rewound(project, terminal):
    bot = scripted_agent.toml("bot", reports_reads=True)
    project.write("pyflow.toml", f'vendor = "bot"\n{bot}')
    project.write("a.txt", "\x1b[2Jmine\n")
    project.write("notes.txt", "old")
    project.flow("""
        async def main():
            await agent("@read(notes.txt)", label="review")
            await agent("@edit(a.txt)", label="fix", access="write")
    """)
    done = project.cli("run", "flow.py")
    run = done.json["run_id"]
    assert "\n1 file changed: pyflow diff, pyflow undo\n" in done.stderr
    assert "\n-\x1b[2Jmine\n+edited\n" in project.cli("diff").stdout
    for command in (["diff"], ["show", run, "fix"]):
        shown = terminal(*command)
        assert shown.finish() == 0
        assert "-\\x1b[2Jmine" in shown.text

    project.write("a.txt", "in the way\n")
    refused = project.cli("undo")
    assert (refused.returncode, refused.json["conflicts"]) == (1, ["a.txt"])
    project.write("a.txt", "edited\n")
    assert (project.cli("undo").returncode, project.read("a.txt")) == (0, "\x1b[2Jmine\n")
    assert "\nrestored fix\n" in project.cli("resume").stderr

    project.write("notes.txt", "new")
    stale = project.cli("resume")
    assert (stale.returncode, stale.json["status"]) == (4, "paused")
    assert f"pyflow resume {run} --redo-stale" in stale.stderr
    assert [(each["label"], each["why"]) for each in stale.json["stale"]] == [
        ("review", "notes.txt changed")
    ]
    assert "\n  review: notes.txt changed\n" in stale.stderr
    plan = project.cli("resume", "--redo-stale", "--dry-run").json
    assert [[each["label"] for each in plan[key]] for key in ("again", "taken_back")] == [
        ["review"],
        ["fix"],
    ]
    fresh = project.cli("resume", "--redo-stale")
    assert (fresh.returncode, fresh.json["stale"], fresh.json["calls"]["live"]) == (0, [], 1)
    assert "took back fix" in fresh.stderr

    project.write("notes.txt", "newer")
    asked = terminal("resume").expect("review: notes.txt changed").expect("1, 2 or [l]ater?")
    asked.type("2\n")
    assert (asked.finish(), project.cli("resume").json["calls"]["live"]) == (0, 0)
    assert b"internal error" not in asked.raw


@pytest.mark.slow
def test_undo_shows_an_unsure_change_and_asks(project, terminal):
    project.flow("async def main(): await command(['sh', '-c', 'echo line > a'])")
    project.cli("run", "flow.py", "--allow", "sh *")
    for answer, code in [("n", 1), ("y", 0)]:
        asked = terminal("undo").expect("+line").expect("Take it back too?")
        asked.type(f"{answer}\n")
        assert (asked.finish(), (project.root / "a").exists()) == (code, bool(code))


@pytest.mark.slow
def test_what_a_killed_write_did_is_shown_and_undone(project):
    project.flow('async def main():\n    await agent("@edit(a.txt) @hang()", access="write")')
    process = project.spawn("run", "flow.py")
    wait_until(lambda: (project.root / "a.txt").exists() and project.read("a.txt"))
    process.kill()
    process.communicate()
    assert project.cli("diff", "--stat").stdout.split()[:3] == ["added", "a.txt", "+1"]
    assert project.cli("undo").json["changes"] == [{"path": "a.txt", "status": "added"}]
    assert not (project.root / "a.txt").exists()
