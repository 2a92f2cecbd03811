"""A run as it is seen from outside its process."""

from pathlib import Path

from pyflow._journal import file
from pyflow._journal.report import Report, report_of


def report(run_dir: Path) -> Report:
    """A run's report as it stands, seen from outside."""
    journal = run_dir / file.NAME
    live = file.is_live(journal)  # First: a run that ends in between must not look dead.
    return report_of(file.read(journal), run_dir, live=live)
