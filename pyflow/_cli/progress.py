"""A run's progress, on stderr."""

from pyflow._cli.output import tell
from pyflow._journal.fold import Run
from pyflow._journal.rows import Row


class Progress:
    def __call__(self, row: Row, run: Run) -> None:
        match row["type"]:
            case "attempt":
                tell(f"{'Resuming' if len(run.attempts) > 1 else 'Run'} {run.id}")
                if detected := row["pins"].get("detected"):
                    tell(f"No vendor is named, so this run uses {detected}")
            case "log":
                tell(row["text"])
            case "call" if row.get("why"):
                tell(f"{row['label']}: {row['why']}")
            case "result" if run.records[row["id"]].kind == "agent":
                reason = row.get("error", {}).get("message", "")
                tell(f"{row['status']} {run.records[row['id']].label} {reason}")
