"""Gates, in words."""

from collections.abc import Iterator, Sequence

from pytest_vf.records.summary import CellSummary, Gate, Summary
from pytest_vf.report import table
from pytest_vf.report.comparisons import comparisons
from pytest_vf.text import count, listed, one_line


def summary_lines(summary: Summary, width: int | None = None) -> list[str]:
    """The table, the cells in pairs, and each gate."""
    lines = table.render(summary.cells, width)
    if pairs := comparisons(summary.cells):
        lines += ["", *table.aligned(pairs, names=("from", "to"))]
    for gate in summary.gates:
        lines += ["", headline(gate, summary.cells), *(f"  {line}" for line in details(gate))]
    lines += ["", *excused] if (excused := not_judged(summary)) else []
    return [line.rstrip() for line in lines]


def headline(gate: Gate, cells: Sequence[CellSummary]) -> str:
    whose = f" of {one_line(gate.marker.partition('::')[2] or gate.marker)}" if gate.marker else ""
    whose = "" if gate.marker == gate.taskset else whose
    return f"{gate.verdict.upper()}  {table.short_label(gate.cell, cells)}, {gate.kind}{whose}: {gate.reason}"


def details(gate: Gate, *, listing: bool = True) -> Iterator[str]:
    if gate.delta is not None and gate.ci and gate.paired:
        bounds = f"{gate.ci[0]:+.3f} to {gate.ci[1]:+.3f}, each bound one-sided at {gate.alpha:.2g}"
        yield f"difference {gate.delta:+.3f} ({bounds}) over {count(gate.paired, 'task')}"
        if gate.stopped_early:
            yield "stopped early, so the difference is likely to be overstated"
        elif gate.detectable:
            yield f"the smallest drop that this run could detect is about {gate.detectable:.3f}"
        else:
            yield "this run is too small to detect any drop"
        if listing:
            yield listed(gate.lost_tasks or [], "lost")
            yield listed(gate.gained_tasks or [], "gained")
    if gate.changed_tasks:
        yield listed(gate.changed_tasks, "changed since the baseline (gate.allow_changed pairs them)")
    if gate.removed_tasks:
        yield listed(gate.removed_tasks, "removed since the baseline")
    yield from gate.excused


def not_judged(summary: Summary) -> list[str]:
    return [f"Not judged: {line}." for line in summary.excused]
