"""The observer that keeps a run's own line in the index, from a thread so that it never waits."""

import asyncio
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from pyflow._journal import file
from pyflow._journal.events import AttemptBegan, AttemptEnded, Event
from pyflow._journal.fold import Run
from pyflow._store import places
from pyflow._store.index_lines import IndexLine, summarise

_EVERY_SECONDS = 0.5
_PATIENCE_SECONDS = 0.5


class Indexer:
    """`project` and `run_dir` are as the front named them, if it did."""

    def __init__(self, project: Path | None, run_dir: Path | None) -> None:
        self._project, self._run_dir = project, run_dir
        self._place: Path | None = None
        self._due: asyncio.TimerHandle | None = None
        self._lines: SimpleQueue[IndexLine | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._write, name="pyflow index", daemon=True)

    def __call__(self, event: Event, run: Run) -> None:
        if isinstance(event, AttemptBegan) and self._place is None:
            self._place = self._place_of(run)
            self._thread.start()
        if isinstance(event, AttemptBegan | AttemptEnded):
            self._note(run)
        elif self._due is None:
            self._due = asyncio.get_running_loop().call_later(_EVERY_SECONDS, self._note, run)

    def _note(self, run: Run) -> None:
        if self._due:
            self._due.cancel()
        self._due = None
        if self._place is not None:
            with suppress(OSError):  # A `--run-dir` can be cleared away under its run.
                size = (self._place / file.NAME).stat().st_size
                self._lines.put(IndexLine(summarise(run, self._place, live=True), size))

    def close(self) -> None:
        """Give the last line a moment to be written. If it is not, a listing reads the journal."""
        self._lines.put(None)
        if self._thread.is_alive():
            self._thread.join(_PATIENCE_SECONDS)

    def _place_of(self, run: Run) -> Path:
        if self._run_dir and places.project_around(self._run_dir):
            return self._run_dir.resolve()
        return places.runs_folder(self._project or run.project).resolve() / run.id

    def _write(self) -> None:
        from pyflow._store import index  # Here, so that sqlite loads while the run goes on.

        while line := self._lines.get():
            index.note(Path(line.summary.folder).parent, line)
