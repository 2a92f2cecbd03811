"""docs/commands.md, from the commands' own help. To write it: python -m tests.cli.reference"""

from pathlib import Path

import click

from pyflow._cli.app import app

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
_INTRODUCTION = """\
# Commands

This page is what `pyflow --help` and each `pyflow COMMAND --help` print. It is written by
`python -m tests.cli.reference`. For reports, exit codes and shell completion, see [Runs](runs.md).
"""


def text():
    root = app.context_class(app, info_name="pyflow", terminal_width=96, **app.context_settings)
    return "\n".join([_INTRODUCTION, *_sections(root)])


def _sections(context):
    command = context.command
    title = f"## {context.command_path.partition(' ')[2]}\n\n" if context.parent else ""
    yield f"{title}```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            inner = click.Context(command.get_command(context, name), context, info_name=name)
            yield from _sections(inner)


if __name__ == "__main__":
    PAGE.write_text(text())
