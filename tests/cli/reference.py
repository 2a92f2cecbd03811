"""docs/commands.md, from the commands' own help. To write it: python -m tests.cli.reference"""

import re
from pathlib import Path

import click

from pyflow._cli.app import app

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
_INTRODUCTION = """\
# Commands

This page is what `pyflow --help` and each `pyflow COMMAND --help` print, without repeats. It is
written by `python -m tests.cli.reference`. For reports, exit codes and shell completion, see
[Runs](runs.md).
"""


def text():
    root = app.context_class(app, info_name="pyflow", terminal_width=96, **app.context_settings)
    return "\n".join([_INTRODUCTION, *_sections(root)])


def _sections(context):
    command = context.command
    title = f"## {context.command_path.partition(' ')[2]}\n\n" if context.parent else ""
    yield f"{title}```text\n{_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            inner = click.Context(command.get_command(context, name), context, info_name=name)
            yield from _sections(inner)


def _help(context):
    """Without `--help` itself, or the options that `resume` and `eval` share with `run`."""
    lines = context.command.get_help(context).splitlines()
    if context.parent:
        lines = [line for line in lines if not line.startswith("  -h, --help")]
    if context.info_name in ("resume", "eval"):
        run = click.Context(app.get_command(context, "run"), context.parent, info_name="run")
        shared = {" ".join(x.split()) for x in _help(run).splitlines() if x.startswith("  --")}
        own = [line for line in lines if " ".join(line.split()) not in shared]
        names = {name for option in context.command.params for name in option.opts}
        shown = (x for x in run.command.params if isinstance(x, click.Option) and not x.hidden)
        lacks = [each.opts[0] for each in shown if names.isdisjoint(each.opts)]
        lines = [*own, "", f"It also takes the options of `run`, except {', '.join(lacks)}."]
    return re.sub(r"\n\nOptions:(?=\n\n|$)", "", "\n".join(lines))


if __name__ == "__main__":
    PAGE.write_text(text())
