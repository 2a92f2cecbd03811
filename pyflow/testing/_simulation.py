"""A run on a fake vendor, kept apart from the user's config and the project's runs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyflow._api import runs
from pyflow._engine.effect import ask_stand_in
from pyflow._engine.plan import RunOptions
from pyflow._journal.report import Report
from pyflow._sandbox.launcher import launch
from pyflow.errors import FlowError
from pyflow.testing._fake import FakeVendor


async def simulate(order: RunOptions, run_dir: Path) -> Report:
    """Raises what the test's own stand-ins raised, which the flow may have swallowed."""
    __tracebackhide__ = True
    mistakes = order.vendor._mistakes if isinstance(order.vendor, FakeVendor) else []
    before = len(mistakes)

    def watched(fake: Callable[[Any], Any]) -> Callable[[Any], Any]:
        async def ask(argument: object) -> Any:
            try:
                return await ask_stand_in(fake, argument)
            except Exception as error:
                if not isinstance(error, FlowError):
                    mistakes.append(error)
                raise

        return ask

    report = await runs.start(
        replace(
            order,
            commands=order.commands and watched(order.commands),
            answers=order.answers and watched(order.answers),
            isolated=True,
            run_dir=run_dir,
            child=launch(warm=True),
        )
    )
    if len(mistakes) > before:
        raise mistakes[before]
    return report
