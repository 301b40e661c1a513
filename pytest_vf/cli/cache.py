"""`vf cache`, which shows what a cache holds, and removes what a run did not use."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from pytest_vf.config.sources import layers_here
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.interception.cache import entry_files
from pytest_vf.records.folder import RunFolder, read_summary
from pytest_vf.records.run_calls import RUN_TASKSET, read_run_calls
from pytest_vf.records.run_lookup import find_run
from pytest_vf.report import table
from pytest_vf.text import count, one_line


def main(arguments: Namespace) -> None:
    match arguments.words:
        case ["prune", run]:
            folder = find_run(run)
            _prune(folder, arguments.cache or folder.config()["config"].get("cache"))
        case []:
            _show(_existing(arguments.cache or _configured()))
        case [name] if name != "prune":
            _show(_existing(arguments.cache or name))
        case _:
            raise ConfigError("Use `vf cache [DIR]` or `vf cache prune RUN`.")


def _configured() -> str | None:
    """Give the cache that config names, or else the one that the latest run used."""
    found = layers_here({}).resolve().cache
    with suppress(DataError):
        return found or find_run(None).config()["config"].get("cache")
    return None


def _existing(name: str | None) -> Path:
    if not name:
        raise ConfigError("No cache is configured. Name its folder: vf cache DIR")
    path = Path(name).expanduser()
    if not path.is_dir():
        raise ConfigError(f"There is no cache at {path}. A run with --vf-cache=DIR makes one.")
    return path


def _show(cache: Path) -> None:
    tasks: dict[tuple[str, str], set[str]] = defaultdict(set)
    costs: dict[tuple[str, str], list[float | None]] = defaultdict(list)
    size = 0
    for path in entry_files.files_in(cache):
        size += path.stat().st_size
        if file := entry_files.read(path):
            for entry in file.calls:
                tasks[file.taskset, entry.model].add(file.task)
                costs[file.taskset, entry.model].append(entry.cost)
    calls = sum(map(len, costs.values()))
    print(f"{cache} holds {count(calls, 'stored call')} in {size / 1000:,.0f} KB.")
    rows = [
        {
            "taskset": one_line(taskset),
            "model": one_line(model),
            "tasks": f"{len(tasks[taskset, model]):,}",
            "calls": f"{len(by_call):,}",
            "cost": "-" if None in by_call else f"${sum(filter(None, by_call)):,.4f}",
        }
        for (taskset, model), by_call in sorted(costs.items())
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
    cache = _existing(name)
    scope = summary.scope
    has_gaps = any(cell.partial or cell.unfinished or cell.errors for cell in summary.cells)
    has_gaps |= any(record.error for record in read_run_calls(folder.path))
    selects_all = scope and not scope.left_out and not any("::" in path for path in scope.paths)
    if has_gaps or config.get("rescore") or not (scope and selects_all):
        raise ConfigError(
            f"{folder.path} is not a complete run: it is a part, a rescore or unfinished, or it has errors. "
            "What it did not use may still be needed, so nothing was removed."
        )
    used = _entries_used(folder)
    tasksets = {cell.taskset for cell in summary.cells}
    skipped = {(cell.taskset, task) for cell in summary.cells for task in cell.skipped}
    # Every file is read first, so that a damaged one stops the command before anything is removed.
    found = []
    missing = {place: set(ids) for place, ids in used.items()}
    for path in entry_files.files_in(cache):
        if file := entry_files.read(path):
            found.append((path, file.taskset, file.task))
            missing.get((file.taskset, file.task), set()).difference_update(entry.id for entry in file.calls)
    # What a case used and its own file lacks is from the file of its former id, or of another case.
    from_other_files = set().union(*missing.values())
    kept = set()
    if "." not in scope.paths:
        kept = {taskset for _, taskset, _ in found} - tasksets - {RUN_TASKSET}
    removed: list[entry_files.Entry] = []
    for path, taskset, task in found:
        if taskset == RUN_TASKSET and (kept or skipped):
            continue  # a test that did not run may need any of these
        if taskset not in kept and (taskset, task) not in skipped:
            keep = partial(_only, used[taskset, task] | from_other_files, removed)
            entry_files.update(path, entry_files.TaskFile(taskset=taskset, task=task), keep)
            with suppress(OSError):  # it still holds a file
                path.parent.rmdir()
    print(f"Removed {count(len(removed), 'stored call')} from {cache}.")
    if kept:
        names = ", ".join(map(one_line, sorted(kept)))
        print(f"Kept the tasksets that the run's paths may have left out: {names}.")


def _entries_used(folder: RunFolder) -> dict[tuple[str, str], set[str | None]]:
    """Give the ids of the cache entries that a run used, by the taskset and task of their file."""
    used: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for episode in chain(folder.episodes(with_confirming=True), read_run_calls(folder.path)):
        ids = used[episode.taskset, episode.task.id]
        ids.update(call.cache_entry for trace in episode.traces for call in trace.calls)
        ids.update(episode.cache_entries)
    return used


def _only(
    used: Collection[str | None], removed: list[entry_files.Entry], calls: list[entry_files.Entry]
) -> list[entry_files.Entry]:
    removed += [entry for entry in calls if entry.id not in used]
    return [entry for entry in calls if entry.id in used]
