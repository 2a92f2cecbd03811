"""What a crash or an edit costs in live calls, and how many stale answers come back.

Each contender runs 6 items through review, fix and test, then one overall test and 3 votes. It is
killed as it ends, since the peers resume only unfinished runs. Then the prompts change and it runs
again. A step echoes its prompt, so an answer to another prompt shows.

The second night is a new run of 18 reviews, the overall test and the votes, after one file's edit.
"""

import json
import random
import shutil
import tempfile
from itertools import chain
from pathlib import Path

from tests.bench.measure import seconds, table

CONTENDERS = {
    "pyflow": ("pyflow", {}),
    "LangGraph": ("langgraph", {}),
    "LangGraph, cache on": ("langgraph", {"cached": True}),
    "DBOS": ("dbos", {}),
}


def job(*, review="review", fix="fix", votes=3, backwards=False, seed=0):
    items = [[f"review {n}", f"fix {n}", f"test {n}"] for n in range(6)]
    items[2][:2] = f"{review} 2", f"{fix} 2"
    asks = {
        "items": items[::-1] if backwards else items,
        "overall": "test all",
        "votes": [f"vote {n}" for n in range(votes)],
    }
    rng = random.Random(seed)
    return asks | {"latency": {prompt: rng.uniform(0.02, 0.3) for prompt in prompts(asks)}}


def prompts(job):
    return [*chain(*job["items"]), job["overall"], *job["votes"]]


AFTER_THE_FIX = {"test 2", "test all"}
AFTER_THE_EDIT = {"review 2", "test all"}
# The jobs that follow the first, and the calls that have to run in the last of them.
EDITS = {
    "other latencies": ([job(seed=1)], set()),
    "items reversed": ([job(backwards=True)], set()),
    "one review prompt": ([job(review="read")], {"read 2"}),
    "one fix prompt": ([job(fix="mend")], {"mend 2", *AFTER_THE_FIX}),
    "that edit reverted": ([job(fix="mend"), job()], set()),
    "votes from 3 to 5": ([job(votes=5)], {"vote 3", "vote 4"}),
}


def live_calls(contender, folder, job):
    script, options = CONTENDERS[contender]
    seconds(script, folder, job | options)
    return (folder / "live").read_text().splitlines() if (folder / "live").exists() else []


def outcome(contender, jobs, needed):
    """The last job's cost. With `needed=None`, what the job before it left undone is needed."""
    with tempfile.TemporaryDirectory() as scratch:
        *_, before, live = [live_calls(contender, Path(scratch), each) for each in jobs]
        answers = list(chain(*json.loads(Path(scratch, "last").read_text())))
    asked = prompts(jobs[-1])
    if needed is None:
        needed = set(asked) - set(before)
    wrong = {prompt for prompt, answer in zip(asked, answers, strict=True) if prompt != answer}
    return cell(live, wrong | needed.difference(live))


def cell(live, stale):
    return f"{len(live)}, with {len(stale)} stale" if stale else len(live)


def second_night(contender):
    reads = {f"review {n}": [f"{n}.txt"] for n in range(18)}
    night = job() | {"items": [[prompt] for prompt in reads]}
    reads["test all"] = list(chain(*reads.values()))
    night |= {"reads": reads, "latency": dict.fromkeys(prompts(night), 0.02)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in reads["test all"]:
            (folder / name).write_text("as it was")
        live_calls(contender, folder, night)
        # Only a cache is kept from one night to the next.
        shutil.rmtree(folder / "run", ignore_errors=True)
        for file in folder.glob("state.*"):
            file.unlink()
        (folder / "2.txt").write_text("edited")
        live = live_calls(contender, folder, night)
    return cell(live, AFTER_THE_EDIT.difference(live))


def main():
    # "test 4" outlasts all the other items' calls, so the same 17 have finished at the crash.
    crashing = job() | {"dies_in": "test 4"}
    crashing["latency"]["test 4"] = 2
    rows = [["a crash", 5, *(outcome(each, [crashing, job(seed=1)], None) for each in CONTENDERS)]]
    for name, (jobs, needed) in EDITS.items():
        outcomes = (outcome(each, [job(), *jobs], needed) for each in CONTENDERS)
        rows.append([name, len(needed), *outcomes])
    rows.append(["the second night", len(AFTER_THE_EDIT), *map(second_night, CONTENDERS)])
    table(["Live calls after", "Needed", *CONTENDERS], *rows)


if __name__ == "__main__":
    main()
