"""What a flow shows of itself, and what it can learn of its own spending."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypedDict

from pyflow._base.protocol import check_size
from pyflow._sandbox.flow import mistakes
from pyflow._sandbox.flow.calls import call, running_loop
from pyflow._sandbox.flow.link import Link, current_phase


@contextmanager
def phase(title: str) -> Iterator[None]:
    """Show this task's calls, and those of the tasks it starts, under `title`."""
    outside = current_phase.get()
    current_phase.set(str(title)[:200])
    try:
        yield
    finally:
        current_phase.set(outside)  # Not `reset`: a generator may be closed in another context.


def log(text: object) -> None:
    """Show a line in the run's progress."""
    running_loop("log").link.log(str(text))


async def artifact(name: str, text: str) -> None:
    """Keep a file for people with the run, outside the project. A later one replaces it."""
    mistakes.check_text(text, "the artifact's text")
    check_size(text, "the artifact's text")
    await call("artifact", name=name, text=text)


class Printed(io.TextIOBase):
    """The flow's stdout and stderr: each line goes to the log."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._line: list[str] = []

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        whole, newline, rest = text.rpartition("\n")
        if newline:
            self._link.log("".join([*self._line, whole]))
            self._line.clear()
        if rest:
            self._line.append(rest)
        return len(text)

    def finish(self) -> None:
        if self._line:
            self.write("\n")


@dataclass(frozen=True)
class Budget:
    """What the run has used over all its attempts. With no `max_cost`, `remaining_usd` is None."""

    spent_usd: float
    remaining_usd: float | None
    tokens: int
    agents: int
    remaining_agents: int


def budget() -> Budget:
    """The run's spending, as of the last delivery."""
    link = running_loop("budget").link
    usd, tokens, agents = link.spent
    max_cost = link.limits["max_cost"]
    return Budget(
        spent_usd=usd,
        remaining_usd=None if max_cost is None else max(0.0, max_cost - usd),
        tokens=tokens,
        agents=agents,
        remaining_agents=max(0, link.limits["max_agents"] - agents),
    )


@dataclass(frozen=True)
class Checkout:
    """Where the project lies in its repository, and what of that is not checked out."""

    prefix: str = ""
    absent: Sequence[str] = ()


def checkout() -> Checkout:
    """As of the attempt's start. A folder's path ends in a slash."""
    return Checkout(**running_loop("checkout").link.checkout)


class Window(TypedDict):
    """A quota: the share that is used (0 to 1), and the Unix time at which it resets."""

    name: str
    used: float | None
    resets_at: float | None


class VendorUsage(TypedDict):
    """A vendor's last 24 hours in this project. Whatever is unknown is `None`."""

    calls: int
    tokens: int | None
    cost_usd: float | None
    cooldown_seconds: float | None
    quota: list[Window] | None


async def usage() -> dict[str, VendorUsage]:
    """Recent use of each vendor, by name."""
    by_vendor: dict[str, VendorUsage] = await call("usage")
    return by_vendor
