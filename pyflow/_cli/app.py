"""The group of commands, and how an error becomes a message and an exit code."""

import os
from importlib import import_module
from typing import Any

import click

from pyflow._cli import commands
from pyflow._cli.commands import run
from pyflow._cli.output import tell
from pyflow.errors import UsageError

_FOR_CLICK = (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError)
_SECTIONS = {
    "Run flows": ["run", "resume", "review", "answer", "apply", "wait", "stop", "replay"],
    "Steer one call": ["tail", "tell", "retry", "skip"],
    "Look at runs": ["runs", "show", "compare", "diff", "undo", "ui", "eval", "gc", "cache"],
    "Write flows": ["list", "new", "check", "export"],
    "Work with others": ["suggest", "suggestions", "viewers", "mcp", "worker"],
    "Set up": ["doctor"],
}
_NAMES = [name for names in _SECTIONS.values() for name in names]


class _App(click.Group):
    """It starts with `run` and its kin, and loads the other commands when one is asked for."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            self._load()
        return self.commands.get(cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _NAMES

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self._load()
        width = max(map(len, _NAMES))
        for title, names in _SECTIONS.items():
            rows = [(x.ljust(width), self.commands[x].get_short_help_str(200)) for x in names]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            tell(f"pyflow: {error}")
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(130)
        except _FOR_CLICK:
            raise
        except Exception as error:
            from pyflow._base.faults import internal_error

            tell(f"pyflow: {internal_error(error)}")
            ctx.exit(1)

    def _load(self) -> None:
        import pkgutil

        for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
            for each in vars(import_module(module.name)).values():
                if isinstance(each, click.Command) and each.name in _NAMES:
                    self.add_command(each)


@click.group(
    cls=_App,
    commands=[run.run, run.resume, run.replay],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="pyflow-agents", prog_name="pyflow")
def app() -> None:
    """Run many coding agents from a small, sandboxed, replayable Python flow."""
    try:
        os.getcwd()
    except OSError:
        raise UsageError("the current folder is gone. Change to one that exists") from None
