"""Compares the scores before a rescore with those after it."""

from collections import defaultdict
from collections.abc import Sequence

from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.summary import CellSummary
from pytest_vf.report.table import Row, number, short_label
from pytest_vf.verdict.pairing import mean_of_tasks


class Rescored:
    """Collects the old scores of rescored episodes, and makes a table with a row for each cell."""

    def __init__(self) -> None:
        self._old: dict[Cell, dict[str, list[float | None]]] = defaultdict(lambda: defaultdict(list))
        self._changes: dict[Cell, list[float]] = defaultdict(list)

    def add(self, episode: Episode) -> None:
        if episode.previous:
            old = episode.previous.reward
            self._old[episode.cell][episode.task.id].append(old)
            if old is not None and episode.reward is not None:
                self._changes[episode.cell].append(episode.reward - old)

    def rows(self, cells: Sequence[CellSummary]) -> list[Row]:
        return [self._row(cell, cells) for cell in cells if cell.cell in self._old]

    def _row(self, cell: CellSummary, cells: Sequence[CellSummary]) -> Row:
        old = self._old[cell.cell].values()
        changes = self._changes[cell.cell]
        return {
            "rescored": short_label(cell.cell, cells),
            "old mean": number(mean_of_tasks(old)),
            "new mean": number(cell.mean),
            "old errors": str(sum(rewards.count(None) for rewards in old)),
            "new errors": str(cell.errors),
            "raised": str(sum(change > 0 for change in changes)),
            "lowered": str(sum(change < 0 for change in changes)),
        }
