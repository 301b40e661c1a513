"""Finds the folders of stored runs."""

import os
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
    here = [RunFolder(path) for path in Path().iterdir() if path.name != "vf-runs" and _is_a_run(path)]
    runs = [*here, *runs_under(Path("vf-runs"))]
    return sorted(runs, key=lambda run: -run.episodes_file.stat().st_mtime_ns)


def runs_under(place: Path) -> Iterator[RunFolder]:
    """Yield the runs at any depth, since artifacts from CI are unpacked into folders of their own."""
    if _is_a_run(place):
        yield RunFolder(place)
        return
    for parent, names, _ in os.walk(place):
        runs = {name for name in names if _is_a_run(Path(parent, name))}
        yield from (RunFolder(Path(parent, name)) for name in sorted(runs))
        names[:] = sorted(set(names) - runs)  # what a run holds is its episodes' files


def _is_a_run(path: Path) -> bool:
    try:
        return (path / "episodes.jsonl").is_file() and (path / "config.json").is_file()
    except PermissionError:
        return False
