"""The folder: damage, age, size, sharing and its format."""

import json
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from glob import glob
from hashlib import sha256
from pathlib import Path

import pytest

from pyflow import UsageError
from pyflow._base.config import CacheSettings
from pyflow._journal.events import Hit
from pyflow._reuse.fingerprints import Fingerprint, digest
from pyflow._store.cache import Cache, Entry

ASKED = ("read a.py; read none.py", "ls src; rg src needle", "$ git status")
ODD = (None, True, -1, 1e308, "", "../x", "/dev/zero", "\0", "\ud800", "(", "{" * 9, [], {}, [[1]])
ODD += ("--output=a", "/proc", "~/")


def entry(name, *, age=0, state="", value="x"):
    origin = Hit(answered=time.time() - age, vendor="reader")
    return Entry(key=digest(name), origin=origin, value=value, inputs=Fingerprint({"a": state}))


async def test_released_entries_still_answer_but_for_calls_with_tools(project):
    shutil.copytree(Path(__file__).with_name("format-1"), project.root / ".pyflow/cache")
    project.configure('[cache]\nmax_age = "9999w"')
    assert await project.misses(*ASKED[:2]) == ["new", "new"]
    for options in ({}, {"inputs": ["a.py", "src", "**/*.md"]}):
        assert await project.misses("roll", options={"access": "none", **options}) == [None]


async def test_a_hit_has_the_transcript_without_output_and_says_where_it_is_from(project):
    first = await project.ask("$ cat a.py | wc -l")
    [call] = (await project.ask("$ cat a.py | wc -l")).records
    assert [(tool.title, tool.output) for tool in call.tools] == [("cat a.py | wc -l", "")]
    assert (first.records[0].cached_from, call.cached_from) == (None, first.run_id)
    assert [file.stat().st_mode & 0o777 for file in project.entries()] == [0o600]


async def test_a_cache_that_git_tracks_is_refused(project):
    await project.ask("say hi")
    project.git("add", "-f", ".pyflow/cache")
    with pytest.raises(UsageError, match="git tracks the cache"):
        await project.ask("say hi")
    await project.ask("say hi", cache=False)


def torn(dice, file):
    data, at = file.read_bytes(), dice.randrange(file.stat().st_size)
    flipped = data[:at] + bytes([data[at] ^ 1 << dice.randrange(8)]) + data[at + 1 :]
    file.write_bytes(dice.choice([data[:at], flipped, data + b"\n", dice.randbytes(at)]))


def no_file(dice, file):
    file.unlink()
    dice.choice([os.mkfifo, Path.mkdir, lambda path: path.symlink_to("/dev/zero")])(file)


def forged(dice, file):
    """One part is replaced, and the name fits. The answer is left: a forger may choose that."""
    data = json.loads(file.read_bytes())
    holder, key = data, dice.choice([key for key in data if key != "value"])
    while isinstance(inner := holder[key], dict | list) and inner and dice.random() < 0.8:
        holder, key = inner, dice.choice([*inner] if isinstance(inner, dict) else range(len(inner)))
    odd = dice.choice(ODD)
    if isinstance(holder, dict) and isinstance(odd, str) and dice.random() < 0.3:
        holder[odd] = holder.pop(key)
    else:
        holder[key] = odd
    file.unlink()
    text = json.dumps(data).encode()
    file.with_name(f"{sha256(text).hexdigest()[:32]}.json").write_bytes(text)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
async def test_no_entry_can_do_worse_than_miss(project, seed):
    dice, prompts = random.Random(seed), [f"{each}; #{n}" for each in ASKED for n in range(6)]
    truth = (await project.ask(*prompts)).result
    whole = shutil.copytree(project.root / ".pyflow/cache", project.root.parent / "whole")
    for damage in (torn, no_file, forged, forged):
        shutil.rmtree(project.root / ".pyflow/cache")
        shutil.copytree(whole, project.root / ".pyflow/cache")
        for file in project.entries():
            damage(dice, file)
        report = await project.ask(*prompts, cache_read_only=damage is not torn)
        assert report.result == truth and json.dumps(report.to_dict(records=True), allow_nan=False)
        if damage is not forged:
            assert {call.cache_miss for call in report.records} == {"its entry is damaged"}
        if damage is torn:
            assert len(project.entries()) == report.cache.stored == len(prompts)


async def test_an_entry_is_no_answer_to_another_request(project):
    await project.ask("say 1", "say 2")
    one, other = project.entries()
    one.rename(other.with_name(one.name)), other.rename(one.with_name(other.name))
    assert (await project.ask("say 1", "say 2")).result == ["1", "2"]


async def test_an_old_entry_has_expired_however_often_it_was_used(project):
    await project.ask("say hi")
    project.configure('[cache]\nmax_age = "1ms"')
    assert await project.misses("say hi", cache_read_only=True) == ["expired"]


async def test_a_run_leaves_the_cache_within_its_size_and_keeps_what_it_used(project):
    old, unused, new = (f"say {letter * 4000}" for letter in "abc")
    project.configure("[cache]\nmax_mb = 0.01")
    await project.ask(old)
    await project.ask(unused)
    await project.ask(old, new)
    assert await project.misses(old, unused, new, cache_read_only=True) == [None, "new", None]


def test_prune_reads_ages_and_leaves_a_draft_that_may_be_in_use(tmp_path):
    cache = Cache(tmp_path, CacheSettings(max_age="1d"))
    for name, age in (("young", 0), ("old", 90_000), ("from the future", -90_000)):
        cache.put(entry(name, age=age))
    [(file, _)], _ = cache.entries(digest("young"))
    drafts = [file.with_name(f".{file.name}.{n}.tmp") for n in range(2)]
    for draft in drafts:
        draft.touch()
    os.utime(drafts[0], (0, 0))
    assert cache.prune(thoroughly=True).entries == 3
    assert set(tmp_path.rglob("*.json*")) == {file, drafts[1]}


def test_a_request_keeps_a_bounded_number_of_states(tmp_path):
    cache = Cache(tmp_path, CacheSettings())
    for state in range(40):
        cache.put(entry("one", state=str(state)))
    stored, _ = cache.entries(digest("one"))
    assert len(stored) == 16 and {"a": "39"} in [each.entry.inputs.files for each in stored]


def test_runs_that_share_a_folder_never_see_half_an_entry(tmp_path):
    def use(number):
        cache = Cache(tmp_path, CacheSettings())
        for turn in range(40):
            cache.put(entry("one", value=str(number) * 20_000))
            for file in map(Path, glob(f"{tmp_path}/*/*/*/*.json")):
                with suppress(FileNotFoundError):
                    assert len({*json.loads(file.read_bytes())["value"]}) == 1
            if turn % 10 == number:
                cache.clear()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, range(4)))
