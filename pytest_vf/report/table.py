"""The summary as a table with a row for each cell, and notes on what its numbers leave out."""

from collections.abc import Collection, Iterator, Sequence

from pytest_vf.models.upstream import APP
from pytest_vf.records.episode import Cell
from pytest_vf.records.ledger import RunCalls
from pytest_vf.records.summary import CacheUse, CellSummary, ScoredCell
from pytest_vf.records.trace import Usage
from pytest_vf.text import clip, count, duration, one_line

Row = dict[str, str]
_UNKNOWN = "-"
_NAME_LENGTH = 80
_SHOWN_LABELS = 12


def render(cells: Sequence[CellSummary], width: int | None = None, own: RunCalls | None = None) -> list[str]:
    """Return the table and its notes. If a row is wider than `width`, each cell's name gets its own line."""
    table = rows(cells)
    lines = aligned(table, names=Cell._fields)
    if width is not None and len(lines[0]) > width:
        unnamed = [{name: text for name, text in row.items() if name not in Cell._fields} for row in table]
        header, *figures = aligned(unnamed)
        lines = [header]
        for cell, line in zip(cells, figures, strict=True):
            lines += [label(cell.cell), line]
    if found := notes(cells, own):
        lines += ["", *found]
    return lines


def rows(cells: Sequence[CellSummary]) -> list[Row]:
    ks = sorted({max(map(int, cell.pass_at), default=1) for cell in cells} | {1})
    axes = [axis for axis in Cell._fields if any(axis in _axes_of(cell.cell) for cell in cells)]
    with_cost = any(cell.usage and cell.usage.cost is not None for cell in cells)
    with_retried = any(cell.retried for cell in cells)
    return [_names(cell.cell, axes) | _figures(cell, ks, with_cost, with_retried) for cell in cells]


def notes(cells: Sequence[CellSummary], own: RunCalls | None = None) -> list[str]:
    """Return the notes on each cell, and one on the run's `own` calls."""
    found = [f"{short_label(cell.cell, cells)}: {one_line(note)}" for cell in cells for note in _notes(cell)]
    if own:
        facts = [_tokens_and_cost(own.usage) if own.usage else "tokens unknown"]
        if own.cached:
            facts.append(f"{own.cached:,} from the cache")
        calls = f"{count(own.calls, 'model call')} ({', '.join(facts)})"
        found.append(f"Imports and shared fixtures made {calls}, not counted above.")
    return found


def aligned(rows: list[Row], names: Collection[str] = ()) -> list[str]:
    """Return the header and the rows as lines. The columns in `names` are text, and the others figures."""
    rows = [{column: column for column in rows[0]}, *rows]
    widths = {column: max(len(row[column]) for row in rows) for column in rows[0]}
    pads = {column: str.ljust if column in names else str.rjust for column in widths}
    return ["  ".join(pads[column](row[column], width) for column, width in widths.items()) for row in rows]


def label(cell: Cell) -> str:
    """Name a cell by all of its axes."""
    return "  ".join(_names(cell, _axes_of(cell)).values())


def short_label(cell: Cell, cells: Sequence[ScoredCell]) -> str:
    """Name a cell by its taskset, and by the axes that tell it from that taskset's other cells."""
    siblings = [other.cell for other in cells if other.taskset == cell.taskset]
    varied = [value for axis, value in enumerate(cell) if any(other[axis] != value for other in siblings)]
    return one_line(" ".join([cell.taskset, *filter(None, varied)]))


def _axes_of(cell: Cell) -> list[str]:
    """Return the axes that say something about a cell. An eval test has no harness or runtime to choose."""
    axes = ["taskset", "model"]
    if not cell.is_eval_test:
        axes += ["harness", "runtime"]
    return [*axes, "variant"] if cell.variant else axes


def _names(cell: Cell, axes: list[str]) -> dict[str, str]:
    return {axis: one_line(getattr(cell, axis) or _UNKNOWN) for axis in axes}


def _figures(cell: CellSummary, ks: list[int], with_cost: bool, with_retried: bool) -> Row:
    usage = cell.usage
    row = {
        "episodes": str(cell.episodes),
        "solved": str(cell.solved),
        "mean": number(cell.mean),
    }
    if with_retried:
        row["retried"] = str(cell.retried)
    row |= {
        "95% interval": f"{cell.ci[0]:.3f} to {cell.ci[1]:.3f}" if cell.ci else _UNKNOWN,
        **{f"pass@{k}": number(cell.pass_at.get(str(k))) for k in ks},
        **{f"pass^{k}": number(cell.pass_all.get(str(k))) for k in ks if k > 1},
        "errors": str(cell.errors),
        "truncated": str(cell.truncated),
        "tokens": f"{usage.total_tokens:,}" if usage else _UNKNOWN,
    }
    if with_cost:
        row["cost"] = dollars(usage.cost if usage else None)
    row["latency"] = seconds(cell.latency)
    return row


def _notes(cell: CellSummary) -> Iterator[str]:
    if cell.errors and cell.mean_range:
        worst, best = cell.mean_range
        unsolved = cell.episodes - cell.solved - cell.errors
        counts = f"{cell.solved:,} solved, {unsolved:,} unsolved, {count(cell.errors, 'error')}"
        yield f"{counts}. With the errors, the mean could be {worst:.3f} to {best:.3f}."
    if cell.retried:
        yield f"later tries replaced {count(cell.retried, 'error')}, which attempts.jsonl keeps."
    if cell.missing:
        selected = count(cell.episodes + cell.missing, "selected episode")
        yield f"only a part: {cell.missing:,} of {selected} skipped or unfinished."
    elif cell.partial:
        yield f"only a part of the taskset was selected ({count(cell.tasks, 'task')})."
    if cell.unanswered:
        scored = count(cell.unanswered, "scored episode")
        yield f"in {scored} not even the first request fitted the context. Check sampling.max_tokens."
    if cell.cache:
        yield _on_the_cache(cell.cache)
    if cell.stale:
        yield f"{count(cell.stale, 'call')} got a stale reply, which was recorded for another request."
    if cell.answered_by and not cell.model.startswith("replay:"):
        swaps = (f"{' and '.join(by)} replaced {asked}" for asked, by in cell.answered_by.items())
        yield f"{', '.join(swaps)}."
    for place, calls in cell.unrecorded_calls.items():
        verb = "was" if calls == 1 else "were"
        unread = f"{count(calls, 'call')} to {place} {verb}"
        yield f"{unread} not recorded, since pytest-vf cannot read that kind of call."
    if cell.without_calls and cell.model != APP:
        episodes = count(cell.without_calls, "episode")
        yield f"no model call was seen in {episodes}, so nothing there tests {cell.model}."
    if cell.tool_errors:
        yield f"the task's tools raised {count(cell.tool_errors, 'exception')}, of which the model was told."
    for role, usage in cell.role_usage.items():
        if usage:
            yield f"{role} used {_tokens_and_cost(usage)}, not counted above."
    if cell.confirming or cell.fresh:
        more = sum(len(one.rewards) for one in (*cell.confirming.values(), *cell.fresh.values()))
        used = f" ({_tokens_and_cost(cell.confirming_usage)})" if cell.confirming_usage else ""
        tasks = count(len(cell.confirming | cell.fresh), "task")
        yield f"{count(more, 'confirming episode')} of {tasks}{used}, not counted above."
    if clusters := {task.cluster for task in cell.scores.values()} - {None}:
        yield f"intervals and tests allow for {count(len(clusters), 'cluster')} of tasks that go together."
    yield from _by_name(cell)


def _on_the_cache(use: CacheUse) -> str:
    hits = f"{use.hits:,} of {count(use.calls, 'call')} came from the cache"
    if not (use.saved or use.seconds_saved):
        return f"{hits}."
    saved = f"{duration(use.seconds_saved)} of the models' time"
    if use.saved:
        saved = f"{_tokens_and_cost(use.saved)} and {saved}"
    return f"{hits}, which saved {saved}."


def _tokens_and_cost(usage: Usage) -> str:
    tokens = f"{usage.total_tokens:,} tokens"
    return tokens if usage.cost is None else f"{tokens}, {dollars(usage.cost)}"


def _by_name(cell: CellSummary) -> Iterator[str]:
    """Yield the notes on a cell's named rewards, tags, metrics, labels and aggregates."""

    def shown(section: str, name: str, value: str) -> str:
        text = f"{clip(name, _NAME_LENGTH)} {value}"
        if having := cell.counts.get(f"{section}.{name}"):
            text += f" (in {having:,} of {count(cell.episodes - cell.errors, 'episode')})"
        return text

    for what, means in (("reward", cell.rewards), ("tag", cell.tags)):
        if len(means) > 1 or any(number(mean) != number(cell.mean) for mean in means.values()):
            parts = [shown(f"{what}s", name, number(mean)) for name, mean in means.items()]
            yield f"by {what}: {', '.join(parts)}"
    if cell.metrics:
        yield ", ".join(shown("metrics", name, f"{value:.4g}") for name, value in cell.metrics.items())
    for name, counts in cell.labels.items():
        parts = [f"{clip(label, _NAME_LENGTH) or '(empty)'} {n:,}" for label, n in counts.items()]
        if rare := list(counts.values())[_SHOWN_LABELS:]:
            parts[_SHOWN_LABELS:] = [f"{sum(rare):,} with other labels"]
        yield f"{clip(name, _NAME_LENGTH)}: {', '.join(parts)}"
    of_one_label = {f"{name}.{label}" for name, rows in cell.confusion.items() for label in rows}
    for name, value in cell.aggregates.items():
        if name.rpartition(".")[0] in of_one_label:
            continue
        text = "is unknown" if value is None else f"{value:.4g}"
        if bounds := cell.aggregate_intervals.get(name):
            text += f" (95% interval {bounds[0]:.4g} to {bounds[1]:.4g})"
        yield f"{clip(name, _NAME_LENGTH)} {text}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return _UNKNOWN
    digits = 2 if cost >= 1 else 4
    return f"${cost:,.{digits}f}"


def seconds(length: float | None) -> str:
    return _UNKNOWN if length is None else duration(length)


def number(value: float | None) -> str:
    return _UNKNOWN if value is None else f"{value:.3f}"
