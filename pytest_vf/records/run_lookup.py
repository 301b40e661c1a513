"""Finds the folders of stored runs."""

from collections.abc import Iterator
from pathlib import Path

from pytest_vf.errors import DataError
from pytest_vf.records.episode import Episode
from pytest_vf.records.folder import RunFolder


def load_run(path: str | Path | None = None) -> Iterator[Episode]:
    """Read the episodes of a run folder, one at a time. By default it reads the latest run.

    Leave those with `confirming` out of any figure that you compute, since only failing tasks have them.

        failed = [episode.task.id for episode in vf.load_run() if episode.status == "unsolved"]
    """
    return find_run(path).episodes(with_confirming=True)


def find_run(path: str | Path | None) -> RunFolder:
    """Find a run by its folder, by one of its files, or by its name under `vf-runs`. None is the latest."""
    if path is None:
        runs = list_runs()
        if not runs:
            raise DataError(
                "There is no run here or under vf-runs/. Run pytest first, or name a run's folder."
            )
        return runs[0]
    given = Path(path).expanduser()
    if not given.is_file():
        candidates = [given, "vf-runs" / given]
    elif given.name in ("summary.json", "episodes.jsonl", "config.json"):
        candidates = [given.parent]
    else:
        candidates = []
    for folder in candidates:
        if (folder / "episodes.jsonl").is_file():
            return RunFolder(folder)
    raise DataError(f"{path} is not a run folder: it has no episodes.jsonl")


def list_runs() -> list[RunFolder]:
    """Return the runs in the current folder and under `vf-runs`, the latest first."""
    files = [file for pattern in ("*", "vf-runs/*") for file in Path().glob(f"{pattern}/episodes.jsonl")]
    runs = (file for file in files if file.with_name("config.json").is_file())
    return [RunFolder(file.parent) for file in sorted(runs, key=lambda file: -file.stat().st_mtime_ns)]
