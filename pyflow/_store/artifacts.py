"""Where a run keeps its artifacts."""

from pathlib import Path


def folder(run_dir: Path) -> Path:
    return run_dir / "artifacts"


def paths(run_dir: Path) -> dict[str, str]:
    """The path of each, by name. One that is still being written has a dot before its name."""
    return {path.name: str(path) for path in sorted(folder(run_dir).glob("[!.]*"))}
