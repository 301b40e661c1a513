"""The spread of each reward and metric, by task and by cell."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean, median, stdev

from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.messages import Json

OUTCOMES = ("always", "mixed", "never", "unscored")


@dataclass
class _Task:
    statuses: list[str] = field(default_factory=list)
    values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def outcome(self) -> str:
        scored = set(self.statuses) - {"error"}
        if not scored:
            return "unscored"
        if len(scored) > 1:
            return "mixed"
        return "always" if "solved" in scored else "never"


def profile(episodes: Iterable[Episode]) -> list[Json]:
    """Return each cell's spread of rewards and metrics, with that of each of its tasks."""
    cells: dict[Cell, dict[str, _Task]] = defaultdict(lambda: defaultdict(_Task))
    for episode in episodes:
        task = cells[episode.cell][episode.task.id]
        task.statuses.append(episode.status)
        if episode.reward is not None:
            for name, value in numbers_of(episode).items():
                known = task.values[name]  # a column keeps its place although its first value is unknown
                if value is not None:
                    known.append(value)
    return [_cell(cell, dict(sorted(cells[cell].items()))) for cell in sorted(cells, key=str)]


def numbers_of(episode: Episode) -> dict[str, float | None]:
    """Return an episode's reward, named rewards and numeric metrics, by the names of their columns."""
    return {
        "reward": episode.reward,
        **{f"rewards.{name}": part.score for name, part in episode.rewards.items()},
        **{f"metrics.{name}": value for name, value in episode.metrics.items() if not isinstance(value, str)},
    }


def _cell(cell: Cell, tasks: dict[str, _Task]) -> Json:
    pooled: dict[str, list[float]] = defaultdict(list)
    for task in tasks.values():
        for name, values in task.values.items():
            pooled[name] += values
    by_task = {
        name: {
            "outcome": task.outcome,
            "errors": task.statuses.count("error"),
            "spread": _spreads(task.values),
        }
        for name, task in tasks.items()
    }
    return {**cell._asdict(), "spread": _spreads(pooled), "tasks": by_task}


def _spreads(columns: dict[str, list[float]]) -> Json:
    return {
        name: {
            "n": len(values),
            "mean": fmean(values),
            "sd": stdev(values) if len(values) > 1 else None,
            "min": min(values),
            "median": median(values),
            "max": max(values),
        }
        for name, values in columns.items()
        if values
    }
