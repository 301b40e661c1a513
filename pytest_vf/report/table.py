"""The summary as a table with a row for each cell, and notes on what its numbers leave out."""

from collections.abc import Callable, Iterator, Sequence

from pytest_vf.records.episode import Cell
from pytest_vf.records.summary import CellSummary
from pytest_vf.report.text import count, duration, one_line

_UNKNOWN = "-"


def render(cells: Sequence[CellSummary], width: int | None = None) -> list[str]:
    """If the rows are wider than `width`, each cell's name gets a line of its own."""
    names = [_names(cell.cell, any(other.variant for other in cells)) for cell in cells]
    ks = sorted({max(map(int, cell.pass_at), default=1) for cell in cells} | {1})
    left = _aligned(names, str.ljust)
    right = _aligned([_figures(cell, ks) for cell in cells], str.rjust)
    lines = [f"{name}  {figures}" for name, figures in zip(left, right, strict=True)]
    if width is not None and len(lines[0]) > width:
        pairs = zip(cells, right[1:], strict=True)
        lines = [right[0], *(line for cell, figures in pairs for line in (label(cell.cell), figures))]
    notes = [f"{short_label(cell.cell, cells)}: {note}" for cell in cells for note in _notes(cell)]
    return lines + [""] * bool(notes) + notes


def label(cell: Cell) -> str:
    return "  ".join(_names(cell, bool(cell.variant)).values())


def short_label(cell: Cell, cells: Sequence[CellSummary]) -> str:
    """The taskset, and the axes that tell this cell from that taskset's others."""
    siblings = [other.cell for other in cells if other.taskset == cell.taskset]
    varied = [value for axis, value in enumerate(cell) if any(other[axis] != value for other in siblings)]
    return one_line(" ".join([cell.taskset, *filter(None, varied)]))


def _names(cell: Cell, with_variant: bool) -> dict[str, str]:
    axes = cell._asdict().items()
    return {axis: one_line(name or _UNKNOWN) for axis, name in axes if with_variant or axis != "variant"}


def _figures(cell: CellSummary, ks: list[int]) -> dict[str, str]:
    usage = cell.usage
    return {
        "episodes": str(cell.episodes),
        "solved": str(cell.solved),
        "mean": _number(cell.mean),
        "95% interval": f"{cell.ci[0]:.3f} to {cell.ci[1]:.3f}" if cell.ci else _UNKNOWN,
        **{f"pass@{k}": _number(cell.pass_at.get(str(k))) for k in ks},
        "errors": str(cell.errors),
        "truncated": str(cell.truncated),
        "tokens": f"{usage.input_tokens + usage.output_tokens:,}" if usage else _UNKNOWN,
        "latency": _UNKNOWN if cell.latency is None else duration(cell.latency),
    }


def _notes(cell: CellSummary) -> Iterator[str]:
    if cell.errors and cell.mean_range:
        worst, best = cell.mean_range
        unsolved = cell.episodes - cell.solved - cell.errors
        counts = f"{cell.solved:,} solved, {unsolved:,} unsolved, {count(cell.errors, 'error')}"
        yield f"{counts}. With the errors, the mean could be {worst:.3f} to {best:.3f}."
    if cell.missing:
        selected = count(cell.episodes + cell.missing, "selected episode")
        yield f"only a part: {cell.missing:,} of {selected} skipped or unfinished."
    elif cell.partial:
        yield f"only a part of the taskset was selected ({count(cell.tasks, 'task')})."
    if cell.metrics:
        yield ", ".join(f"{name} {value:.4g}" for name, value in cell.metrics.items())


def _number(value: float | None) -> str:
    return _UNKNOWN if value is None else f"{value:.3f}"


def _aligned(rows: list[dict[str, str]], pad: Callable[[str, int], str]) -> list[str]:
    """The header, then the rows."""
    rows = [{name: name for name in rows[0]}, *rows]
    widths = {name: max(len(row[name]) for row in rows) for name in rows[0]}
    return ["  ".join(pad(row[name], width) for name, width in widths.items()) for row in rows]
