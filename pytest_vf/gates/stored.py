"""Summaries and gates of runs that are on disk."""

from pathlib import Path

from pytest_vf.config.base import Table, merge, validate
from pytest_vf.config.rules import GateSettings, Rules
from pytest_vf.errors import ConfigError
from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.pairing import baseline_for, comparable
from pytest_vf.records.episode import Cell
from pytest_vf.records.folder import RunFolder, read_summary
from pytest_vf.records.stored import scoring_change
from pytest_vf.records.summary import Summary
from pytest_vf.stats.tally import Tally
from pytest_vf.text import count

_CEILINGS = {"min_gain", "max_mean_tokens", "max_mean_cost", "max_median_latency"}


def summary_of(folder: RunFolder) -> Summary:
    """A run that is still going, or was killed, is summed up as far as it got."""
    if (folder.path / "summary.json").exists():
        return read_summary(folder.path)
    tallies = {cell: Tally.of(stored) for cell, stored in folder.cells().items()}
    for episode in folder.episodes():
        tallies[episode.cell].add(episode)
    cells = [tally.summary() for tally in tallies.values()]
    return Summary(complete=not any(cell.missing for cell in cells), cells=cells)


def cells_against(
    baseline: Path, run: Summary, folder: RunFolder | None, overrides: Table
) -> list[GatedCell]:
    """Each cell keeps the gate settings that its run had, under `overrides`."""
    theirs, stored = read_summary(baseline), folder.cells() if folder else {}
    mine: list[Cell] = [cell.cell for cell in run.cells]
    cells = []
    for cell in run.cells:
        own = stored[cell.cell].rules.gate.model_dump(exclude=_CEILINGS) if cell.cell in stored else {}
        settings = validate(GateSettings, merge(own, overrides), prefix="gate.")
        old = baseline_for(cell.cell, mine, theirs)
        if old and old.missing:
            raise ConfigError(
                f"{baseline} lacks {count(old.missing, 'episode')}. Finish it with --vf-resume."
            )
        hashes = {task: scores.hash for task, scores in cell.scores.items()}
        change = old and scoring_change(old, cell, comparable(old, hashes, settings.allow_changed))
        if change and not settings.allow_other_scorer:
            raise ConfigError(
                f"The two runs of {cell.taskset} were scored differently ({change}). "
                "Use --vf-rescore on one.\n"
                "If the change cannot affect a score, add --set gate.allow_other_scorer=true."
            )
        cells.append(GatedCell(cell, Rules(baseline=str(baseline), gate=settings), old))
    return cells
