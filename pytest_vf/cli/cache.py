"""`vf cache`"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from pytest_vf.config.sources import layers_here
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.interception.cache import files
from pytest_vf.records.folder import RunFolder, read_summary
from pytest_vf.records.runs import find_run
from pytest_vf.report import table
from pytest_vf.text import count, one_line


def main(arguments: Namespace) -> None:
    match arguments.words:
        case ["prune", run]:
            folder = find_run(run)
            _prune(folder, arguments.cache or folder.config()["config"].get("cache"))
        case [] | [_] if arguments.words != ["prune"]:
            _show(_existing(arguments.cache or next(iter(arguments.words), None) or _configured()))
        case _:
            raise ConfigError("Use `vf cache [DIR]` or `vf cache prune RUN`.")


def _configured() -> str | None:
    """By config, or else by the latest run."""
    found = layers_here({}).resolve().cache
    with suppress(DataError):
        return found or find_run(None).config()["config"].get("cache")
    return None


def _existing(name: str | None) -> Path:
    if not name:
        raise ConfigError("No cache is configured. Name its folder: vf cache DIR")
    if not (path := Path(name).expanduser()).is_dir():
        raise ConfigError(f"There is no cache at {path}. A run with --vf-cache=DIR makes one.")
    return path


def _show(cache: Path) -> None:
    tasks: dict[tuple[str, str], set[str]] = defaultdict(set)
    costs: dict[tuple[str, str], list[float | None]] = defaultdict(list)
    size = 0
    for path in files.files_in(cache):
        size += path.stat().st_size
        if file := files.read(path):
            for entry in file.calls:
                tasks[key := (file.taskset, entry.model)].add(file.task)
                costs[key].append(entry.cost)
    calls = sum(map(len, costs.values()))
    print(f"{cache} holds {count(calls, 'stored call')} in {size / 1000:,.0f} KB.")
    rows = [
        {
            "taskset": one_line(key[0]),
            "model": one_line(key[1]),
            "tasks": f"{len(tasks[key]):,}",
            "calls": f"{len(costs[key]):,}",
            "cost": "-" if None in costs[key] else f"${sum(filter(None, costs[key])):,.4f}",
        }
        for key in sorted(costs)
    ]
    if rows:
        print("\n".join(["", *table.aligned(rows, names=("taskset", "model"))]))


def _prune(folder: RunFolder, name: str | None) -> None:
    config = folder.config()["config"]
    summary = read_summary(folder.path)
    if not config.get("cache"):
        raise ConfigError(
            f"{folder.path} used no cache, so it cannot say what to keep. Name a run that had --vf-cache."
        )
    cache, scope = _existing(name), summary.scope
    is_part = any(cell.partial or cell.unfinished or cell.errors for cell in summary.cells)
    if is_part or config.get("rescore") or not scope or scope.left_out or any("::" in p for p in scope.paths):
        raise ConfigError(
            f"{folder.path} is not a complete run: it is a part, a rescore or unfinished, or it has errors. "
            "What it did not use may still be needed, so nothing was removed."
        )
    used: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for episode in folder.episodes(with_confirming=True):
        used[episode.taskset, episode.task.id] |= {c.cache_entry for t in episode.traces for c in t.calls}
        used[episode.taskset, episode.task.id] |= set(episode.cache_entries)
    for entry in summary.ledger.cells if summary.ledger else ():
        for task, former in entry.former_ids.items():
            used[entry.taskset, former] |= used[entry.taskset, task]
    tasksets = {c.taskset for c in summary.cells}
    skipped = {(c.taskset, t) for c in summary.cells for t in c.skipped}
    found = [(path, file.taskset, file.task) for path in files.files_in(cache) if (file := files.read(path))]
    removed, kept = list[files.Entry](), set()
    for path, taskset, task in found:  # only now that every file has proved readable
        if taskset not in tasksets and "." not in scope.paths:
            kept.add(one_line(taskset))
        elif (taskset, task) not in skipped:
            keep = partial(_only, used.get((taskset, task), ()), removed)
            files.update(path, files.TaskFile(taskset=taskset, task=task), keep)
            with suppress(OSError):  # it still holds a file
                path.parent.rmdir()
    print(f"Removed {count(len(removed), 'stored call')} from {cache}.")
    if kept:
        print(f"Kept the tasksets that the run's paths may have left out: {', '.join(sorted(kept))}.")


def _only(
    used: Collection[str | None], removed: list[files.Entry], calls: list[files.Entry]
) -> list[files.Entry]:
    removed += [entry for entry in calls if entry.id not in used]
    return [entry for entry in calls if entry.id in used]
