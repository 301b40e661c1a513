"""A run as one HTML file, which needs no server and makes no request."""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from statistics import fmean

from pytest_vf.records.episode import Cell
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import CellSummary, Gate, ScoredCell, Summary, error_problems
from pytest_vf.report import table, verdicts
from pytest_vf.report.baselines import OldCell
from pytest_vf.report.comparisons import comparisons
from pytest_vf.report.page_files import PageFiles
from pytest_vf.report.page_tasks import Chunks, Index, earlier_tries, indexed, name_causes, tasks_of
from pytest_vf.stats.figures import MEASURES, figures_of
from pytest_vf.stats.intervals import mean_interval
from pytest_vf.verdict.differences import reward_changes

_SCRIPTS = (
    *("dom", "theme", "text", "store", "address", "search", "selection"),
    *("charts", "verdicts", "cells", "figures"),
    *(
        "differences",
        "folding",
        "find",
        "messages",
        "align",
        "turns",
        "transcript",
        "files",
        "episode",
        "lead",
    ),
    *("detail", "tasks", "main"),
)
"""The files of `page/`. They are joined into one script, so each can use the names of all the others."""
_MOST_LABELS = 100
_HOW_A_SUITE_IS_JUDGED = (
    "This gate judges all cases together, so it can see a drop although no single case has broken."
)
_WHY_UNCOUNTED = (
    "The gate takes tasks in their planned order, and had decided before it came to these. "
    "They are in the cell's mean, but not in the gate's difference or among its lost and gained tasks."
)


def render(folder: RunFolder, summary: Summary, baselines: Mapping[Cell, OldCell]) -> Iterator[str]:
    """Yield the page piece by piece. It holds its style, its script, its data and the packed transcripts."""
    config = folder.config()
    chunks = Chunks()
    kept = PageFiles(folder.path)
    index = indexed(folder.shown_episodes(with_confirming=True), chunks, kept)
    name_causes(index)
    tries = earlier_tries(folder, chunks, kept)
    before = _of_the_baselines(baselines, index, chunks)
    cells = []
    for cell, row in zip(summary.cells, table.rows(summary.cells), strict=True):
        old = baselines[cell.cell].cell if cell.cell in baselines else None
        gates = [gate for gate in summary.gates if gate.cell == cell.cell and gate.name is None]
        uncounted = [task for gate in gates for task in _uncounted(gate, summary)]
        old_index = before.get(cell.cell, {})
        tasks = tasks_of(cell, index[cell.cell], gates, old, old_index, tries[cell.cell], uncounted)
        cells.append(
            {"label": table.short_label(cell.cell, summary.cells), "row": row} | _cell(cell, old, tasks)
        )
    data = {
        "name": folder.path.resolve().name,
        "started": config["started"],
        "commit": config["git"] and config["git"]["commit"][:10],
        "baseline": ", ".join(dict.fromkeys(one.name for one in baselines.values())),
        "verdict": _verdict(summary),
        "errors": error_problems(summary.cells, summary.ledger),
        "gates": [_gate(gate, summary) for gate in verdicts.worst_first(summary)],
        "notes": [*verdicts.not_judged(summary), *table.notes(summary.cells, summary.run_calls)],
        "comparisons": comparisons(summary.cells),
        "uncounted": _WHY_UNCOUNTED,
        "cells": cells,
    }
    yield from _page(data, chunks)


def _page(data: Json, chunks: Chunks) -> Iterator[str]:
    """Put the data into the page's template. The digest lets the page's policy run our script alone."""
    page = files("pytest_vf.report") / "page"
    script = "\n".join((page / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    head, tail = (page / "page.html").read_text(encoding="utf-8").split("{{data}}")
    style = (page / "page.css").read_text(encoding="utf-8")
    yield head.replace("{{style}}", style).replace("{{digest}}", digest)
    escaped = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    yield f'<script type="application/json" id="data">{escaped}</script>\n'
    yield from chunks.elements()
    yield f'<script type="module">{script}</script>{tail}'


def _of_the_baselines(baselines: Mapping[Cell, OldCell], index: Index, chunks: Chunks) -> Index:
    """Index the baselines' episodes of the tasks that the run has, under the run's own cells."""
    by_folder: dict[Path, dict[Cell, Cell]] = defaultdict(dict)
    for cell, old in baselines.items():
        if old.folder:
            by_folder[old.folder.path][cell] = old.cell.cell
    found: Index = {}
    for path, olds in by_folder.items():
        wanted = {(old_cell, task) for cell, old_cell in olds.items() for task in index[cell]}
        episodes = (one for one in RunFolder(path).shown_episodes() if (one.cell, one.task.id) in wanted)
        theirs = indexed(episodes, chunks, PageFiles(path))
        found |= {cell: theirs[old_cell] for cell, old_cell in olds.items()}
    return found


def _verdict(summary: Summary) -> tuple[str, str]:
    if summary.gates or summary.fails:
        return verdicts.verdict_line(summary)
    if not summary.complete:
        return "INCOMPLETE", "Some of the selected episodes were not played. No gate is set."
    return "NOT GATED", "No gate is set, so nothing was judged."


def _gate(gate: Gate, summary: Summary) -> Json:
    """Make the data of a gate's card. Each of its `counts` opens the tasks that it counts."""
    verdict, reason = verdicts.wording(gate)
    label = verdicts.label_of(gate, summary)
    card: Json = gate.model_dump(include={"fails", "delta", "ci"}) | {
        "kind": " ".join(filter(None, (gate.kind, gate.name))),
        "verdict": verdict,
        "reason": reason,
        "label": label,
        "counts": _counts(gate, label),
        "uncounted": len(_uncounted(gate, summary)),
        "named": gate.name and {"lost": gate.lost_tasks, "gained": gate.gained_tasks},
        "details": [*verdicts.details(gate, summary, listing=False), *_why_cases_broke(gate)],
    }
    if gate.kind == "suite" and gate.verdict != "pass":
        card["counts"] = _lost_by_cell(gate, summary)
        card["details"].insert(0, _HOW_A_SUITE_IS_JUDGED)
    return card


def _uncounted(gate: Gate, summary: Summary) -> list[str]:
    """Return the tasks that were played, but came too late for a gate that stopped the run early."""
    if not gate.stopped_early or gate.name:
        return []
    entry = next(entry for entry in summary.ledger.cells if entry.cell == gate.cell)
    cell = next(cell for cell in summary.cells if cell.cell == gate.cell)
    if entry.stopped_after is None:
        return []
    # New and edited tasks would not have counted at any time.
    return sorted(
        set(cell.scores).difference(entry.stopped_after, gate.new_tasks or (), gate.changed_tasks or ())
    )


def _counts(gate: Gate, cell: str) -> list[Json]:
    """Count the tasks in each of a gate's lists, with those that fail it first."""
    counts = []
    for word in ("broken", "failed", "lost", "gained", "flaky", "new", "changed"):
        tasks = getattr(gate, f"{word}_tasks")
        # A 0 is news only for the lost and the gained tasks.
        if tasks or (tasks is not None and word in ("lost", "gained")):
            counts.append({"word": word, "text": word, "size": len(tasks), "cell": cell})
    return counts


def _lost_by_cell(suite: Gate, summary: Summary) -> list[Json]:
    """Count the lost cases in each of a suite's cells, since the page lists one cell at a time."""
    counts = []
    for gate in verdicts.gates_of_suite(suite, summary, "cases"):
        if gate.lost:
            cell = verdicts.label_of(gate, summary)
            counts.append(
                {"word": "lost", "text": f"lost in {gate.taskset}", "size": gate.lost, "cell": cell}
            )
    return counts


def _why_cases_broke(gate: Gate) -> list[str]:
    return [
        f"{example.task} ({verdicts.change_of(example)}): {example.reason}"
        for example in verdicts.broken_examples(gate)
        if example.reason
    ]


def _baseline_figures(cell: CellSummary, old: ScoredCell) -> Json:
    """Return the baseline's figures, each with the run's, over the tasks that both have scores of."""
    shared = [task for task, scores in cell.scores.items() if scores.scored and task in old.scores]
    shared = [task for task in shared if old.scores[task].scored]
    before = figures_of({task: old.scores[task] for task in shared}, old.reward_range)
    after = figures_of({task: cell.scores[task] for task in shared}, cell.reward_range)
    # Both sides of a tag are over the tasks that have it now.
    retagged = {task: old.scores[task].model_copy(update={"tags": cell.scores[task].tags}) for task in shared}
    old_tags = figures_of(retagged, old.reward_range)["tags"]
    return {
        "label": table.label(old.cell),
        "model": old.model,
        "mean": before["mean"],
        "ci": before["ci"],
        "part": len(shared) < len(cell.scores) and {"tasks": len(shared), "mean": after["mean"]},
        "rewards": reward_changes(old, cell, shared),
        "tags": {tag: (old_tags[tag], mean) for tag, mean in after["tags"].items()},
    }


def _cell(cell: CellSummary, old: ScoredCell | None, tasks: list[Json]) -> Json:
    figures = {"mean", "ci", "rewards"}
    return {
        **cell.model_dump(
            include={*figures, "taskset", "reward_range", "reward_ranges", "penalties", "labels"}
        ),
        "old": old and _baseline_figures(cell, old),
        "tags": _by_tag(tasks, cell),
        "confusion": [_matrix(name, cell) for name in cell.confusion],
        "tasks": tasks,
    }


def _matrix(name: str, cell: CellSummary) -> Json:
    """Return a reward's confusion matrix. Answers that are no label may be many, so they share a column."""
    rows = cell.confusion[name]
    table_rows = []
    for label, counts in list(rows.items())[:_MOST_LABELS]:
        known = [counts.get(predicted, 0) for predicted in list(rows)[:_MOST_LABELS]]
        figures = [cell.aggregates.get(f"{name}.{label}.{what}") for what in MEASURES]
        table_rows.append(
            {"label": label, "counts": known, "other": sum(counts.values()) - sum(known), "figures": figures}
        )
    return {"name": name, "rows": table_rows, "more": max(0, len(rows) - _MOST_LABELS)}


def _by_tag(tasks: list[Json], cell: CellSummary) -> list[Json]:
    tagged = defaultdict(list)
    for task in tasks:
        for tag in task["tags"]:
            tagged[tag].append(task)
    rows = []
    for tag, members in sorted(tagged.items()):
        scores = [task["score"] for task in members if task["score"] is not None]
        counted = [one for task in members for one in task["episodes"] if "confirming" not in one]
        errors = sum(one["status"] == "error" for one in counted)
        scored = (cell.scores.get(task["id"]) for task in members if task["score"] is not None)
        clusters = [known.cluster if known else None for known in scored]
        interval = mean_interval(scores, *cell.reward_range, clusters=clusters) if scores else None
        mean = fmean(scores) if scores else None
        rows.append({"tag": tag, "tasks": len(members), "errors": errors, "mean": mean, "ci": interval})
    return rows
