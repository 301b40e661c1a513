"""The figures of a cell that need no test: means, pass@k, and the measures of a classifier."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from pytest_vf.records.summary import Range, TaskScores
from pytest_vf.stats.intervals import mean_interval

Counts = Sequence[tuple[int, int]]
"""For each task, how many of its rollouts are scored and how many are solved."""
Pair = tuple[str, str]
"""An expected label and a predicted one."""
MEASURES = ("precision", "recall", "f1")


def figures_of(scores: dict[str, TaskScores], reward_range: Range) -> dict[str, Any]:
    """Compute the fields of a `CellSummary` that follow from its tasks' scores alone."""
    tasks = scores.values()
    rewards = [(task, task.scored) for task in tasks]
    counts = [(len(own), task.solved or 0) for task, own in rewards]
    scored = [(task, fmean(own)) for task, own in rewards if own]
    means = [mean for _, mean in scored]
    clusters = [task.cluster for task, _ in scored]
    episodes = sum(len(task.rewards) for task in tasks)

    def with_errors_at(value: float) -> float:
        return fmean([fmean([value if one is None else one for one in task.rewards]) for task in tasks])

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


def mean_if_known(values: Sequence[float | None]) -> float | None:
    """Return the mean, or None if any value is unknown."""
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) == len(values) else None


def p95(values: Sequence[float]) -> float:
    """Return the 95th percentile, by the nearest rank."""
    return sorted(values)[math.ceil(len(values) * 95 / 100) - 1]


def pass_all(tasks: Counts) -> dict[int, float]:
    """Estimate pass^k, the chance that k rollouts are all solved, over the tasks that have k scored ones."""
    expected: dict[int, list[float]] = defaultdict(list)
    eligible: Counter[int] = Counter()
    for (scored, solved), alike in Counter(tasks).items():
        chance = 1.0
        for k in range(1, scored + 1):
            chance *= max(solved - k + 1, 0) / (scored - k + 1)
            expected[k].append(chance * alike)
            eligible[k] += alike
    return {k: math.fsum(terms) / eligible[k] for k, terms in expected.items()}


def pass_at(tasks: Counts) -> dict[int, float]:
    """Estimate pass@k, the chance that at least one of k rollouts is solved. The estimate has no bias."""
    all_unsolved = pass_all([(scored, scored - solved) for scored, solved in tasks])
    rates = {k: 1 - chance for k, chance in all_unsolved.items()}
    if rates:
        rates[1] = pass_all(tasks)[1]  # the same rate, without the rounding error of a subtraction
    return rates


def confusion_of(pairs: Iterable[Pair]) -> dict[str, dict[str, int]]:
    """Count the pairs, by expected label and by predicted label."""
    rows: dict[str, dict[str, int]] = defaultdict(dict)
    for (expected, predicted), number in sorted(Counter(pairs).items()):
        rows[expected][predicted] = number
    return dict(rows)


def figures_for(name: str, pairs: Iterable[Pair]) -> dict[str, float]:
    """Compute `NAME.macro_f1` and its like, and `NAME.LABEL.f1` for each label that is expected.

    As in scikit-learn, the macro mean is over every label on either side, and 0/0 is 0.
    """
    expected = Counter[str]()
    predicted = Counter[str]()
    right = Counter[str]()
    for (gold, given), number in Counter(pairs).items():
        expected[gold] += number
        predicted[given] += number
        if gold == given:
            right[gold] += number
    by_label = {
        label: {
            "precision": right[label] / (predicted[label] or 1),
            "recall": right[label] / (expected[label] or 1),
            "f1": 2 * right[label] / (predicted[label] + expected[label]),
        }
        for label in sorted(expected | predicted)
    }
    figures = {f"{name}.macro_{what}": fmean(row[what] for row in by_label.values()) for what in MEASURES}
    for label in sorted(expected):
        figures |= {f"{name}.{label}.{what}": value for what, value in by_label[label].items()}
    return figures
