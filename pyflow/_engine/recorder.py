"""The one path by which an attempt changes: an event goes to the file, the fold, then observers."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

import anyio
from msgspec.structs import replace

from pyflow._base.faults import internal_error
from pyflow._journal.events import AttemptBegan, Called, Event, Logged, Noted, Reused
from pyflow._journal.file import Writer
from pyflow._journal.fold import Run
from pyflow._journal.redaction import Redactor

# A sync that is quicker than a hand-over to a thread is done in place.
_QUICK_SYNC = 0.004
# The fields of events that are only there to be shown. No replay depends on them.
_SHOWN: dict[type[Event], tuple[str, ...]] = {
    Logged: ("text", "phase"),
    Called: ("label", "phase"),
    Reused: ("label", "phase"),
    Noted: ("doing", "denied"),
}

Observer = Callable[[Event, Run], None]
"""Told of each event once it is in the fold. One that raises is logged and dropped."""


class Recorder:
    def __init__(
        self,
        writer: Writer,
        observers: Iterable[Observer],
        *,
        durable: bool,
        pretends: bool = False,
    ) -> None:
        """One that `pretends` changes the fold, and leaves the file alone."""
        self.pretends = pretends
        self._durable = durable
        self.writer = writer
        self.run, self.run_dir = writer.run, writer.path.parent.absolute()
        self._observers = list(observers)
        self._syncing = anyio.Lock(fast_acquire=True)
        self._sync_time = 0.0
        self._said: set[str] = set()

    @cached_property
    def redactor(self) -> Redactor:
        """It knows the secrets of this attempt and of the earlier ones."""
        return Redactor.of_run(self.run.project, self.run_dir)

    def write(self, event: Event) -> None:
        for name in _SHOWN.get(type(event), ()):
            if (text := getattr(event, name)) and (hidden := self.redactor.hide(text)) != text:
                event = replace(event, **{name: hidden})
        if not self.pretends:
            if isinstance(event, AttemptBegan):
                with suppress(OSError):  # The journal's own next row meets the same fault.
                    self.redactor.remember(self.run_dir)
            self.writer.append(event)
        self.run.apply(event)
        for observer in self._observers:
            try:
                observer(event, self.run)
            except Exception as error:
                self._observers = [each for each in self._observers if each is not observer]
                self.say(str(internal_error(error, self.run_dir)), "warning")

    def say(self, text: str, level: str = "notice") -> None:
        """Tell the person something, once an attempt."""
        if text not in self._said:
            self._said.add(text)
            self.write(Logged(text=text, level=level))

    async def commit(self, rows: int) -> bool:
        """Make the first `rows` rows durable, and all others so far with them. False on a fault."""
        if self._durable and self.writer.synced < rows:
            if self._sync_time < _QUICK_SYNC:
                self._timed_sync()
            else:
                async with self._syncing:
                    if self.writer.synced < rows:
                        await anyio.to_thread.run_sync(self._timed_sync)
        return self.writer.fault is None

    def _timed_sync(self) -> None:
        began = time.monotonic()
        self.writer.sync()
        self._sync_time += (time.monotonic() - began - self._sync_time) / 8
