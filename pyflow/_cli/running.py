"""Running a flow from the command line: its options, its progress, and signals."""

import json
import os
import signal
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import anyio
import click
from anyio.abc import TaskStatus

from pyflow._api import runs
from pyflow._api.reports import RunView
from pyflow._api.runs import Controls, RunOptions
from pyflow._base.config import Limits, validated
from pyflow._base.text import read_input
from pyflow._cli import live, styles
from pyflow._cli.progress import Progress
from pyflow._cli.reporting import finish, only_display
from pyflow._cli.screen import Screen
from pyflow.errors import UsageError

_LIMITS = ("parallel", "max_agents", "max_cost", "max_tokens", "deadline")


def run_and_exit(*, as_json: bool, later: Collection[str] = (), **options: Any) -> NoReturn:
    """Run to the end, print the report, and exit with its code."""
    screen = Screen()
    finish(run_watched(options_from(**options), screen, later), as_json=as_json, screen=screen)


def run_watched(options: RunOptions, screen: Screen, later: Collection[str] = ()) -> RunView:
    """Run with a person watching: progress, their Ctrl-C, and questions not left for `later`."""
    progress = Progress(screen, options)
    questions = decide = None
    options.child = click.get_current_context().obj
    if styles.can_ask() and screen.is_in_front():
        from pyflow._cli.questions import Questions

        options.terminal = questions = Questions(screen, lambda: progress.run, later)
        decide = questions.about_stale

    def on_drain() -> None:
        if questions:
            questions.withdraw()
        if any(call.facts.is_work for call in progress.running.values()):
            screen.say("Letting running calls finish. Press Ctrl-C again to cancel them.")

    with ExitStack() as stack:
        stack.callback(screen.flush)
        if screen.is_live:
            stack.enter_context(screen.showing(partial(live.frame, progress)))
            if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
                signal.signal(signal.SIGTSTP, lambda *_: _suspend(screen))
        report = anyio.run(_with_signals, options, progress, on_drain, decide)
        with only_display():
            progress.sum_up()
            if screen.is_live and any(progress.phases):
                for line in [[], *live.last_frame(progress, styles.size_of(screen.stream)[0])]:
                    screen.quote(*line)
    return report


def _suspend(screen: Screen) -> None:
    """Ctrl-Z, with the view out of the way of the shell's prompt."""
    with screen.cleared():
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)


def options_from(*, arg: Sequence[str] = (), args: str | None = None, **options: Any) -> RunOptions:
    limits = {name: value for name in _LIMITS if (value := options.pop(name, None)) is not None}
    given = [pair.partition("=") for pair in (*arg, f"={args or ''}")]
    return RunOptions(
        args=None if args is None else _json_args(args),
        typed_args=_typed_args(arg),
        arg_files={name: file for name, _, value in given if (file := _file_of(value))},
        limits=validated(Limits, limits, "a limit is not valid"),
        **options,
    )


def _file_of(value: str) -> Path | None:
    """`@FILE` stands for the file's text, and `@@` for an `@`."""
    is_file = value.startswith("@") and not value.startswith("@@")
    return Path(value[1:]).expanduser() if is_file else None


def _text_of(value: str) -> str:
    return read_input(file) if (file := _file_of(value)) else value.removeprefix("@")


def _json_args(given: str) -> Any:
    try:
        args = json.loads(_text_of(given))
    except (ValueError, RecursionError) as error:
        hint = f". To read that file, write --args @{given}" if os.path.isfile(given) else ""
        raise UsageError(f"--args {given:.80} is not valid JSON: {error}{hint}") from None
    if args is None:
        raise UsageError("the arguments must be an object, not null")
    return args


def _typed_args(pairs: Sequence[str]) -> dict[str, str]:
    args = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or not name:
            raise UsageError(f"--arg {pair!r:.80} has no name: write --arg NAME=VALUE")
        if name in args:
            raise UsageError(
                f"""--arg {name} is given twice. For a list: --arg '{name}=["a", "b"]'"""
            )
        args[name] = _text_of(value)
    return args


async def _with_signals(
    options: RunOptions,
    progress: Progress,
    on_drain: Callable[[], None],
    decide: runs.Decider | None,
) -> RunView:
    failure = None
    async with anyio.create_task_group() as group:
        await group.start(_handle_signals, options.controls, on_drain)
        try:
            report = await runs.start(options, progress, decide)
        except UsageError as error:
            failure = error
        group.cancel_scope.cancel()
    if failure:
        raise failure
    return report


async def _handle_signals(
    controls: Controls, on_drain: Callable[[], None], *, task_status: TaskStatus[None]
) -> None:
    # Under nohup a hang-up is ignored, and has to stay so.
    hang_up = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hang_up) as signals:
        task_status.started()
        async for received in signals:
            if received == signal.SIGINT and not controls.draining:
                on_drain()
                controls.drain()
            else:
                controls.cancel()
