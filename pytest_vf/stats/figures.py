"""The figures of a cell that follow from its tasks' scores alone."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from pytest_vf.records.summary import Range, TaskScores
from pytest_vf.stats.intervals import mean_interval
from pytest_vf.stats.passk import pass_all, pass_at


def figures_of(scores: dict[str, TaskScores], reward_range: Range) -> dict[str, Any]:
    """As fields of a `CellSummary`."""
    tasks = scores.values()
    counts = [(len(task.scored), task.solved or 0) for task in tasks]
    scored = [(task, fmean(rewards)) for task in tasks if (rewards := task.scored)]
    means = [mean for _, mean in scored]
    clusters = [task.cluster for task, _ in scored]
    episodes = sum(len(task.rewards) for task in tasks)

    def with_errors_at(value: float) -> float:
        return fmean(fmean(value if one is None else one for one in task.rewards) for task in tasks)

    return {
        "scores": scores,
        "tasks": len(tasks),
        "episodes": episodes,
        "solved": sum(solved for _, solved in counts),
        "errors": episodes - sum(played for played, _ in counts),
        "mean": fmean(means) if means else None,
        "ci": mean_interval(means, *reward_range, clusters=clusters) if means else None,
        "mean_range": tuple(map(with_errors_at, reward_range)) if tasks else None,
        "rewards": reward_means(tasks),
        "tags": means_by_name((tag, mean) for task, mean in scored for tag in task.tags),
        "pass_at": {str(k): rate for k, rate in pass_at(counts).items()},
        "pass_all": {str(k): rate for k, rate in pass_all(counts).items()},
    }


def reward_means(tasks: Iterable[TaskScores]) -> dict[str, float]:
    return means_by_name(pair for task in tasks for pair in task.named_rewards.items())


def means_by_name(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for name, value in pairs:
        values[name].append(value)
    return {name: fmean(values[name]) for name in sorted(values)}
