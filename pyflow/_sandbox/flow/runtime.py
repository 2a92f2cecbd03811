"""The child's main loop: take one message from the host, run until idle, answer."""

import asyncio
import os
import re
import sys
import traceback
import warnings
from collections.abc import AsyncGenerator, Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NoReturn

import pyflow
from pyflow._base.protocol import Json, SpinWait, as_data, unpack
from pyflow._sandbox.flow import ambient, arguments, mistakes, subflows, waiting
from pyflow._sandbox.flow.causality import Strand, current
from pyflow._sandbox.flow.link import Link
from pyflow._sandbox.flow.loop import Loop, Task
from pyflow._sandbox.flow.shapes import explain
from pyflow._sandbox.flow.status import Printed
from pyflow.errors import FlowError, Incomplete, UsageError

# The process is confined before the flow is loaded, and can import nothing after that.
for _name in pyflow._FOR_FLOWS:
    getattr(pyflow, _name)

Confine = Callable[..., list[str]]
Load = Callable[..., arguments.Main]


def serve(read_fd: int, write_fd: int, *, confine: Confine, load: Load) -> NoReturn:
    """Run one flow for the host at the other end of the pipes, then exit."""
    vars(pyflow).update(__all__=list(pyflow._FOR_FLOWS), _FOR_HOSTS={})
    runtime, spin_wait = _Runtime(confine, load), SpinWait(read_fd)
    # The flow's stderr goes to the log, which a crash of this loop would never send.
    sys.excepthook = lambda _, error, __: traceback.print_exception(error, file=sys.__stderr__)
    with open(read_fd, "rb") as inbound, open(write_fd, "wb") as outbound:
        for line in inbound:
            message = unpack(line)
            getattr(runtime, message.pop("op"))(message)
            for outcome in message.get("then", ()):
                if not runtime.can_take(outcome, recorded=message["recorded"]):
                    break
                runtime.link.say(op="next")
                outbound.write(runtime.link.drain())
                runtime.deliver(outcome)
            outbound.write(runtime.link.drain())
            outbound.flush()
            spin_wait.poll()
    os._exit(0)  # An orderly exit would run the `finally` blocks of whatever is still waiting.


class _Runtime:
    """One method for each of the host's messages."""

    def __init__(self, confine: Confine, load: Load) -> None:
        self.link = Link()
        self._loop = Loop(self.link)  # type: ignore[abstract]  # It does no I/O.
        self._confine, self._load = confine, load
        self._printed = Printed(self.link)
        self._main: Callable[[], Any]
        self._task: Task[Any]
        self._unawaited: list[str] = []
        self._ending: dict[str, Json] | None = None

    def load(self, message: dict[str, Any]) -> None:
        Strand(message["seed"]).enter()
        ambient.clock.advance(message["wall"], 0)
        self.link.limits, self.link.roles = message["limits"], message.get("roles", [])
        self.link.checkout = message.get("checkout", {})
        subflows.loader.set(partial(self._load, policy=message["policy"]))
        waiting.install()
        asyncio._set_running_loop(self._loop)
        sys.set_asyncgen_hooks(finalizer=self._close_generator)
        sys.stdout = sys.stderr = self._printed
        warnings.showwarning = self._warned  # type: ignore[assignment]
        warnings.filterwarnings("always", "coroutine .* was never awaited")
        try:
            memory_mb, unconfined = message["limits"]["memory_mb"], message["unconfined"]
            means = self._confine(memory_mb=memory_mb, unconfined=unconfined)
            main = subflows.loader.get()(message["program"])
            values, data = arguments.from_outside(main, message["args"], message["typed_in"])
            if self._unawaited:
                raise UsageError(self._unawaited[0])
        except UsageError as error:
            self.link.say(op="refused", message=str(error))
        except BaseException as error:
            told = mistakes.describe(error)
            reason = f"{told['type']}: {told['message']}\n{told['traceback']}"
            self.link.say(op="refused", message=f"the flow failed as it loaded: {reason}")
        else:
            self._main = partial(main, **values)
            self.link.say(op="loaded", args=data, confinement=means)

    def start(self, message: dict[str, Any]) -> None:
        self.link.expected = message["expected"]
        self._task = Task(self._main(), loop=self._loop, strand=current())
        self._step()

    def deliver(self, message: dict[str, Any]) -> None:
        ambient.clock.advance(message["wall"], message["elapsed"])
        self.link.deliver(message)
        self._step()

    def can_take(self, outcome: dict[str, Any], *, recorded: bool) -> bool:
        """Whether to go on with an outcome that the host has sent ahead."""
        call = self.link.calls.get(outcome["number"])
        if call is None or self._ending or not self.link.has_done_as_foreseen(recorded=recorded):
            return False
        is_checked = recorded and call.check and outcome["error"] is None
        return not (is_checked and self._problem(outcome))

    def check(self, message: dict[str, Any]) -> None:
        self.link.say(op="checked", problem=self._problem(message))

    def _problem(self, message: dict[str, Any]) -> str | None:
        check = self.link.calls[message["number"]].check
        assert check is not None
        try:
            _aside().run(check, message["value"])
        except Exception as error:
            return explain(error)[:4000]
        return None

    def _step(self) -> None:
        self._loop.run_until_idle()
        if self._ending is None and (ending := self._why_it_ends()):
            self._ending = ending
            self._cancel_the_rest()
        if self._ending is not None and not self.link.calls:
            self._printed.finish()
            for task in list(self._loop.tasks.values()):
                if task.done() and task._log_traceback:
                    failure = f"a task failed, and nothing waited for it: {task.exception()!r}"
                    self.link.log(failure, "warning")
            self.link.say(op="end", **self._ending)

    def _cancel_the_rest(self) -> None:
        """As asyncio.run does: what the flow left running is cancelled, and may tidy up."""
        timers = [call for call in self.link.calls.values() if call.is_timer]
        for task in list(self._loop.tasks.values()):
            if not task.done() and not task.cancelling():
                task.cancel()
        self._loop.run_until_idle()
        for timer in timers:
            self.link.cancel(timer)

    def _why_it_ends(self) -> dict[str, Json] | None:
        try:
            result, error = _outcome(self._task) if self._task.done() else (None, None)
            if self._unawaited:
                self.link.withhold_requests()
                raise TypeError(self._unawaited[0])
            if self._task.done():
                return {"result": as_data(result, "the flow's result"), "error": error}
            if not self.link.calls:
                place = mistakes.waiting_at(self._task)
                raise FlowError(f"deadlock at {place}: every task waits, and no call is under way")
        except BaseException as raised:
            return {"error": mistakes.describe(raised)}
        return None

    def _close_generator(self, abandoned: AsyncGenerator[Any, Any]) -> None:
        self._loop.create_task(abandoned.aclose())

    def _warned(self, warning: Warning | str, kind: type, file: str, line: int, *_: Any) -> None:
        found = re.match(r"coroutine '(\S+)' was never awaited", str(warning))
        if not found:
            self.link.log(f"{file}:{line}: {kind.__name__}: {warning}", "warning")
        elif self.link.troubled:
            # An error or a cancellation can strand a coroutine that the flow did mean to await.
            self.link.log(f"{found[1]}() was called but never awaited", "warning")
        else:
            self._unawaited.append(mistakes.never_awaited(found[1], f"{file}:{line}"))


def _outcome(task: Task[Any]) -> tuple[object, Json]:
    """The flow's result, with its error if it fell short. Any other error is raised."""
    try:
        return task.result(), None
    except Incomplete as error:
        return error.result, mistakes.describe(error)


def _aside() -> Context:
    """A context for a validator, which may run more often live than on replay."""
    context = copy_context()
    context.run(Strand(current().seed, "check").enter)
    return context
