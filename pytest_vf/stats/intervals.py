"""Intervals for a cell's mean and for any other figure, with allowance for clusters of tasks."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import NormalDist, fmean, quantiles
from typing import TypeVar

from pytest_vf.records.summary import Range

Clusters = Sequence[str | None]
"""Each task's cluster, where None is a cluster of its own. It is empty if every task stands alone."""


def as_independent(values: Sequence[float], clusters: Clusters) -> tuple[float, float]:
    """Return the size and the variance of an independent sample that would say as much about the mean.

    Clusters of one size count as one task each, with their mean as its value.
    """
    count = len(values)
    mean = math.fsum(values) / count
    members: dict[str | int, list[float]] = defaultdict(list)
    for at, value in enumerate(values):
        cluster = clusters[at] if clusters else None
        members[cluster or at].append(value - mean)
    size = count**2 / sum(len(one) ** 2 for one in members.values())
    squares = math.fsum(math.fsum(one) ** 2 for one in members.values())
    return size, size * squares / count**2


def mean_interval(
    scores: Sequence[float], low: float, high: float, confidence: float = 0.95, clusters: Clusters = ()
) -> tuple[float, float]:
    """Return Wilson's interval, narrowed as far as the scores vary less than pass-or-fail ones would.

    For scores that are all `low` or `high` it is exactly Wilson's.
    """
    z = NormalDist().inv_cdf(0.5 + confidence / 2)
    unit = [(score - low) / (high - low) for score in scores]
    count, variance = as_independent(unit, clusters)
    mean = min(1.0, max(0.0, fmean(unit)))
    # This stands for outcomes too rare to have been seen, so that equal scores never give zero width.
    unseen = z * z / 2
    share_of_variance = (count * variance + unseen) / (count * mean * (1 - mean) + unseen)
    pull = z * z * share_of_variance / count
    centre = (mean + pull / 2) / (1 + pull)
    half = math.sqrt(pull * (mean * (1 - mean) + pull / 4)) / (1 + pull)
    lower = 0.0 if mean == 0 else centre - half
    upper = 1.0 if mean == 1 else centre + half
    return low + lower * (high - low), low + upper * (high - low)


T = TypeVar("T")
Figures = Mapping[str, float | None]
_MOST_DRAWS = 1000
_FEWEST_DRAWS = 200
_ITEMS_IN_ALL = 1_000_000
"""A large cell gets fewer draws, so that all of them together take about this many items."""
_DEFINED = 0.9
"""The share of the draws in which a figure must have a value."""


def intervals(
    items: Iterable[tuple[str, str | None, T]], figures: Callable[[list[T]], Figures]
) -> dict[str, Range]:
    """Return each figure's 95% interval, by drawing the tasks anew many times.

    Each item comes after its task and its cluster. The items of one task or cluster are drawn together.
    A figure that over a tenth of the draws lack, or that never varies, gets no interval.
    """
    by_unit: dict[tuple[bool, str], list[T]] = defaultdict(list)
    for task, cluster, item in items:
        by_unit[bool(cluster), cluster or task].append(item)
    units = [by_unit[key] for key in sorted(by_unit)]
    if len(units) < 2:
        return {}
    source = random.Random(0)
    affordable = _ITEMS_IN_ALL // sum(map(len, units))
    draws = max(_FEWEST_DRAWS, min(_MOST_DRAWS, affordable))
    values = defaultdict(list)
    for _ in range(draws):
        drawn = [item for unit in source.choices(units, k=len(units)) for item in unit]
        for name, value in figures(drawn).items():
            if value is not None:
                values[name].append(value)
    cuts = {
        name: quantiles(found, n=40, method="inclusive")
        for name, found in values.items()
        if len(found) >= _DEFINED * draws and len(set(found)) > 1
    }
    return {name: (found[0], found[-1]) for name, found in cuts.items()}
