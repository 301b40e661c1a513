"""Reads a run's scores and ledger from disk, so that it can be shown or judged against another baseline."""

from pathlib import Path
from typing import NamedTuple

from pytest_vf.config.rules import LIMITS, GateSettings, Rules
from pytest_vf.config.tables import Table, merge, validate
from pytest_vf.errors import ConfigError
from pytest_vf.records import migrate
from pytest_vf.records.baseline import Baseline, read_baseline
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.ledger import CellLedger, Ledger
from pytest_vf.records.summary import CellSummary, Summary
from pytest_vf.stats.tally import Tally
from pytest_vf.text import count
from pytest_vf.verdict.cell import GatedCell, gated_cells
from pytest_vf.verdict.decide import decide
from pytest_vf.verdict.pairing import digest_of


class Comparison(NamedTuple):
    """A stored run, judged again against a baseline of the user's choice."""

    summary: Summary
    cells: list[GatedCell]
    baseline: Baseline


def summary_of(folder: RunFolder) -> Summary:
    """Return the run's summary. A run that is still going, or was killed, is summed up as far as it got."""
    if summary := folder.summary():
        return summary
    ledger = folder.first_ledger()
    ledger.problems = ["The run has not ended: it is still going, or was killed."]
    summary = decide(tallied(folder), _ungated(ledger), {})
    summary.ledger = ledger
    return summary


def tallied(folder: RunFolder) -> list[CellSummary]:
    """Sum up each cell anew from the run's episodes."""
    tallies = {cell: Tally.of(stored) for cell, stored in folder.cells().items()}
    for episode in folder.episodes(with_confirming=True):
        tallies[episode.cell].add(episode)
    for _, replaced in folder.attempts():
        tallies[replaced.cell].add_attempt(replaced)
    return [tally.summary() for tally in tallies.values()]


def compared(
    path: Path, run: Summary, folder: RunFolder | None, overrides: Table, with_other_gates: bool = False
) -> Comparison:
    """Judge the run against the baseline at this path. Each cell keeps its settings, under `overrides`."""
    name = str(path)
    baselines = {name: read_baseline(path)}
    ledger = run.ledger.model_copy(deep=True)
    ledger.accepting = False
    ledger.baselines = {"": name}
    ledger.missing = [gate for gate in ledger.missing if with_other_gates and gate.kind != "baseline"]
    for entry in ledger.cells:
        if not with_other_gates:
            _drop_limits(entry)
        settings = validate(GateSettings, merge(entry.rules.gate.model_dump(), overrides), prefix="gate.")
        entry.rules = entry.rules.model_copy(update={"baseline": name, "gate": settings})
    for gated in gated_cells(run.cells, ledger, baselines):
        _refuse_if_not_comparable(gated)
        if gated.old and gated.pairing:
            migrate.restore_early_stop(gated.ledger, run.gates, digest_of(gated.old), gated.pairing.by_task)
    summary = decide(run.cells, ledger, baselines)
    return Comparison(summary, gated_cells(summary.cells, ledger, baselines), baselines[name])


def _drop_limits(entry: CellLedger) -> None:
    """Take the baseline, the floors, the ceilings and the strict tasks out of a cell's rules."""
    rules = entry.rules
    settings = GateSettings(**rules.gate.model_dump(exclude=set(LIMITS)))
    entry.rules = Rules(early_stop=rules.early_stop, confirm=rules.confirm, gate=settings)
    entry.floors = []
    entry.strict_tasks = []
    entry.strict_episodes = 0


def _ungated(ledger: Ledger) -> Ledger:
    """Return a copy of the ledger under which only errors and problems fail the run."""
    ledger = ledger.model_copy(deep=True)
    ledger.missing = []
    for entry in ledger.cells:
        _drop_limits(entry)
    return ledger


def _refuse_if_not_comparable(gated: GatedCell) -> None:
    if gated.old and gated.old.unfinished:
        lacks = count(gated.old.unfinished, "episode")
        raise ConfigError(f"{gated.rules.baseline} lacks {lacks}. Finish it with --vf-resume.")
    if change := gated.scoring_change(gated.paired):
        fix = "Use --vf-rescore on one." if gated.ledger.can_be_rescored else "Run the older one again."
        raise ConfigError(
            f"The two runs of {gated.cell.taskset} were scored differently ({change}). {fix}\n"
            "If the change cannot affect a score, add --set gate.allow_other_scorer=true."
        )
