"""A run as it stood after one of its attempts. `RUN@2` names the second."""

import re
from pathlib import Path

from pyflow._api import history
from pyflow._api.reports import RunView, report, view_of
from pyflow._base.text import count
from pyflow._journal import file
from pyflow._journal.fold import Run
from pyflow.errors import UsageError


def find_attempt(project: Path, name: str | None) -> RunView:
    """`name` is a run as `find_run` takes it, which may be followed by `@` and a number."""
    named = re.fullmatch(r"(.*)@([0-9]{1,9})", name or "", re.DOTALL)
    if named is None or history.has_journal(Path(named[0])):
        return report(history.find_run(project, name))
    return report_after(history.find_run(project, named[1] or None), int(named[2]))


def report_after(run_dir: Path, attempt: int | None) -> RunView:
    """The report of this attempt, or else of the last."""
    latest = report(run_dir)
    if attempt is None or attempt == (last := len(latest.attempts)):
        return latest
    if not 1 <= attempt < last:
        raise UsageError(
            f"run {latest.run_id} has no attempt {attempt}. "
            f"It has {count(last, 'attempt')}, counted from 1"
        )
    reader, then = file.Reader(run_dir / file.NAME), Run()
    for event in reader.events():
        if len(reader.run.attempts) > attempt:
            break
        then.apply_stored(event)
    return view_of(then, run_dir)
