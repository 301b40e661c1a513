"""Finds the baseline of each cell of a stored run, for a report to show."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records.baseline import Baseline, read_baseline
from pytest_vf.records.episode import Cell
from pytest_vf.records.folder import GATED_AGAINST, RunFolder
from pytest_vf.records.ledger import Ledger
from pytest_vf.records.migrate import reported_these_changes, with_todays_ids
from pytest_vf.records.run_lookup import find_run
from pytest_vf.records.summary import CellSummary, Gate, ScoredCell, Summary
from pytest_vf.verdict.pairing import Pairing, baseline_for, digest_of


class OldCell(NamedTuple):
    """A cell of a baseline, and where it was found."""

    name: str
    """The name of its baseline."""
    cell: ScoredCell
    folder: RunFolder | None
    """The run that it comes from, or None if only its scores are at hand."""


def gated_against(folder: RunFolder, summary: Summary, ledger: Ledger) -> dict[Cell, OldCell]:
    """Find the cells that gave the run its verdicts. The file of that name may since hold other scores."""
    entries = {entry.cell: entry for entry in ledger.cells if entry.rules.baseline}
    names = {cell: entry.rules.baseline or "" for cell, entry in entries.items()}
    sources = {name: list(_sources(name, folder.path)) for name in set(names.values())}
    cells = {cell.cell: cell for cell in summary.cells}
    gates = {gate.cell: gate for gate in reversed(summary.gates) if gate.kind in ("baseline", "cases")}
    found: dict[Cell, OldCell] = {}
    for place in gates.keys() & names.keys():
        gate = gates[place]
        for theirs, run in sources[names[place]]:
            candidates = theirs.cells if gate.baseline_digest else [baseline_for(place, list(cells), theirs)]
            for candidate in filter(None, candidates):
                old = with_todays_ids(candidate, entries[place].renamed)
                if _fits(gate, old, cells[place]):
                    found.setdefault(place, OldCell(names[place], old, run))
    return found


def _sources(name: str, run: Path) -> Iterator[tuple[Baseline, RunFolder | None]]:
    """Yield each baseline that this name could mean, and last the run's own copy.

    The name starts at the folder in which pytest ran: most likely this one, or one above the run.
    """
    starts = (Path(), *run.resolve().parents[:2])
    for path in dict.fromkeys((start / Path(name).expanduser()).resolve() for start in starts):
        with suppress(ConfigError, DataError):
            theirs = read_baseline(path)
            own = None
            with suppress(DataError):
                own = find_run(path)
            yield theirs, own
    with suppress(ConfigError, DataError):
        yield read_baseline(run / GATED_AGAINST), None


def _fits(gate: Gate, old: ScoredCell, new: CellSummary) -> bool:
    """Whether this is the baseline cell that the gate compared the run with."""
    if gate.baseline_digest:
        return gate.baseline_digest == digest_of(old)
    pairing = Pairing.of(old, new, allow_changed=True, errors_at=new.reward_range[0])
    return reported_these_changes(gate, [*pairing.lost, *pairing.gained])
