"""What a front asks of the engine."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pyflow._base.config import Limits
from pyflow._base.protocol import Access
from pyflow._engine.effect import Effect, LiveCall
from pyflow._engine.recorder import Observer
from pyflow._engine.workload import Controls
from pyflow._journal.events import AttemptEnded
from pyflow._journal.fold import Run
from pyflow._journal.report import Pending
from pyflow._reuse.episodes import Episodes
from pyflow._sandbox.launcher import Child
from pyflow._scheduler.placeholders import PlaceholderVendor
from pyflow._scheduler.scheduler import SharedLimits
from pyflow._store.inbox import Decision
from pyflow.vendors import Vendor

FlowSource = str | os.PathLike[str] | Callable[..., Any]
Terminal = Callable[[Pending], Awaitable[Decision | None]]
"""Asks the person at the terminal. `None` means "not now": the run may pause."""


@dataclass(kw_only=True)
class RunOptions:
    """A request to start or resume a run. What is `None` or empty is as it was, on a resume."""

    flow: FlowSource | None = None
    args: Mapping[str, Any] | None = None
    typed_args: Mapping[str, str] = field(default_factory=dict)
    """Arguments as text from a command line, laid over `args`."""
    arg_files: Mapping[str, Path] = field(default_factory=dict)
    """The files that arguments were read from, by name. That of all of `args` has no name."""
    vendor: str | Vendor | None = None
    model: str | None = None
    limits: Limits | None = None
    allow: Sequence[str] = ()
    grants: Sequence[str] | None = None
    """All that this attempt is granted, whatever `allow`, the config and earlier attempts say."""
    shared: SharedLimits | None = None
    max_access: Access = "write"
    around: Callable[[Effect, LiveCall], AbstractAsyncContextManager[None]] | None = None
    """Held around each live call, for a test that delays or fails calls."""
    step: bool | None = None
    strict: bool | None = None
    unconfined: bool | None = None
    otel: bool | None = None
    project: Path | None = None
    isolate: bool | None = None
    root: Path | None = None
    """For a new run, a folder whose files it works on in place of the project's."""
    episodes: Episodes | None = None
    run_dir: Path | None = None
    run_id: str | None = None
    """The id for a new run, when the front has to know it beforehand."""
    artifacts: str | os.PathLike[str] | None = None
    """A folder to copy the artifacts to."""
    cache: bool | None = None
    cache_dir: str | os.PathLike[str] | None = None
    cache_read_only: bool | None = None
    """This, like a `cache_dir`, turns the cache on unless `cache` says no."""
    redo: Sequence[str] = ()
    redo_stale: bool = False
    keep_stale: bool = False
    rewind: bool | None = None
    preview: bool = False
    """Work out what a resume would do, and neither change nor spend anything."""
    parent: str | None = None
    dry_run: bool = False
    looks_ahead: bool = False
    """This dry run goes on from the answers in its `run_dir`, to count the calls after them."""
    price: Callable[[Run, Path, AttemptEnded], Awaitable[AttemptEnded]] | None = None
    """Adds an estimate to the attempt's last event, given the run and its project."""
    commands: Callable[[list[str]], Any] | None = None
    answers: Callable[[str], Any] | None = None
    terminal: Terminal | None = None
    observers: Sequence[Observer] = ()
    controls: Controls = field(default_factory=Controls)
    child: Child | None = None
    """A process that the front has launched already, to boot while it imports."""
    hermetic: bool = False
    """Read nothing of the user's, and leave nothing in the project. Needs a `run_dir`."""
    seed: str | None = None
    """Fixes a new run's randomness. With virtual time, real time then plays no part either."""

    @cached_property
    def fake(self) -> Vendor | None:
        """The vendor that serves every call, whichever one the call names."""
        if self.dry_run:
            return PlaceholderVendor()
        return self.vendor if isinstance(self.vendor, Vendor) else None

    @property
    def is_throwaway(self) -> bool:
        """Whether it is a dry run or a test's run on a fake, which nobody will resume."""
        fake = self.fake is not None and self.fake.capabilities.simulated
        return self.dry_run or (self.hermetic and fake)
