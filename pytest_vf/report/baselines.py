"""The baseline of each cell of a stored run, for a report to show beside it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pytest_vf.errors import ConfigError, DataError
from pytest_vf.gates.pairing import Pairing, baseline_for, digest_of
from pytest_vf.records.episode import Cell
from pytest_vf.records.folder import GATED_AGAINST, RunFolder, read_summary
from pytest_vf.records.runs import find_run
from pytest_vf.records.summary import CellSummary, Gate, Summary


class Baseline(NamedTuple):
    name: str
    cell: CellSummary
    folder: RunFolder | None
    """None if only its summary is at hand."""


def gated_against(folder: RunFolder, summary: Summary) -> dict[Cell, Baseline]:
    """Those that gave the run its verdicts. The file of that name may since hold other scores."""
    stored, found = folder.cells(), dict[Cell, Baseline]()
    names = {cell: one.rules.baseline for cell, one in stored.items() if one.rules.baseline}
    sources = {name: list(_sources(name, folder.path)) for name in set(names.values())}
    cells = {cell.cell: cell for cell in summary.cells}
    for gate in (gate for gate in summary.gates if gate.kind == "baseline" and gate.cell in names):
        for theirs, run in sources[names[gate.cell]]:
            olds = theirs.cells if gate.baseline_digest else [baseline_for(gate.cell, list(cells), theirs)]
            if old := next((one for one in olds if one and _fits(gate, one, cells[gate.cell])), None):
                found.setdefault(gate.cell, Baseline(names[gate.cell], old, run))
    return found


def _sources(name: str, run: Path) -> Iterator[tuple[Summary, RunFolder | None]]:
    """The name starts at the folder in which pytest ran: most likely this one, or one above the run."""
    starts = (Path(), *run.resolve().parents[:2])
    for path in dict.fromkeys((start / Path(name).expanduser()).resolve() for start in starts):
        with suppress(ConfigError, DataError):
            theirs, own = read_summary(path), None
            with suppress(DataError):
                own = find_run(path)
            yield theirs, own
    with suppress(ConfigError, DataError):
        yield read_summary(run / GATED_AGAINST), None


def _fits(gate: Gate, old: CellSummary, new: CellSummary) -> bool:
    """An older run has no digest, so its baseline must at least give the changes that it reported."""
    if gate.baseline_digest:
        return gate.baseline_digest == digest_of(old)
    pairing = Pairing.of(old, new, allow_changed=True, errors_at=new.reward_range[0])
    changes = {*pairing.lost, *pairing.gained}
    told = {*(gate.lost_tasks or ()), *(gate.gained_tasks or ())}
    return told <= changes if gate.stopped_early else told == changes - {*(gate.changed_tasks or ())}
