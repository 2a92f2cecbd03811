"""Putting an attempt together. A part names the others that it needs by their types."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pyflow._base.clock import Clock
from pyflow._engine.config import ResolvedConfig, own_places
from pyflow._engine.effect import Effects, WorktreeFolders
from pyflow._engine.flow import Flow
from pyflow._engine.options import RunOptions
from pyflow._engine.recorder import Recorder
from pyflow._engine.tracking.tracker import Tracking
from pyflow._engine.workload import Chores, Workload
from pyflow._files.files import Workspace
from pyflow._files.paths import protected
from pyflow._journal.events import Header
from pyflow._scheduler import hook
from pyflow._scheduler.brakes import loosened
from pyflow._scheduler.pool import VendorPool
from pyflow._scheduler.scheduler import Scheduler
from pyflow._store import lineage, places
from pyflow._store.conversations import Conversations
from pyflow._store.inbox import Inbox
from pyflow._store.spend_log import SpendLog
from pyflow.vendors import Site

_T = TypeVar("_T")


class Parts:
    """An attempt's parts, by type. One that was not given is built when it is first asked for."""

    def __init__(self, *given: object, implementations: Mapping[type, type]) -> None:
        self._parts: dict[type, Any] = {type(each): each for each in given}
        self._implementations = implementations

    def get(self, kind: type[_T]) -> _T:
        concrete = self._implementations.get(kind, kind)
        if concrete not in self._parts:
            wanted = inspect.signature(concrete).parameters.values()
            self._parts[concrete] = concrete(*(self.get(each.annotation) for each in wanted))
        part: _T = self._parts[concrete]
        return part


def parts_of(
    options: RunOptions,
    config: ResolvedConfig,
    flow: Flow,
    recorder: Recorder,
    header: Header,
    kinds: Effects,
) -> Parts:
    run, run_dir, project, fake = recorder.run, recorder.run_dir, config.project, options.fake
    workload = Workload(options.controls, recorder.writer)
    virtual = bool(fake and fake.capabilities.virtual_time)
    steady = virtual and options.seed is not None
    clock = Clock(run.elapsed, wake=workload.wake, virtual=virtual, steady=steady)
    scheduler = Scheduler(
        loosened(config.limits) if options.dry_run else config.limits,
        run,
        clock,
        wake=workload.wake,
        hook_places=[] if options.dry_run else hook.places(project, user=not options.hermetic),
        shared=options.shared,
    )
    apart = options.hermetic or options.dry_run
    stores = run_dir if apart else places.runs_folder(project).resolve()
    spend_log = SpendLog(None if apart else stores / SpendLog.FOLDER)
    caches = {config.cache_folder, places.cache_folder(project, config.file.cache)}
    site = Site(
        project=project,
        protected=protected(project, run_dir, *caches),
        env={} if options.hermetic else {lineage.VARIABLE: header.run_id},
        keep=places.kept_folder(run_dir),
        reads=config.grants.reads,
    )
    root = Path(header.root or project)
    tracking = Tracking(
        root,
        config.file,
        stores,
        leave_out=[run_dir, *own_places(project, config.file, config.flags)],
        own_sources=Tracking.sources_of(run, config.program, config.flags),
        is_on=not options.dry_run,
    )
    return Parts(
        tracking,
        *(options, config, flow, recorder, run, workload, clock, scheduler, spend_log, site),
        VendorPool(config.vendors, site, fake, spend_log, scheduler.capacity),
        Workspace(root, site.protected, project),
        Conversations(stores / ".sessions"),
        Inbox(run_dir),
        kinds,
        Chores([spend_log.save, recorder.writer.heartbeat]),
        implementations={WorktreeFolders: kinds.worktrees},
    )
