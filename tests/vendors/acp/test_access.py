import json
import os
import shlex
from pathlib import Path

import pytest

from pyflow._base import atomic
from pyflow.testing import FakeVendor
from pyflow.vendors import Denied, Request, Site
from pyflow.vendors._acp.access import Guard
from pyflow.vendors._acp.actions import Action
from pyflow.vendors._acp.profiles import UNKNOWN
from pyflow.vendors._acp.wire import ToolReport
from tests.support.scripted_agent import prompts


@pytest.mark.parametrize("access", ["none", "read"])
async def test_only_a_write_call_can_write(bot, access):
    assert await bot.ask("@edit(a) @shell(touch b)", access=access) == "ok"
    assert not list(bot.project.iterdir())
    assert [event.action for event in bot.seen(Denied)] == [
        f"edit {bot.project / 'a'}",
        "run execute touch b",
    ]
    await bot.ask("@edit(a) @shell(touch b)", access="write", session=bot.session)
    assert sorted(path.name for path in bot.project.iterdir()) == ["a", "b"]


async def test_reading_takes_read_access_and_stays_in_the_project(bot, tmp_path):
    (bot.project / "a").touch()
    await bot.ask("@read(a)")
    assert not bot.seen(Denied)
    await bot.ask("@read(a)", access="none")
    await bot.ask("@read(../elsewhere)")
    assert len(bot.seen(Denied)) == 2


@pytest.fixture
def shop(project, tmp_path):
    """Judges a command line in a repository with secrets, or in a worktree of it."""
    home = Path.home()
    for file in ("notes/a.md", "lib/site-packages/cacert.pem", ".claude/skills/a/more.md"):
        (home / file).parent.mkdir(parents=True)
        (home / file).write_text("hay")
    for name in ("src/a.py", "tests/fixture.pem", ".env.example"):
        project.write(name, "password = hay")
    project.write(".gitignore", ".env\nkeys/\nbuild/\n")
    project.commit()
    for name in (".env", "keys/id_rsa", "build/out.txt"):
        project.write(name, "PASSWORD=needle")
    (project.root / "link").symlink_to(".env")
    (project.root / "away").symlink_to(home / "notes")
    project.git("worktree", "add", "-q", tree := tmp_path / "tree")

    def objection(command, *reads, in_tree=False):
        root, access = (tree, "write") if in_tree else (project.root, "read")
        request = Request(prompt="", access=access, root=root, cwd=root)
        guard = Guard(request, Site(project=project.root, reads=reads), UNKNOWN, [])
        command = command.replace("PROJECT", str(project.root))
        report = ToolReport(toolCallId="1", kind="execute", rawInput={"command": command})
        return guard.objection(Action(report, report, UNKNOWN, root))

    return objection


def test_a_read_call_reads_no_secret_and_nothing_outside(shop):
    for line in (
        *("cat .env", "cat < .env", "cat link", "cat .e*", "cat src/../.env", "cat keys/*"),
        *("cat li*", "cat a*/a.md", "cat .env~", "rg needle keys", "grep -r needle --exclude=keys"),
        *("grep -r needle --exclude=.env --include='.*'", "awk 'BEGIN { system (\"id\") }'"),
        *("jq -R . .env", "diff .env /dev/null", "git diff --no-index .env /dev/null"),
        *("grep -r password .", "grep -rv x .", "rg -uu needle", "rg -g .env needle"),
        *("find . -type f | xargs cat", "find . -exec cat {} +", "cat $(cat list)"),
        *("for f in .env; do cat $f; done", "cat <(cat .env)", "cd keys && cat id_rsa"),
        *("cat ~/notes/a.md", "cat away/a.md", "ls ~", "cd ~ && cat notes/a.md", "git -C ~ log"),
        *("cat /proc/self/environ", "cat /proc/self/cwd/a", "cat ~/lib/site-packages/../../x"),
    ):
        assert shop(line), line
    for line in (
        *("cat src/a.py tests/fixture.pem .env.example build/out.txt", "ls -la . keys"),
        *("grep -r hay .", "grep -r password src", "rg password", "git grep password"),
        *("grep -r --include='*.py' password .", "find . -name '*.py' | xargs cat"),
        *("cat ~/lib/site-packages/cacert.pem ~/.claude/skills/a/more.md", "cat /dev/null"),
        *("grep -r needle --exclude='.env*' --exclude-dir=keys", "find src -executable"),
        "awk '/@app.route|filesystem/' src/a.py",
    ):
        assert shop(line) is None, line
    assert "git grep" in shop("grep -r password .")


@pytest.mark.parametrize(("rule", "is_refused"), [("!.env", 1), ("!/keys/", 1), ("!.github/", 0)])
def test_ripgreps_own_ignore_file_may_let_a_secret_in(shop, project, rule, is_refused):
    project.write(".ignore", f"{rule}\n")
    assert bool(shop("rg --hidden needle")) == is_refused


@pytest.mark.parametrize("run_dir", [None, "src/run", "src"])
async def test_a_read_call_needs_a_grant_for_what_runs_keep(shop, project, run_dir, monkeypatch):
    flow = "async def main(): await artifact('report.md', await agent('Go'))"
    monkeypatch.setenv("BANK_TOKEN", "12345abcde")
    vendor = FakeVendor({"*": "pin 12345abcde"})
    await project.run(flow, vendor, run_dir=run_dir and project.root / run_dir)
    monkeypatch.delenv("BANK_TOKEN")
    [listed] = project.root.glob(".pyflow/runs/2*")
    for run in (each.relative_to(project.root) for each in (listed, listed.resolve())):
        for line in (
            *(f"cat {run}/journal.jsonl", f"cat {run}/*.jsonl", f"grep -r pin {run}"),
            *(f"rg pin {run}/journal.jsonl", f"find {run}/ -name 'j*' | xargs head"),
        ):
            [grant] = shlex.split(shop(line).partition("--allow ")[2])
            reads = [grant.removeprefix("read:"), *(["src/**"] if run_dir else [])]
            assert shop(line, *reads) is None, line
        for line in (f"cat {run}/artifacts/report.md src/a.py", f"ls -l {run}/"):
            assert shop(line) is None, line
    for line in (
        *("grep -r pin .", "rg -uu pin", "grep -R pin .pyflow", "cat .pyflow/*/*/journal.jsonl"),
        *("grep -r pin --exclude-dir='{.git,src}'", "git -C .pyflow/runs/.snapshots log -p"),
    ):
        assert shop(line), line
    for line in (
        *("rg pin", "grep -r --include='*.py' pin .", "grep -r pin --exclude-dir={.git,src} ."),
        *("git grep pin", "find . -name '*.md' -type f -exec cat {} +", "cat .git/HEAD"),
    ):
        assert shop(line) is None, line


async def test_a_search_may_pass_through_a_journal_that_holds_no_secret(shop, project):
    await project.run("async def main(): await agent('pin')", run_dir=None)
    assert shop("grep -rn pin .") is None
    assert shop("grep -rn pin .git/pyflow-runs")


@pytest.mark.parametrize(
    ("output", "is_stopped"),
    [("src/a.py:1:pin", False), ("./.pyflow/runs/1/journal.jsonl:{", True)],
)
async def test_an_unasked_search_that_prints_from_a_journal_stops_the_call(bot, output, is_stopped):
    atomic.replace(bot.project / ".pyflow/runs/1/journal.jsonl", b"{ghp_" + b"a" * 36)
    search = {"sessionUpdate": "tool_call", "toolCallId": "1", "kind": "search"}
    prompt = f"@update({json.dumps(search | {'status': 'completed', 'rawOutput': output})})"
    if is_stopped:
        assert "read:.pyflow/runs/**" in str(await bot.failure(prompt))
    else:
        assert await bot.ask(prompt) == "ok"


def test_a_read_call_follows_no_link_to_what_it_may_not_read(shop, project):
    notes = Path.home() / "notes"
    links = {"folder": notes, "file": notes / "a.md", "secret": "../../keys", "inner": "../../src"}
    for name, target in (links | {"chain": "../../file", "loop": ".."}).items():
        (project.root / name / "deep").mkdir(parents=True)
        (project.root / name / "deep/link.md").symlink_to(target)
    reads = (
        *(
            "grep -R e {}",
            "grep --dereference-recursive e {}",
            "diff -r {} src",
            "grep -r e {}/*/*",
        ),
        *("find {} -name '*.md' | xargs -r grep -r e", "git ls-files -o {} | xargs -r grep -r e"),
        "grep -r e {}/deep/{{link.md,b}}",
    )
    lists = ("find -L {}", "find {} -follow", "ls -RL {}", "tree -l {}", "du -L {}", "ls {}/*/*")
    for line in reads:
        for name in ("folder", "file", "secret"):
            assert shop(line.format(name)), (line, name)
    assert shop("grep -R e chain") and shop("git ls-files -co --exclude-standard file | xargs cat")
    for line in lists:
        assert "outside the repository" in shop(line.format("folder")), line
    for line in (*reads, *lists):
        for name in ("inner", "loop"):
            assert shop(line.format(name)) is None, (line, name)
        assert shop(line.format("folder"), "~/notes/**") is None, line
    for line in (
        *("grep -r e folder file", "rg e folder file", "find folder -maxdepth 3", "ls -lR folder"),
        *("grep -R e folder --exclude-dir=deep", "grep -R e file --include='*.py'"),
        "grep -rl e file | xargs cat",
    ):
        assert shop(line) is None, line


def test_the_grant_that_a_refusal_names_lifts_it(shop):
    for line in ("cat .env", "cat keys/id_rsa", "cat ~/notes/a.md", "grep -r hay ~/notes"):
        [grant] = shlex.split(shop(line).partition("--allow ")[2])
        assert shop(line, grant.removeprefix("read:")) is None, line
    assert shop("cat ~/notes/a.md", "~/notes/*.md") is None
    assert shop("cat ~/notes/a.md", "**", "~/notes/*.py") and shop("cat keys/id_rsa", ".env*")


def test_a_command_in_a_worktree_leaves_the_checkout_and_the_stash_alone(shop, project):
    relative = f"../{project.root.name}"
    for line in (
        *("cd 'PROJECT' && echo x >> a.txt", "echo x >> 'PROJECT/a.txt'", f"rm '{relative}/a'"),
        *("git -C 'PROJECT' commit -am x", "D='PROJECT'; touch $D/a", f"cd '{relative}'; make"),
        "python -c \"open('PROJECT/a', 'w')\"",
        *("git stash", "git stash -u && pytest > out", "git -C src stash pop", "git stash drop"),
        *("bash -c 'x=1; git stash push'", "timeout 5 git stash", "(git stash; make) &"),
    ):
        assert shop(line, in_tree=True), line
    for line in (
        *("echo x >> a.txt", "cat 'PROJECT/src/a.py'", "'PROJECT/node_modules/.bin/jest' > out"),
        *("git stash list > out", "git commit -m 'Do without git stash'", "git pull --autostash"),
    ):
        assert shop(line, in_tree=True) is None, line


async def test_a_read_that_is_made_without_asking_stops_the_call(bot):
    (bot.project / ".env").write_text("PASSWORD=needle")
    read = {"sessionUpdate": "tool_call", "toolCallId": "1", "kind": "read", "status": "completed"}
    read["locations"] = [{"path": ".env"}]
    error = await bot.failure(f"@update({json.dumps(read)}) @hang()")
    assert error.kind == "tool_denied" and "--allow read:.env" in str(error)


async def test_an_edit_stays_under_cwd_and_off_protected_files(bot, tmp_path):
    src, outside = bot.project / "src", tmp_path / "outside/deep"
    for folder in (src, outside, bot.project / ".pyflow/hooks"):
        folder.mkdir(parents=True)
    config = bot.project / "pyflow.toml"
    config.write_text("mine")
    (src / "out").symlink_to(outside)
    (src / "dangling").symlink_to(outside / "new")
    (src / "soft").symlink_to(config)
    os.link(config, src / "hard")
    for path in ("../a", outside / "a", "out/a", "out/../a", "dangling", "soft", "hard"):
        bot.events.clear()
        await bot.ask(f"@edit({path})", access="write", cwd=src)
        assert bot.seen(Denied), path
    bot.events.clear()
    await bot.ask("@edit(pyflow.toml) @edit(.pyflow/hooks/pre-agent) @edit(a)", access="write")
    assert ["protected" in event.action for event in bot.seen(Denied)] == [True, True]
    assert config.read_text() == "mine" and not list(outside.iterdir())


async def test_an_agent_that_stops_at_a_refusal_is_nudged_on_once(script, state):
    async with script() as bot:
        assert await bot.ask("@say(I will edit.) @edit(a) @quit()") == "ok"
        assert "refused" in prompts(state)[1]
    async with script(script={"": "@edit(a) @quit()"}) as bot:
        assert (await bot.failure("stubborn")).kind == "tool_denied"
        assert len(prompts(state)) == 4


@pytest.mark.parametrize(("access", "path"), [("read", "a"), ("write", "pyflow.toml")])
async def test_an_edit_made_without_asking_fails_the_call(bot, access, path):
    error = await bot.failure(f"@sneak({path}) @hang()", access=access)
    assert error.kind == "tool_denied" and path in str(error) and bot.seen(Denied)
    assert await bot.ask("@sneak(b)", access="write") == "ok"


@pytest.mark.parametrize("kind", ["edit", "execute"])
async def test_a_change_that_is_announced_and_never_finished_fails_a_read_call(bot, kind):
    call = f'@update({{"sessionUpdate": "tool_call", "toolCallId": "1", "kind": "{kind}"}})'
    assert (await bot.failure(call)).kind == "tool_denied"


async def test_modes_follow_access_and_a_missing_one_refuses_the_call(script, state):
    async with script(modes={"read": "default", "write": "bold", "none": "shy"}) as bot:
        assert await bot.ask("@setting(mode)", access="write") == "bold"
        assert await bot.ask("@setting(mode)", session=bot.session) == "default"
        assert (await bot.failure("hello", access="none")).kind == "tool_denied"
    assert len(prompts(state)) == 2


def test_a_worktree_in_a_protected_folder_is_open_but_for_its_copy_of_the_config(tmp_path):
    tree = tmp_path / ".pyflow/trees/one"
    site = Site(project=tmp_path, protected=[tmp_path / ".pyflow", tmp_path / "pyflow.toml"])
    guard = Guard(Request(prompt="", access="write", root=tree, cwd=tree), site, UNKNOWN, [])

    def objection(**raw):
        report = ToolReport(toolCallId="1", kind="edit", rawInput=raw)
        return guard.objection(Action(report, report, UNKNOWN, tree))

    assert objection(file_path="a.py") is None
    assert "protected" in objection(file_path="pyflow.toml")
    assert "outside" in objection(files=[{"filePath": "a.py", "movePath": "../../hooks/pre-agent"}])
    assert "outside" in objection(file_path="~/.bashrc")
    assert "names no file" in objection()
