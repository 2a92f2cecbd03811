"""`--detach`: the command that was typed, started again as a process of its own."""

from pathlib import Path
from typing import NoReturn

import click
from click.core import ParameterSource

from pyflow._api.background import OUTPUT, start_detached
from pyflow._base.config import find_project
from pyflow._cli.output import tell
from pyflow._cli.reporting import finish
from pyflow.errors import UsageError


def run_detached(verb: str, subject: str, run_dir: Path | None) -> NoReturn:
    """`subject` is the command's one argument."""
    context = click.get_current_context()
    _check_files(context.params["arg"], context.params["args"])
    argv = [verb, *_flags(context), "--", subject]
    report = start_detached(find_project(), argv, run_dir, cwd=Path.cwd())
    if verb == "run" and len(report.attempts) > 1:
        tell(f"{run_dir} holds a journal, so this resumes it")
    if detected := report.detected_vendor:
        tell(f"No vendor is named, so this run uses {detected}")
    tell(f"Its output goes to {Path(report.run_dir, OUTPUT)}")
    finish(report, as_json=context.params["as_json"])


def _flags(context: click.Context) -> list[str]:
    flags = []
    for option in context.command.params:
        given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if given and isinstance(option, click.Option) and option.name != "detach":
            value = context.params[option.name or ""]
            if option.is_flag:
                flags.append(option.opts[0] if value else option.secondary_opts[0])
            else:
                flags += [f"{option.opts[0]}={x}" for x in (value if option.multiple else [value])]
    return flags


def _check_files(pairs: tuple[str, ...], args: str | None) -> None:
    """The new process has none of this one's streams, and would read them as empty."""
    for value in (args or "", *(pair.partition("=")[2] for pair in pairs)):
        if value.startswith(("@/dev/stdin", "@/dev/fd/", "@/dev/tty", "@/proc/self/")):
            raise UsageError(f"a detached run cannot read {value[1:]}. Save it to a file first")
