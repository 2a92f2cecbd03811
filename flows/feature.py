"""Take a feature from a request to a spec, a plan and working code.

It edits your checkout. With --step it stops for you at each document.
"""

from typing import Annotated

from pydantic import Field

from pyflow.patterns import Step, chain

STEPS = [
    Step(None, "spec", "Read the code that the request touches. Ask for no more than it does."),
    Step(None, "plan", "Plan the smallest change that meets the spec, in the project's own style."),
    Step(None, "change-summary", "Carry out the plan, and run its tests. Do not commit."),
]


async def main(request: Annotated[str, Field(pattern=r"\S")]) -> str:
    """Give the summary of the changes, and the log of what was decided on the way."""
    done = await chain(request, STEPS)
    return f"{done.documents[-1].text}\n{done.spike_log}"
