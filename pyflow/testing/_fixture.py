"""The `flow` fixture: which journal a run has, whether to record it, and how a failure reads."""

import hashlib
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Unpack

import anyio
import pytest

from pyflow._api.recording import Mismatch, NotRecorded, Recording
from pyflow._api.reports import Report
from pyflow._api.runs import FlowSource
from pyflow._base.config import find_project
from pyflow._base.text import printable
from pyflow.testing._options import Options, checked_options
from pyflow.testing._simulation import simulate


class FlowFixture:
    """What a test gets as `flow`."""

    def __init__(self, request: pytest.FixtureRequest, mode: str) -> None:
        self._request, self._mode = request, mode
        self._journals = 0

    async def run(self, flow: FlowSource, **options: Unpack[Options]) -> Report:
        """`pyflow.run`, from the test's journal. With a fake vendor or `dry_run`, it needs none."""
        __tracebackhide__ = True
        given = checked_options(flow, options, Options)
        isolate = given.project is None if given.isolate is None else given.isolate
        project = given.project = given.project or self._project()
        if given.fake is not None and given.fake.capabilities.simulated:
            folders: pytest.TempPathFactory = self._request.getfixturevalue("tmp_path_factory")
            return await simulate(given, given.run_dir or folders.mktemp("run"))
        name, redact = self._marked()
        path = self._next_journal(name)
        recording, shown = Recording(path, given, project), self._shown(path)
        try:
            return await self._from_journal(recording, path.exists(), redact, isolate)
        except Mismatch as error:
            problem = f"cannot replay {shown}: {error}\n\n{self._how_to_record(path.exists())}"
        except NotRecorded as error:
            problem = f"{shown} is left as it was: {error}"
        pytest.fail(printable(problem), pytrace=False)

    def run_sync(self, flow: FlowSource, **options: Unpack[Options]) -> Report:
        """`run`, for a test that is not async."""
        __tracebackhide__ = True
        return anyio.run(lambda: self.run(flow, **options))

    async def _from_journal(
        self, recording: Recording, exists: bool, redact: bool, isolate: bool
    ) -> Report:
        if self._mode == "none" or (self._mode == "once" and exists):
            return await recording.replay()
        reuse = self._mode == "new_episodes" and exists
        if reuse:
            with suppress(Mismatch):
                return await recording.replay()
        return await recording.record(reuse=reuse, redact=redact, isolate=isolate)

    def _project(self) -> Path:
        """The same from wherever pytest is started, unless the test has changed folder."""
        config = self._request.config
        stayed = Path.cwd() == config.invocation_params.dir
        return find_project(config.rootpath if stayed else None)

    def _marked(self) -> tuple[str | None, bool]:
        def arguments(
            name: str | os.PathLike[str] | None = None, *, redact: bool = True
        ) -> tuple[str | None, bool]:
            return None if name is None else os.fspath(name), redact

        mark = self._request.node.get_closest_marker("pyflow_journal")
        try:
            return arguments(*mark.args, **mark.kwargs) if mark else arguments()
        except TypeError:
            pass
        pytest.fail("write pyflow_journal(NAME), pyflow_journal(redact=False) or both", False)

    def _next_journal(self, name: str | None) -> Path:
        module = self._request.path
        if name is not None and name.endswith(".jsonl"):
            path = module.parent / name
        else:
            name = name or _file_name(self._request.node)
            path = module.parent / "journals" / module.stem / f"{name}.jsonl"
        self._journals += 1
        return path if self._journals == 1 else path.with_suffix(f".{self._journals}.jsonl")

    def _shown(self, path: Path) -> str:
        return os.path.relpath(path, self._request.config.invocation_params.dir)

    def _how_to_record(self, exists: bool) -> str:
        names = [node.name for node in _within_module(self._request.node)]
        test = shlex.quote("::".join([self._shown(self._request.path), *names]))
        if not exists:
            return f"To record it, with real agents:\n  pytest {test} --pyflow-record=once"
        return (
            "To record it again, with real agents (=new_episodes keeps the answers that still fit):"
            f"\n  pytest {test} --pyflow-record=rewrite"
        )


def _within_module(test: pytest.Function) -> list[pytest.Class | pytest.Function]:
    return [node for node in test.listchain() if isinstance(node, pytest.Class | pytest.Function)]


def _file_name(test: pytest.Function) -> str:
    """Unlike any other test's, on any file system."""
    name = ".".join([*(node.name for node in _within_module(test)[:-1]), test.originalname])
    if not hasattr(test, "callspec"):
        return name
    case = test.callspec.id
    if "anyio_backend" in test.callspec.params:  # One journal serves every event loop.
        case = re.sub(r"^(asyncio|trio)(-|$)|-(asyncio|trio)(?=-|$)", "", case, count=1)
    plain = re.sub(r"[^a-z0-9_.=-]+", "_", case.lower())[:60]
    if plain != case:
        plain += "-" + hashlib.sha256(case.encode(errors="replace")).hexdigest()[:8]
    return f"{name}[{plain}]" if plain else name
