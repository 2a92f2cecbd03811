"""Runs written row by row, for tests that need many of them or need them old."""

import os
import time
from contextlib import closing

from pyflow._journal.file import NAME, Writer
from pyflow._journal.rows import FORMAT, to_line
from pyflow._store.places import runs_folder

DAY = 86_400


def write_run(root, id, *, began=1000, ended=None, status="ok", calls=1, **header):
    """Each call costs 25 cents. With no `status` the journal just stops, as after a kill."""
    ended = began + 1 if ended is None else ended
    head = {"type": "run", "format": FORMAT, "run_id": id, "flow": "audit", "seed": "0", **header}
    attempt = {
        "type": "attempt",
        "args": {},
        "options": {},
        "limits": {},
        "chosen": {},
    }
    run_dir = runs_folder(root) / id
    run_dir.mkdir(parents=True)
    append(run_dir, [head, attempt], began)
    for number in range(calls):
        append(run_dir, call(number), ended)
    if status:
        append(run_dir, [end(status)], ended)
    return run_dir


def call(number, answer=""):
    about = {"id": f"call-{number}"}
    asked = {"kind": "agent", "key": str(number), "access": "read", "request": {"prompt": "Hi"}}
    place = {"label": "greet", "number": number, "task": "", "previous": ""}
    came = {"status": "ok", "value": answer, "elapsed": 0, "spent": [0, 0, 0]}
    return [
        {"type": "call", **about, **asked, **place},
        {"type": "start", **about, "vendor": "bot"},
        {"type": "note", **about, "spend": [0.25, 10, 1]},
        {"type": "result", **about, **came},
    ]


def end(status):
    return {"type": "end", "status": status, "finished": status in ("ok", "partial", "failed")}


def append(run_dir, rows, at):
    with (run_dir / NAME).open("ab") as file:
        file.writelines(to_line({"type": row["type"], "at": at, **row}) for row in rows)


def running(run_dir):
    """Hold the journal's lock, as the run's own process does."""
    return closing(Writer(run_dir / NAME))


def age(top, seconds):
    """Make all of a tree look untouched for so long."""
    then = time.time() - seconds
    for path in [top, *([] if top.is_symlink() else top.rglob("*"))]:
        os.utime(path, (then, then), follow_symlinks=False)
    return top
