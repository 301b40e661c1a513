"""Writes what is accepted of a run into its baselines' files."""

from collections.abc import Collection, Mapping
from pathlib import Path

from pytest_vf.config.files import write_whole
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records.baseline import DEFAULT_BASELINE, Baseline, baseline_text, read_baseline
from pytest_vf.records.episode import Episode
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.ledger import Ledger
from pytest_vf.records.migrate import with_todays_ids
from pytest_vf.report import changes
from pytest_vf.report.examples import best_outputs
from pytest_vf.verdict.accepting import Taken, accepted
from pytest_vf.verdict.backstop import without_calls
from pytest_vf.verdict.cell import GatedCell


def baseline_to_update(path: Path) -> Baseline:
    """Read a baseline that is about to be rewritten. One that does not exist yet is empty."""
    if path.is_dir() or path.with_name("episodes.jsonl").exists():
        raise ConfigError(
            f"{path} is a folder, or is in a run's folder. Name a file, such as {DEFAULT_BASELINE}."
        )
    if not (path.exists() and path.stat().st_size):
        return Baseline()
    try:
        return read_baseline(path)
    except DataError as error:
        raise DataError(f"{error}\nIt was left as it is. To replace it, delete it first.") from None


def update_baselines(
    taken: Mapping[GatedCell, Taken],
    baselines: Mapping[str, Baseline],
    ledger: Ledger,
    folder: RunFolder | None,
    start: Path,
    only: Collection[str] | None = None,
) -> list[str]:
    """Write each baseline, and give the lines that say what changed. Their names are paths from `start`."""
    for gate in without_calls(list(taken), ledger, baselines):
        raise ConfigError(f"This run cannot be a baseline. {gate.reason}")
    taken = _with_outputs(taken, folder) if folder else taken
    run = [gated.cell for gated in taken]
    results = {}
    for name, baseline in baselines.items():
        cells = {gated: scores for gated, scores in taken.items() if gated.rules.baseline == name}
        results[name] = accepted(baseline, cells, run, ledger, only)

    lines = []
    for name, result in results.items():  # only now that none can be refused
        path = start / Path(name).expanduser()
        text = baseline_text(result)
        if path.exists() and path.read_text(encoding="utf-8-sig") == text:
            lines.append(f"{name} is unchanged.")
        elif result.cells or path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, [text.encode()])
            lines.append(f"Wrote {name}.")
            lines += changes.as_lines(changes.between(renamed(baselines[name], ledger), result))
    return lines


def renamed(baseline: Baseline, ledger: Ledger) -> Baseline:
    """Give the baseline with the ids that this run gives its eval tests."""
    by_taskset = {entry.taskset: entry.renamed for entry in ledger.cells}
    return Baseline(
        cells=[with_todays_ids(cell, by_taskset.get(cell.taskset, {})) for cell in baseline.cells]
    )


def _with_outputs(taken: Mapping[GatedCell, Taken], folder: RunFolder) -> dict[GatedCell, Taken]:
    """Give each task the output of the best of the episodes that are taken."""
    by_cell = {gated.cell.cell: (gated, scores) for gated, scores in taken.items()}

    def is_taken(episode: Episode) -> bool:
        gated, scores = by_cell[episode.cell]
        task = episode.task.id
        if task not in scores:
            return False
        if scores[task].rewards == getattr(gated.cell.fresh.get(task), "rewards", None):
            return episode.fresh
        return not episode.confirming or episode.rollout < len(scores[task].rewards)

    outputs = best_outputs(filter(is_taken, folder.episodes(with_confirming=True)))
    return {
        gated: {
            task: one.model_copy(update={"output": outputs.get((gated.cell.cell, task))})
            for task, one in scores.items()
        }
        for gated, scores in taken.items()
    }
