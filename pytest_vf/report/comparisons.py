"""The cells of one run, compared in pairs."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from pytest_vf.records.summary import CellSummary
from pytest_vf.report.table import Row, short_label
from pytest_vf.stats.paired import paired_bounds, t_interval
from pytest_vf.verdict.pairing import Pairing

_MOST_CELLS_FOR_ALL_PAIRS = 6


def comparisons(cells: Sequence[CellSummary]) -> list[Row]:
    """Return a row for each pair of cells of one taskset. Errors are left out, since the table shows them."""
    rows = []
    with_tokens = any(cell.task_tokens for cell in cells)
    for old, new in _pairs(cells):
        pairing = Pairing.of(old, new, allow_changed=False, errors_at=None)
        if not pairing.by_task:
            continue
        low, high = paired_bounds(pairing.differences, pairing.span, 0.025, pairing.clusters)
        row = {
            "from": short_label(old.cell, cells),
            "to": short_label(new.cell, cells),
            "tasks": str(len(pairing.by_task)),
            "difference": f"{pairing.differences.mean():+.3f}",
            "95% interval": f"{low:+.3f} to {high:+.3f}",
            "lost": str(len(pairing.lost)),
            "gained": str(len(pairing.gained)),
        }
        if with_tokens:
            row["tokens (95% interval)"] = _token_change(old, new)
        rows.append(row)
    return rows


def _pairs(cells: Sequence[CellSummary]) -> Iterator[tuple[CellSummary, CellSummary]]:
    """Yield every pair of a taskset's cells. If it has many, each is compared only with the first."""
    for taskset in dict.fromkeys(cell.taskset for cell in cells):
        siblings = [cell for cell in cells if cell.taskset == taskset]
        if len(siblings) <= _MOST_CELLS_FOR_ALL_PAIRS:
            yield from combinations(siblings, 2)
        else:
            yield from ((siblings[0], other) for other in siblings[1:])


def _token_change(old: CellSummary, new: CellSummary) -> str:
    import numpy as np

    both = sorted(old.task_tokens.keys() & new.task_tokens.keys())
    changes = np.array([new.task_tokens[task] - old.task_tokens[task] for task in both])
    bounds = t_interval(changes, [new.scores[task].cluster for task in both])
    if bounds is None:
        return f"{changes[0]:+,.0f}" if both else "-"
    return f"{changes.mean():+,.0f} ({bounds[0]:+,.0f} to {bounds[1]:+,.0f})"
