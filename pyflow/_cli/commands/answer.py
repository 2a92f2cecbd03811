"""`answer` and `review`."""

from pathlib import Path

import click

from pyflow._cli import styles
from pyflow._cli.options import complete_question, complete_run, run_argument, run_folder
from pyflow._cli.output import tell
from pyflow.errors import UsageError


@click.command(context_settings={"ignore_unknown_options": True})  # VALUE may be `-1`.
@click.argument("run", shell_complete=complete_run)
@click.argument("id", shell_complete=complete_question)
@click.argument("value", required=False)
@click.option("--comment", metavar="TEXT", help="For a review: what to revise, or why.")
@click.option("--reject", metavar="WHY", help="Say no, and why.")
def answer(run: str, id: str, value: str | None, comment: str | None, reject: str | None) -> None:
    """Answer a run's question, checkpoint or review.

    ID is an id, a label, or a glob of the labels that have no answer yet. VALUE is text, yes or
    no, or JSON, as the question's schema asks. A review takes accept, revise or drop, and a
    checkpoint needs none.
    """
    from pyflow._api.people import answers

    if value is not None and value.startswith("--"):
        raise click.NoSuchOption(value)
    if value is not None and reject is not None:
        raise click.UsageError("give a VALUE or --reject, not both")
    run_dir = run_folder(run)
    decisions = []
    for question in answers.questions_named(run_dir, id):
        said = (
            answers.decision_from_text(question, value) if reject is None else {"rejected": reject}
        )
        decisions.append((question, said if comment is None else {**said, "comment": comment}))
    answers.answer_each(run_dir, decisions, via="command line")
    several = f" {len(decisions):,} questions" if len(decisions) > 1 else ""
    command = _command_to_go_on(run_dir)
    tell(f"Answered{several}. To go on: {command}" if command else f"Answered{several}.")


@click.command()
@run_argument
def review(run: str | None) -> None:
    """Go through a run's open reviews and questions, then resume it.

    RUN is by default the latest. Diffs are shown through $PAGER, or less.
    """
    import anyio

    from pyflow._api import reports
    from pyflow._api.people import caller
    from pyflow._cli.questions import go_through
    from pyflow._cli.running import run_and_exit

    caller.require_person("answer for one")
    run_dir = run_folder(run)
    report = reports.report(run_dir)
    if not report.pending and report.status != "paused":
        return tell(f"Nothing in {report.run_id} waits for you: it is {report.status}.")
    if not styles.can_ask():
        raise UsageError(
            "`pyflow review` needs a terminal. Without one, `pyflow show` lists the questions, "
            "and `pyflow answer RUN LABEL VALUE` answers one"
        )
    later = anyio.run(go_through, report)
    if (command := _command_to_go_on(run_dir)) is None:
        return tell("The run is going on, and takes your answers up.")
    if click.confirm("Resume now?", default=True, err=True):
        run_and_exit(run_dir=run_dir, as_json=False, later=later)
    return tell(f"To go on: {command}")


def _command_to_go_on(run_dir: Path) -> str | None:
    from pyflow._api import reports
    from pyflow._cli.summary import name_from_here

    report = reports.report(run_dir)
    return None if report.status == "running" else f"pyflow resume {name_from_here(report)}"
