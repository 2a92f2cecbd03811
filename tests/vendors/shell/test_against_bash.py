"""Seeded random lines and patterns, with bash and grep themselves as the judges."""

import random
import re
import shutil
import subprocess

import pytest

from pyflow.vendors._shell import examine
from pyflow.vendors._shell.searches import required_text
from pyflow.vendors._shell.syntax import Command, Unclear, parse

# bash finds no program, so each command lands here and is written down.
RECORDER = """command_not_found_handle() { local IFS=$'\\1'; printf '%s\\2' "$*" >> "$LOG"; }; """
PIECES = [
    *["aa", "bb", " ", " ", " ", " cc ", "; dd ", " && ee ", " | ff ", "\n", " -x", "1", "é"],
    *"'\"\\#$(){},=!~*?[]<>&;|`\t",
    *["'a b'", '"a b"', "\\\n", " \\\n", " 2>&1", " >/dev/null", "$(gg)", " $(gg) ", "..", "$?"],
    *[
        "; { hh",
        "; { hh; }",
        "; }",
        "; if ii; then jj",
        "; else kk",
        "; fi",
        "; if ii; then jj; fi",
    ],
    *["; [ -f ", " ]", "; [[ -f a ]]"],
    *["; for v in a 'b c'; do ll $v", "; for v in $(gg); do ll", "; done", ' "$v"; done', " $v"],
    *[" <(mm)", ' "a $(nn) b"', "${v}"],
]


def sizes(quick, slow):
    return pytest.mark.parametrize("count", [quick, pytest.param(slow, marks=pytest.mark.slow)])


@sizes(100, 1000)
def test_bash_runs_no_command_but_those_that_were_found(count, tmp_path):
    rng, log, cwd, checked = random.Random(count), tmp_path / "log", tmp_path / "cwd", 0
    cwd.mkdir()
    while checked < count:
        line = "aa" + "".join(rng.choices(PIECES, k=rng.randint(1, 9)))
        try:
            found = list(commands(parse(line)))
        except Unclear:
            continue
        checked += 1
        log.write_text("")
        argv = [shutil.which("bash"), "-c", f"{RECORDER}{line}"]
        env = {"PATH": str(cwd), "LOG": str(log)}
        subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        assert not list(cwd.iterdir()), line
        for ran in log.read_text().split("\2")[:-1]:
            assert any(could_be(words, ran.split("\1")) for words in found), (line, ran, found)


def commands(steps):
    for step in steps:
        if isinstance(step, Command):
            yield step.words
            yield from commands(inner for word in step.words for inner in word.inner)


def could_be(words, argv):
    known = next((at for at, word in enumerate(words) if not word.literal), None)
    argv = [re.sub(r"^/dev/fd/\d+$", "/dev/fd/63", each) for each in argv]
    return [word.text for word in words[:known]] == argv[:known]


@sizes(80, 600)
def test_a_line_that_only_reads_changes_no_file(count, tmp_path, machine_path):
    programs = ["sed", "sed -n", "sort", "uniq", "awk", "find", "xargs", "cat", "grep", "head"]
    words = "a b new - -- -o -i -n -e -t -k -f -I -no --o --output=new --in-place * ./* {a,new} 1p"
    words += " -delete -fprint -exec cat touch {} + 'w\tnew' 's/a/b/w\tnew' 's/a/b/' | ; > <"
    words += """ '{print}' '{print>"new"}' $(echo\t-o)"""
    files = {"a": "b\na\n", "b": "new\n", "-onew": "", "-i": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    rng, checked = random.Random(count), 0
    while checked < count:
        line = " ".join([rng.choice(programs), *rng.choices(words.split(" "), k=rng.randint(1, 5))])
        if examine(line, tmp_path).only_reads:
            checked += 1
            env = {"PATH": machine_path}
            subprocess.run(
                ["bash", "-c", line], cwd=tmp_path, env=env, input=b"a\n", capture_output=True
            )
            assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files, line


@sizes(100, 600)
def test_the_required_text_is_in_every_line_that_grep_finds(count, machine_path):
    rng, narrowed = random.Random(count), 0
    lines = ["".join(rng.choices("aabbA.(|+ ", k=rng.randint(0, 6))) for _ in range(300)]
    pieces = r"a a a b b b . * + ? | ( ) ^ $ \| \( \) \. \+ \? \b \w [ab] [^a] [|] {0,1} \{0\}"
    for _ in range(count):
        pattern = "".join(rng.choices(pieces.split(), k=rng.randint(1, 6)))
        flag, dialect = rng.choice([("-G", "basic"), ("-E", "extended"), ("-F", "fixed")])
        argv = [shutil.which("grep", path=machine_path), "-i", flag, "-e", pattern]
        found = subprocess.run(argv, input="\n".join(lines), capture_output=True, text=True).stdout
        required = required_text([pattern], dialect)
        narrowed += bool(required and found)
        for line in found.splitlines():
            assert re.search(required, line, re.IGNORECASE), (flag, pattern, line)
    assert narrowed > count / 10
