"""A run on a fake vendor, kept apart from the user's config and the project's runs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyflow._api import runs
from pyflow._api.reports import RunView
from pyflow._api.runs import RunOptions, outcome_of
from pyflow._api.sandbox import launch
from pyflow.errors import FlowError
from pyflow.testing._fake import FakeVendor


async def simulate(options: RunOptions, run_dir: Path) -> RunView:
    """Raises what the test's own fakes raised, which the flow may have swallowed."""
    __tracebackhide__ = True
    mistakes = options.vendor._mistakes if isinstance(options.vendor, FakeVendor) else []
    before = len(mistakes)

    def watched(fake: Callable[[Any], Any]) -> Callable[[Any], Any]:
        async def ask(argument: object) -> Any:
            try:
                return await outcome_of(fake, argument)
            except Exception as error:
                if not isinstance(error, FlowError):
                    mistakes.append(error)
                raise

        return ask

    report = await runs.start(
        replace(
            options,
            commands=options.commands and watched(options.commands),
            answers=options.answers and watched(options.answers),
            hermetic=True,
            run_dir=run_dir,
            child=launch(warm=True),
        )
    )
    if len(mistakes) > before:
        raise mistakes[before]
    return report
