"""The observer that keeps a run's own line in the index, from a thread so that it never waits."""

import threading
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
        self._due = 0.0
        self._lines: SimpleQueue[IndexLine | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._write, name="pyflow index", daemon=True)

    def __call__(self, event: Event, run: Run) -> None:
        if isinstance(event, AttemptBegan):
            self._place = self._place_of(run)
            self._thread.start()
        if self._place is not None and (event.at >= self._due or isinstance(event, AttemptEnded)):
            self._due = event.at + _EVERY_SECONDS
            size = (self._place / file.NAME).stat().st_size
            self._lines.put(IndexLine(summarise(run, self._place, live=True), size))

    def close(self) -> None:
        """Give the last line a moment to be written. If it is not, a listing reads the journal."""
        self._lines.put(None)
        if self._thread.is_alive():
            self._thread.join(_PATIENCE_SECONDS)

    def _place_of(self, run: Run) -> Path:
        if self._run_dir and (place := self._run_dir.resolve()).match(".pyflow/runs/*"):
            return place
        return places.runs_folder(self._project or run.project) / run.id

    def _write(self) -> None:
        from pyflow._store import index  # Here, so that sqlite loads while the run goes on.

        while line := self._lines.get():
            index.note(Path(line.summary.folder).parent, line)
