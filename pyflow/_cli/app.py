"""The group of commands, and how a mistake of the user's becomes a message and exit code 2."""

import pkgutil
from importlib import import_module
from typing import Any

import click

from pyflow._cli import commands
from pyflow._text import printable
from pyflow.errors import UsageError


class _App(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            click.echo(f"pyflow: {printable(str(error))}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_App, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pyflow-agents", prog_name="pyflow")
def app() -> None:
    """Run many coding agents from a small, sandboxed, replayable Python flow."""


for _module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    for _command in import_module(_module.name).COMMANDS:
        app.add_command(_command)
