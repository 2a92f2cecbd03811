"""The upgrade of a journal loses nothing to damage, a kill or a full disk."""

import resource
import signal
import tarfile
from functools import cache
from itertools import count
from pathlib import Path
from random import Random

import pytest

from pyflow._api.reports import report
from pyflow._journal import file
from pyflow._journal.rows import FORMAT, sealed_row
from pyflow.errors import UsageError
from tests.support.killing import Kill, in_a_host


@cache
def old_journals():
    found = []
    for release in ("0.1.0", "0.2.0", "0.2.0-states"):
        with tarfile.open(Path(__file__).with_name(f"{release}.tar.gz")) as archive:
            journals = (each for each in archive if each.name.endswith(f"/{file.NAME}"))
            found += [archive.extractfile(each).read() for each in journals]
    return found


def answers(path):
    return {id: each.value for id, each in file.read(path).records.items() if each.status == "ok"}


def upgrade(path):
    writer = file.Writer(path)
    try:
        writer.begin()
    finally:
        writer.close()


def damage(lines, rng):
    at = rng.randrange(1, len(lines))
    line, cut = lines[at], rng.randrange(len(lines[at]))
    flipped = line[:cut] + bytes([line[cut] ^ 1]) + line[cut + 1 :]
    lines[at : at + 1] = rng.choice([[], [flipped], [line[:cut] + b"\n"], [line, line]])


def check_damaged(path, seed):
    rng = Random(seed)
    path.write_bytes(whole := rng.choice(old_journals()))
    expected, lines = answers(path), whole.splitlines(keepends=True)
    for _ in range(rng.randint(1, 3)):
        damage(lines, rng)
    path.write_bytes(damaged := b"".join(lines))
    lost = [sealed_row(line) for line in {*whole.splitlines()} - {*damaged.splitlines()}]
    upgrade(path)
    (original,) = path.parent.glob("journal.format*.jsonl")
    assert original.read_bytes() == damaged
    original.unlink()
    if not any(row["type"] == "attempt" for row in lost):
        touched = {row.get("id") for row in lost}
        kept = {id: value for id, value in expected.items() if id not in touched}
        found = answers(path)
        assert {id: found.get(id) for id in kept} == kept
        assert report(path.parent).status


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(1000), marks=pytest.mark.slow)])
def test_a_damaged_row_costs_no_other_calls_answer(tmp_path, seeds):
    for seed in seeds:
        try:
            check_damaged(tmp_path / file.NAME, seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.fixture
def journal(tmp_path):
    (path := tmp_path / file.NAME).write_bytes(max(old_journals(), key=len))
    return path


def test_a_kill_at_any_step_leaves_the_old_journal_or_the_new(journal):
    old, expected, formats = journal.read_bytes(), answers(journal), set()

    async def work():
        upgrade(journal)

    for step in count(1):
        for each in journal.parent.glob("*.jsonl"):
            each.unlink()
        journal.write_bytes(old)
        if not in_a_host(work, Kill(["other"], step)).killed_in:
            break
        formats.add(sealed_row(journal.read_bytes().splitlines()[0])["format"])
        upgrade(journal)
        assert answers(journal) == expected
        assert [each.read_bytes() for each in journal.parent.glob("journal.format*l")] == [old]
    assert FORMAT in formats and len(formats) == 2


def test_a_full_disk_leaves_the_journal_as_it_was(journal):
    old = journal.read_bytes()

    async def work():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) // 2,) * 2)
        with pytest.raises(UsageError, match=r"cannot upgrade .* It is unchanged"):
            upgrade(journal)

    in_a_host(work)
    assert journal.read_bytes() == old
