"""A run on a fake vendor, kept apart from the user's config and the project's runs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyflow._api import runs
from pyflow._engine.effect import ask_stand_in
from pyflow._engine.launcher import launch
from pyflow._engine.plan import Order
from pyflow._journal.report import Report
from pyflow.errors import FlowError
from pyflow.testing._fake import FakeVendor


async def simulate(order: Order, run_dir: Path) -> Report:
    """Raises what the test's own stand-ins raised, which the flow may have swallowed."""
    __tracebackhide__ = True
    mistakes = order.vendor._mistakes if isinstance(order.vendor, FakeVendor) else []
    before = len(mistakes)

    def watched(stand_in: Callable[[Any], Any]) -> Callable[[Any], Any]:
        async def ask(argument: object) -> Any:
            try:
                return await ask_stand_in(stand_in, argument)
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
