"""`vf accept` puts the scores of a stored run into the baseline."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pytest_vf.cli.stored_runs import summary_of, tallied
from pytest_vf.config.sources import layers_here
from pytest_vf.episode.tasksets import rules_for
from pytest_vf.errors import ConfigError, nearest
from pytest_vf.records.baseline import DEFAULT_BASELINE
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.run_lookup import find_run
from pytest_vf.records.summary import CellSummary, Summary
from pytest_vf.run.baseline_files import baseline_to_update, update_baselines
from pytest_vf.text import count, listed
from pytest_vf.verdict.accepting import Taken, as_played
from pytest_vf.verdict.cell import GatedCell, gated_cells

_ENOUGH_FOR_THE_MEAN = 200
"""With fewer tasks, it is mostly the gate on cases that sees a break."""


def main(arguments: Namespace) -> None:
    folder = find_run(arguments.run)
    if folder.config()["config"].get("validate"):
        raise ConfigError(f"{folder.path} is a validation, which plays no model, so it cannot be a baseline.")
    run = summary_of(folder)
    ledger = run.ledger
    confirmed = {entry.cell for entry in ledger.cells if entry.rules.confirm}
    ledger.accepting = True
    for entry in ledger.cells:
        name = arguments.to or entry.rules.baseline or rules_for(entry.taskset, layers_here({})).baseline
        entry.rules = entry.rules.model_copy(update={"baseline": name or DEFAULT_BASELINE, "confirm": True})
    names = dict.fromkeys(entry.rules.baseline or "" for entry in ledger.cells)
    baselines = {name: baseline_to_update(Path(name).expanduser()) for name in names}
    cells = gated_cells(_with_every_rollout(run, folder), ledger, baselines)
    only = _named(arguments.task, cells)
    for gated in cells:
        _refuse_if_unfit(folder, gated, only)
    taken = {gated: as_played(gated, only) for gated in cells}
    lines = update_baselines(taken, baselines, ledger, folder, Path(), only)
    part = f"{count(len(only), 'task')} of " if only else ""
    print(f"Accepted {part}{folder.path}.")
    small = [
        gated for gated in cells if gated.cell.cell in confirmed or gated.cell.tasks < _ENOUGH_FOR_THE_MEAN
    ]
    print("\n".join([*lines, *_advice(taken, small, is_whole=only is None)]))


def _with_every_rollout(run: Summary, folder: RunFolder) -> list[CellSummary]:
    """Sum the episodes up anew, since a summary may lack each rollout's named rewards."""
    skipped = {cell.cell: cell.skipped for cell in run.cells}
    return [cell.model_copy(update={"skipped": skipped[cell.cell]}) for cell in tallied(folder)]


def _named(names: list[str], cells: Sequence[GatedCell]) -> set[str] | None:
    """Return the tasks that `--task` names, or None without that flag. A node id will do for an eval test."""
    known = {task for gated in cells for side in (gated.cell, gated.old) if side for task in side.scores}
    found = set()
    for name in names:
        task = name if name in known else name.partition("::")[2]
        if task not in known:
            near = nearest(name, known)
            hint = f" Did you mean {near!r}?" if near else ""
            raise ConfigError(f"Neither the run nor the baseline has a task {name!r}.{hint}")
        found.add(task)
    return found or None


def _refuse_if_unfit(folder: RunFolder, gated: GatedCell, only: set[str] | None) -> None:
    cell = gated.cell
    finish = f"Finish it with: pytest --vf-resume={folder.path}"
    if cell.unfinished:
        raise ConfigError(
            f"{folder.path} is unfinished: it lacks {count(cell.unfinished, 'episode')}. {finish}"
        )
    with_errors = [
        task for task, scores in cell.scores.items() if None in scores.rewards and (not only or task in only)
    ]
    if with_errors and (only or not gated.tolerates_errors):
        tasks = listed(with_errors, "with an error")
        raise ConfigError(
            f"{folder.path} is unfinished, since not every task has its scores ({tasks}). {finish}"
        )
    if cell.stale and not gated.rules.gate.allow_stale:
        raise ConfigError(
            f"{folder.path} has stale replies, so no gate would pass against it."
            " Run it on the model, and accept that run."
        )


def _advice(taken: Mapping[GatedCell, Taken], small: Sequence[GatedCell], is_whole: bool) -> Iterator[str]:
    """Say which tasks need more rollouts. `small` has the cells in which single cases matter."""
    kept = sum(len(gated.cell.scores) - len(scores) for gated, scores in taken.items())
    if kept and is_whole:
        yield (
            f"Left as before: {count(kept, 'task')} of which the run has fewer rollouts than the baseline. "
            "pytest --vf-accept plays as many as it needs."
        )
    short = 0
    for gated in small:
        needed = gated.suspects().rollouts_needed
        short += sum(len(scores.scored) < needed(scores) for scores in taken[gated].values())
    if short:
        yield (
            f"Too few rollouts to tell a broken case from a flaky one, in {count(short, 'task')}. "
            "pytest --vf-accept adds them."
        )
