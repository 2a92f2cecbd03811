import asyncio
import os
import sys

import anyio
import psutil
import pytest

from pyflow._base.process import Tree, run_bounded
from tests.support.processes import eventually, pids_in, running

# One child for each way to be found: by session, by mark, and by descent.
FAMILY = """
trap '' TERM
(env -i PATH="$PATH" sleep 300 & echo $! >> pids)
(setsid sleep 300 & echo $! >> pids)
env -i PATH="$PATH" setsid sleep 300 & echo $! >> pids
echo $$ >> pids
wait
"""


async def family(folder):
    await eventually(lambda: len(pids_in(folder / "pids")) == 4)
    pids = pids_in(folder / "pids")
    await eventually(lambda: all(psutil.Process(pid).name() == "sleep" for pid in pids[:3]))
    return pids


def shell(script, cwd, **options):
    return run_bounded(["sh", "-c", script], cwd=cwd, **{"timeout": None, "keep": 1000} | options)


@pytest.mark.parametrize("grace", [0, 0.1])
async def test_stop_takes_the_whole_tree_and_no_other(tmp_path, grace):
    tree = await Tree.start(["sh", "-c", FAMILY], cwd=tmp_path)
    other = await Tree.start(["sleep", "300"], cwd=tmp_path)
    pids = await family(tmp_path)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await tree.stop(grace=grace)
    assert not any(map(running, pids))
    assert running(other.process.pid)
    await asyncio.gather(other.stop(), other.stop())
    assert not running(other.process.pid)


async def test_grace_lets_a_process_clean_up(tmp_path):
    script = "trap 'touch tidy; exit' TERM; touch ready; while true; do sleep 0.05; done"
    tree = await Tree.start(["sh", "-c", script], cwd=tmp_path)
    await eventually((tmp_path / "ready").exists)
    await tree.stop(grace=60)
    assert (tmp_path / "tidy").exists()


async def test_a_tree_dies_with_a_host_that_is_killed(tmp_path):
    program = (
        "import anyio, sys; from pyflow._base.process import run_bounded\n"
        "anyio.run(lambda: run_bounded(['sh', '-c', sys.argv[1]], cwd='.', timeout=None, keep=9))"
    )
    async with await anyio.open_process(
        [sys.executable, "-c", program, FAMILY], cwd=tmp_path
    ) as host:
        pids = await family(tmp_path)
        pids += [child.pid for child in psutil.Process(host.pid).children()]
        host.kill()
    await eventually(lambda: not any(map(running, pids)))


async def test_a_command_gets_its_input_and_environment(tmp_path):
    env = {"PATH": os.environ["PATH"], "WORD": "déjà"}
    done = await shell("cat; echo $WORD$HOME >&2; exit 3", tmp_path, input=b"in", env=env)
    assert (done.exit_code, done.stdout, done.clipped) == (3, b"in", [])
    assert done.stderr.decode() == "déjà\n"


async def test_input_that_is_never_read_does_not_block(tmp_path):
    assert (await shell("true", tmp_path, input=bytes(4 << 20))).exit_code == 0


async def test_a_flood_keeps_its_head_and_tail(tmp_path):
    done = await shell("echo first; head -c 5000000 /dev/zero; echo last", tmp_path)
    assert done.clipped and len(done.stdout) <= 1000
    assert done.stdout.startswith(b"first") and done.stdout.endswith(b"last\n")
    assert b"5,000,011 bytes" in done.stdout


async def test_output_that_just_fits_is_whole(tmp_path):
    done = await shell("head -c 1000 /dev/zero", tmp_path)
    assert (done.stdout, done.clipped) == (bytes(1000), [])


async def test_a_background_child_neither_holds_up_a_command_nor_outlives_it(tmp_path):
    done = await shell("setsid sleep 300 & echo $!", tmp_path)
    assert done.exit_code == 0
    assert not running(done.stdout)


async def test_a_timeout_has_no_exit_code(tmp_path):
    assert (await shell("sleep 300", tmp_path, timeout=0.05)).exit_code is None


async def test_cancelling_a_command_kills_its_tree(tmp_path):
    task = asyncio.create_task(shell(FAMILY, tmp_path))
    pids = await family(tmp_path)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not any(map(running, pids))


@pytest.mark.parametrize("argv", [["no-such-program"], ["echo", "a\0b"]])
async def test_a_command_that_cannot_start_raises_oserror(tmp_path, argv):
    with pytest.raises(OSError):
        await run_bounded(argv, cwd=tmp_path, timeout=None, keep=10)
