"""`answer`."""

import click

from pyflow._cli.options import complete_question, complete_run, current_project
from pyflow._cli.output import tell


@click.command(context_settings={"ignore_unknown_options": True})  # VALUE may be `-1`.
@click.argument("run", shell_complete=complete_run)
@click.argument("id", shell_complete=complete_question)
@click.argument("value", required=False)
@click.option("--reject", metavar="WHY", help="Say no, and why.")
def answer(run: str, id: str, value: str | None, reject: str | None) -> None:
    """Answer a run's question, or approve its checkpoint.

    A paused run prints each ID, and so does `pyflow show`. VALUE is text, yes or no, or JSON, as
    the question's schema asks. A checkpoint needs none.
    """
    from pyflow._api import answers, history, reports
    from pyflow._cli.summary import name_from_here

    if value is not None and value.startswith("--"):
        raise click.NoSuchOption(value)
    if value is not None and reject is not None:
        raise click.UsageError("give a VALUE or --reject, not both")
    run_dir = history.find_run(current_project(), run)
    question = answers.pending_question(run_dir, id)
    decision = (
        answers.decision_from_text(question, value) if reject is None else {"rejected": reject}
    )
    answers.answer(run_dir, question.id, decision, via="command line")
    report = reports.report(run_dir)
    if report.status == "running":
        tell("Answered.")
    else:
        tell(f"Answered. To go on: pyflow resume {name_from_here(report)}")


COMMANDS = [answer]
