"""`worker`."""

import signal

import click

from pyflow._cli.options import current_project
from pyflow._cli.output import tell
from pyflow.errors import AgentError


@click.command()
@click.argument("vendor")
@click.option("--slots", type=click.IntRange(1, 10_000), metavar="N", help="Calls at once.")
def worker(vendor: str, slots: int | None) -> None:
    """Take a fleet's agent calls, in this clone.

    SIGTERM or Ctrl-C lets the calls in hand finish. A second one stops them.
    """
    import asyncio

    from pyflow._api import worker as api

    async def serve() -> None:
        async with api.worker(vendor, current_project(), slots=slots, say=tell) as serving:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, serving.leave)
            await serving.run()

    try:
        asyncio.run(serve())
    except AgentError as error:
        tell(f"pyflow: {error}")
        raise SystemExit(1) from None


COMMANDS = [worker]
