"""`glob`, `read_text`, `write_text` and `command`."""

import os
import random
import sys

import pytest

from pyflow import CommandResult, NotAllowed, UsageError
from pyflow._files.globs import Glob
from pyflow._files.grants import Grants, grant_for

TRY = """
    async def main(calls: list[list[str]]):
        outcomes = await parallel((globals_[name](*rest) for name, *rest in calls), settle=True)
        return [o.value if o.ok else f"{type(o.error).__name__}: {o.error}" for o in outcomes]
    globals_ = {"glob": glob, "read": read_text, "write": write_text}
"""


async def attempt(project, *calls, **options):
    return (await project.run(TRY, args={"calls": calls}, **options)).result


@pytest.fixture(params=["git", "plain"])
def tree(project, request):
    for path in (
        "b.py",
        "a é.py",
        "src/[id].py",
        "src/deep/c.py",
        "build/d.py",
        "src/gen.py",
        ".env",
    ):
        project.write(path, path)
    project.write(".gitignore", "build/\n.env\nflow.py\n")
    project.write("src/.gitignore", "gen.py\n")
    (project.root.parent / "secret.py").write_text("outside")
    (project.root / "out.py").symlink_to("../secret.py")
    (project.root / "up").symlink_to("..")
    (project.root / "alias").symlink_to(".env")
    if request.param == "git":
        project.commit()
    return project


async def test_glob_is_sorted_and_skips_what_is_ignored_or_outside(tree):
    patterns = "**/*.py", "*.py", "src/[id].py", "./src/**/{c,x}.py"
    assert await attempt(tree, *(["glob", pattern] for pattern in patterns)) == [
        ["a é.py", "b.py", "src/[id].py", "src/deep/c.py"],
        ["a é.py", "b.py"],
        ["src/[id].py"],
        ["src/deep/c.py"],
    ]


async def test_nothing_outside_the_project_is_read_or_written(tree):
    outside = ["../secret.py", "out.py", "up/secret.py", str(tree.root.parent / "secret.py")]
    calls = [
        *(["read", p] for p in outside),
        *(["write", p, "x"] for p in outside),
        ["glob", "../*"],
    ]
    assert all(said.startswith("NotAllowed") for said in await attempt(tree, *calls))
    assert (tree.root.parent / "secret.py").read_text() == "outside"


async def test_an_ignored_file_is_read_only_by_grant(tree):
    calls = [
        ["read", path] for path in (".env", "alias", "build/d.py", "src/gen.py", ".git/config")
    ]
    refused = await attempt(tree, *calls)
    assert all(said.startswith("NotAllowed") for said in refused)
    assert "--allow read:.env" in refused[0]
    granted = await attempt(tree, *calls, allow=["read:.env", "read:build/**"])
    assert granted[:4] == [".env", ".env", "build/d.py", refused[3]]


async def test_gits_and_pyflows_own_files_are_never_written(tree):
    (tree.root / "side").symlink_to(".pyflow")
    paths = ".git/hooks/x", "sub/.GIT/config", ".pyflow/hooks/pre-agent", "pyflow.toml", "side/x"
    said = await attempt(tree, *(["write", path, "x"] for path in paths))
    assert all(each.startswith("NotAllowed") for each in said)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
async def test_a_file_reads_alike_and_is_written_back_as_it_was_saved(project, encoding, newline):
    text = "# coding: latin-1\n" * (encoding == "latin-1") + "café\nau lait\n"
    file = project.write("a.txt", "")
    file.write_bytes(text.replace("\n", newline).encode(encoding))
    file.chmod(0o751)
    flow = """
        async def main():
            text = await read_text("a.txt")
            await write_text("a.txt", text + "thé\\n")
            return text
    """
    assert (await project.run(flow)).result == text
    assert file.read_bytes() == f"{text}thé\n".replace("\n", newline).encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o751


EDIT = """
    async def main(encoding: str | None = None):
        text = await read_text("a.txt", encoding=encoding)
        await write_text("a.txt", text.replace("old", "new"), encoding=encoding)
        return text
"""


@pytest.mark.parametrize("data", [b"a\r\nb\nold\r\n", b'"a\rb"\nold\n', b"a\rold\r"])
async def test_an_edit_leaves_mixed_line_ends_alone(project, data):
    (file := project.root / "a.txt").write_bytes(data)
    assert "\r" not in (await project.run(EDIT)).result
    assert file.read_bytes() == data.replace(b"old", b"new")


@pytest.mark.parametrize(
    ("encoding", "saved_as", "text"),
    [
        ("cp1252", "cp1252", "café €5\r\nold\n"),
        ("Shift_JIS", "shift_jis", "日本語\nold\n"),
        ("cp037", "cp037", "mainframe\r\nold\r\n"),
        ("utf16", "utf-16-be", "\ufeffold\r\n"),
    ],
)
async def test_a_file_in_a_named_encoding_is_edited_and_a_resume_sees_changes(
    project, encoding, saved_as, text
):
    (file := project.root / "a.txt").write_bytes(text.encode(saved_as))
    report = await project.run(EDIT, args={"encoding": encoding})
    assert report.result == text.replace("\r", "").lstrip("\ufeff")
    assert file.read_bytes() == text.replace("old", "new").encode(saved_as)

    assert all(record.reused for record in (await project.run()).records)
    project.run_dir = project.run_dir.with_name("a run that only reads")
    await project.run(EDIT.replace("await write_text", "# "), args={"encoding": encoding})
    file.write_bytes(f"{text}more".encode(saved_as))
    assert (await project.run()).result.endswith("more")


async def test_a_wrong_encoding_is_named_and_changes_nothing(project):
    (file := project.root / "a.txt").write_bytes(b"caf\xe9")
    calls = [
        ["read", "a.txt"],
        ["read", "a.txt", "ascii"],
        ["read", "a.txt", "rot13"],
        ["write", "a.txt", "x", "no such"],
        ["write", "a.txt", "日", "latin-1"],
    ]
    unnamed, wrong, not_text, unknown, unfit = await attempt(project, *calls)
    assert unnamed.startswith("FileError: a.txt, line 1") and "encoding=" in unnamed
    assert wrong.startswith("FileError: a.txt, line 1: not valid ascii")
    assert "no text encoding 'rot13'" in not_text and "no text encoding 'no such'" in unknown
    assert unfit.startswith("FileError: cannot write a.txt") and "latin-1" in unfit
    assert file.read_bytes() == b"caf\xe9"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
async def test_a_file_keeps_its_owner(project):
    file = project.write("a.txt", "old")
    os.chown(file, 1234, 5678)
    file.chmod(0o2750)
    await project.run(EDIT)
    now = file.stat()
    assert (file.read_text(), now.st_uid, now.st_gid) == ("new", 1234, 5678)
    assert now.st_mode & 0o7777 == 0o2750


@pytest.mark.parametrize("text", ["# Video encoding: faster\né", "# Fix encoding: latin-1\né"])
async def test_a_heading_is_no_coding_line(project, text):
    flow = """
        async def main(text: str):
            await write_text("a.md", text)
            await write_text("a.md", text)
            return await read_text("a.md"), await checkpoint("notes", text + "\\0")
    """
    assert (await project.run(flow, args={"text": text})).result == [text, text + "\ufffd"]
    assert project.read("a.md") == text


async def test_what_is_not_text_is_named_with_the_cause(project):
    (project.root / "image").write_bytes(b"\x89PNG\0\0\0")
    (project.root / "old").write_bytes(b"one\ncaf\xe9")
    (project.root / "folder").mkdir()
    with (project.root / "huge").open("wb") as file:
        file.truncate(1 << 36)
    os.mkfifo(project.root / "pipe")
    causes = {
        "image": "is binary", "old": "line 2", "folder": "directory", "huge": "16 MiB",
        "pipe": "not a regular file", "none": "no file",
    }  # fmt: skip
    said = await attempt(project, *(["read", name] for name in causes))
    for message, (name, cause) in zip(said, causes.items(), strict=True):
        assert name in message
        assert cause in message


async def test_a_command_needs_a_grant_and_its_words_stay_words(project):
    flow = """
        async def main():
            said = await command(["echo", "$HOME; rm x", "*"])
            piped = await command(["cat"], input="in", cwd="sub", access="none")
            return said.stdout, piped.stdout
    """
    project.write("sub/x", "")
    refused = await project.run(flow)
    assert (refused.error.type, "--allow 'echo *'" in refused.error.message) == ("NotAllowed", True)
    assert (await project.run(allow=["echo *", "cat"])).result == ["$HOME; rm x *\n", "in"]


async def test_a_failing_command_raises_with_its_result(project):
    flow = """
        async def main():
            late = await command(["sleep", "60"], timeout=0.1, check=False)
            missing = await command(["no-such-program"], check=False)
            try:
                await command(["sh", "-c", "echo out; echo err >&2; exit 3"])
            except CommandError as error:
                return late.exit_code, missing.exit_code, error.result
    """
    result = (await project.run(flow, allow=["*"])).result
    assert result == [124, 127, {"exit_code": 3, "stdout": "out\n", "stderr": "err\n"}]


async def test_a_failed_command_is_an_answer_until_the_files_change(project):
    flow = f"""
        async def main():
            result = await command([{sys.executable!r}, "-ISc", "open('fixed')"], check=False)
            return result.exit_code
    """
    assert (await project.run(flow, allow=["*"])).result == 1
    assert all(record.reused for record in (await project.run(flow + "    # edited")).records)
    project.write("fixed", "")
    assert (await project.run()).status == "paused"
    assert (await project.run(redo_stale=True)).result == 0


async def test_a_function_can_stand_in_for_commands(project):
    flow = "async def main(): return (await command(['deploy', 'now'])).stdout"
    report = await project.run(flow, commands=lambda argv: CommandResult(0, "+".join(argv)))
    assert report.result == "deploy+now"


@pytest.mark.parametrize(
    ("grant", "argv", "allowed"),
    [
        ("pytest *", ["pytest"], True),
        ("pytest *", ["pytest", "-x", "a b"], True),
        ("pytest *", ["pytest-evil"], False),
        ("pytest", ["pytest", "-x"], False),
        ("git status", ["git status"], False),
        ("git * --dry-run", ["git", "push", "--dry-run"], True),
        ("git * --dry-run", ["git", "push", "origin", "--dry-run"], False),
        ("'my tool' tests/*.py", ["my tool", "tests/a.py"], True),
    ],
)
def test_a_grant_is_matched_argument_by_argument(grant, argv, allowed):
    try:
        Grants([grant]).check_command(argv)
    except NotAllowed:
        assert not allowed
    else:
        assert allowed


def test_any_grant_or_glob_is_taken_or_refused_cleanly():
    rng, outcomes = random.Random(0), set()
    for _ in range(2000):
        pattern = "".join(
            rng.choices(["read:", *"a*?[]!-{},/'\"\\ \0é", "**"], k=rng.randint(0, 14))
        )
        try:
            grants = Grants([pattern])
            grants.check_command(["a", pattern])
            grants.check_ignored_file("a/" * 20 + "a")
        except (UsageError, NotAllowed) as error:
            outcomes.add(type(error))
    assert outcomes == {UsageError, NotAllowed}
    assert not Glob("**/a*a*a*a*/" * 300 + "b").matches("aaaaaaaaaaaaaaaaaaaaaaaa/" * 400 + "c")


@pytest.mark.parametrize(
    ("command", "grant"),
    [
        ("pytest tests", "pytest *"),
        ("git diff main", "git diff *"),
        ("git", "git *"),
        ("python3 -m pytest -q", "python3 -m pytest *"),
    ],
)
def test_the_grant_that_is_advised_is_narrow_and_works(command, grant):
    assert grant_for(command.split()) == grant
    Grants([grant]).check_command(command.split())


async def test_in_another_users_repository_files_are_read_by_the_ignore_rules(tree, monkeypatch):
    tree.commit()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    listed, ignored = await attempt(tree, ["glob", "b*"], ["read", ".env"])
    assert listed == ["b.py"] and ignored.startswith("NotAllowed")
