"""What every front calls: Python's `pyflow.run`, the command line, the web page, MCP and tests."""

import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import anyio

from pyflow._config import Limits, find_project
from pyflow._engine import run as engine
from pyflow._engine.decisions import problem_with, signed
from pyflow._engine.launcher import Child, launch
from pyflow._engine.plan import FlowSource, Order, load_program
from pyflow._engine.replay import Replay
from pyflow._journal import file
from pyflow._journal.report import Pending, Report, report_of
from pyflow._protocol import Json
from pyflow._store import lineage, places
from pyflow._store.inbox import Decision, Inbox
from pyflow.errors import UsageError
from pyflow.vendors import Vendor

_Path = str | os.PathLike[str]
_launches = itertools.count()


async def run(
    flow: FlowSource,
    *,
    args: Mapping[str, Any] | None = None,
    vendor: str | Vendor | None = None,
    model: str | None = None,
    project: _Path | None = None,
    run_dir: _Path | None = None,
    limits: Limits | None = None,
    allow: Sequence[str] = (),
    redo: Sequence[str] = (),
    commands: Callable[[list[str]], Any] | None = None,
    answers: Callable[[str], Any] | None = None,
    step: bool | None = None,
    dry_run: bool = False,
    parent: str | None = None,
    unconfined: bool | None = None,
) -> Report:
    """Run a flow: a path, a name, or an async function. A `run_dir` that holds a journal resumes.

    A `Vendor` object serves every call. `commands(argv)` and `answers(question)` stand in for
    programs and for people. However the flow ends, the report says; this raises `UsageError`
    only when there was no run, and nothing was spent.
    """
    order = Order(
        flow=flow,
        args=args,
        vendor=vendor,
        model=model,
        project=None if project is None else Path(project),
        run_dir=None if run_dir is None else Path(run_dir),
        limits=limits,
        allow=allow,
        redo=[redo] if isinstance(redo, str) else redo,
        commands=commands,
        answers=answers,
        step=step,
        dry_run=dry_run,
        parent=parent,
        unconfined=unconfined,
    )
    return await start(order)


_P = ParamSpec("_P")
_T = TypeVar("_T")


def _blocking(function: Callable[_P, Any]) -> Callable[_P, Report]:
    @wraps(function, assigned=("__annotations__",))
    def run_sync(*args: _P.args, **kwargs: _P.kwargs) -> Report:
        """`run`, for code that is not async."""
        import asyncio

        report: Report
        if asyncio._get_running_loop() is None:
            report = anyio.run(lambda: function(*args, **kwargs))
        else:  # A notebook: its own loop is running in this thread.
            with anyio.from_thread.start_blocking_portal() as portal:
                report = portal.call(lambda: function(*args, **kwargs))
        return report

    return run_sync


run_sync = _blocking(run)


async def start(order: Order) -> Report:
    """Start or resume a run, and see it to its end."""
    with _child(order.child) as child:
        return await engine.attempt(order, child)


async def play(replay: Replay, child: Child | None = None) -> Report:
    with _child(child) as child:
        return await replay.play(child)


@contextmanager
def _child(launched: Child | None) -> Iterator[Child]:
    # A process that runs a second flow is likely to run many, so a fork server then pays.
    child = launched or launch(warm=next(_launches) > 0)
    try:
        yield child
    finally:
        child.kill()


async def replay(
    name: _Path | None,
    *,
    flow: _Path | None = None,
    unconfined: bool = False,
    child: Child | None = None,
) -> Report:
    """Replay a run or a journal file: with the flow that it holds, or with `flow`."""
    project = find_project()
    is_file = name is not None and os.path.isfile(name)
    journal = Path(name) if name and is_file else places.find_run(project, name) / file.NAME
    wanted = Replay(
        run=file.read(journal), run_dir=journal.absolute().parent, unconfined=unconfined
    )
    if flow is not None:
        wanted = replace(wanted, program=load_program(flow, project)[0], project=project)
    return await play(wanted, child)


def report(run_dir: Path) -> Report:
    """A run's report as it stands, seen from outside."""
    journal = run_dir / file.NAME
    live = file.is_live(journal)  # First: a run that ends in between must not look dead.
    return report_of(file.read(journal), run_dir, live=live)


def pending_question(run_dir: Path, id: str) -> Pending:
    """The open question with this id, or unique start of one."""
    pending = report(run_dir).pending
    matches = [each for each in pending if id and each.id.startswith(id)]
    if len(matches) != 1:
        listed = "".join(f"\n  {each.id}  {each.question:.70}" for each in pending)
        waits = f"It waits for:{listed}" if pending else "It waits for none"
        raise UsageError(f"{id!r} does not name one of this run's open questions. {waits}")
    return matches[0]


def decision_from_text(question: Pending, text: str | None) -> Decision:
    """What a person means by `text`: JSON, a yes or no, or the text itself, whichever fits."""
    word = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}.get(
        (text or "").strip().lower()
    )
    if question.schema is None:
        if text is not None and word is None:
            raise UsageError(
                f"a checkpoint takes yes or --reject WHY. To adjust it, edit {question.path}"
            )
        return {"rejected": ""} if word is False else {"value": True}
    if text is None:
        raise UsageError(f"give an answer, or --reject WHY, to: {question.question}")
    readings: list[Json] = [text, *([] if word is None else [word])]
    try:
        parsed = json.loads(text, parse_constant=str)
        readings.insert(0 if question.schema.get("type") != "string" else 1, parsed)
    except (ValueError, RecursionError):
        pass
    decisions = [{"value": value} for value in readings]
    return next((d for d in decisions if not problem_with(d, question.schema)), decisions[0])


def answer(run_dir: Path, id: str, decision: Decision, *, via: str, by: str | None = None) -> None:
    """Leave a decision for a run, which takes it up at once if it is live, else when resumed."""
    if os.environ.get(lineage.VARIABLE, "").strip():
        raise UsageError("this process was started inside a run, and only a person answers for one")
    question = pending_question(run_dir, id)
    if problem := problem_with(decision, question.schema):
        raise UsageError(f"that answer is not valid: {problem}")
    try:
        Inbox(run_dir).post(question.id, signed(decision, via, by))
    except OSError as error:
        raise UsageError(f"cannot leave the answer in {run_dir}: {error.strerror}") from None
